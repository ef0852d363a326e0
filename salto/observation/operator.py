"""The contract for a linear map from states to readings."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import Field, fields, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from salto.domain.domain import Domain
from salto.runtime.batching import compute_batch_size


class ObservationOperator(ABC):
    """A linear map from a trajectory to readings, with one row for each reading.

    A subclass is a frozen dataclass that has the attributes below among its fields, and implements `build_weights`.
    Each of its tensor fields has one row for each reading. An operator that averages over time also overrides
    `expand_samples` and `reduce_samples`.

    Attributes:
        domain: The domain of the states.
        times: The float64 time of each reading.
        field_index: The index of the field that each reading observes.
    """

    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]
    _non_spatial_fields: ClassVar[tuple[str, ...]] = ("times",)
    domain: Domain
    times: Tensor
    field_index: Tensor

    @abstractmethod
    def build_weights(self) -> Tensor:
        """Build the spatial functionals (readings, *state_shape), whose inner products with a state are `apply`."""

    def apply(self, states: Tensor) -> Tensor:
        """Apply every row's spatial functional, whatever its time, and return the values (batch, readings).

        Args:
            states: A (batch, *state_shape) tensor.
        """
        values = [states.flatten(1) @ self[rows].build_weights().flatten(1).to(states).T for rows in self._split_rows()]
        return torch.cat(values, dim=1)

    def apply_adjoint(self, values: Tensor) -> Tensor:
        """Apply the transpose of `apply`, and return states (batch, *state_shape).

        Args:
            values: A (batch, readings) tensor.
        """
        states = values.new_zeros(len(values), *self.domain.state_shape)
        for rows in self._split_rows():
            states += torch.tensordot(values[:, rows], self[rows].build_weights().to(values), 1)
        return states

    def apply_to_history(self, history: Iterable[Tensor], times: Sequence[float]) -> Tensor:
        """Return the readings (batch, readings) of a batch of trajectories.

        Args:
            history: The states (batch, *state_shape) at each of `times`.
            times: Times that include all of `sample_times`.
        """
        samples, values, order = self.expand_samples(), [], []
        for time, states in zip(times, history, strict=True):
            if len(rows := (samples.times == time).nonzero().flatten()):
                values.append(samples[rows].apply(states))
                order.append(rows)
        return self.reduce_samples(torch.cat(values, dim=1)[:, torch.cat(order).argsort()])

    def expand_samples(self) -> "ObservationOperator":
        """Return the instantaneous samples of which the readings are averages. By default, the readings themselves."""
        return self

    def reduce_samples(self, values: Tensor) -> Tensor:
        """Average samples to readings (..., readings), with non-negative weights.

        Args:
            values: A (..., samples) tensor, in the row order of `expand_samples`.
        """
        return values

    @property
    def sample_times(self) -> list[float]:
        """The distinct times at which the state is needed, in increasing order."""
        return sorted(set(self.expand_samples().times.tolist()))

    @cached_property
    def functional_index(self) -> Tensor:
        """For each reading, an index that it shares with the readings that differ from it only in time."""
        tensors = self._get_tensors().items()
        columns = [value.reshape(len(self), -1) for name, value in tensors if name not in self._non_spatial_fields]
        return index_distinct_rows(torch.cat(columns, dim=1))

    @property
    def sensor_index(self) -> Tensor:
        """For each reading, the index of the sensor whose record it belongs to. By default, `functional_index`."""
        return self.functional_index

    @cached_property
    def sensor_count(self) -> int:
        """The number of sensors."""
        return int(self.sensor_index.max()) + 1

    def select_distinct_functionals(self) -> Self:
        """Select one reading for each value of `functional_index`, in the order of that index."""
        return self[select_representatives(self.functional_index)]

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: Tensor | slice) -> Self:
        return replace(self, **{name: value[rows] for name, value in self._get_tensors().items()})

    def to(self, device: torch.device) -> Self:
        """Return a copy on another device.

        Args:
            device: The device.
        """
        return replace(self, **{name: value.to(device) for name, value in self._get_tensors().items()})

    def _get_tensors(self) -> dict[str, Any]:
        return {field.name: value for field in fields(self) if isinstance(value := getattr(self, field.name), Tensor)}

    def _split_rows(self) -> list[slice]:
        size = 8 * compute_batch_size(math.prod(self.domain.state_shape), self.times.device)
        return [slice(first, first + size) for first in range(0, len(self), size)]


def index_distinct_rows(rows: Tensor) -> Tensor:
    """Return each row's rank among the distinct rows. One column at a time is much faster than sorting whole rows."""
    index = torch.zeros_like(rows[:, 0], dtype=torch.long)
    for column in rows.T:
        values, ranks = column.unique(return_inverse=True)
        index = (index * len(values) + ranks).unique(return_inverse=True)[1] if len(values) > 1 else index
    return index


def select_representatives(group_index: Tensor) -> Tensor:
    """Return the row of one member of each group."""
    rows = torch.arange(len(group_index), device=group_index.device)
    return rows.new_zeros(int(group_index.max()) + 1).index_copy_(0, group_index, rows)
