"""Comparing and ordering points whose sources can be listed in any order."""

import torch
from torch import Tensor

from salto.parameters.space import ParameterSpace
from salto.runtime.tensor_record import gather_rows

_SUBSAMPLE_SIZE = 256  # draws that are enough to find a centre and the widest gap


def align_sources(space: ParameterSpace, points: Tensor, pivots: Tensor) -> Tensor:
    """Permute each point's sources to the order that is nearest to its pivot's."""
    points = torch.broadcast_tensors(points, pivots)[0]
    if space.source_count < 2:
        return points
    offsets = space.compute_difference(points[..., space.permutations], pivots[..., None, :])
    return points.gather(-1, space.permutations[(offsets / space.scale).square().sum(-1).argmin(-1)])


def separate_categories(space: ParameterSpace, points: Tensor) -> Tensor:
    """Give each category of a discrete coordinate one value, two scales from the next category's."""
    if not any(coordinate.is_discrete for coordinate in space.source_coordinates):
        return points
    return torch.where(space.is_discrete, space.transform(points) * 2 * space.scale, points)


def compute_distance(space: ParameterSpace, points: Tensor, others: Tensor) -> Tensor:
    """The largest difference in any coordinate, in units of its scale, after the sources are aligned."""
    points, others = separate_categories(space, points), separate_categories(space, others)
    differences = (space.compute_difference(align_sources(space, points, others), others) / space.scale).abs()
    return differences.amax(-1) if space.source_count else differences.sum(-1)


def sort_by_intensity(space: ParameterSpace, modes: Tensor) -> Tensor:
    """Order the sources of each case's first mode by decreasing strength, and align its other modes to that."""
    if space.source_count < 2:
        return modes
    sources, shared = space.layout.unpack(modes[:, 0])
    order = space.compute_intensities(modes[:, 0]).abs().argsort(dim=1, descending=True, stable=True)
    return align_sources(space, modes, space.layout.pack(gather_rows(sources, order), shared)[:, None])


def relabel_and_unwrap(space: ParameterSpace, draws: Tensor, pivots: Tensor) -> Tensor:
    """Align draws (cases, ..., dimensions) to `pivots` (cases, dimensions), and unwrap periodic coordinates.

    Each periodic coordinate is cut at the widest gap between draws, so that quantiles and R-hat are meaningful.
    """
    points, pivots = draws.flatten(1, -2), pivots[:, None]
    stride, centres = -(-points.shape[1] // _SUBSAMPLE_SIZE), pivots
    for _ in range(2 if space.source_count > 1 else 0):
        offsets = space.compute_difference(align_sources(space, points[:, ::stride], centres), centres)
        centres = centres + offsets.sort(1).values[:, (offsets.shape[1] - 1) // 2, None]
    points = align_sources(space, points, centres)
    ordered = points[:, ::stride].sort(1).values
    widest_gaps, indices = ordered.diff(dim=1, append=ordered[:, :1] + 1).max(1, keepdim=True)
    cuts = pivots - (pivots - ordered.gather(1, indices) - widest_gaps / 2) % 1
    return (points - space.is_periodic * (points - cuts).floor()).view_as(draws)
