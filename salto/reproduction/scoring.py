"""The measurements that apply to any forward map."""

import itertools
from collections.abc import Callable

import torch
from torch import Tensor

from salto.forward.base import ForwardMap, FunctionMap
from salto.forward.lifted import LiftedMap
from salto.forward.methods import ForwardMaps
from salto.forward.tables.singles import build_single_table
from salto.inference.observations import Observations
from salto.inference.optimize.grid_search import GridSearch, GridSearchConfig
from salto.inference.optimize.search import GlobalSearch
from salto.inference.problem import Problem
from salto.observation.operator import ObservationOperator
from salto.parameters.assembly import build_parameter_space
from salto.reproduction.experiment import Experiment
from salto.reproduction.measurements import Outputs, compute_percent_error, measure_median
from salto.runtime.batching import apply_in_batches
from salto.runtime.seeding import create_generator

INVERTED_BANDS = ("weak", "middle", "top", "trained")
_RELATIVE_NOISE = 0.01  # of a case's root-mean-square anomaly
_TABLE_TOLERANCE = 0.1 * _RELATIVE_NOISE


def build_field_map(lifted: LiftedMap, predict: Callable[[Tensor], Tensor]) -> ForwardMap:
    """The forward map of `predict`, a function of initial perturbations, for the sensors of `lifted`."""
    release, size = lifted.model.system.source.release, lifted.model.lift.batch_size
    return FunctionMap(lifted.operator, lambda events: apply_in_batches(lambda e: predict(release(e)), events, size))


def compute_errors(experiment: Experiment, forward: ForwardMap, layout: str, family: str) -> Tensor:
    """The percent error of each test event's anomalies."""
    return compute_percent_error(forward(experiment.get_events(family)), experiment.get_exact_anomalies(layout, family))


def measure_band_errors(experiment: Experiment, model: str, forward: ForwardMap, layout: str = "standard") -> Outputs:
    table = "late" if layout == "late" else "bands"
    for band in experiment.bands:
        yield measure_median(table, model, band, compute_errors(experiment, forward, layout, band))


def measure_jacobian_errors(experiment: Experiment, model: str, forward: ForwardMap) -> Outputs:
    for band, exact in experiment.exact_jacobians.items():
        errors = compute_percent_error(experiment.compute_jacobians(forward, band), exact)
        yield measure_median("gradient", model, band, errors)


def tabulate_map(experiment: Experiment, forward: ForwardMap) -> ForwardMaps:
    """Tabulate single sources to well within the noise, if the table fits. Every method gets one, the solver too."""
    null_event = experiment.get_events("top")[:1].clone()
    null_event[..., experiment.system.source.intensity_index] = 0
    offset = forward(null_event)  # a table assumes that this is zero, which an uncentered model violates
    centered = FunctionMap(forward.operator, lambda events: forward(events) - offset)
    if (table := build_single_table(experiment.system, centered, _TABLE_TOLERANCE)) is None:
        return ForwardMaps(forward)
    tabulated = FunctionMap(forward.operator, lambda events: table(events[:, 0]) + offset)
    return ForwardMaps(tabulated, tabulated)


def add_noise(operator: ObservationOperator, exact: Tensor, seed: int) -> Observations:
    sigma = (_RELATIVE_NOISE * exact.square().mean(1, keepdim=True).sqrt()).clamp(min=1e-100)
    noise = torch.randn(exact.shape, generator=create_generator(seed), dtype=torch.float64).to(exact)
    has_sigma = torch.ones_like(exact[:, 0], dtype=torch.bool)
    return Observations(operator, exact + sigma * noise, (1 / sigma).expand_as(exact), has_sigma)


def simulate_observations(experiment: Experiment, band: str) -> Observations:
    exact = experiment.get_exact_anomalies("standard", band)
    return add_noise(experiment.build_sensors("standard"), exact, experiment.derive_seed(f"noise {band}"))


def invert_bands(
    experiment: Experiment, maps: ForwardMaps, bands: tuple[str, ...] = INVERTED_BANDS
) -> dict[str, Tensor]:
    """The least-squares event for each test case of each band."""
    space, seed = build_parameter_space(experiment.system, experiment.device), experiment.config.seed
    problems = {band: Problem(maps, simulate_observations(experiment, band), space) for band in bands}
    grid_search = GridSearch(problems[bands[0]], GridSearchConfig())
    modes = {band: GlobalSearch().find_modes(problem, grid_search, seed) for band, problem in problems.items()}
    return {band: space.build_events(each.points[:, 0]) for band, each in modes.items()}


def compute_matched_differences(experiment: Experiment, events: Tensor, truth: Tensor) -> Tensor:
    """`events - truth` (cases, sources, parameters), for the matching of sources with the least total distance."""
    family, orders = experiment.system.source, map(list, itertools.permutations(range(events.shape[1])))
    differences = torch.stack([family.compute_difference(events[:, order], truth) for order in orders], dim=1)
    closest = differences[..., experiment.position_indices].norm(dim=3).sum(2).argmin(1)
    return differences[torch.arange(len(events), device=events.device), closest]


def compute_source_errors(experiment: Experiment, events: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    """The errors (cases, sources) of position, in grid cells, and of intensity, in percent."""
    differences = compute_matched_differences(experiment, events, truth)
    index = experiment.system.source.intensity_index
    distances = differences[..., experiment.position_indices].norm(dim=2)
    return distances / experiment.cell_size, 100 * (differences[..., index] / truth[..., index]).abs()


def measure_inversion_errors(experiment: Experiment, model: str, estimates: dict[str, Tensor]) -> Outputs:
    for band, events in estimates.items():
        position_errors, intensity_errors = compute_source_errors(experiment, events, experiment.get_events(band))
        yield measure_median("position", model, band, position_errors)
        yield measure_median("intensity", model, band, intensity_errors)
