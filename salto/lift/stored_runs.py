"""Simulations that were made before training."""

from dataclasses import dataclass

import torch
from torch import Tensor

from salto.domain.interpolation import TIME_STENCIL_SIZE, compute_lagrange_weights
from salto.dynamics.integrator import Integrator
from salto.dynamics.recorded import RecordedIntegrator
from salto.dynamics.system import System
from salto.errors import SaltoError
from salto.lift.budget import MIN_TRAJECTORIES
from salto.lift.design import count_sources
from salto.lift.runs import Runs
from salto.lift.time_grid import STEP_COUNTS, TimeGrid

_MAX_SOURCE_MISMATCH = 0.01  # relative, between a run's first state and the source family's field
_MAX_SOLVER_MISMATCH = 0.03
_COARSE_STENCIL_SIZE = 4
_MIN_INTERVAL_COUNT = 4
_MAX_HORIZON_COUNT = 3  # longer runs suggest another unit of time


@dataclass(frozen=True)
class StoredRuns:
    """Events (runs, sources, parameters), and their states (runs, times, *state_shape) at `times`, from zero.

    `labels` says where each run is stored. A run whose sources all have zero intensity is the reference.
    """

    events: Tensor
    times: Tensor
    states: Tensor
    labels: list[str]

    def create_integrator(self, system: System, device: torch.device) -> Integrator:
        """Validate the runs against the system, without running it, and return its integrator."""
        counts = count_sources(system, self.events)
        if self.times[-1] < system.horizon * (1 - 1e-6):
            raise SaltoError(
                f"The simulations end at t = {self.times[-1]:g}, before the horizon {system.horizon:g}. Shorten it.",
                "simulations",
            )
        interval_count = self._count_intervals(system.horizon)
        if self.times[-1] > _MAX_HORIZON_COUNT * system.horizon or interval_count < _MIN_INTERVAL_COUNT:
            raise SaltoError(
                f"The simulations end at t = {self.times[-1]:g}, and have {interval_count} output times after 0 within "
                f"the horizon {system.horizon:g}. They need at least {_MIN_INTERVAL_COUNT}, and may last at most "
                f"{_MAX_HORIZON_COUNT} horizons. Store the times as plain numbers in the horizon's unit.",
                "simulations",
            )
        if (run_count := int((counts > 0).sum())) < MIN_TRAJECTORIES:
            message = f"Training needs at least {MIN_TRAJECTORIES} simulations with a source, not {run_count}."
            raise SaltoError(message, "simulations")
        integrator = Integrator(system, device)
        fields = system.source.release(self.events)
        mismatches = (self.states[:, 0] - integrator.get_initial_state().cpu() - fields).flatten(1).norm(dim=1)
        mismatches /= fields.flatten(1).norm(dim=1).max()
        if not mismatches.max() <= _MAX_SOURCE_MISMATCH:
            raise SaltoError(
                f"{self.labels[int(mismatches.argmax())]}: the state at t = 0 differs from the system's initial state "
                f"plus this run's sources by {mismatches.max():.1%} of a strong source. Check the parameters, the "
                "source family and the order of the axes.",
                "simulations",
            )
        if system.has_solver:
            return integrator
        if counts.all():
            message = "With no solver, the simulations must include the reference: one run of zero intensity."
            raise SaltoError(message, "simulations")
        return RecordedIntegrator(system, device, self.times, self.states[counts.argmin()].double())

    def choose_time_grid(self, horizon: float) -> TimeGrid:
        """The stored times if they are equally spaced, since those need no interpolation."""
        count = self._count_intervals(horizon)
        return TimeGrid(horizon, min(count + count % 2, STEP_COUNTS[-1]))

    def require_solver_agreement(self, integrator: Integrator, scales: Tensor) -> None:
        """Repeat the strongest run with the solver, up to the horizon."""
        row = int(self.events[..., integrator.system.source.intensity_index].abs().sum(1).argmax())
        times = self.times[: self._count_intervals(integrator.system.horizon) + 1].tolist()
        perturbation = integrator.system.source.build_perturbation(self.events[row : row + 1].to(integrator.device))
        expected = torch.cat(list(integrator.solve(perturbation, times)))
        stored = self.states[row, : len(times)].to(expected) - integrator.compute_reference(times)
        if not (mismatch := ((stored - expected) / scales).norm() / (expected / scales).norm()) <= _MAX_SOLVER_MISMATCH:
            raise SaltoError(
                f"{self.labels[row]} differs from the solver's run by {mismatch:.1%}. The simulations "
                "come from another solver, other settings or another unit of time.",
                "simulations",
            )

    def build_runs(self, integrator: Integrator, times: list[float], rows: Tensor, *, coarse: bool = False) -> Runs:
        """Interpolate the anomalies to `times`. After the last stored time they are constant.

        A `coarse` interpolation is of lower order, so that validation on it overestimates the error between steps.
        """
        targets = self.times.new_tensor(times).minimum(self.times[-1])
        weights = compute_lagrange_weights(self.times, targets, _COARSE_STENCIL_SIZE if coarse else TIME_STENCIL_SIZE)
        weights = weights[:, : int(weights.any(0).nonzero().max()) + 1].to(integrator.device)
        reference = integrator.compute_reference(self.times[: weights.shape[1]].tolist())
        states = [
            torch.tensordot(weights, self.states[row, : len(reference)].to(reference) - reference, 1).float()
            for row in rows.tolist()
        ]
        return Runs(self.events[rows].to(integrator.device), times, torch.stack(states))

    def _count_intervals(self, horizon: float) -> int:
        return int((self.times <= horizon * (1 + 1e-6)).sum()) - 1
