"""Moving an optimizer's trial points back into a domain with walls or holes."""

from functools import cache

import torch
from torch import Tensor

from salto.parameters.space import ParameterSpace
from salto.runtime.devices import DeviceTensorCache
from salto.runtime.seeding import create_sobol_engine

_RADII = (0.01, 0.04, 0.12, 0.25, 0.45, 0.65, 0.82, 0.95)  # as fractions of the distance to the current point
_DIRECTIONS_PER_COORDINATE = 4  # there are this to the power of the number of coordinates


def restore_feasibility(space: ParameterSpace, points: Tensor, trials: Tensor, covariances: Tensor) -> Tensor:
    """Move each source of `trials` (count, dimensions) that left the domain to about the nearest position inside it.

    Distance is measured by `covariances` (count, dimensions, dimensions), so the result approximately minimizes the
    optimizer's quadratic model over the domain, and a step slides along a wall. `points` are the current points.
    """
    columns = [index for index, name in enumerate(space.layout.source_names) if name in space.domain.coordinates]
    if not columns:
        return trials
    offsets, rows = _get_offsets(len(columns)).get_like(trials), torch.arange(len(trials), device=trials.device)
    source_indices = space.layout.unpack(torch.arange(space.dimension_count))[0][:, columns].tolist()
    for source, indices in enumerate(source_indices):
        cross = torch.stack([covariances[..., index] for index in indices], dim=1)
        block = torch.stack([cross[..., index] for index in indices], dim=2)
        jitter = 1e-12 * block.diagonal(dim1=1, dim2=2).amax(1, keepdim=True) + 1e-200  # for pinned coordinates
        factor = torch.linalg.cholesky_ex(block + torch.diag_embed(jitter.expand(-1, len(indices))))[0]
        steps = space.compute_difference(trials, points)
        steps = torch.stack([steps[:, index] for index in indices], dim=1)[..., None]
        distances = torch.linalg.solve_triangular(factor, steps, upper=False).norm(dim=1, keepdim=True)
        moves = offsets @ (distances * torch.linalg.solve_triangular(factor, cross, upper=False))
        candidates = trials[:, None] + moves.nan_to_num(0, 0, 0)
        sources = space.build_events(space.project_to_cube(candidates))[..., source, :]
        is_inside = space.family.is_in_domain(sources, space.domain)
        for index in indices:
            is_inside &= space.is_periodic[index] | ((candidates[..., index] - 0.5).abs() <= 0.5)
        trials = candidates[rows, is_inside.int().argmax(1)]  # the first that is inside, or else the trial itself
    return trials


@cache
def _get_offsets(coordinate_count: int) -> DeviceTensorCache:
    """Return zero, followed by points of the unit ball in order of increasing radius."""
    count = _DIRECTIONS_PER_COORDINATE**coordinate_count
    uniform = create_sobol_engine(coordinate_count, 0).draw(count * len(_RADII), dtype=torch.float64)
    directions = torch.nn.functional.normalize(torch.erfinv(2 * uniform - 1), dim=1)
    offsets = directions * torch.tensor(_RADII, dtype=torch.float64).repeat_interleave(count)[:, None]
    return DeviceTensorCache(torch.cat([0 * offsets[:1], offsets]))
