"""The forward maps of the lifted adjoint and of the classical adjoint."""

from functools import cached_property

from torch import Tensor

from salto.forward.base import ErrorCovariance, ForwardMap
from salto.lift.adjoint import Adjoint
from salto.lift.discrepancy import SensorDiscrepancy
from salto.lift.trained import TrainedLift
from salto.observation.operator import ObservationOperator
from salto.runtime.batching import apply_in_batches
from salto.sources.perturbation import Perturbation


class LiftedMap(ForwardMap):
    """One encoder pass and an inner product for each event."""

    def __init__(self, model: TrainedLift, operator: ObservationOperator) -> None:
        self.model, self.operator = model, model.lift.time_grid.snap_times(operator.to(model.device))

    @cached_property
    def adjoint(self) -> Adjoint:
        return Adjoint(self.model.lift, self.operator)

    @cached_property
    def discrepancy(self) -> SensorDiscrepancy:
        return SensorDiscrepancy(self.model.discrepancy, self.model.lift, self.operator)

    def __call__(self, events: Tensor) -> Tensor:
        build_perturbation, size = self.model.system.source.build_perturbation, self.model.lift.batch_size
        return apply_in_batches(lambda batch: self.compute_anomalies(build_perturbation(batch)), events, size)

    def compute_anomalies(self, perturbation: Perturbation) -> Tensor:
        return self.adjoint(perturbation)

    def compute_error_covariance(self, events: Tensor, *, diagonal_only: bool = False) -> ErrorCovariance:
        if diagonal_only:
            return ErrorCovariance.from_diagonal(self.discrepancy.compute_standard_error(events).square())
        return ErrorCovariance(*self.discrepancy.compute_covariance(events))


class LinearMap(LiftedMap):
    """The classical adjoint alone. Its error is estimated from its difference from the lift."""

    def compute_anomalies(self, perturbation: Perturbation) -> Tensor:
        return self.adjoint.apply_linear(perturbation)

    def compute_error_covariance(self, events: Tensor, *, diagonal_only: bool = False) -> ErrorCovariance:
        def compute_difference(batch: Tensor) -> Tensor:
            perturbation = self.model.system.source.build_perturbation(batch)
            return self.adjoint(perturbation) - self.compute_anomalies(perturbation)

        differences = apply_in_batches(compute_difference, events, self.model.lift.batch_size)
        lifted = super().compute_error_covariance(events, diagonal_only=True)
        return ErrorCovariance.from_diagonal(differences.square() + lifted.diagonal)
