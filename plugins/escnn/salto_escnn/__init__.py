"""A steerable CNN as a SALTO encoder."""

from salto import Component, hookimpl


@hookimpl
def salto_encoders() -> list[Component]:
    return [Component("steerable", "salto_escnn.steerable:Steerable", "A steerable CNN in two dimensions, on escnn")]
