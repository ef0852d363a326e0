"""A forward map that uses tables, each of which is checked against the map that it replaces."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from salto.dynamics.system import System
from salto.forward.base import ErrorCovariance, ForwardMap
from salto.forward.tables.pairs import PairTable, generate_pair_tables, get_trained_parameters
from salto.forward.tables.singles import SingleTable, build_single_table
from salto.forward.tables.symmetry import FieldSolver, ShiftedEvaluator
from salto.lift.trained import TrainedLift
from salto.observation.points import PointSensors
from salto.runtime.progress import print_note
from salto.runtime.seeding import create_sobol_engine

_MODEL_ERROR_RATIO, _MAX_TABLE_ERROR = 1.5, 0.2  # limit a table's error, relative to the model's and absolutely


@dataclass(frozen=True)
class TableConfig:
    """Which tables to build. Tolerances and errors are relative.

    Attributes:
        pairs: Whether to tabulate two sources as well as one.
        min_tolerance: The table of one source aims at a quarter of the model's own error, but no less than this...
        max_tolerance: ...and no more than this, which is enough to guide a search for several sources.
        acceptable_error: A table within this error is kept even if it misses its tolerance.
        check_count: The number of events on which each table is checked.
    """

    pairs: bool = False
    min_tolerance: float = 2e-5
    max_tolerance: float = 5e-3
    acceptable_error: float = 1e-3
    check_count: int = 128


@dataclass(frozen=True, eq=False)
class TabulatedMap(ForwardMap):
    """Looks up single sources, and pairs within `pair_bounds` if there is a table of them. `exact` scores the rest.

    `errors` holds each table's measured relative error, by number of sources.
    """

    exact: ForwardMap
    singles: SingleTable
    pairs: PairTable | None
    pair_bounds: Tensor
    errors: dict[int, float]

    def __post_init__(self) -> None:
        object.__setattr__(self, "operator", self.exact.operator)

    def __call__(self, events: Tensor) -> Tensor:
        if not events.numel():
            return events.new_zeros(len(events), len(self.operator))
        if events.shape[1] == 1:
            return self.sum_single_responses(events)
        if self.pairs is None or events.shape[1] > 2:
            return self.exact(events)
        anomalies = self.sum_single_responses(events).add_(self.pairs(events))
        if (is_outside := ((events < self.pair_bounds[0]) | (events > self.pair_bounds[1])).flatten(1).any(1)).any():
            anomalies[is_outside] = self.exact(events[is_outside])
        return anomalies

    def sum_single_responses(self, events: Tensor) -> Tensor:
        first, *others = self.singles(events.transpose(0, 1).flatten(0, 1)).unflatten(0, (events.shape[1], -1))
        return sum(others, first).double()

    def compute_error_covariance(self, events: Tensor, *, diagonal_only: bool = False) -> ErrorCovariance:
        covariance = self.exact.compute_error_covariance(events, diagonal_only=diagonal_only)
        if events.shape[1] not in self.errors:
            return covariance
        table_variance = self.errors[events.shape[1]] ** 2 * self(events).square().mean(1, keepdim=True)
        return replace(covariance, diagonal=covariance.diagonal + table_variance)


def build_tabulated_map(
    model: TrainedLift, exact: ForwardMap, solve_fields: FieldSolver | None, config: TableConfig
) -> TabulatedMap | None:
    """Tabulate `exact` to about the model's own error. A table that is too large or fails its check is dropped."""
    system, operator = model.system, exact.operator
    sensors = operator if isinstance(operator, PointSensors) else None  # only points can be shifted
    model_error = model.discrepancy.compute_median_error(system, 1)
    tolerance = min(max(model_error / 4, config.min_tolerance), config.max_tolerance)
    # A piecewise smooth response converges slowly, and a table's error is added to the error covariance.
    max_error = max(4 * tolerance, config.acceptable_error, min(_MODEL_ERROR_RATIO * model_error, _MAX_TABLE_ERROR))
    evaluate_shifted = ShiftedEvaluator(model, solve_fields, sensors) if solve_fields and sensors else None
    pair_bounds = operator.times.new_tensor([each.bounds for each in get_trained_parameters(system)]).T
    if singles := build_single_table(system, exact, tolerance, max_error, evaluate_shifted):
        tabulated = TabulatedMap(exact, singles, None, pair_bounds, {})
        events = _sample_check_events(system, torch.stack(system.source.get_bounds(pair_bounds)), 1, config.check_count)
        tabulated.errors[1] = _measure_error(tabulated(events), exact(events))
    if not singles or not tabulated.errors[1] < max_error:
        print_note("No table of single sources is small and accurate enough, so each candidate is evaluated directly.")
        return None
    if not (config.pairs and sensors):
        return tabulated
    print_note("Tabulating pairs of sources")
    tolerance = min(max(2 * model.discrepancy.compute_median_error(system, 2), 4e-4), 3e-2)
    max_error = 3 * tolerance + config.acceptable_error
    events = _sample_check_events(system, pair_bounds, 2, config.check_count)
    expected, error, pairs = exact(events), math.inf, None
    for pairs in generate_pair_tables(model, exact, sensors, tolerance, max_error):
        previous, error = error, _measure_error(replace(tabulated, pairs=pairs)(events), expected)
        if error < 1.25 * tolerance or error > 0.85 * previous:
            break
    return replace(tabulated, pairs=pairs, errors=tabulated.errors | {2: error}) if error < max_error else tabulated


def _sample_check_events(system: System, bounds: Tensor, source_count: int, event_count: int) -> Tensor:
    """Quasi-random events within `bounds` (2, parameters). In every second one, the sources overlap."""
    family, (low, high), position = system.source, bounds, system.source.get_position_indices(system.grid)
    uniform = create_sobol_engine(source_count * len(low), 0).draw(event_count, dtype=torch.float64)
    uniform = uniform.to(low).view(event_count, source_count, -1)
    events = low + (high - low) * uniform
    events[::2, 1:, position] = events[::2, :1, position] + 2 * family.width * (2 * uniform[::2, 1:, position] - 1)
    return family.project_to_bounds(events)


def _measure_error(actual: Tensor, expected: Tensor) -> float:
    return float((actual - expected).norm(dim=1).mean() / expected.norm(dim=1).mean().clamp(min=1e-300))
