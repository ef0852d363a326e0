"""Uniform sampling of source positions in a domain that does not fill its bounds."""

import torch
from torch import Tensor

from salto.domain.domain import Domain
from salto.runtime.seeding import create_generator
from salto.sources.family import SourceFamily

_MAX_REDRAW_COUNT = 300


def redraw_outside_positions(
    family: SourceFamily, domain: Domain, sources: Tensor, low: Tensor, high: Tensor, seed: int
) -> Tensor:
    """Redraw the position of each of `sources` (..., parameters) between `low` and `high` until it is in `domain`.

    Rejecting whole events instead would keep a share that falls exponentially with their number of sources. If the
    domain fills under about 2% of the range, some sources remain outside.
    """
    flat, columns = sources.flatten(0, -2).clone(), torch.tensor(family.get_position_indices(domain), dtype=torch.long)
    rows, generator = torch.arange(len(flat)), create_generator(seed)
    for _ in range(_MAX_REDRAW_COUNT):
        if not len(rows := rows[~family.is_in_domain(flat[rows], domain)]):
            break
        uniform = torch.rand(len(rows), len(columns), generator=generator, dtype=flat.dtype)
        flat[rows[:, None], columns] = low[columns] + (high - low)[columns] * uniform
    return flat.view_as(sources)
