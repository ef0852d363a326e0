"""Solver outputs and metadata that detect a changed system."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from salto.dynamics.failure import annotate_solver_error
from salto.dynamics.integrator import Integrator
from salto.dynamics.system import System
from salto.lift.time_grid import TimeGrid

_TOLERANCE = 2e-5  # relative to the response: well above the effect of the device, and below any model's error
_STEP_COUNT = 8
_COVERING_COUNTS = (16, 512)  # the least and the most sources that cover the family's region


def get_probe_steps(system: System) -> list[int]:
    """The eighths of the horizon at which a fingerprint is taken. Time zero covers the source family."""
    return [0, 2, 8, 12] if system.has_solver else [0]


def build_probe_events(system: System) -> Tensor:
    """Two events: one strong source, and enough sources to cover the family's region, as strong together as one."""
    family = system.source
    spans = [family.parameters[index].bounds for index in family.get_position_indices(system.grid)]
    cell_count = math.prod((high - low) / (1.5 * family.width) for low, high in spans)
    sources = family.sample_examples(round(min(max(cell_count, _COVERING_COUNTS[0]), _COVERING_COUNTS[1])), system.grid)
    events = torch.stack([sources, sources])
    events[0, 1:, family.intensity_index] = 0
    single_peak, covering_peak = family.release(events).flatten(1).abs().amax(1)
    events[1, :, family.intensity_index] *= single_peak / covering_peak.clamp(min=1e-300)
    return events


def compute_solver_fingerprint(integrator: Integrator, events: Tensor, steps: Sequence[int]) -> Tensor:
    """Compute (steps, 1 + events, *state_shape): the reference, followed by the anomalies of `events`."""
    family = integrator.system.source
    times = TimeGrid(integrator.system.horizon, _STEP_COUNT).extended_times[: max(steps) + 1]
    with annotate_solver_error(family, events):
        perturbation = family.build_perturbation(events.to(integrator.device))
        anomalies = list(integrator.solve(perturbation, times)) if max(steps) else [perturbation.initial_state]
    return torch.cat([integrator.compute_reference(times)[:, None], torch.stack(anomalies)], dim=1)[list(steps)]


def is_same_fingerprint(actual: Tensor, expected: Tensor) -> bool:
    if actual.shape != expected.shape:
        return False
    errors, peaks = (part.flatten(3).abs().amax(3) for part in (actual - expected.to(actual), actual))
    return bool((errors.amax(1) <= _TOLERANCE * peaks[:, 1:].amax(1) + 1e-10 * peaks.amax((0, 1))).all())


def get_system_metadata(system: System) -> dict[str, Any]:
    """Return, as JSON data, what a model assumes about its system apart from the solver's outputs."""
    return {
        "horizon": float(system.horizon),
        "fields": list(system.grid.fields),
        "grid": system.grid.get_metadata(),
        "source bounds": {parameter.name: list(map(float, parameter.bounds)) for parameter in system.source.parameters},
        "symmetries": [repr(symmetry) for symmetry in system.symmetries],
    }
