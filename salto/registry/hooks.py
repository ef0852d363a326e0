"""The hooks through which plugins register their components."""

from dataclasses import dataclass

import pluggy

ENTRY_POINT_GROUP = "salto"
hookspec = pluggy.HookspecMarker(ENTRY_POINT_GROUP)
hookimpl = pluggy.HookimplMarker(ENTRY_POINT_GROUP)
"""The decorator of a plugin's hooks: `salto_systems`, `salto_encoders` and `salto_propagators`."""


@dataclass(frozen=True)
class Component:
    """A system, encoder or propagator that a plugin registers.

    Args:
        name: The name by which users select the component.
        factory: The path `"module:attribute"` of its class or factory function, which is imported on first use.
        summary: A one-line description for `salto plugins`.
    """

    name: str
    factory: str
    summary: str = ""


@hookspec
def salto_systems() -> list[Component]:
    """Return factories of `System`, which are called with their settings as keywords."""
    raise NotImplementedError


@hookspec
def salto_encoders() -> list[Component]:
    """Return factories of `Encoder`, which are called with a `Context` and their settings as keywords."""
    raise NotImplementedError


@hookspec
def salto_propagators() -> list[Component]:
    """Return factories of `Propagator`, which are called with a `Context` and their settings as keywords."""
    raise NotImplementedError
