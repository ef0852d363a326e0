"""Forward maps that advance whole states: for many readings of few events, and for times that the lift lacks."""

import math
from collections.abc import Callable

from torch import Tensor

from salto.forward.base import ForwardMap, FunctionMap
from salto.forward.lifted import LiftedMap
from salto.forward.methods import METHODS, build_forward_maps, compute_reference_readings
from salto.forward.solver import SolverMap
from salto.forward.time_interpolation import TimeInterpolatedMap, build_knot_operator, choose_knots, resolve_windows
from salto.lift.time_grid import TimeGrid
from salto.lift.trained import TrainedLift
from salto.observation.averages import AveragingSensors
from salto.observation.operator import ObservationOperator
from salto.parameters.layout import RELEASE_TIME, ParameterLayout
from salto.sources.perturbation import Perturbation

type Release = tuple[float, float] | None


class RolloutMap(LiftedMap):
    """The lift's anomalies from one tangent run for each event, with no adjoint solve for each reading."""

    def compute_anomalies(self, perturbation: Perturbation) -> Tensor:
        lift = self.model.lift
        times = lift.time_grid.build_timeline(self.operator.sample_times)
        return self.operator.apply_to_history(lift.solve(perturbation, times), times)


def build_extended_solver_map(model: TrainedLift, operator: ObservationOperator, release: Release) -> ForwardMap:
    """Build the solver's map for readings that may be later than `system.max_time` after the release."""
    if (factor := _compute_extension_factor(model, operator, release)) == 1:
        return build_forward_maps(model, operator, METHODS["solver"], None, release).forward
    return _extend_solver_map(model, operator, release, factor, lambda solver: solver)


def compute_extended_reference(model: TrainedLift, operator: ObservationOperator) -> Tensor:
    """Compute what the operator reads with no event, (readings,), also later than `system.max_time`."""
    if model.lift.is_steady or (factor := _compute_extension_factor(model, operator, None)) == 1:
        return compute_reference_readings(model, operator)

    def build_reference_map(solver: SolverMap) -> ForwardMap:
        return FunctionMap(solver.operator, lambda _: solver.compute_reference_readings())

    return _extend_solver_map(model, operator, None, factor, build_reference_map)(model.probe_events[:1])[0]


def _compute_extension_factor(model: TrainedLift, operator: ObservationOperator, release: Release) -> int:
    """The least multiple of `system.max_time` that contains every reading."""
    elapsed = float(operator.times.max()) - (release[0] if release else 0)
    return max(1, math.ceil(elapsed / model.system.max_time - 1e-12))


def _extend_solver_map(
    model: TrainedLift,
    operator: ObservationOperator,
    release: Release,
    factor: int,
    convert: Callable[[SolverMap], ForwardMap],
) -> ForwardMap:
    """Repeat the model's steps and knots over `factor` times their duration. `convert` precedes the interpolation."""
    steps, knots = (
        TimeGrid(factor * each.horizon, factor * each.step_count)
        for each in (model.lift.time_grid, choose_knots(model))
    )
    operator = operator.to(model.device)
    operator = resolve_windows(operator, knots) if isinstance(operator, AveragingSensors) else operator
    if release is None and len(operator.sample_times) <= len(knots.extended_times):
        return convert(SolverMap(model.lift.integrator, steps, operator))
    knot_operator, record_starts = build_knot_operator(operator, knots, release)
    layout = ParameterLayout(tuple(model.system.source.names), (RELEASE_TIME,) if release else ())
    knot_map = convert(SolverMap(model.lift.integrator, steps, knot_operator))
    return TimeInterpolatedMap(operator, knot_map, knots, record_starts, layout)
