"""The first solver runs of training: the checks, the fingerprint, and the choice of steps and of further runs."""

import math
from dataclasses import dataclass, field, replace

from torch import Tensor

from salto.dynamics.checks.fixture import SolverFixture
from salto.dynamics.checks.suite import SYSTEM_CHECKS, TANGENT_CHECKS, require_checks
from salto.dynamics.derivatives import FiniteDifferenceLinearization, create_linearization, is_black_box
from salto.dynamics.failure import SolverError
from salto.dynamics.integrator import Integrator
from salto.dynamics.linearization import Linearization
from salto.lift.budget import TangentCost
from salto.lift.design import sample_training_events
from salto.lift.reduction import TangentReducer
from salto.lift.runs import Runs
from salto.lift.simulation import Simulator
from salto.lift.time_grid import TimeGrid, choose_time_grid
from salto.runtime.progress import print_note

_PILOT_COUNT = 5
_RUNS_PER_PILOT = 100  # of a budget
_MAX_APPROXIMATE_ERROR = 0.5  # for the weakest sources, above which differences are no use as a tangent


@dataclass(frozen=True)
class TangentPlan:
    """The solver's `tangent`, whether that is its derivative, and the reducer of a tangent that must be stored."""

    tangent: Linearization
    is_exact: bool
    reducer: TangentReducer | None = None
    cost: TangentCost = field(default_factory=TangentCost)

    @property
    def cached_tangent(self) -> Linearization | None:
        """The tangent to run beside each simulation, unless it will be reduced."""
        return self.tangent if self.is_exact and not is_black_box(self.tangent.integrator.system) else None

    def add_reducer(self, time_grid: TimeGrid) -> "TangentPlan":
        if self.cached_tangent is not None:
            return self
        reducer = TangentReducer(
            self.tangent.integrator, time_grid, self.tangent.integrator.noise.scales, is_exact=self.is_exact
        )
        try:
            return replace(self, reducer=reducer, cost=reducer.estimate_cost(self.tangent))
        except SolverError:
            if self.is_exact:
                raise
            return replace(self, reducer=reducer)

    def build_linearization(self, runs: Runs, rank: int, simulator: Simulator) -> Linearization:
        """Measure the tangent on `rank` vectors. If that is zero, or the result is useless, fit a map to the runs."""
        if self.reducer is None:
            return self.tangent
        if rank:
            try:
                reduced = self.reducer.measure_linearization(self.tangent, runs.states, rank, simulator.cache)
                if self.is_exact or _measure_weak_error(reduced, runs) < _MAX_APPROXIMATE_ERROR:
                    return create_linearization(simulator.integrator, reduced)
            except SolverError:
                if self.is_exact:
                    raise
        print_note("The tangent is replaced with the best linear map over the training runs.")
        return self.reducer.fit_linearization(runs.states)


def check_solver(integrator: Integrator, *, run_all_checks: bool) -> TangentPlan:
    """Run the checks. Even without them, finite differences are tested, since the solver may have no tangent."""
    fixture = SolverFixture(create_linearization(integrator))
    if run_all_checks or not integrator.system.has_tangent:
        require_checks("system", SYSTEM_CHECKS if run_all_checks else TANGENT_CHECKS, fixture)
    if fixture.is_differentiable:
        return TangentPlan(fixture.linearization, True)
    print_note("The solver has no tangent at the reference, so the model will not be exact for weak sources.")
    return TangentPlan(FiniteDifferenceLinearization(integrator), False)


def plan_time_grid(simulator: Simulator, tangent: TangentPlan, budget: int | None) -> tuple[TimeGrid, int]:
    """Choose the steps from a few pilot runs. Also return their number, as if none were cached."""
    system, run_count = simulator.integrator.system, 0
    count = min(_PILOT_COUNT, math.ceil(budget / _RUNS_PER_PILOT)) if budget else _PILOT_COUNT
    events = sample_training_events(system, 4 * _PILOT_COUNT, seed=0)
    # One pilot is a single source, which cannot fail unnoticed. The others overlap, and evolve fastest.
    singles = system.source.sample_examples(1, system.grid)
    events[0, 0], events[0, 1, system.source.intensity_index] = singles[0], 0

    def solve_pilots(times: list[float]) -> tuple[Tensor, Tensor]:
        nonlocal run_count
        runs, run_count = simulator.solve_events(events[:count], times, tangent.cached_tangent), run_count + count + 1
        # A reduced tangent is interpolated in time too. Subtracting a constant only makes the first value zero.
        return runs.states, runs.states - runs.states[:, :1] if runs.residuals is None else runs.residuals

    return choose_time_grid(solve_pilots, system.horizon), run_count


def _measure_weak_error(linearization: Linearization, runs: Runs) -> float:
    """The median relative error of a linear map on the weakest tenth of the runs."""
    scales = linearization.tensors["scales"]
    weakest = runs[(runs.states[:, 0] / scales).flatten(1).norm(dim=1).argsort()[: max(1, len(runs) // 10)]]
    errors, norms = (
        (each / scales).flatten(1).norm(dim=1) for each in (weakest.compute_residuals(linearization), weakest.states)
    )
    return float((errors / norms).median())
