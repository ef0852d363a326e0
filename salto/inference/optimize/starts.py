"""Starts for a search for several sources, built from the fits found so far."""

from collections.abc import Sequence

import torch
from torch import Tensor

from salto.inference.optimize.grid_search import GridSearch
from salto.inference.optimize.modes import Modes, suppress_duplicate_modes
from salto.inference.optimize.successive_halving import HalvingStage, SuccessiveHalving
from salto.inference.problem import Problem
from salto.parameters.label_switching import compute_distance
from salto.parameters.space import ParameterSpace


def complete_events(problem: Problem, grid_search: GridSearch, partial: Tensor, count: int) -> Tensor:
    """Add a source to points (cases, starts, dimensions) that lack one, in `count` ways, as if responses added."""
    space, fewer = problem.space, problem.with_count(problem.space.source_count - 1).repeat_cases(partial.shape[1])
    partial = partial.flatten(0, 1)
    remainder = fewer.with_anomalies(fewer.observations.anomalies - fewer.predict(partial))
    added, _ = space.with_count(1).layout.unpack(grid_search.find_sources(remainder.observations, count))
    sources, shared = fewer.space.layout.unpack(partial[:, None].expand(-1, count, -1))
    return space.layout.pack(torch.cat([added, sources], dim=2), shared).view(len(problem), -1, space.dimension_count)


def split_sources(space: ParameterSpace, partial: Tensor, uniform: Tensor) -> Tensor:
    """Add a source to points (cases, dimensions) by splitting one into two neighbours, once for each random row."""
    fewer = space.with_count(space.source_count - 1)
    sources, shared = fewer.layout.unpack(partial[:, None].repeat(1, len(uniform), 1))
    offsets = space.layout.unpack((2 * uniform - 1) * space.scale * ~space.is_intensity)[0][:, 0]
    rows = torch.arange(len(uniform), device=uniform.device)
    parents = sources[:, rows, rows % fewer.source_count]
    intensities = space.intensity_prior.transform(parents[..., space.intensity_index])
    weakest = space.intensity_prior.transform(space.locate_intensities(intensities.new_zeros(())))
    parents[..., space.intensity_index] = space.locate_intensities(weakest + 0.6 * (intensities - weakest))
    sources[:, rows, rows % fewer.source_count] = parents - offsets
    return space.project_to_cube(
        space.layout.pack(torch.cat([(parents + offsets)[:, :, None], sources], dim=2), shared)
    )


def remove_first_source(space: ParameterSpace, points: Tensor) -> Tensor:
    sources, shared = space.layout.unpack(points)
    return space.layout.pack(sources[..., 1:, :], shared)


def find_equivalent_starts(
    problem: Problem,
    grid_search: GridSearch,
    halving: SuccessiveHalving,
    best: Tensor,
    stages: Sequence[HalvingStage],
    tolerance: float,
    count: int,
) -> Modes:
    """Up to `count` variants of each case's best point, with sources swapped for others of the same response.

    A symmetric layout has such modes, and a search that stops at its first good fit would miss them. Two responses
    are the same if they differ by less than the share `tolerance`.
    """
    space, single = problem.space, problem.with_count(1).repeat_cases(problem.space.source_count)
    sources, shared = space.layout.unpack(best)
    single = single.with_anomalies(
        single.predict(space.layout.pack(sources[:, :, None], shared[:, None]).flatten(0, 1))
    )
    starts = Modes.from_starts(grid_search.find_sources(single.observations, stages[0].start_count))
    matches = halving.run_stages(single, starts, stages)
    matches = matches.discard_slots(matches.misfits > tolerance**2 * single.observations.null_misfits[:, None])
    matches = matches.map_tensors(lambda tensor: tensor.unflatten(0, (len(best), -1)))
    slots = torch.arange(space.source_count, device=space.device)
    choices = torch.cartesian_prod(*[torch.arange(stages[-1].start_count, device=space.device)] * space.source_count)
    swapped = single.space.layout.unpack(matches.points[:, slots, choices])[0][..., 0, :]
    variants = Modes.from_starts(space.layout.pack(swapped, shared[:, None]), matches.misfits[:, slots, choices].sum(2))
    variants = variants.discard_slots(compute_distance(space, variants.points, best[:, None]) < halving.min_distance)
    return suppress_duplicate_modes(space, variants, count, halving.min_distance)
