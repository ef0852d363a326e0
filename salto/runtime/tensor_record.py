"""Immutable records of tensors that share a leading case axis."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class TensorRecord:
    """Base of a frozen dataclass whose tensors and nested records have one row for each case.

    Every other field is common to all cases, and the operations below pass it on unchanged.
    """

    def map_tensors(self, function: Callable[..., Tensor], *others: Self) -> Self:
        """Apply `function` to each tensor, with the corresponding tensors of `others` as further arguments."""
        values = []
        for name in self.__dataclass_fields__:
            value = getattr(self, name)
            if isinstance(value, Tensor):
                value = function(value, *(getattr(other, name) for other in others))
            elif isinstance(value, TensorRecord):
                value = value.map_tensors(function, *(getattr(other, name) for other in others))
            values.append(value)
        return type(self)(*values)

    def __getitem__(self, cases: Tensor | slice) -> Self:
        return self.map_tensors(lambda tensor: tensor[cases])

    def replace_where(self, mask: Tensor, other: Self) -> Self:
        """Take the cases of `other` where `mask` (cases,) is true."""
        return self.map_tensors(lambda old, new: torch.where(mask.view(-1, *[1] * (old.ndim - 1)), new, old), other)

    def replace_cases(self, cases: Tensor, other: Self) -> Self:
        """Write the rows of `other` to the indices `cases`. The shorter of two inner axes is padded with zeros."""

        def write_rows(*tensors: Tensor) -> Tensor:
            old, new = _pad_inner_axes(tensors)
            return old.index_copy(0, cases, new)

        return self.map_tensors(write_rows, other)


@dataclass(frozen=True)
class SlottedRecord(TensorRecord):
    """A record whose tensors share a second axis too, of slots that each case uses some of."""

    def truncate_slots(self, slot_count: int) -> Self:
        return self.map_tensors(lambda tensor: tensor[:, :slot_count])

    def append_slots(self, other: Self) -> Self:
        return self.map_tensors(lambda first, second: torch.cat([first, second], dim=1), other)

    def gather_slots(self, indices: Tensor) -> Self:
        """Select each case's slots `indices` (cases, count)."""
        return self.map_tensors(lambda tensor: gather_rows(tensor, indices))


def concatenate_records[Record: TensorRecord](records: Sequence[Record]) -> Record:
    """Join records along the case axis. Shorter inner axes are padded with zeros."""
    first, *others = records
    return first.map_tensors(lambda *tensors: torch.cat(_pad_inner_axes(tensors)), *others) if others else first


def gather_rows(values: Tensor, indices: Tensor) -> Tensor:
    """For each case, the rows `indices` (cases, count) of `values` (cases, rows, ...)."""
    return values[torch.arange(len(values), device=values.device)[:, None], indices]


def _pad_inner_axes(tensors: Sequence[Tensor]) -> list[Tensor]:
    shape = tuple(map(max, zip(*(tensor.shape[1:] for tensor in tensors), strict=True)))

    def pad(tensor: Tensor) -> Tensor:
        widths = [width for axis in range(1, tensor.ndim) for width in (0, shape[-axis] - tensor.shape[-axis])]
        return torch.nn.functional.pad(tensor, widths)

    return [tensor if tensor.shape[1:] == shape else pad(tensor) for tensor in tensors]
