"""Kolmogorov flow as SALTO systems."""

from salto import Component, hookimpl


@hookimpl
def salto_systems() -> list[Component]:
    return [
        Component("kolmogorov", "salto_kolmogorov.system:Kolmogorov", "Vortices in a steady, forced shear flow"),
        Component(
            "kolmogorov-unsteady", "salto_kolmogorov.system:UnsteadyKolmogorov", "The same, with an unsteady reference"
        ),
    ]
