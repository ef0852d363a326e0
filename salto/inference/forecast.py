"""The median and the 95% band of readings under a posterior, through the lift or the solver."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from scipy.special import stdtrit
from torch import Tensor

from salto.forward.base import ForwardMap, compute_standard_error
from salto.forward.lifted import LiftedMap
from salto.forward.methods import Method, build_forward_maps
from salto.forward.rollout import Release, RolloutMap, build_extended_solver_map
from salto.lift.trained import TrainedLift
from salto.observation.operator import ObservationOperator
from salto.runtime.batching import apply_in_batches
from salto.runtime.progress import track
from salto.runtime.seeding import create_generator

LIFTED_DRAW_COUNT = 400
MIN_SOLVER_RUNS = 4
_MIN_ROLLOUT_DRAW_COUNT = 128  # a tangent run costs about as much as a solver run
_TAIL_PROBABILITY = 0.025
_BAND_WIDTH = 3.92  # of a normal distribution, in standard deviations
_MAX_ERROR_RATIO = 0.5  # to the posterior's standard deviation; such an error widens the band by 12%
_RESOLUTION = 1e-7  # of a field's typical anomaly: a solver's result varies about this much with its output times
_MAX_CHUNK_VALUES = 2**23  # in the draws of one chunk of readings, or in their adjoint states
_ERROR_BATCH_SIZE = 50


@dataclass(frozen=True)
class Bands:
    """CPU tensors for each case and reading.

    Attributes:
        anomalies: The median, the lower end and the upper end, (3, cases, readings).
        uses_solver: Whether these come from the solver and not from the lift, (cases, readings).
    """

    anomalies: Tensor
    uses_solver: Tensor


def select_evenly(draws: Tensor, count: int) -> Tensor:
    """Select at most `count` evenly spaced rows, which are the least correlated ones in a Markov chain."""
    count = min(count, len(draws))
    return draws[torch.arange(count) * len(draws) // max(count, 1)]


def compute_release_range(model: TrainedLift, draws: Sequence[Tensor]) -> Release:
    """The earliest and latest release time of the draws, or None if they have no such column."""
    times = torch.cat([each[..., len(model.system.source.names) :].flatten() for each in draws])
    return (float(times.min()), float(times.max())) if len(times) else None


def compute_bands(
    model: TrainedLift, operator: ObservationOperator, draws: Sequence[Tensor], solver_runs: int
) -> Bands:
    """Forecast the anomalies of each case from its `draws` (draws, sources, parameters). All inputs are on the CPU.

    A case with no source has zero anomalies. A reading later than the lift's last time requires `solver_runs`.
    """
    resolution = _RESOLUTION * model.lift.scales.flatten().double().cpu()[operator.field_index]
    margins = torch.stack([0 * resolution, -resolution, resolution])[:, None]
    bands = Bands(margins.repeat(1, len(draws), 1), torch.zeros(len(draws), len(operator), dtype=torch.bool))
    events = {case: _wrap_events(model, each) for case, each in enumerate(draws) if each.shape[1]}
    if not events:
        return bands
    release = compute_release_range(model, draws)
    is_late = operator.times - (release[0] if release else 0) > model.system.max_time * (1 + 1e-12)
    method, draw_count, chunks = _plan_evaluation(operator, (~is_late).nonzero()[:, 0], events.values(), solver_runs)
    for rows in track(chunks, "Forecasting readings"):
        forward = build_forward_maps(model, operator[rows], method, None, release).forward
        for case in track(list(events), "Forecasting with the lift"):
            selected = select_evenly(events[case], draw_count).to(model.device)
            band, spread, error = (each.cpu() for each in _compute_lifted_band(forward, selected))
            bands.anomalies[:, case, rows] += band
            if solver_runs and model.system.has_solver:
                bands.uses_solver[case, rows] = error > _MAX_ERROR_RATIO * (spread + resolution[rows])
    bands.uses_solver[list(events)] |= is_late
    if len(rows := bands.uses_solver.any(0).nonzero()[:, 0]):
        solver = build_extended_solver_map(model, operator[rows], release)
        for case in track(bands.uses_solver.any(1).nonzero()[:, 0].tolist(), "Forecasting with the solver"):
            # A chain repeats its state after a rejection, and fixed parameters have constant draws.
            distinct, inverse = select_evenly(events[case], solver_runs).unique(dim=0, return_inverse=True)
            is_selected = bands.uses_solver[case, rows]
            anomalies = solver(distinct.to(model.device)).cpu()[:, is_selected][inverse]
            replaced = rows[is_selected]
            bands.anomalies[:, case, replaced] = compute_prediction_band(anomalies) + margins[:, 0, replaced]
    return bands


def compute_prediction_band(values: Tensor) -> Tensor:
    """The median and the ends (3, columns) of an interval that holds a further row of `values` with probability 95%.

    A further draw is below the k-th smallest of n with probability k / (n + 1), whatever their distribution. Fewer
    than 39 draws have no such rank for 2.5%, so their range is extended to Student's prediction interval.
    """
    count, ordered = len(values), values.sort(0).values
    ranks = [min(max(share * (count + 1), 1), count) - 1 for share in (0.5, _TAIL_PROBABILITY, 1 - _TAIL_PROBABILITY)]
    median, low, high = (ordered[math.floor(rank)].lerp(ordered[math.ceil(rank)], rank % 1) for rank in ranks)
    if _TAIL_PROBABILITY * (count + 1) < 1:
        radius = values.std(0) * (float(stdtrit(count - 1, 1 - _TAIL_PROBABILITY)) * math.sqrt(1 + 1 / count))
        low, high = low.minimum(values.mean(0) - radius), high.maximum(values.mean(0) + radius)
    return torch.stack([median, low, high])


def _wrap_events(model: TrainedLift, draws: Tensor) -> Tensor:
    family = model.system.source
    sources, shared = draws.tensor_split([len(family.names)], dim=-1)
    return torch.cat([family.project_to_bounds(sources), shared], dim=-1)


def _plan_evaluation(
    operator: ObservationOperator, rows: Tensor, draws: Iterable[Tensor], solver_runs: int
) -> tuple[Method, int, Sequence[Tensor]]:
    """Choose between an adjoint solve for each of `rows` and a tangent run for each draw.

    Returns that method, the number of draws of each case to evaluate, and the rows of each chunk.
    """
    if len(rows) > sum(min(len(each), LIFTED_DRAW_COUNT) for each in draws):
        draw_count = min(max(_MIN_ROLLOUT_DRAW_COUNT, solver_runs), LIFTED_DRAW_COUNT)
        ordered = rows[operator.times[rows].argsort(stable=True)]  # so that the early chunks need only short runs
        return Method(RolloutMap), draw_count, ordered.split(_MAX_CHUNK_VALUES // draw_count)
    row_count = max(_MAX_CHUNK_VALUES // max(math.prod(operator.domain.state_shape), LIFTED_DRAW_COUNT), 1)
    ordered = rows[operator.functional_index[rows].argsort(stable=True)]
    return Method(LiftedMap), LIFTED_DRAW_COUNT, ordered.split(row_count) if len(rows) else ()


def _compute_lifted_band(forward: ForwardMap, events: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The band (3, readings) with the lift's error added to each draw, and the standard deviations of its two parts."""
    anomalies = forward(events)
    errors = apply_in_batches(partial(compute_standard_error, forward), events, _ERROR_BATCH_SIZE)
    # Stratified normal deviates that all readings share give bands that are smooth in space and time.
    ranks = torch.randperm(len(events), generator=create_generator(0)).double() + 1
    deviates = torch.special.ndtri(ranks / (len(events) + 1)).to(anomalies.device)
    median, low, high = compute_prediction_band(anomalies)
    _, widened_low, widened_high = compute_prediction_band(anomalies.addcmul_(errors, deviates[:, None]))
    band = torch.stack([median, widened_low.minimum(low), widened_high.maximum(high)])
    return band, (high - low) / _BAND_WIDTH, errors.square().mean(0).sqrt()
