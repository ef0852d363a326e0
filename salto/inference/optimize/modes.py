"""The local minima of each case's misfit."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from salto.inference.iteration import Status
from salto.parameters.label_switching import compute_distance
from salto.parameters.space import ParameterSpace
from salto.runtime.tensor_record import SlottedRecord, gather_rows


@dataclass(frozen=True)
class Modes(SlottedRecord):
    """Points (cases, slots, dimensions), with their misfits and optimizer `Status`. An unused slot's misfit is inf."""

    points: Tensor
    misfits: Tensor
    status: Tensor

    @classmethod
    def from_starts(cls, points: Tensor, misfits: Tensor | None = None) -> "Modes":
        """Points that no optimizer has seen. Without `misfits`, every slot is used."""
        misfits = points.new_zeros(points.shape[:2]) if misfits is None else misfits
        return cls(points, misfits, torch.full_like(misfits, Status.MAX_STEPS, dtype=torch.long))

    def discard_slots(self, mask: Tensor) -> "Modes":
        return replace(self, misfits=self.misfits.masked_fill(mask, torch.inf))


def suppress_duplicate_modes(space: ParameterSpace, modes: Modes, count: int, min_distance: float) -> Modes:
    """Keep each case's best `count` modes, best first, that are at least `min_distance` from every better one."""
    remaining, indices, misfits = modes.misfits, [], []
    for _ in range(count):
        best, index = remaining.min(1, keepdim=True)
        indices.append(index)
        misfits.append(best)
        distances = compute_distance(space, modes.points, gather_rows(modes.points, index))
        remaining = remaining.masked_fill(distances < min_distance, torch.inf)
    return replace(modes.gather_slots(torch.cat(indices, dim=1)), misfits=torch.cat(misfits, dim=1))
