"""A solver behind a UM-Bridge server as a SALTO system."""

from salto import Component, hookimpl


@hookimpl
def salto_systems() -> list[Component]:
    return [Component("umbridge", "salto_umbridge.system:build_system", "A solver in any language, on a server")]
