"""The Korteweg-de Vries equation as a SALTO system."""

from salto import Component, hookimpl


@hookimpl
def salto_systems() -> list[Component]:
    return [Component("kdv", "salto_kdv.system:KdV", "Long waves in a tank, from a piston's stroke")]
