"""The short runs and the assertions that the checks share."""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from salto.dynamics.failure import annotate_solver_error
from salto.dynamics.linearization import Linearization
from salto.errors import SaltoError
from salto.runtime.seeding import create_generator
from salto.sources.perturbation import Perturbation


class SkipCheck(Exception):
    """The check does not apply. The message gives the reason."""


def require_condition(condition: bool | Tensor, message: str) -> None:
    if not condition:
        raise SaltoError(message)


def run_on_meta_device(function: Callable[[], object], hint: str) -> str:
    """Call a function of meta tensors, which have shapes but no values and, like a GPU's, reject CPU operands."""
    try:
        function()
    except (RuntimeError, TypeError) as error:
        if "device" in str(error) and "cpu" in str(error):
            raise SaltoError(f"It only runs on the CPU ({error}). {hint}") from error
        raise SkipCheck("there is no GPU, and it reads values, which the meta device lacks") from None
    return "no tensor is left on the CPU (meta device)"


class SolverFixture:
    """Two strong sources, run for two eighths of the horizon. The second interval tests the use of `start`.

    `is_differentiable` is true until a check finds that the solver has no tangent at the reference.
    """

    def __init__(self, linearization: Linearization) -> None:
        self.linearization, self.integrator = linearization, linearization.integrator
        self.system, self.is_differentiable = self.integrator.system, True
        self.times = [0.0, self.system.horizon / 8, self.system.horizon / 4]
        self.sources = self.system.source.sample_examples(2, self.system.grid).to(self.integrator.device)
        self.sources[1, self.system.source.intensity_index] /= 2  # equal intensities would mask a mean over the batch

    @cached_property
    def fields(self) -> Tensor:
        return self.system.source.field(self.sources)

    @cached_property
    def responses(self) -> Tensor:
        with annotate_solver_error(self.system.source, self.sources[:, None]):
            return self.solve_nonlinear(self.fields)

    def solve_nonlinear(self, fields: Tensor) -> Tensor:
        """Return the anomalies (batch, 2, *state_shape) after each interval: two sign errors cancel in the last."""
        return torch.stack(list(self.integrator.solve(Perturbation(fields), self.times))[1:], dim=1)

    def solve_tangent(self, fields: Tensor) -> Tensor:
        return torch.stack(list(self.linearization.solve_tangent(Perturbation(fields), self.times))[1:], dim=1)

    def compute_norm(self, fields: Tensor) -> float:
        """Compute a norm that is independent of each field's units."""
        return float((fields / self.integrator.noise.scales).norm())

    def compute_error(self, actual: Tensor, expected: Tensor) -> float:
        return self.compute_norm(actual - expected) / max(self.compute_norm(expected), 1e-300)

    def sample_white_noise(self, seed: int) -> Tensor:
        """Sample a batch of one state of unit variance."""
        values = torch.randn(1, *self.system.grid.state_shape, generator=create_generator(seed))
        return (values * self.system.grid.inside).to(self.fields)
