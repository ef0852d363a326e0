"""Simulated events, in the system's units."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from salto.dynamics.linearization import Linearization
from salto.dynamics.system import System
from salto.errors import SaltoError
from salto.lift.design import concatenate_events
from salto.lift.trajectories import Trajectories
from salto.sources.perturbation import Perturbation


@dataclass(frozen=True)
class Runs:
    """Events, their float32 anomalies (events, times, *state_shape) and, once known, those minus the tangent's."""

    events: Tensor
    times: list[float]
    states: Tensor
    residuals: Tensor | None = None

    def __len__(self) -> int:
        return len(self.events)

    def __getitem__(self, rows: slice | Tensor) -> "Runs":
        residuals = None if self.residuals is None else self.residuals[rows]
        return Runs(self.events[rows], self.times, self.states[rows], residuals)

    def compute_residuals(self, linearization: Linearization) -> Tensor:
        if self.residuals is not None:
            return self.residuals
        residuals, initial = self.states.clone(), Perturbation(self.states[:, 0].double())
        for index, linear in enumerate(linearization.solve_tangent(initial, self.times)):
            residuals[:, index] -= linear
        return residuals

    def compute_scales(self) -> Tensor:
        """Compute each field's typical peak anomaly."""
        peaks = torch.linalg.vector_norm(self.states.flatten(3), ord=torch.inf, dim=(1, 3))
        if not (peaks.amax(1) > 0).all():
            raise SaltoError("Some sources within the family's bounds leave the state unchanged. Check its `field`.")
        scales = peaks.mean(0)
        return torch.where(scales > 0, scales, scales.max())

    def convert_to_trajectories(self, linearization: Linearization, scales: Tensor) -> Trajectories:
        """Divide each field by its scale, in place, so that these runs can no longer be used."""
        divisor, residuals = scales.reshape(-1, *[1] * (self.states.ndim - 3)), self.compute_residuals(linearization)
        return Trajectories(self.states.div_(divisor), residuals.div_(divisor)[:, 1:])


def concatenate_runs(system: System, parts: Iterable[Runs]) -> Runs:
    parts = list(parts)
    residuals = [part.residuals for part in parts if part.residuals is not None]
    return Runs(
        concatenate_events(system, [part.events for part in parts]),
        parts[0].times,
        torch.cat([part.states for part in parts]),
        torch.cat(residuals) if len(residuals) == len(parts) else None,
    )
