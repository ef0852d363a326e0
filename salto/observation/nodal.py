"""Readings that are the values of a state at the domain's own points."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from salto.domain.domain import Domain
from salto.observation.operator import ObservationOperator


@dataclass(frozen=True, eq=False)
class NodalValues(ObservationOperator):
    """Each reading is one entry of the state. `point_index` indexes a flattened field."""

    domain: Domain
    times: Tensor
    field_index: Tensor
    point_index: Tensor

    @classmethod
    def from_times(cls, domain: Domain, times: Sequence[float]) -> "NodalValues":
        """One reading for each time, field and point outside obstacles, in that order of nesting."""
        indices = (torch.arange(len(times)), torch.arange(len(domain.fields)), domain.inside.flatten().nonzero()[:, 0])
        time_index, field_index, point_index = torch.cartesian_prod(*indices).T
        return cls(domain, torch.tensor(times, dtype=torch.float64)[time_index], field_index, point_index)

    def build_weights(self) -> Tensor:
        shape = self.domain.state_shape
        return one_hot(self._compute_state_index(), math.prod(shape)).double().unflatten(1, shape)

    def apply(self, states: Tensor) -> Tensor:
        return states.flatten(1)[:, self._compute_state_index()]

    def _compute_state_index(self) -> Tensor:
        return self.field_index * self.domain.inside.numel() + self.point_index
