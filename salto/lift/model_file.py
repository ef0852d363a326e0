"""The model file: safetensors, with a JSON description in its header."""

import json
import os
from collections.abc import Mapping
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save as serialize_tensors
from torch import Tensor, nn

from salto.dynamics.derivatives import create_linearization
from salto.dynamics.integrator import Integrator
from salto.dynamics.recorded import RecordedIntegrator
from salto.dynamics.reduced import ReducedLinearization
from salto.dynamics.system import System
from salto.errors import SaltoError, format_option
from salto.lift.cache import compute_digest
from salto.lift.components import SystemLike, build_system
from salto.lift.compression import compress_tensor, decompress_tensor
from salto.lift.context import Context
from salto.lift.discrepancy import Discrepancy
from salto.lift.fingerprint import compute_solver_fingerprint, get_system_metadata, is_same_fingerprint
from salto.lift.lift import Lift
from salto.lift.stability import find_amplitude_limit
from salto.lift.stacking import StackedEncoder
from salto.lift.time_grid import TimeGrid
from salto.lift.trained import TrainedLift
from salto.registry.registry import get_registry
from salto.registry.spec import ComponentFactory, resolve_component
from salto.runtime.atomic import write_atomically
from salto.runtime.seeding import seed_global_generators

FORMAT_VERSION = 2
_MIN_COMPRESSED_SIZE = 1024
_FORMAT_1_PROBE_STEPS = [8]


def save_model(model: TrainedLift, path: str | os.PathLike[str]) -> None:
    integrator = model.lift.integrator
    tensors = {
        **model.lift.state_dict(prefix="lift."),
        **model.discrepancy.state_dict(prefix="discrepancy."),
        **{f"reduced.{name}": tensor for name, tensor in model.lift.linearization.tensors.items()},
        "probe.events": model.probe_events,
        "probe.steps": model.probe_steps,
        "probe.outputs": model.probe_outputs,
    }
    if isinstance(integrator, RecordedIntegrator):
        tensors |= {"reference.times": integrator.times, "reference.states": integrator.states}
    tensors = {name: tensor.cpu().clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()}
    layouts = {}
    for name, tensor in tensors.items():
        if tensor.numel() >= _MIN_COMPRESSED_SIZE:
            tensors[name], *encoding = compress_tensor(tensor)
            layouts[name] = [*encoding, str(tensor.dtype), tensor.shape]
    header = {
        "salto": version("salto-pde"),
        "format": str(FORMAT_VERSION),
        "description": json.dumps(model.description),
        "compressed": json.dumps(layouts),
    }
    with write_atomically(path) as temporary:
        temporary.write_bytes(serialize_tensors(tensors, header | {"checksum": _compute_checksum(header, tensors)}))


@torch.no_grad()
def load_model(
    path: str | os.PathLike[str],
    device: torch.device,
    system: SystemLike | None = None,
    encoder: ComponentFactory | None = None,
    propagator: ComponentFactory | None = None,
) -> TrainedLift:
    path = Path(path)
    description, tensors = _read_file(path)
    if is_format_1 := "probe.steps" not in tensors:
        tensors |= {"probe.steps": torch.tensor(_FORMAT_1_PROBE_STEPS), "probe.outputs": tensors["probe.outputs"][None]}
    settings = {} if isinstance(system, System) else description["system"]["settings"]
    integrator = _create_integrator(
        build_system(system or _resolve_name(path, "system", description["system"]), settings)[0], device, tensors
    )
    _verify_solver(path, integrator, description["outline"], tensors)
    training, scales = description["training"], tensors["lift.scales"]
    time_grid = TimeGrid(integrator.system.horizon, training["steps"])
    basis = {name: tensor.to(device) for name, tensor in _select_tensors(tensors, "reduced.").items()}
    reduced = ReducedLinearization(integrator, time_grid.extended_times, basis) if basis else None
    linearization = create_linearization(integrator, reduced)
    context = Context(linearization, time_grid, scales, training["trajectories"], is_steady=training["steady"])

    def build_component(kind: str, metadata: dict[str, Any], factory: ComponentFactory | None) -> Any:
        return resolve_component(kind, factory or _resolve_name(path, kind, metadata), metadata["settings"]).build(
            context
        )

    with seed_global_generators(training["seed"]):
        build_propagator = partial(build_component, "propagator", description["propagator"], propagator)
        closure = build_propagator() if _select_tensors(tensors, "lift.closure.") else None
        instance = build_component("encoder", description["encoder"], encoder)
        if "stacked_encoder" in description:
            instance = StackedEncoder(instance, build_component("encoder", description["stacked_encoder"], None))
        lift = Lift(
            linearization, time_grid, scales, (instance, build_propagator(), closure), is_steady=context.is_steady
        )
    discrepancy = Discrepancy()
    for prefix, module in (("lift.", lift), ("discrepancy.", discrepancy)):
        # The buffers that format 1 lacks have initial values that leave its predictions unchanged.
        defaults = dict(module.named_buffers()) if is_format_1 else {}
        try:
            _restore_state(module, defaults | _select_tensors(tensors, prefix))
        except RuntimeError as error:
            message = f"{path} does not match the installed encoder or propagator. Train again. {error}"
            raise SaltoError(message) from None
        module.to(device).eval().requires_grad_(False)
    if is_format_1:
        lift.amplitude_limit = find_amplitude_limit(lift)
    probe_events, probe_steps, probe_outputs = (tensors[f"probe.{name}"] for name in ("events", "steps", "outputs"))
    return TrainedLift(lift, discrepancy, probe_events, probe_steps, probe_outputs, description)


