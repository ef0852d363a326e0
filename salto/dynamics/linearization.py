"""The contract for a solver's tangent and adjoint about its reference."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType

import torch
from torch import Tensor

from salto.dynamics.integrator import Integrator, merge_times
from salto.sources.perturbation import Perturbation

_MIN_READINGS_PER_SHARED_SWEEP = 16


class Linearization(ABC):
    """The derivative of an integrator's runs at the reference. `create_linearization` selects the implementation.

    Attributes:
        supports_adjoint: Whether `apply_adjoint` and `solve_adjoint` are available.
        tensors: The precomputed tangent, which a model file stores. It is empty if the tangent calls the system.
        truncation: The largest fraction of a source's field that the tangent omits.
        is_exact: False for a linear map that approximates the solver, but is not its derivative.
    """

    supports_adjoint = True
    tensors: Mapping[str, Tensor] = MappingProxyType({})
    truncation = 0.0
    is_exact = True

    def __init__(self, integrator: Integrator) -> None:
        self.integrator = integrator

    @property
    def evaluation_count(self) -> int:
        """The most calls of the system that the tangent of one vector takes over one interval."""
        return 1

    @abstractmethod
    def apply_tangent(self, anomalies: Tensor, times: Sequence[float], index: int) -> Tensor:
        """Propagate anomalies (batch, *state_shape) from `times[index]` to the next time."""

    @abstractmethod
    def apply_adjoint(self, cotangents: Tensor, times: Sequence[float], index: int) -> Tensor:
        """Apply the transpose of `apply_tangent`, without cell weights."""

    def solve_tangent(self, perturbation: Perturbation, times: Sequence[float], first: int = 0) -> Iterator[Tensor]:
        """Yield the linearized anomalies at each of `times[first:]`, for a perturbation that starts at the first."""
        yield (anomalies := perturbation.require_initial_state())
        for index in range(first, len(times) - 1):
            yield (anomalies := self.apply_tangent(anomalies, times, index))

    def solve_adjoint(
        self, functionals: Tensor, functional_index: Tensor, times: Tensor, step_times: Sequence[float], *, steady: bool
    ) -> tuple[Tensor, Tensor]:
        """Return each reading's adjoint at time zero, and at the horizon, where it is zero unless the reading is later.

        Reading `i` applies `functionals[functional_index[i]]` at `times[i]`. The sweep also stops at `step_times`,
        which include the horizon. `steady` declares that the tangent does not depend on time.
        """
        if steady and len(times) > _MIN_READINGS_PER_SHARED_SWEEP * len(functionals):
            return self._solve_steady_adjoint(functionals, functional_index, times, step_times)
        timeline, cotangents = merge_times(step_times, times.tolist()), functionals[functional_index]
        at_horizon = torch.zeros_like(cotangents)
        for index in reversed(range(len(timeline) - 1)):
            active = times > timeline[index]
            cotangents[active] = self.apply_adjoint(cotangents[active], timeline, index)
            if timeline[index] == self.integrator.system.horizon:
                at_horizon[active] = cotangents[active]
        return cotangents, at_horizon

    def require_adjoint_accuracy(self, perturbation: Perturbation) -> None:
        """Raise `SaltoError` if the results of `solve_adjoint` do not apply to this perturbation."""
        perturbation.require_initial_state()

    def _solve_steady_adjoint(
        self, cotangents: Tensor, functional_index: Tensor, times: Tensor, step_times: Sequence[float]
    ) -> tuple[Tensor, Tensor]:
        """A steady adjoint depends only on the elapsed time, so one sweep per functional serves all its readings."""
        late_times = times - self.integrator.system.horizon
        timeline = merge_times(step_times, [*times.tolist(), *late_times[late_times > 0].tolist()])
        results = (cotangents[functional_index], cotangents.new_zeros(len(times), *cotangents.shape[1:]))
        for index, time in enumerate(timeline[1:]):
            cotangents = self.apply_adjoint(cotangents, timeline, index)
            for result, elapsed in zip(results, (times, late_times), strict=True):
                result[elapsed == time] = cotangents[functional_index[elapsed == time]]
        return results
