"""The description of a problem that encoder and propagator factories receive."""

import torch
from torch import Tensor

from salto.dynamics.linearization import Linearization
from salto.lift.time_grid import TimeGrid
from salto.runtime.devices import require_memory


class Context:
    """The first argument of an encoder's or a propagator's factory. The core creates it.

    Components see each field divided by its entry of `scales`, so that values are of order one.

    Attributes:
        grid: The system's grid.
        source: The system's source family.
        symmetries: The system's symmetries.
        device: The device of training or prediction.
        steps: The number of model steps up to the horizon.
        trajectories: The number of training trajectories.
        scales: The typical peak anomaly of each field, shaped to divide states.
        is_steady: Whether the reference and the tangent are both independent of time.
        is_smooth: Whether the solver has a tangent at the reference. If not, `tangent` is an approximation, and the
            residual is of first order in the amplitude, so observables may be too.
    """

    def __init__(
        self,
        linearization: Linearization,
        time_grid: TimeGrid,
        scales: Tensor,
        trajectories: int,
        *,
        is_steady: bool = False,
    ) -> None:
        system, self.device = linearization.integrator.system, linearization.integrator.device
        self.grid = system.grid
        self.source = system.source
        self.symmetries = tuple(system.symmetries)
        self.steps = time_grid.step_count
        self.trajectories = trajectories
        self.scales = scales.to(self.device, torch.float64).reshape(-1, *[1] * (len(self.grid.state_shape) - 1))
        self._linearization = linearization
        self._times = time_grid.extended_times
        self.is_steady, self.is_smooth = is_steady, linearization.is_exact

    @property
    def reference(self) -> Tensor:
        """The scaled unperturbed run (steps + 1, *state_shape)."""
        return self.extended_reference[: self.steps + 1]

    @property
    def extended_reference(self) -> Tensor:
        """The same run, continued for half as many steps past the horizon."""
        return (self._linearization.integrator.compute_reference(self._times) / self.scales).float()

    def tangent(self, perturbations: Tensor, step: int) -> Tensor:
        """Apply the solver's tangent over one model step.

        Args:
            perturbations: Scaled anomalies (batch, *state_shape).
            step: The index of the step at which they start, up to 1.5 horizons.
        """
        propagated = self._linearization.apply_tangent(perturbations * self.scales, self._times, step)
        return (propagated / self.scales).to(perturbations.dtype)

    def require_memory(self, byte_count: float, subject: str, hint: str) -> None:
        """Raise `SaltoError` if an allocation would not fit on the device.

        Args:
            byte_count: The size of the allocation.
            subject: What needs the memory, as the start of a sentence.
            hint: A sentence that says how to reduce the size.
        """
        require_memory(byte_count, self.device, subject, hint)
