"""Measuring a model against the solver, on events and sensors that training did not use."""

import math
import time
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from salto.dynamics.system import System
from salto.forward.base import ForwardMap, compute_standard_error
from salto.forward.lifted import LiftedMap, LinearMap
from salto.forward.methods import build_solver_map
from salto.lift.trained import TrainedLift
from salto.observation.layouts import build_scattered_sensors
from salto.runtime.progress import track
from salto.runtime.seeding import create_generator
from salto.sources.sampling import redraw_outside_positions


@dataclass(frozen=True)
class EventFamily:
    """A distribution of test events.

    Attributes:
        intensity_range: As shares of the range from the weakest allowed intensity to the strongest.
        separation_range: The distance between the first two sources, in source widths.
    """

    intensity_range: tuple[float, float]
    source_count: int = 1
    separation_range: tuple[float, float] | None = None

    def sample_events(self, system: System, count: int, seed: int) -> Tensor:
        """Up to `count` independent events (count, sources, parameters). Training draws from another sequence."""
        family, generator = system.source, create_generator(seed)
        shape = (2000 * count if self.separation_range else 50 * count, self.source_count, len(family.names))
        uniform = torch.rand(shape, generator=generator, dtype=torch.float64)
        low, high = family.get_bounds(uniform)
        events = redraw_outside_positions(family, system.grid, low + (high - low) * uniform, low, high, seed + 1)
        index = family.intensity_index
        weakest = torch.zeros(()).clamp(low[index], high[index])
        strongest = torch.where(events[..., index] > 0, high[index], low[index])
        (first, last), shares = self.intensity_range, torch.rand(shape[:2], generator=generator, dtype=torch.float64)
        events[..., index] = weakest + (strongest - weakest) * (first + (last - first) * shares)
        if self.separation_range:
            offsets = family.compute_difference(events[:, 0], events[:, 1])[:, family.get_position_indices(system.grid)]
            separations = offsets.norm(dim=1) / family.width
            events = events[(separations >= self.separation_range[0]) & (separations <= self.separation_range[1])]
        return events[: 50 * count][family.is_in_domain(events[: 50 * count], system.grid).all(1)][:count]


EVENT_FAMILIES = {
    "tiny": EventFamily((5e-4, 5e-4)),
    "weak": EventFamily((0.05, 0.2)),
    "top": EventFamily((1 / 3, 2 / 3)),
    "beyond": EventFamily((2 / 3, 1.0)),
    "overlapping": EventFamily((1 / 3, 2 / 3), 2, (1.0, 3.0)),
    "separated": EventFamily((1 / 3, 2 / 3), 2, (4.0, math.inf)),
}


@torch.no_grad()
def evaluate_model(model: TrainedLift, count: int, seed: int) -> list[dict[str, Any]]:
    """A row for each event family: median relative errors at 25 scattered positions at the horizon, and costs."""
    sensors = build_scattered_sensors(model.system.grid, 25, [model.system.horizon], seed)
    lifted, linear, solver = LiftedMap(model, sensors), LinearMap(model, sensors), build_solver_map(model, sensors)
    linear.adjoint = lifted.adjoint
    lifted(model.probe_events[:1].to(model.device))  # the adjoint solve is set-up, not part of an event's cost
    rows: list[dict[str, Any]] = []
    for index, (name, family) in enumerate(track(list(EVENT_FAMILIES.items()), "Evaluating")):
        events = family.sample_events(model.system, count, len(EVENT_FAMILIES) * seed + index).to(model.device)
        if not len(events):
            continue  # the bounds have no room for such a pair
        (exact, solver_seconds), (predicted, lifted_seconds) = time_map(solver, events), time_map(lifted, events)
        is_covered = (predicted - exact).abs() <= 2 * compute_standard_error(lifted, events).cpu()
        rows.append(
            {
                "family": name,
                "lifted_error": float(((predicted - exact).norm(dim=1) / exact.norm(dim=1)).median()),
                "linear_error": float(((linear(events).cpu() - exact).norm(dim=1) / exact.norm(dim=1)).median()),
                "within_twice_model_error": float(is_covered.double().mean()),
                "lifted_seconds": lifted_seconds / len(events),
                "solver_seconds": solver_seconds / len(events),
            }
        )
    return rows


def time_map(forward: ForwardMap, events: Tensor) -> tuple[Tensor, float]:
    """The anomalies on the CPU, and the seconds that they took."""
    start = time.perf_counter()
    return forward(events).cpu(), time.perf_counter() - start
