"""A tangent stored as matrices on a reduced basis, which is cheap to apply and to transpose."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import torch
from torch import Tensor

from salto.domain.interpolation import TIME_STENCIL_SIZE, compute_lagrange_weights
from salto.dynamics.integrator import Integrator, get_final_state
from salto.dynamics.linearization import Linearization
from salto.errors import SaltoError
from salto.runtime.autodiff import apply_transpose
from salto.sources.perturbation import Perturbation

_MAX_PROJECTION_ERROR = 0.1  # relative to the field


class ReducedLinearization(Linearization):
    """A linearization that never calls the solver. An interval must start at one of `step_times`.

    Among the `tensors`, `basis` (rank, values) is orthonormal for fields divided by `scales`, and `matrices`
    propagate its coordinates from each step time to the next; a steady tangent has only one. Other times are
    interpolated, separately before and after the horizon. An entry `is_approximate` marks a map that is no derivative.
    """

    def __init__(self, integrator: Integrator, step_times: list[float], tensors: Mapping[str, Tensor]) -> None:
        super().__init__(integrator)
        self.tensors, self.truncation = tensors, float(tensors["truncation"])
        self.is_exact = "is_approximate" not in tensors
        self._step_times, self._horizon_index = step_times, step_times.index(integrator.system.horizon)
        self._scales, self._basis = tensors["scales"].double(), tensors["basis"].double()
        self._matrices = tensors["matrices"].double().expand(len(step_times) - 1, -1, -1)

    def apply_tangent(self, anomalies: Tensor, times: Sequence[float], index: int) -> Tensor:
        return get_final_state(self.solve_tangent(Perturbation(anomalies), times[index : index + 2]))

    def apply_adjoint(self, cotangents: Tensor, times: Sequence[float], index: int) -> Tensor:
        tangent = partial(self.apply_tangent, times=times, index=index)
        return apply_transpose(tangent, torch.zeros_like(cotangents), cotangents)

    def solve_tangent(self, perturbation: Perturbation, times: Sequence[float], first: int = 0) -> Iterator[Tensor]:
        yield (initial := perturbation.require_initial_state())
        first_step = self._step_times.index(times[first])
        weights = self._compute_time_weights(self._basis.new_tensor(times[first + 1 :]))[:, first_step:]
        step_count = int(weights.any(0).nonzero().max()) if len(weights) else 0
        coordinates = [(initial / self._scales).flatten(1) @ self._basis.T]
        for matrix in self._matrices[first_step : first_step + step_count]:
            coordinates.append(coordinates[-1] @ matrix)
        for row in weights.tolist():
            first_term, *terms = (weight * each for weight, each in zip(row, coordinates, strict=False) if weight)
            interpolated = sum(terms, first_term)
            yield (interpolated @ self._basis).reshape(initial.shape) * self._scales

    def solve_adjoint(
        self, functionals: Tensor, functional_index: Tensor, times: Tensor, step_times: Sequence[float], *, steady: bool
    ) -> tuple[Tensor, Tensor]:
        weights = self._compute_time_weights(times)
        projected = ((functionals * self._scales).flatten(1) @ self._basis.T)[functional_index]
        cotangents = at_horizon = weights[:, -1:] * projected
        for step in reversed(range(len(self._matrices))):
            cotangents = cotangents @ self._matrices[step].T + weights[:, step, None] * projected
            if step == self._horizon_index:
                at_horizon = cotangents * (times > self._step_times[step])[:, None]
        basis = self._basis.unflatten(1, functionals.shape[1:]) / self._scales
        return torch.tensordot(cotangents, basis, 1), torch.tensordot(at_horizon, basis, 1)

    def require_adjoint_accuracy(self, perturbation: Perturbation) -> None:
        scaled = (perturbation.require_initial_state().detach() / self._scales).flatten(1)
        scaled = (scaled / scaled.abs().amax(1, keepdim=True).clamp(min=1e-300)).float()
        total, projected = scaled.square().sum(1), (scaled @ self.tensors["basis"].T).square().sum(1)
        errors = ((total - projected) / total.clamp(min=1)).clamp(min=0).sqrt()
        if (errors > max(_MAX_PROJECTION_ERROR, 5 * self.truncation)).any():
            raise SaltoError(
                f"{errors.max():.0%} of field {int(errors.argmax())} of this batch lies outside the basis of the "
                f"reduced tangent, against at most {self.truncation:.2%} for the source family. "
                "Train with a source family that includes such fields."
            )

    def _compute_time_weights(self, times: Tensor) -> Tensor:
        """Compute the interpolation weights (times, step_times)."""
        nodes, split = times.new_tensor(self._step_times), self._horizon_index
        is_late = (times > nodes[split])[:, None]
        weights = times.new_zeros(len(times), len(nodes))
        weights[:, : split + 1] = compute_lagrange_weights(nodes[: split + 1], times, TIME_STENCIL_SIZE) * ~is_late
        weights[:, split:] += compute_lagrange_weights(nodes[split:], times, TIME_STENCIL_SIZE) * is_late
        return weights
