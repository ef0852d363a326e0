"""Building a system from the name, path, factory or object that a user passes."""

import importlib.util
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from salto.dynamics.system import System
from salto.errors import SaltoError, build_option_error
from salto.registry.spec import ComponentFactory, resolve_component
from salto.sources.family import INTENSITY

SystemLike = str | System | ComponentFactory


def select_settings(kind: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Select one component's settings. The keys of an encoder or a propagator have its kind as a prefix."""
    if kind == "system":
        return {key: value for key, value in settings.items() if not key.startswith(("encoder.", "propagator."))}
    return {key.removeprefix(f"{kind}."): value for key, value in settings.items() if key.startswith(f"{kind}.")}


def build_system(system: SystemLike, settings: Mapping[str, Any]) -> tuple[System, dict[str, Any]]:
    """Return a system and its description, from a registered name, `path/to/file.py:Name`, a factory or the object."""
    if isinstance(system, str) and ".py:" in system:
        system = _import_system(system)
    elif isinstance(system, str) and system.endswith(".py"):
        raise build_option_error("system", system, f"add the system's name in that file, as in {system}:NAME.")
    description: dict[str, Any]
    if isinstance(system, System):
        if settings:
            raise SaltoError(f"A System object takes no settings ({', '.join(settings)}): pass them to its class.")
        scalars = {key: value for key, value in vars(system).items() if isinstance(value, int | float | str)}
        instance, description = system, {"name": type(system).__name__, "settings": {}, "attributes": scalars}
    else:
        spec = resolve_component("system", system, settings)
        try:
            instance, description = spec.build(), spec.to_metadata()
        except (TypeError, ValueError) as error:
            raise SaltoError(f"The system {spec.name!r} cannot be built with {dict(settings)}: {error}") from error
    _validate_system(instance, description["name"])
    return instance, description


def _validate_system(system: System, name: str) -> None:
    if not isinstance(system, System):
        raise SaltoError(f"{name} returns a {type(system).__name__}, not a salto.System.")
    if missing := [member for member in ("grid", "source", "horizon") if not hasattr(system, member)]:
        raise SaltoError(f"The system {name!r} has no {' or '.join(missing)}. Set it in the constructor.")
    if not system.horizon > 0:
        raise SaltoError(f"The horizon must be positive, not {system.horizon}.")
    if missing := [member for member in ("parameters", "width") if not hasattr(system.source, member)]:
        raise SaltoError(f"The source family of {name!r} has no {' or '.join(missing)}. Set it in the constructor.")
    if INTENSITY not in system.source.names:
        raise SaltoError(f"The source family of {name!r} needs a parameter named {INTENSITY!r}.")


def _import_system(reference: str) -> System | ComponentFactory:
    file, name = reference.rsplit(":", 1)
    path = Path(file).resolve()
    spec = importlib.util.spec_from_file_location(f"salto_user_{path.stem}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise build_option_error("system", reference, f"the file {file} does not exist.")
    sys.path.append(str(path.parent))  # like a script, the file may import modules from its directory
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise SaltoError(f"Importing {file} failed with {type(error).__name__}: {error}") from error
    if not hasattr(module, name):
        raise build_option_error("system", reference, f"{file} defines no {name}. Name a System or its class.")
    return getattr(module, name)
