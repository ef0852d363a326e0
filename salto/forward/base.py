"""The forward map contract: from events to the anomalies that an observation operator reads."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from salto.observation.operator import ObservationOperator
from salto.runtime.tensor_record import TensorRecord


@dataclass(frozen=True)
class ErrorCovariance(TensorRecord):
    """`diag(diagonal) + factorᵀ factor`, from `diagonal` (cases, readings) and `factor` (cases, rank, readings)."""

    diagonal: Tensor
    factor: Tensor

    @classmethod
    def from_diagonal(cls, diagonal: Tensor) -> "ErrorCovariance":
        return cls(diagonal, diagonal[:, None][:, :0])


class ForwardMap(ABC):
    """Maps events (batch, sources, parameters) to anomalies (batch, readings), in float64 on the operator's device."""

    operator: ObservationOperator

    @abstractmethod
    def __call__(self, events: Tensor) -> Tensor: ...

    def compute_jacobian(
        self, events: Tensor, tangents: Tensor, anomalies: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Apply the Jacobian at each event to its tangents (batch, directions, sources, parameters).

        Returns the anomalies, which are computed unless given, and the products (batch, directions, readings). The
        default takes forward differences, so each tangent must be small enough to serve as the step.
        """
        displaced = events[:, None] + tangents
        if anomalies is None:
            displaced = torch.cat([events[:, None], displaced], dim=1)
        values = self(displaced.flatten(0, 1)).unflatten(0, displaced.shape[:2])
        if anomalies is None:
            anomalies, values = values[:, 0], values[:, 1:]
        return anomalies, values - anomalies[:, None]

    def compute_error_covariance(self, events: Tensor, *, diagonal_only: bool = False) -> ErrorCovariance:
        """The covariance of the anomalies' errors against the solver. By default, zero.

        With `diagonal_only`, the factor is empty and the diagonal holds the whole variance.
        """
        return ErrorCovariance.from_diagonal(events.new_zeros(len(events), len(self.operator)))


class FunctionMap(ForwardMap):
    """A function of events, taken as exact."""

    def __init__(self, operator: ObservationOperator, function: Callable[[Tensor], Tensor]) -> None:
        self.operator, self._function = operator, function

    def __call__(self, events: Tensor) -> Tensor:
        return self._function(events)


def compute_standard_error(forward: ForwardMap, events: Tensor) -> Tensor:
    """The standard error (batch, readings) of each anomaly against the solver."""
    return forward.compute_error_covariance(events, diagonal_only=True).diagonal.sqrt()
