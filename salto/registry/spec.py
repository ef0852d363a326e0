"""The specification from which a component is built: its factory and validated settings."""

import inspect
import json
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from salto.errors import SaltoError, format_setting
from salto.registry.registry import get_registry

type ComponentFactory = Callable[..., Any]


@dataclass(frozen=True)
class ComponentSpec:
    """A component's factory and settings.

    Args:
        kind: `"system"`, `"encoder"` or `"propagator"`.
        name: The registered name, or the factory's name if it is not registered.
        settings: All keywords, including defaults, so that a stored model is unaffected when a default changes.
        distribution: The name and version of the distribution that registers it. It is None for an unregistered
            component, which the caller must pass again when loading a model.
        factory: The class or function that builds the component.
    """

    kind: str
    name: str
    settings: dict[str, Any]
    distribution: str | None
    factory: ComponentFactory

    def build(self, *arguments: Any) -> Any:
        """Call the factory with the positional `arguments` and the settings."""
        return self.factory(*arguments, **self.settings)

    def to_metadata(self) -> dict[str, Any]:
        """Return the JSON metadata that a model file stores for this component."""
        return {"name": self.name, "settings": self.settings, "distribution": self.distribution}


def resolve_component(kind: str, component: str | ComponentFactory, settings: Mapping[str, Any]) -> ComponentSpec:
    """Resolve `component`, a registered name or a factory, and validate `settings` against the factory's keywords."""
    if isinstance(component, str):
        entry = get_registry().get_entry(kind, component)
        name, factory, distribution = component, entry.load(), entry.distribution
    else:
        name, factory, distribution = getattr(component, "__name__", type(component).__name__), component, None
    if not callable(factory):
        raise SaltoError(f"The {kind} must be a name, a class or a function, not a {name} object.", kind)
    signature = inspect.signature(factory)
    parameters = signature.parameters.values()
    defaults = {item.name: item.default for item in parameters if item.default is not item.empty}
    for key, value in settings.items():
        if key not in defaults:
            available = ", ".join(defaults) or "none"
            raise SaltoError(f"The {kind} {name!r} has no setting {key!r}. Available settings: {available}.")
        if not _matches_default_type(value, signature.parameters[key]):
            setting = format_setting(key if kind == "system" else f"{kind}.{key}")
            raise SaltoError(
                f"The {kind} setting {key} can't be {value!r}. Pass {setting} with a value of the same type as the "
                f"default, {defaults[key]!r}."
            )
        if isinstance(value, int) and abs(value) > sys.float_info.max:
            raise SaltoError(f"The {kind} setting {key} exceeds the largest number, {sys.float_info.max:.1e}.")
    try:
        json_settings = json.loads(json.dumps({**defaults, **settings}, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise SaltoError(
            f"The settings of the {kind} {name!r} must be finite numbers, strings or lists: {error}"
        ) from None
    return ComponentSpec(kind, name, json_settings, distribution, factory)


def _matches_default_type(value: Any, parameter: inspect.Parameter) -> bool:
    """Return whether `value` has the default's type. A list may replace a number unless the annotation is scalar."""
    default = parameter.default
    if isinstance(default, bool | str):
        return isinstance(value, type(default))
    if not isinstance(default, int | float):
        return True
    is_sequence = isinstance(value, list | tuple) and parameter.annotation not in (int, float, "int", "float")
    values = value if is_sequence else [value]
    return all(isinstance(item, int | type(default)) and not isinstance(item, bool) for item in values)
