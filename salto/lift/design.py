"""The experimental design: which events to simulate."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from salto.dynamics.system import System
from salto.errors import SaltoError
from salto.runtime.batching import apply_in_batches
from salto.runtime.seeding import create_generator, create_sobol_engine
from salto.sources.sampling import redraw_outside_positions

MAX_SOURCES = 4
_OVERLAP_WIDTHS = 3.0  # the largest offset of an overlapping source along each axis
_MIN_RELATIVE_INTENSITY = 0.01  # the residuals of weaker sources are mostly rounding error
_CLUSTER_WIDTHS = 2.5  # the same offset in the loosest cluster
_CLUSTER_INTENSITY_RANGE = 0.45  # below the bound, as a share of it
_POOL_FACTOR = 6  # candidates for each event that is selected
_SKETCH_SIZE = 96  # random projections that preserve the distances between fields
_NEIGHBOR_COUNT = 4


def sample_training_events(system: System, count: int, seed: int) -> Tensor:
    """Sample events (count, 2, parameters) in the training range: overlapping pairs, independent pairs and singles."""
    pair_count = count // 4
    strata = [(pair_count, 2, True), (pair_count, 2, False), (count - 2 * pair_count, 1, False)]
    return _sample_strata(system, strata, 2 * seed, training=True)


def sample_validation_events(system: System, count: int, seed: int) -> Tensor:
    """Sample events (count, MAX_SOURCES, parameters) over the whole bounds, with the worst that they allow."""
    pair_count, group_count, cluster_count = max(1, count // 7), count // 20, max(1, count // 4)
    strata = [(pair_count, 2, True), (pair_count, 2, False), (group_count, 3, False), (group_count, MAX_SOURCES, False)]
    strata.append((count - 2 * pair_count - 2 * group_count - cluster_count, 1, False))
    events = _sample_strata(system, strata, 2 * seed + 1, training=False)
    # A uniform sample has no small amplitudes, so the last single sources are scaled down.
    family, first_weak = system.source, len(events) - count // 10
    weak = events[first_weak:, :1].clone()
    weak[..., family.intensity_index] *= torch.logspace(-3.3, -0.7, len(weak), dtype=torch.float64)[:, None]
    events[first_weak:, :1] = family.project_to_bounds(weak)
    clusters = sample_cluster_events(system, cluster_count, seed)
    source_counts = 2 + torch.arange(cluster_count) % (MAX_SOURCES - 1)
    clusters[..., family.intensity_index] *= torch.arange(MAX_SOURCES) < source_counts[:, None]
    return torch.cat([events, clusters])


def sample_cluster_events(system: System, count: int, seed: int) -> Tensor:
    """Sample events of `MAX_SOURCES` sources that are close together, with intensities near one bound."""
    family, index = system.source, system.source.intensity_index
    events = _sample_stratum(system, count, MAX_SOURCES, False, seed, training=False)
    (low, high), positions = family.get_bounds(events), family.get_position_indices(system.grid)
    unit = ((events - low) / (high - low))[..., positions]
    radii = _CLUSTER_WIDTHS * family.width * torch.linspace(0.1, 1, count, dtype=torch.float64)[:, None, None]
    clusters = events.clone()
    clusters[:, 1:, positions] = events[:, :1, positions] + radii * (2 * unit[:, 1:] - 1)
    bounds = torch.where(events[:, :1, index] > 0, high[index], low[index])
    clusters[..., index] = bounds * (1 - _CLUSTER_INTENSITY_RANGE * events[..., index].abs() / family.strongest)
    clusters = family.project_to_bounds(clusters)
    return torch.where(family.is_in_domain(clusters, system.grid)[..., None], clusters, clusters[:, :1])


def select_informative_events(system: System, events: Tensor, errors: Tensor | None, count: int, seed: int) -> Tensor:
    """Select `count` single sources, each where its distance from every other run times the local error is largest.

    `errors` are the held-out errors of `events`. Distances are between the released fields, normalized and by norm.
    """
    family = system.source
    pool = _sample_stratum(system, _POOL_FACTOR * count + 256, 1, False, seed + len(events), training=True)
    is_single = count_sources(system, events) == 1
    sources = torch.cat([events[is_single, :1].cpu(), pool])
    sketch = torch.randn(math.prod(system.grid.state_shape), _SKETCH_SIZE, generator=create_generator(0)).double()
    fields = apply_in_batches(lambda batch: family.release(batch).flatten(1) @ sketch, sources, 256)
    norms = fields.norm(dim=1, keepdim=True)
    known, candidates = torch.cat([fields / norms, norms / norms.max()], dim=1).split(
        [len(sources) - len(pool), len(pool)]
    )
    distances, neighbors = torch.cdist(candidates, known).topk(min(_NEIGHBOR_COUNT, len(known)), largest=False)
    # An error falls about as the square of the spacing, so its root is proportional to a distance.
    weights = torch.ones(len(pool)) if errors is None else errors[is_single].cpu()[neighbors].mean(1).sqrt()
    distances, chosen = distances[:, 0], []
    for _ in range(count):
        chosen.append(int((distances * weights).argmax()))
        distances = distances.minimum((candidates - candidates[chosen[-1]]).norm(dim=1))
    return pool[chosen]


def count_sources(system: System, events: Tensor) -> Tensor:
    return (events[..., system.source.intensity_index] != 0).sum(-1)


def concatenate_events(system: System, parts: Sequence[Tensor]) -> Tensor:
    """Join batches of events, padded with sources of zero intensity."""
    max_source_count, padded = max(events.shape[1] for events in parts), []
    for events in parts:
        padding = events[:, :1].repeat(1, max_source_count - events.shape[1], 1)
        padding[..., system.source.intensity_index] = 0
        padded.append(torch.cat([events, padding], dim=1))
    return torch.cat(padded)


def _sample_strata(system: System, strata: list[tuple[int, int, bool]], seed: int, *, training: bool) -> Tensor:
    """Each stratum gives the number of events, the number of sources in each, and whether they overlap."""
    samples = [_sample_stratum(system, *stratum, 8 * seed + index, training) for index, stratum in enumerate(strata)]
    return concatenate_events(system, samples)


def _sample_stratum(system: System, count: int, source_count: int, overlap: bool, seed: int, training: bool) -> Tensor:
    family = system.source
    ranges = [(training and parameter.training) or parameter.bounds for parameter in family.parameters]
    low, high = torch.tensor(ranges, dtype=torch.float64).T
    # Oversample, since events in obstacles or outside the range are rejected.
    unit = create_sobol_engine(source_count * len(low), seed).draw(64 * count + 64, dtype=torch.float64)
    unit = unit.unflatten(1, (source_count, -1))
    events = redraw_outside_positions(family, system.grid, low + (high - low) * unit, low, high, seed)
    if overlap:
        indices = family.get_position_indices(system.grid)
        events[:, 1, indices] = events[:, 0, indices] + _OVERLAP_WIDTHS * family.width * (2 * unit[:, 1, indices] - 1)
        periodic = torch.tensor([parameter.periodic for parameter in family.parameters])
        events = torch.where(periodic, family.project_to_bounds(events), events)
    intensities = events[..., family.intensity_index].abs()
    is_valid = ((events >= low) & (events <= high)).all(-1) & family.is_in_domain(events, system.grid)
    events = events[
        (is_valid & (intensities >= _MIN_RELATIVE_INTENSITY * max(map(abs, ranges[family.intensity_index])))).all(1)
    ]
    if len(events) < count:
        raise SaltoError("Almost all of the source family's bounds lie in obstacles, or span much less than its width.")
    return events[:count]
