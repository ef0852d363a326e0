"""The integrator of a system that has no solver."""

from collections.abc import Sequence

import torch
from torch import Tensor

from salto.domain.interpolation import TIME_STENCIL_SIZE, compute_lagrange_weights
from salto.dynamics.integrator import Integrator
from salto.dynamics.system import System


class RecordedIntegrator(Integrator):
    """Interpolates the reference from its `states` (times, *state_shape) at `times`, and holds it after the last."""

    def __init__(self, system: System, device: torch.device, times: Tensor, states: Tensor) -> None:
        super().__init__(system, device)
        self.times, self.states = times.to(device), states.to(device)

    def compute_reference(self, times: Sequence[float]) -> Tensor:
        targets = self.times.new_tensor(times).minimum(self.times[-1])
        return torch.tensordot(compute_lagrange_weights(self.times, targets, TIME_STENCIL_SIZE), self.states, 1)
