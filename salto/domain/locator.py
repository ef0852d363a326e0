"""Batched point location in a mesh of simplices."""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array
from torch import Tensor

from salto.domain.simplices import Simplices
from salto.runtime.batching import compute_batch_size
from salto.runtime.devices import DeviceTensorCache

_TOLERANCE = 1e-5  # of the mesh's extent on each axis, since coordinates in files are rounded
_MIN_BUCKET_COUNT = 2**15
_MAX_BUCKETS_PER_CELL = 24  # on average, which keeps memory linear when cells are long and thin


class CellLocator:
    """A grid of buckets, each with the cells whose bounding boxes overlap it.

    The bucket edges are quantiles of the nodes, so they follow local refinement. A bucket that the boundary does not
    cross is entirely inside or outside, and `contains` only looks it up. No method synchronizes a GPU with its host.
    """

    def __init__(self, simplices: Simplices) -> None:
        points, cells, gradients = simplices.unit_points, simplices.cells, simplices.shape_gradients
        boxes = _compute_boxes(points[cells])
        edges = _choose_edges(points[simplices.is_used], boxes)
        self._shape = [len(each) + 1 for each in edges]
        table = _build_bucket_table(edges, boxes)
        is_boundary = np.diff(_build_bucket_table(edges, _compute_boxes(points[simplices.boundary_facets])).indptr) > 0
        counts = np.diff(table.indptr)
        self._max_count, self._max_boundary_count = int(counts.max()), int(counts[is_boundary].max())

        # Each facet's plane, scaled to give the signed distance, which is positive inside the cell.
        heights = 1 / np.linalg.norm(gradients, axis=2)
        normals = gradients * heights[..., None]
        offsets = -(normals * points[np.roll(cells, 1, axis=1)]).sum(2, keepdims=True)
        self._planes, self._heights = _cache_array(np.concatenate([normals, offsets], axis=2)), _cache_array(heights)
        self._frame, self._boxes = _cache_array(np.stack([simplices.low, simplices.extent])), _cache_array(boxes)
        self._edges = [_cache_array(each) for each in edges]
        self._starts, self._counts = _cache_array(table.indptr.astype(np.int64)), _cache_array(counts.astype(np.int64))
        self._candidates, self._is_boundary = _cache_array(table.indices), _cache_array(is_boundary)

        midpoints = [torch.from_numpy(np.r_[0, each] + np.r_[each, 1]) / 2 for each in edges]
        centers = torch.cartesian_prod(*midpoints)
        is_inside = self._search(centers, torch.arange(len(centers)), self._max_count)[1]
        self._is_interior = DeviceTensorCache(is_inside & ~torch.from_numpy(is_boundary))

    def contains(self, positions: Tensor) -> Tensor:
        """Return which of `positions` (count, dimension) lie in a cell, to within the tolerance."""
        points, device = self._normalize(positions.detach()), positions.device
        buckets = self._find_buckets(points)
        is_inside, is_boundary = self._is_interior.get(device)[buckets], self._is_boundary.get(device)[buckets]
        rows = is_boundary.nonzero()[:, 0] if device.type == "cpu" else slice(None)
        is_inside[rows] |= self._search(points[rows], buckets[rows], self._max_boundary_count)[1]
        return is_inside & ((points - 0.5).abs() <= 0.5 + _TOLERANCE).all(1)

    def locate(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        """Return the cell (count,) of each contained position, and its float64 barycentric coordinates there."""
        points = self._normalize(positions)
        cells = self._search(points.detach(), self._find_buckets(points.detach()), self._max_count)[0]
        distances = self._compute_distances(points, cells[:, None])[:, 0]
        coordinates = (distances / self._heights.get(points.device)[cells]).clamp(min=0)
        return cells, coordinates / coordinates.sum(1, keepdim=True)

    def _normalize(self, positions: Tensor) -> Tensor:
        low, extent = self._frame.get(positions.device)
        return (positions.double() - low) / extent

    def _find_buckets(self, points: Tensor) -> Tensor:
        buckets = torch.zeros(len(points), dtype=torch.int64, device=points.device)
        for size, edges, values in zip(self._shape, self._edges, points.T.contiguous(), strict=True):
            buckets = buckets * size + torch.searchsorted(edges.get(points.device), values)
        return buckets

    def _compute_distances(self, points: Tensor, cells: Tensor) -> Tensor:
        """Compute the signed distances (count, candidates, facets) to the facets of `cells` (count, candidates)."""
        planes = self._planes.get(points.device)[cells]
        distances = planes[..., -1]
        for dim, values in enumerate(points.T):
            distances = torch.addcmul(distances, planes[..., dim], values[:, None, None])
        return distances

    def _search(self, points: Tensor, buckets: Tensor, max_count: int) -> tuple[Tensor, Tensor]:
        """Return the candidate cell in which each point lies deepest, and whether that cell contains the point."""
        device = points.device
        starts, counts = self._starts.get(device)[buckets], self._counts.get(device)[buckets]
        candidates, cells, depths = self._candidates.get(device), torch.zeros_like(buckets), points[:, 0] * 0 - 1
        if device.type == "cpu":  # points are grouped by their number of candidates, so that none is padded
            widths, sizes = counts.unique(return_counts=True)
            groups = list(zip(widths.tolist(), counts.argsort().split(sizes.tolist()), strict=True))
        else:
            groups = [(max_count, torch.arange(len(points), device=device))]
        for width, group in groups:
            for rows in group.split(compute_batch_size(4 * width, device)) if width else ():
                # Slots past the end of a bucket hold other cells of the mesh, which are valid candidates too.
                slots = (starts[rows, None] + torch.arange(width, device=device)).clamp(max=len(candidates) - 1)
                tested = candidates[slots].long()
                depths[rows], best = self._compute_distances(points[rows], tested).amin(2).max(1)
                cells[rows] = tested.gather(1, best[:, None])[:, 0]
        low, high = self._boxes.get(device)[cells].unbind(1)  # the box limits the tolerance at a sharp vertex
        return cells, (depths >= -_TOLERANCE) & ((points >= low) & (points <= high)).all(1)


def _cache_array(values: NDArray[np.generic]) -> DeviceTensorCache:
    return DeviceTensorCache(torch.from_numpy(values))


def _compute_boxes(vertices: NDArray[np.float64]) -> NDArray[np.float64]:
    """Compute the (count, 2, dimension) bounding boxes, enlarged by the tolerance."""
    return np.stack([vertices.min(1) - _TOLERANCE, vertices.max(1) + _TOLERANCE], axis=1)


def _find_bucket_ranges(
    edges: list[NDArray[np.float64]], boxes: NDArray[np.float64]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the first bucket (count, dimension) that each box overlaps on each axis, and the number of buckets."""
    ranges = np.stack([np.searchsorted(each, boxes[..., dim]) for dim, each in enumerate(edges)], axis=2)
    return ranges[:, 0], ranges[:, 1] - ranges[:, 0] + 1


def _choose_edges(points: NDArray[np.float64], boxes: NDArray[np.float64]) -> list[NDArray[np.float64]]:
    """Choose the interior bucket edges on each axis, as finely as the memory limit allows."""
    size = max(len(points), _MIN_BUCKET_COUNT) ** (1 / points.shape[1])
    distinct = [np.unique(np.round(values, 9)) for values in points.T]
    while True:
        edges = [np.quantile(values, np.arange(1, int(size)) / int(size)) for values in distinct]
        entry_count = _find_bucket_ranges(edges, boxes)[1].prod(1).sum()
        if entry_count <= _MAX_BUCKETS_PER_CELL * max(len(boxes), _MIN_BUCKET_COUNT):
            return edges
        size *= 0.8


def _build_bucket_table(edges: list[NDArray[np.float64]], boxes: NDArray[np.float64]) -> csr_array:
    """Build the sparse (buckets, boxes) matrix of overlaps."""
    first, spans = _find_bucket_ranges(edges, boxes)
    owners, buckets, bucket_count = np.arange(len(boxes), dtype=np.int32), np.zeros(len(boxes), np.int32), 1
    for dim, each in enumerate(edges):
        repeats = spans[owners, dim]
        starts = buckets * (len(each) + 1) + first[owners, dim] - (repeats.cumsum() - repeats)
        owners, bucket_count = owners.repeat(repeats), bucket_count * (len(each) + 1)
        buckets = starts.astype(np.int32).repeat(repeats) + np.arange(len(owners), dtype=np.int32)
    return csr_array((np.ones(len(owners), bool), (buckets, owners)), shape=(bucket_count, len(boxes)))
