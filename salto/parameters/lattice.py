"""Regular lattices over a parameter space."""

import math

import torch
from torch import Tensor

from salto.parameters.space import ParameterSpace


def build_lattice_axes(space: ParameterSpace, cells_per_scale: float, max_node_count: int) -> list[Tensor]:
    """Cell centres along each coordinate, coarsened until the lattice has at most `max_node_count` nodes.

    A discrete coordinate always has one cell for each category, and a continuous one at least two cells.
    """
    while True:
        counts = [
            round(1 / each.scale) if each.is_discrete else max(2, math.ceil(cells_per_scale / each.scale))
            for each in space.coordinates
        ]
        is_coarsest = all(each.is_discrete or count == 2 for each, count in zip(space.coordinates, counts, strict=True))
        if math.prod(counts) <= max_node_count or is_coarsest:
            return [(torch.arange(count, dtype=torch.float64, device=space.device) + 0.5) / count for count in counts]
        cells_per_scale *= 0.9
