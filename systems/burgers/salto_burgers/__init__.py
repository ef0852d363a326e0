"""Burgers' equation as a SALTO system."""

from salto import Component, hookimpl


@hookimpl
def salto_systems() -> list[Component]:
    return [Component("burgers", "salto_burgers.system:Burgers", "A steepening wave in one dimension")]
