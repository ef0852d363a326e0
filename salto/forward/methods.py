"""The named methods, and the assembly of their forward maps with tables and interpolation in time."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from torch import Tensor

from salto.errors import build_option_error
from salto.forward.base import ForwardMap, FunctionMap
from salto.forward.lifted import LiftedMap, LinearMap
from salto.forward.quadratic import QuadraticMap
from salto.forward.solver import SolverMap
from salto.forward.tables.symmetry import FieldSolver
from salto.forward.tables.tabulated import TableConfig, build_tabulated_map
from salto.forward.time_interpolation import TimeInterpolatedMap, build_knot_operator, choose_knots, resolve_windows
from salto.lift.time_grid import TimeGrid
from salto.lift.trained import TrainedLift
from salto.observation.averages import AveragingSensors
from salto.observation.operator import ObservationOperator
from salto.parameters.layout import RELEASE_TIME, ParameterLayout

_MIN_INTERPOLATED_READINGS = 500
_MIN_INTERPOLATED_TIMES = 200
_MAX_SAMPLE_TIMES_PER_KNOT = 8  # every sample time is a stop for the solver and the adjoint


@dataclass(frozen=True)
class Method:
    """A way to predict anomalies.

    Attributes:
        build_map: Builds its forward map.
        get_field_solver: Gives the same prediction as whole fields, with which a table can use shift symmetry.
        allows_surrogates: Whether tables and emulators may replace evaluations of the map.
        allows_pair_table: Whether the lift's table of pairs describes the map.
        max_solver_runs: A limit on the runs that check each case. A method for comparison is checked, not corrected.
    """

    build_map: Callable[[TrainedLift, ObservationOperator], ForwardMap]
    get_field_solver: Callable[[TrainedLift], FieldSolver | None] = lambda _: None
    allows_surrogates: bool = True
    allows_pair_table: bool = False
    max_solver_runs: float = 1


def build_solver_map(model: TrainedLift, operator: ObservationOperator) -> SolverMap:
    return SolverMap(model.lift.integrator, model.lift.time_grid, operator)


METHODS = {
    "lifted": Method(LiftedMap, lambda model: model.lift.solve, allows_pair_table=True, max_solver_runs=math.inf),
    "linear": Method(LinearMap, lambda model: model.lift.linearization.solve_tangent),
    "quadratic": Method(QuadraticMap),
    "solver": Method(build_solver_map, lambda model: model.lift.integrator.solve, False, max_solver_runs=0),
}


def get_method(name: str) -> Method:
    if name not in METHODS:
        raise build_option_error("method", name, f"there is no such method. Choose from {', '.join(METHODS)}.")
    return METHODS[name]


@dataclass(frozen=True)
class ForwardMaps:
    """A forward map, and the cheaper approximations of it that inference may use.

    Attributes:
        forward: The map that defines the problem.
        additive: The sum of the sources' separate responses, from a table. For one source, it equals `forward`.
        pooled: A map for local means of long records, and the index of the mean that each reading belongs to.
        allows_emulator: Whether a sampler may replace evaluations of `forward` with a regression on them.
    """

    forward: ForwardMap
    additive: ForwardMap | None = None
    pooled: tuple[ForwardMap, Tensor] | None = None
    allows_emulator: bool = False


def build_forward_maps(
    model: TrainedLift,
    operator: ObservationOperator,
    method: Method,
    tables: TableConfig | None = None,
    release: tuple[float, float] | None = None,
) -> ForwardMaps:
    """Build a method's maps. `tables` selects interpolation tables, and `release` is the range of release times."""
    operator, knots = _choose_time_sampling(model, operator.to(model.device), release)
    if knots is None:
        return _tabulate_map(model, method.build_map(model, operator), method, tables)
    knot_operator, record_starts = build_knot_operator(operator, knots, release)
    layout = ParameterLayout(tuple(model.system.source.names), (RELEASE_TIME,) if release else ())
    # With an unknown release time, the readings' clock is not the model's.
    operator = operator if release else model.lift.time_grid.snap_times(operator)
    interpolate = partial(TimeInterpolatedMap, operator, knots=knots, record_starts=record_starts, layout=layout)
    knot_map = method.build_map(model, knot_operator)
    if release is None and len(knot_operator) > len(operator):  # as for a track: the readings make the smaller table
        return _tabulate_map(model, interpolate(knot_map), method, tables)
    maps = _tabulate_map(model, knot_map, method, tables)
    interpolated = interpolate(maps.forward)
    pooled = interpolated.pool_readings() if tables else None
    return ForwardMaps(interpolated, maps.additive and interpolate(maps.additive), pooled, method.allows_surrogates)


