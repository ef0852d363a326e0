"""Means along straight segments, on any `Domain`."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from salto.domain.domain import Domain
from salto.observation.quadrature import build_mean_rule
from salto.runtime.batching import compute_batch_size
from salto.runtime.devices import DeviceTensorCache, require_memory

_CELLS_PER_PANEL = 2
_MAX_PANEL_COUNT = 1024  # bounds the cost on a domain with a few very small cells
_CHECKS_PER_PANEL = 4  # the refinement of the rule on which a segment is checked against obstacles
_SEGMENTS_PER_BATCH = 64


@dataclass(frozen=True, eq=False)
class Segments:
    """Segments from `starts` to `ends`, CPU tensors of shape (segments, coordinates). A segment may be a point."""

    domain: Domain
    starts: Tensor
    ends: Tensor

    def is_in_domain(self) -> Tensor:
        """Return which segments stay within the domain between their ends, and cross no obstacle."""
        is_inside = torch.ones(len(self.starts), dtype=torch.bool)
        for refinement in (1, _CHECKS_PER_PANEL):  # the first checks the very nodes that are interpolated
            for segments, positions, _ in self._generate_nodes(refinement, 4096):
                is_inside[segments[~self.domain.contains(positions)]] = False
        return is_inside

    @cached_property
    @torch.inference_mode(False)
    def weights(self) -> DeviceTensorCache:
        """The (segments, points) matrix that maps a flattened field to its means. It is costly, so it is kept."""
        count, point_count, device = len(self.starts), self.domain.inside.numel(), self.starts.device
        require_memory(8 * count * point_count, device, f"Averaging along {count:,} segments", "Use fewer segments.")
        matrix = self.starts.new_zeros(count, point_count)
        for segments, positions, weights in self._generate_nodes(1, 8 * compute_batch_size(point_count, device)):
            matrix.index_add_(0, segments, weights[:, None] * self.domain.build_interpolation_matrix(positions))
        return DeviceTensorCache(matrix)

    def _generate_nodes(self, refinement: int, batch_size: int) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Yield the segment, position and weight of the quadrature nodes, up to `batch_size` at a time."""
        panel_counts = refinement * self._count_panels()
        for batch in torch.arange(len(panel_counts)).split(_SEGMENTS_PER_BATCH):
            rows, nodes, weights = build_mean_rule(torch.zeros_like(panel_counts[batch]), panel_counts[batch])
            segments = batch[rows]
            fractions = nodes / panel_counts[segments].clamp(min=1)
            positions = torch.lerp(self.starts[segments], self.ends[segments], fractions[:, None])
            yield from zip(*(each.split(batch_size) for each in (segments, positions, weights)), strict=True)

    def _count_panels(self) -> Tensor:
        """A domain gives only the volumes of its cells, which may be near cubes or shaped like its bounding box."""
        volumes, displacements = self.domain.weights, self.ends - self.starts
        volume, extents = volumes[volumes > 0].min(), displacements.new_tensor(self.domain.bounds).diff()[:, 0]
        cell_counts = [
            (displacements / shape).norm(dim=1) / (volume / shape.prod()) ** (1 / len(shape))
            for shape in (torch.ones_like(extents), extents)
        ]
        return (torch.maximum(*cell_counts) / _CELLS_PER_PANEL).ceil().clamp(max=_MAX_PANEL_COUNT)
