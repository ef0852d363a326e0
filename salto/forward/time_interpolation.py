"""Long records, their time averages, and unknown release times: each response is interpolated between knots."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from salto.errors import SaltoError
from salto.forward.base import ErrorCovariance, ForwardMap
from salto.lift.time_grid import TimeGrid
from salto.lift.trained import TrainedLift
from salto.observation.averages import AveragingSensors, get_durations
from salto.observation.operator import ObservationOperator, index_distinct_rows, select_representatives
from salto.observation.quadrature import enumerate_groups
from salto.parameters.layout import RELEASE_TIME, ParameterLayout
from salto.runtime.batching import apply_in_batches, compute_batch_size
from salto.runtime.devices import DeviceTensorCache

_STENCIL_SIZE = 6
_TOLERANCE = 3e-5
_MAX_KNOT_COUNT = 8192
_KNOTS_PER_PANEL = 4  # with four Gauss nodes, which is more accurate than interpolating the knots
_BASIS = DeviceTensorCache(torch.linalg.inv(torch.linalg.vander(torch.arange(_STENCIL_SIZE, dtype=torch.float64))))
_SECOND_DERIVATIVE = DeviceTensorCache(torch.arange(1, _STENCIL_SIZE, dtype=torch.float64).diag(1).matrix_power(2))


def choose_knots(model: TrainedLift) -> TimeGrid:
    """A time grid that resolves the whole response. The model's own steps resolve only the tangent's residual."""
    knots = model.lift.time_grid
    perturbation = model.system.source.build_perturbation(model.probe_events[:1].to(model.device))
    if knots.step_count < 2 * _STENCIL_SIZE:
        knots = TimeGrid(knots.horizon, 16 * knots.step_count // min(knots.step_count, 8))
    while knots.step_count < _MAX_KNOT_COUNT:
        times = knots.refine_steps().times
        states = torch.cat(list(model.lift.linearization.solve_tangent(perturbation, times))).flatten(1)
        first, weights = _compute_stencil(knots, states.new_tensor(times[1::2]))
        interpolated = sum(weights[:, tap, None] * states[::2][first + tap] for tap in range(_STENCIL_SIZE))
        if (interpolated - states[1::2]).norm() <= _TOLERANCE * states[1::2].norm():
            return knots
        knots = knots.refine_steps()
    raise SaltoError(f"The response changes too fast to interpolate with {_MAX_KNOT_COUNT} knots. Shorten the horizon.")


def resolve_windows(operator: AveragingSensors, knots: TimeGrid) -> AveragingSensors:
    """Sample the windows as finely as `knots`, with a panel boundary at the horizon, where the lift is not smooth."""
    return replace(operator, panel_duration=knots.horizon / math.ceil(knots.step_count / _KNOTS_PER_PANEL))


def build_knot_operator(
    operator: ObservationOperator, knots: TimeGrid, release: tuple[float, float] | None
) -> tuple[ObservationOperator, Tensor]:
    """Each distinct functional of `operator` at every knot that its readings can need, and the row of its knot 0.

    The latter is only an offset if the functional's first knot is a later one.
    """
    (earliest, latest), index = release or (0, 0), operator.functional_index
    rows = select_representatives(index)
    # The margins cover rounding, and finite differences in the release time.
    starts = operator.times - get_durations(operator) - latest - 0.01 * (latest - earliest) - 1e-9 * knots.horizon
    ends = operator.times - earliest + 1e-13 * knots.horizon
    first, last = (
        _compute_stencil(knots, times[rows].scatter_reduce(0, index, times, reduction).clamp(min=0))[0]
        for times, reduction in ((starts, "amin"), (ends, "amax"))
    )
    counts = last + _STENCIL_SIZE - first
    functionals, knot_index = enumerate_groups(counts)
    instantaneous = operator.remove_windows() if isinstance(operator, AveragingSensors) else operator
    times = operator.times.new_tensor(knots.extended_times)[first[functionals] + knot_index]
    return replace(instantaneous[rows[functionals]], times=times), counts.cumsum(0) - counts - first


@dataclass(frozen=True, eq=False)
class TimeInterpolatedMap(ForwardMap):
    """Interpolates `knot_map`, to the times and windows of `operator`.

    Its operator and `record_starts` come from `build_knot_operator`. If `layout` has a release time, each event's
    response is delayed by it.
    """

    operator: ObservationOperator
    knot_map: ForwardMap
    knots: TimeGrid
    record_starts: Tensor
    layout: ParameterLayout

    def __call__(self, events: Tensor) -> Tensor:
        return self._map_events(self.knot_map, events)

    def compute_error_covariance(self, events: Tensor, *, diagonal_only: bool = False) -> ErrorCovariance:
        def compute_standard_errors(sources: Tensor) -> Tensor:
            return self.knot_map.compute_error_covariance(sources, diagonal_only=True).diagonal.sqrt()

        if diagonal_only:
            return ErrorCovariance.from_diagonal(self._map_events(compute_standard_errors, events).square())
        sources, shared = self.layout.unpack_events(events)
        covariance = self.knot_map.compute_error_covariance(sources)
        rows = torch.cat([covariance.diagonal[:, None], covariance.factor], dim=1)
        values = self._interpolate(rows.flatten(0, 1), shared.repeat_interleave(rows.shape[1], 0))
        values = values.unflatten(0, rows.shape[:2])
        return ErrorCovariance(values[:, 0].abs(), values[:, 1:])

    def pool_readings(self) -> tuple["TimeInterpolatedMap", Tensor]:
        """This map for one reading in each half knot of each record, and the pool of each of its own readings."""
        operator, scale = self.operator, 2 * self.knots.step_count / self.knots.horizon
        times, durations = operator.times, get_durations(operator)
        intervals = [(each * scale).floor().long() for each in (times, durations)]
        pool_index = index_distinct_rows(torch.stack([operator.sensor_index, operator.functional_index, *intervals], 1))
        pooled = operator[select_representatives(pool_index)]
        mean_times, mean_durations = (
            torch.zeros_like(pooled.times).index_add_(0, pool_index, each) / pool_index.bincount()
            for each in (times, durations)
        )
        pooled = replace(pooled, durations=mean_durations) if isinstance(pooled, AveragingSensors) else pooled
        return replace(self, operator=replace(pooled, times=mean_times)), pool_index

    def _map_events(self, function: Callable[[Tensor], Tensor], events: Tensor) -> Tensor:
        def interpolate_batch(batch: Tensor) -> Tensor:
            sources, shared = self.layout.unpack_events(batch)
            return self._interpolate(function(sources), shared)

        size = max(16, 2 * compute_batch_size(len(self.operator), events.device))
        return apply_in_batches(interpolate_batch, events, size)

    @cached_property
    def _distinct_windows(self) -> tuple[Tensor, Tensor, Tensor]:
        """The end and the duration of each distinct window, and each reading's index among them."""
        windows = torch.stack([self.operator.times, get_durations(self.operator)])
        window_index = index_distinct_rows(windows.T)
        times, durations = windows[:, select_representatives(window_index)]
        return times, durations, window_index

    @cached_property
    def _max_duration(self) -> float:
        return float(get_durations(self.operator).max())

    @cached_property
    def _undelayed_taps(self) -> tuple[Tensor, Tensor, Tensor]:
        """The rows and weights of the taps that are not zero, and the first of them for each reading."""
        first, weights = self._compute_taps(self._distinct_windows[0])
        rows, is_used = first[:, None] + torch.arange(weights.shape[1], device=first.device), weights != 0
        return rows[is_used], weights[is_used], is_used.sum(1).cumsum(0) - is_used.sum(1)

    def _compute_taps(self, elapsed: Tensor) -> tuple[Tensor, Tensor]:
        """Each reading's first row of `knot_map` and its weights, from the distinct windows' ends since release."""
        _, durations, window_index = self._distinct_windows
        if self._max_duration:
            first, weights = _compute_window_stencil(self.knots, elapsed, durations, self._max_duration)
        else:
            first, weights = _compute_stencil(self.knots, elapsed.clamp(min=0))
        weights *= (elapsed >= 0)[..., None]
        record_starts = self.record_starts[self.operator.functional_index]
        return record_starts + first[..., window_index], weights.index_select(-2, window_index)

    def _interpolate(self, values: Tensor, shared: Tensor) -> Tensor:
        if RELEASE_TIME not in self.layout.shared_names:
            rows, weights, offsets = self._undelayed_taps
            return embedding_bag(rows, values.T.contiguous(), offsets, per_sample_weights=weights, mode="sum").T
        release_times = shared[:, self.layout.shared_names.index(RELEASE_TIME), None]
        first, weights = self._compute_taps(self._distinct_windows[0] - release_times)
        anomalies, values = values.new_zeros(first.shape), pad(values, (0, weights.shape[-1]))
        for tap in range(weights.shape[-1]):
            anomalies.addcmul_(values[:, tap:].gather(1, first), weights[..., tap])
        return anomalies


