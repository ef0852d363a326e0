"""The propagators that ship with SALTO."""

from salto import Component, hookimpl


@hookimpl
def salto_propagators() -> list[Component]:
    return [
        Component("dense", "salto_propagators.dense:Dense", "Ridge regression on all observables"),
        Component("low-rank", "salto_propagators.dense:LowRank", "The dense fit, truncated to its leading modes"),
        Component("wavenumber", "salto_propagators.wavenumber:Wavenumber", "Block-diagonal, for declared shifts"),
    ]