def _tabulate_map(model: TrainedLift, forward: ForwardMap, method: Method, tables: TableConfig | None) -> ForwardMaps:
    if tables and method.allows_surrogates:
        tables = replace(tables, pairs=tables.pairs and method.allows_pair_table)
        if tabulated := build_tabulated_map(model, forward, method.get_field_solver(model), tables):
            return ForwardMaps(tabulated, FunctionMap(forward.operator, tabulated.sum_single_responses), None, True)
    return ForwardMaps(forward, None, None, method.allows_surrogates)


def compute_reference_readings(model: TrainedLift, operator: ObservationOperator) -> Tensor:
    """What the operator reads with no event, (readings,)."""
    if model.lift.is_steady:
        operator = operator.to(model.device)
        operator = operator.remove_windows() if isinstance(operator, AveragingSensors) else operator
        samples = operator.expand_samples()
        initial_state = model.lift.integrator.compute_reference([0.0])
        return operator.reduce_samples(
            samples.select_distinct_functionals().apply(initial_state)[0, samples.functional_index]
        )

    def build_reference_map(_: TrainedLift, rows: ObservationOperator) -> ForwardMap:
        return FunctionMap(rows, lambda _: build_solver_map(model, rows).compute_reference_readings())

    return build_forward_maps(model, operator, Method(build_reference_map)).forward(model.probe_events[:1])[0]


def _choose_time_sampling(
    model: TrainedLift, operator: ObservationOperator, release: tuple[float, float] | None
) -> tuple[ObservationOperator, TimeGrid | None]:
    """The operator with its windows resolved for `model`, and the knots if interpolation is required or cheaper."""
    if release is not None and not model.lift.is_steady:
        raise build_option_error("release", release, "needs a steady reference.")
    if not (isinstance(operator, AveragingSensors) and operator.durations.any()):
        return operator, _choose_time_interpolation(model, operator, release)
    knots = choose_knots(model)
    operator = resolve_windows(operator, knots)
    is_interpolated = (
        release is not None
        or _has_dense_times(operator, knots)
        or len(build_knot_operator(operator, knots, None)[0]) < len(operator)
    )
    return operator, knots if is_interpolated else None


def _has_dense_times(operator: ObservationOperator, knots: TimeGrid) -> bool:
    return len(operator.sample_times) > _MAX_SAMPLE_TIMES_PER_KNOT * len(knots.extended_times)


def _choose_time_interpolation(
    model: TrainedLift, operator: ObservationOperator, release: tuple[float, float] | None
) -> TimeGrid | None:
    is_instantaneous = operator.expand_samples() is operator
    if release is not None:
        if not is_instantaneous:
            raise build_option_error("release", release, "does not work with an operator that defines its own samples.")
        return choose_knots(model)
    has_many_times = is_instantaneous and len(operator.sample_times) >= _MIN_INTERPOLATED_TIMES
    if has_many_times and _has_dense_times(operator, knots := choose_knots(model)):
        return knots
    if len(operator) < _MIN_INTERPOLATED_READINGS or not is_instantaneous:
        return None
    record_length = len(operator) / (int(operator.functional_index.max()) + 1)
    if record_length <= 2 * model.lift.time_grid.step_count:
        return None
    knots = choose_knots(model)
    return knots if record_length > 1.5 * knots.step_count else None