def _create_integrator(system: System, device: torch.device, tensors: dict[str, Tensor]) -> Integrator:
    if "reference.times" in tensors:
        if system.has_solver:
            raise SaltoError("The model was trained with no solver. Give it the same system, or train again.", "system")
        return RecordedIntegrator(system, device, tensors["reference.times"], tensors["reference.states"])
    return Integrator(system, device)


def _restore_state(module: nn.Module, tensors: Mapping[str, Tensor]) -> None:
    """Load a state dictionary in which fitting has changed the shapes of buffers."""
    for name, _ in list(module.named_buffers()):
        if name in tensors:
            owner, _, attribute = name.rpartition(".")
            setattr(module.get_submodule(owner), attribute, tensors[name])
    module.load_state_dict(tensors, assign=True)


def _select_tensors(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def _compute_checksum(header: dict[str, str], tensors: dict[str, Tensor]) -> str:
    return compute_digest(
        header.get("description", ""), header.get("compressed", ""), *(tensors[name] for name in sorted(tensors))
    )


def _read_file(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    if not path.is_file():
        raise SaltoError(f"There is no model file {path}. Create one with `salto train`.")
    corrupt_message = f"{path} is truncated, damaged or not a SALTO model. Copy it again, or train again."
    try:
        with safe_open(path, "pt") as file:
            header = file.metadata() or {}
            # Clone, since a memory-mapped tensor would change with the file.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except SafetensorError:
        raise SaltoError(corrupt_message) from None
    except OSError as error:
        raise SaltoError(f"Cannot read {path}: {error}.") from None
    if header.get("format", "").isdecimal() and int(header["format"]) > FORMAT_VERSION:
        raise SaltoError(
            f"{path} has format {header['format']}, from SALTO {header.get('salto')}, and this release reads "
            f"formats up to {FORMAT_VERSION}. Upgrade salto-pde."
        )
    if header.get("checksum") != _compute_checksum(header, tensors):
        raise SaltoError(corrupt_message)
    for name, (spacing, order, dtype, shape) in json.loads(header.get("compressed", "{}")).items():
        tensors[name] = decompress_tensor(
            tensors[name], spacing, order, getattr(torch, dtype.removeprefix("torch.")), shape
        )
    return json.loads(header["description"]), tensors


def _resolve_name(path: Path, kind: str, metadata: dict[str, Any]) -> str:
    """Return a component's name only if the registry has it, so that a file never chooses what is imported."""
    name, distribution = metadata["name"], metadata.get("distribution")
    if distribution is None:
        option = format_option(kind, "FILE.py:NAME") if kind == "system" else f"salto.load(path, {kind}=...)"
        raise SaltoError(f"{path} was trained with the unregistered {kind} {name!r}. Pass it again: {option}.", kind)
    try:
        return get_registry().get_entry(kind, name).component.name
    except SaltoError as error:
        raise SaltoError(f"{path} needs the {kind} {name!r} from {distribution}. {error}") from None


def _verify_solver(path: Path, integrator: Integrator, metadata: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    hint = "Restore the solver that it was trained with, or train again."
    for key, value in get_system_metadata(integrator.system).items():
        if value != metadata[key]:
            raise SaltoError(f"{path} was trained with {key} {metadata[key]}, and the system now has {value}. {hint}")
    fingerprint = compute_solver_fingerprint(integrator, tensors["probe.events"], tensors["probe.steps"].tolist())
    if not is_same_fingerprint(fingerprint, tensors["probe.outputs"]):
        raise SaltoError(f"The solver's outputs have changed since {path} was trained. {hint}")
