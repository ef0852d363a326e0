"""Instantaneous readings at points."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import torch
from torch import Tensor

from salto.domain.domain import Domain
from salto.observation.operator import ObservationOperator


@dataclass(frozen=True, eq=False)
class LocatedSensors(ObservationOperator):
    """Readings that each have one of `positions` (readings, coordinates).

    Readings with equal `instrument_labels` are one sensor's record. Without labels, no sensor moves.
    """

    _non_spatial_fields: ClassVar[tuple[str, ...]] = ("times", "instrument_labels")
    domain: Domain
    positions: Tensor
    times: Tensor
    field_index: Tensor
    instrument_labels: Tensor | None = field(default=None, kw_only=True)

    @cached_property
    def sensor_index(self) -> Tensor:
        if self.instrument_labels is None:
            return self.functional_index
        sensor_index: Tensor = self.instrument_labels.unique(return_inverse=True)[1]
        return sensor_index

    def _assign_to_fields(self, point_weights: Tensor) -> Tensor:
        """Expand weights (readings, points) to functionals (readings, *state_shape) of each reading's field."""
        weights = self.positions.new_zeros(len(self), *self.domain.state_shape)
        weights.flatten(2)[torch.arange(len(self), device=weights.device), self.field_index] = point_weights
        return weights


@dataclass(frozen=True, eq=False)
class PointSensors(LocatedSensors):
    """Each reading is the value of one field at one position, at one time."""

    def build_weights(self) -> Tensor:
        return self._assign_to_fields(self.domain.build_interpolation_matrix(self.positions))
