"""Linearizations that call the system, and the factory that selects a linearization."""

from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from salto.dynamics.failure import SolverError
from salto.dynamics.integrator import Integrator
from salto.dynamics.linearization import Linearization
from salto.dynamics.system import System
from salto.errors import SaltoError
from salto.sources.perturbation import Perturbation


def is_black_box(system: System) -> bool:
    """Whether the system lacks a tangent or an adjoint, so that a model of it needs a reduced linearization."""
    return not (system.has_tangent and system.has_adjoint)


def create_linearization(integrator: Integrator, reduced: Linearization | None = None) -> Linearization:
    """Select the tangent and the adjoint from what the system declares.

    The tangent is `reduced` if that is given, else the system's own, else a finite difference. The adjoint is the
    system's own, else the transpose of `reduced`. An approximate `reduced` replaces both.
    """
    if reduced is not None and not reduced.is_exact:
        return reduced
    system = integrator.system
    exact = SystemLinearization(integrator, supports_adjoint=system.has_adjoint, external=is_black_box(system))
    tangent = reduced or (exact if system.has_tangent else FiniteDifferenceLinearization(integrator))
    return MixedLinearization(tangent, exact) if system.has_adjoint and tangent is not exact else tangent


class SystemLinearization(Linearization):
    """The system's `tangent` and `adjoint` methods, which are analytic or use automatic differentiation.

    The derivatives of an `external` solver cost as much as its runs, so they count against the budget.
    """

    def __init__(self, integrator: Integrator, *, supports_adjoint: bool, external: bool) -> None:
        super().__init__(integrator)
        self.supports_adjoint, self._external = supports_adjoint, external

    def apply_tangent(self, anomalies: Tensor, times: Sequence[float], index: int) -> Tensor:
        return self._call_derivative("tangent", anomalies, times, index)

    def apply_adjoint(self, cotangents: Tensor, times: Sequence[float], index: int) -> Tensor:
        return self._call_derivative("adjoint", cotangents, times, index)

    def _call_derivative(self, name: str, inputs: Tensor, times: Sequence[float], index: int) -> Tensor:
        integrator, (start, stop) = self.integrator, times[index : index + 2]
        method = partial(getattr(integrator.system, name), integrator.compute_reference(times)[index])
        cost = len(inputs) * (stop - start) * self._external / integrator.system.horizon
        integrator.record_usage({"tangent": len(inputs) if index == 0 else 0}, cost)
        try:
            return integrator.call_system(
                f"solver's {name}", lambda batch: method(batch, start, stop), inputs, (start, stop)
            )
        except SolverError as error:
            if self._external or error.__cause__ is None:
                raise
            hint = "If torch cannot differentiate the solver, use a salto.BlackBox."
            raise SolverError(f"{error} {hint}", error.row) from error.__cause__


class FiniteDifferenceLinearization(Linearization):
    """A tangent by finite differences, with a step that suits each field's scale and the solver's noise.

    Where a non-negative field is near zero, the differences are one-sided. The solver then gets no negative value, and
    clipping at zero does not act.
    """

    supports_adjoint = False

    @property
    def evaluation_count(self) -> int:
        return self.integrator.noise.evaluation_count

    def apply_tangent(self, anomalies: Tensor, times: Sequence[float], index: int) -> Tensor:
        noise, reference = self.integrator.noise, self.integrator.compute_reference(times)
        advance = partial(self.integrator.advance_perturbed, start=times[index], stop=times[index + 1])
        norms = (anomalies / noise.scales).abs().amax(list(range(1, anomalies.ndim)), keepdim=True) / noise.step_size
        steps = anomalies / norms.clamp(min=1e-300)
        start, end, max_step = reference[index], reference[index + 1], noise.step_size * noise.scales
        is_near_zero = noise.is_nonnegative & (start < 4 * max_step) & self.integrator.system.grid.inside.to(end.device)
        if not is_near_zero.any():
            baseline = end if noise.evaluation_count == 1 else advance(start - steps)
            return (advance(start + steps) - baseline) * norms / noise.evaluation_count
        # Each step is the difference of two that are positive wherever the field is near zero.
        positive_steps = torch.cat([steps, torch.zeros_like(steps[:1])]) + 2 * max_step * is_near_zero
        changes = advance(start + positive_steps) - end
        if noise.evaluation_count == 2:
            changes = 2 * changes - (advance(start + 2 * positive_steps) - end) / 2
        return (changes[:-1] - changes[-1]) * norms

    def apply_adjoint(self, cotangents: Tensor, times: Sequence[float], index: int) -> Tensor:
        raise SaltoError("The system has no adjoint, and the model has no reduced tangent to transpose. Train again.")


class MixedLinearization(Linearization):
    """The tangent of one linearization, with the adjoint of another."""

    def __init__(self, tangent: Linearization, adjoint: Linearization) -> None:
        super().__init__(tangent.integrator)
        self._tangent, self._adjoint = tangent, adjoint
        self.tensors, self.truncation = dict(tangent.tensors), tangent.truncation

    @property
    def evaluation_count(self) -> int:
        return self._tangent.evaluation_count

    def apply_tangent(self, anomalies: Tensor, times: Sequence[float], index: int) -> Tensor:
        return self._tangent.apply_tangent(anomalies, times, index)

    def solve_tangent(self, perturbation: Perturbation, times: Sequence[float], first: int = 0) -> Iterator[Tensor]:
        return self._tangent.solve_tangent(perturbation, times, first)

    def apply_adjoint(self, cotangents: Tensor, times: Sequence[float], index: int) -> Tensor:
        return self._adjoint.apply_adjoint(cotangents, times, index)
