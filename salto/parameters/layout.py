"""Where each named parameter is in a tensor."""

import itertools
from dataclasses import dataclass

import torch
from torch import Tensor

RELEASE_TIME = "release_time"


@dataclass(frozen=True)
class ParameterLayout:
    """One block of `source_names` for each of `source_count` sources, and one block of `shared_names`.

    The blocks have two tensor forms. A *point* (..., dimension_count) is the flat vector that optimizers and samplers
    use. An *event* (..., source_count, len(names)) has a row for each source, which repeats the shared block.
    """

    source_names: tuple[str, ...]
    shared_names: tuple[str, ...] = ()
    source_count: int = 1

    @property
    def names(self) -> list[str]:
        """The name of each column of an event."""
        return [*self.source_names, *self.shared_names]

    @property
    def labels(self) -> list[str]:
        """The name of each coordinate of a point."""
        return [*self.source_names * self.source_count, *self.shared_names]

    @property
    def dimension_count(self) -> int:
        return len(self.source_names) * self.source_count + len(self.shared_names)

    def unpack(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Views of the source blocks (..., source_count, source names) and the shared block (..., shared names)."""
        boundary = self.source_count * len(self.source_names)
        return points[..., :boundary].unflatten(-1, (self.source_count, len(self.source_names))), points[..., boundary:]

    def pack(self, sources: Tensor, shared: Tensor) -> Tensor:
        """The inverse of `unpack`, for any number of sources. `shared` is broadcast."""
        return torch.cat([sources.flatten(-2), shared.expand(*sources.shape[:-2], -1)], dim=-1)

    def unpack_events(self, events: Tensor) -> tuple[Tensor, Tensor]:
        """The same two views of events that have at least one source."""
        return events[..., : len(self.source_names)], events[..., 0, len(self.source_names) :]

    def pack_events(self, sources: Tensor, shared: Tensor) -> Tensor:
        """The inverse of `unpack_events`."""
        if not self.shared_names:
            return sources
        return torch.cat([sources, shared[..., None, :].expand(*sources.shape[:-1], -1)], dim=-1)

    def build_permutations(self) -> Tensor:
        """Indices (orders, dimension_count) that put a point's sources in each order. The identity is first."""
        sources, shared = self.unpack(torch.arange(self.dimension_count))
        orders = itertools.permutations(range(self.source_count))
        return torch.stack([self.pack(sources[list(order)], shared) for order in orders])