def _compute_window_stencil(
    knots: TimeGrid, ends: Tensor, durations: Tensor, max_duration: float
) -> tuple[Tensor, Tensor]:
    """The first knot and the weights of the interpolant's exact mean over each window. It is zero before time zero."""
    step = knots.horizon / knots.step_count
    starts, lengths = (ends - durations).clamp(min=0), ends - (ends - durations)
    ends, first = ends.clamp(min=0), _compute_stencil(knots, starts)[0]
    piece_count = min(math.ceil(max_duration / step), len(knots.extended_times)) + 1
    weights = ends.new_zeros(*ends.shape, piece_count + 2 * (_STENCIL_SIZE - 1))
    low, taps = starts, torch.arange(_STENCIL_SIZE, device=ends.device)
    for piece in range(piece_count):  # the interpolant is one polynomial between two knots
        high = ends if piece == piece_count - 1 else (((starts / step).floor() + piece + 1) * step).clamp(low, ends)
        shares = torch.where(lengths > 0, (high - low) / lengths, float(piece == 0))
        piece_first, piece_weights = _compute_stencil(knots, (low + high) / 2, high - low)
        weights.scatter_add_(-1, (piece_first - first)[..., None] + taps, piece_weights.mul_(shares[..., None]))
        low = high
    return first, weights


def _compute_stencil(knots: TimeGrid, times: Tensor, widths: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The first knot and the weights for each time. No stencil crosses the horizon, where the lift is not smooth.

    With `widths`, the weights give the mean over an interval of that width about each time, which contains no knot.
    """
    position = times * (knots.step_count / knots.horizon)
    is_late = position > knots.step_count + 1e-9
    last = torch.where(is_late, len(knots.extended_times) - 1, knots.step_count) - (_STENCIL_SIZE - 1)
    first = (position.floor() - (_STENCIL_SIZE // 2 - 1)).maximum(is_late * knots.step_count).minimum(last)
    powers = torch.linalg.vander((position - first).flatten(), N=_STENCIL_SIZE)
    if widths is not None:  # the mean of a quintic p is p + w² p'' / 24 + w⁴ p'''' / 1920
        squares, derivative = (
            (widths.flatten()[:, None] * (knots.step_count / knots.horizon)) ** 2,
            _SECOND_DERIVATIVE.get_like(times),
        )
        curvatures = squares / 24 * (powers @ derivative)
        powers = powers + curvatures + squares / 80 * (curvatures @ derivative)
    return first.long(), (powers @ _BASIS.get_like(times)).view(*times.shape, _STENCIL_SIZE)
