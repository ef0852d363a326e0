"""Discovery of installed plugins, and lookup of their components by name."""

import pkgutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

import pluggy

from salto.errors import SaltoError
from salto.registry import hooks
from salto.registry.hooks import Component

COMPONENT_KINDS = ("system", "encoder", "propagator")


@dataclass(frozen=True)
class RegistryEntry:
    """A registered component, with its kind and the distribution that provides it."""

    kind: str
    component: Component
    distribution: str

    def load(self) -> Callable[..., Any]:
        """Import and return the component's factory."""
        try:
            return pkgutil.resolve_name(self.component.factory)
        except Exception as error:
            raise SaltoError(
                f"The {self.kind} {self.component.name!r} from {self.distribution} failed to load "
                f"({type(error).__name__}: {error}). Reinstall that distribution with its dependencies."
            ) from error


@dataclass(frozen=True)
class PluginFailure:
    """A plugin that failed to load, and the exception's text."""

    plugin: str
    distribution: str
    reason: str


class Registry:
    """The components of all plugins that load, and the failures of the others."""

    def __init__(self, plugin_entry_points: Iterable[EntryPoint]) -> None:
        self.entries: list[RegistryEntry] = []
        self.failures: list[PluginFailure] = []
        for entry_point in plugin_entry_points:
            distribution = (
                f"{entry_point.dist.name} {entry_point.dist.version}" if entry_point.dist else entry_point.value
            )
            try:
                self.entries += [
                    RegistryEntry(kind, component, distribution) for kind, component in _load_components(entry_point)
                ]
            except (Exception, SystemExit) as error:
                self.failures.append(PluginFailure(entry_point.name, distribution, f"{type(error).__name__}: {error}"))
        self.entries.sort(key=lambda entry: (COMPONENT_KINDS.index(entry.kind), entry.component.name))

    def find_entries(self, kind: str, name: str) -> list[RegistryEntry]:
        """Return all entries with this `kind` and `name`. More than one is a conflict."""
        return [entry for entry in self.entries if (entry.kind, entry.component.name) == (kind, name)]

    def get_entry(self, kind: str, name: str) -> RegistryEntry:
        """Return the only entry with this `kind` and `name`, or raise `SaltoError`."""
        owners = self.find_entries(kind, name)
        if len(owners) > 1:
            names = " and ".join(entry.distribution for entry in owners)
            raise SaltoError(f"The {kind} {name!r} is registered by both {names}. Uninstall one of them.")
        if not owners:
            installed_names = ", ".join(entry.component.name for entry in self.entries if entry.kind == kind) or "none"
            directory = "systems" if kind == "system" else "plugins"
            failure_notes = "".join(
                f" The plugin {failure.plugin!r} failed to load ({failure.reason})." for failure in self.failures
            )
            raise SaltoError(
                f"No {kind} named {name!r} is installed. Available: {installed_names}. Install the plugin that "
                f"provides it with pip. For one in SALTO's repository, run `pip install ./{directory}/DIRECTORY`."
                f"{failure_notes}"
            )
        return owners[0]


def _load_components(entry_point: EntryPoint) -> list[tuple[str, Component]]:
    # One manager per plugin: a shared one keeps a plugin that fails validation, and silently skips a duplicate name.
    manager = pluggy.PluginManager(hooks.ENTRY_POINT_GROUP)
    manager.add_hookspecs(hooks)
    manager.register(entry_point.load())
    manager.check_pending()
    components = [
        (kind, item)
        for kind in COMPONENT_KINDS
        for items in getattr(manager.hook, f"salto_{kind}s")()
        for item in items
    ]
    if not components or not all(isinstance(item, Component) for _, item in components):
        raise TypeError("its hooks must be marked @salto.hookimpl and return lists of salto.Component")
    return components


@cache
def get_registry() -> Registry:
    """Return the registry of the installed plugins, which is built once per process."""
    return Registry(entry_points(group=hooks.ENTRY_POINT_GROUP))
