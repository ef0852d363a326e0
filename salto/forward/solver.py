"""The forward map of the nonlinear solver."""

from torch import Tensor

from salto.dynamics.failure import annotate_solver_error
from salto.dynamics.integrator import Integrator
from salto.forward.base import ForwardMap
from salto.lift.time_grid import TimeGrid
from salto.observation.operator import ObservationOperator
from salto.runtime.batching import apply_in_batches


class SolverMap(ForwardMap):
    """One solver run for each event. It stops at the steps of `time_grid`, and needs no trained model."""

    def __init__(self, integrator: Integrator, time_grid: TimeGrid, operator: ObservationOperator) -> None:
        self.integrator, self.operator = integrator, time_grid.snap_times(operator.to(integrator.device))
        self._times = time_grid.build_timeline(self.operator.sample_times)

    def __call__(self, events: Tensor) -> Tensor:
        return apply_in_batches(self._solve_batch, events, 4 * self.integrator.batch_size)

    def compute_reference_readings(self) -> Tensor:
        """What the operator reads with no event, (1, readings)."""
        return self.operator.apply_to_history(self.integrator.compute_reference(self._times)[:, None], self._times)

    def _solve_batch(self, events: Tensor) -> Tensor:
        family = self.integrator.system.source
        with annotate_solver_error(family, events):
            history = self.integrator.solve(family.build_perturbation(events), self._times)
            return self.operator.apply_to_history(history, self._times)
