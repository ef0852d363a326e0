"""A reacting leak in a channel as a SALTO system."""

from salto import Component, hookimpl


@hookimpl
def salto_systems() -> list[Component]:
    return [Component("plume", "salto_plume.system:Plume", "A continuous, reacting leak in a channel with an obstacle")]
