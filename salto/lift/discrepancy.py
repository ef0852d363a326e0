"""The lift's error against the solver, measured on validation trajectories."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from salto.dynamics.system import System
from salto.lift.design import count_sources
from salto.lift.lift import Lift
from salto.lift.runs import Runs
from salto.observation.operator import ObservationOperator
from salto.runtime.batching import apply_in_batches

_QUANTIZATION_RATIO = 1.8  # the spacing of an error field's 8-bit values, over their root mean square
_INTENSITY_KNOTS = (0.0, 0.02, 0.15, 0.45, 0.73, 1.0, 1.3, 2.0)  # relative; the log error is linear between them
_AMPLITUDE_KNOTS = (0.75, 1.0, 1.2, 2.0)  # the same for an amplitude relative to the largest that is trusted
_INTERACTION_WIDTHS = 2.5  # the distance within which sources act as one stronger source
_RIDGE_PENALTY = 0.1
_RMS_TO_MEAN_RATIO = 1.3  # the regression fits the mean of heavy-tailed magnitudes
_MAX_RELATIVE_RESIDUAL = 4.0  # limits the influence of one event on the regression
_DIAGONAL_FRACTION = 0.15  # of a reading's variance is taken from the whole field, since a reading has few samples
_UNTRUSTED_ERROR_SHARE = 0.3  # the least error, relative to the part of a perturbation above the trusted amplitude
_NEIGHBOR_COUNT = 6  # held-out errors that set the local error
_MIN_LOCAL_RATIO = 0.6
_BATCH_SIZE = 10  # events whose histories are in memory together


class Discrepancy(nn.Module):
    """The validation events, and the lift's error fields for them at every half step up to 1.5 horizons.

    Attributes:
        fields: The error fields, in units of `peaks`.
        relative: Each event's relative error at the horizon (events, 2), for the lift and for the tangent alone.
        held_out_sources: The single sources of training, and `held_out_errors` their relative errors when held out.
    """

    events: Tensor
    fields: Tensor
    peaks: Tensor
    relative: Tensor
    held_out_sources: Tensor
    held_out_errors: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("events", "fields", "peaks", "relative", "held_out_sources", "held_out_errors"):
            self.register_buffer(name, torch.zeros(0))

    def measure_errors(self, lift: Lift, validation_runs: Iterable[Runs]) -> None:
        """The runs have the times of `lift.time_grid.refine_steps().extended_times`."""
        time_grid, chunks, family = lift.time_grid.refine_steps(), [], lift.integrator.system.source
        for runs in (
            part[first : first + _BATCH_SIZE] for part in validation_runs for first in range(0, len(part), _BATCH_SIZE)
        ):
            history = lift.solve(family.build_perturbation(runs.events), runs.times)
            errors = torch.stack([state.float() for state in history], dim=1) - runs.states
            parts = (errors, runs.compute_residuals(lift.linearization), runs.states)
            norms = torch.stack(
                [(part[:, time_grid.step_count] / lift.scales).flatten(1).norm(dim=1) for part in parts], 1
            )
            errors = errors[:, 1:].flatten(3) / lift.scales.flatten(1)
            # Coarse values compress well, and their rounding errors average out over the events.
            spacings = _QUANTIZATION_RATIO * errors.square().mean(3, keepdim=True).sqrt()
            spacings = spacings.maximum(errors.abs().amax(3, keepdim=True) / 127).clamp(min=1e-20)
            quantized = (errors / spacings).round().to(torch.int8)
            chunks.append((runs.events, quantized, spacings * lift.scales.flatten(1), norms[:, :2] / norms[:, 2:]))
        self.events, self.fields, self.peaks, self.relative = (torch.cat(parts) for parts in zip(*chunks, strict=True))

    def record_held_out_errors(self, system: System, events: Tensor, errors: Tensor) -> None:
        is_single = count_sources(system, events) == 1
        self.held_out_sources, self.held_out_errors = events[is_single, 0], errors[is_single]

    def compare_with_training(self, system: System, events: Tensor) -> tuple[Tensor, Tensor]:
        """Two measures (events,) of each event's worst source, which show where the model is poor.

        The first is the held-out error nearby, relative to the mean. The second is its distance beyond the training
        sources, in source widths or in quarters of another parameter's range.
        """
        family, known, errors = system.source, self.held_out_sources, self.held_out_errors
        if len(known) <= _NEIGHBOR_COUNT or not events.shape[1]:
            return events.new_ones(len(events)), events.new_zeros(len(events))
        low, high = family.get_bounds(known)
        units = (high - low) / 4
        units[family.get_position_indices(system.grid)] = family.width

        def measure_neighbors(sources: Tensor) -> Tensor:
            squares = (family.compute_difference(sources[:, None], known) / units).square().sum(2)
            squares, neighbors = squares.topk(_NEIGHBOR_COUNT + 1, largest=False)
            weights = 1 - squares / squares[:, -1:].clamp(min=1e-300) + 1e-9  # continuous as neighbours change
            return torch.stack([(weights * errors[neighbors]).sum(1) / weights.sum(1), *squares[:, :2].sqrt().T], dim=1)

        measures = apply_in_batches(measure_neighbors, events.flatten(0, 1), 256).view(*events.shape[:2], -1)
        local_errors, distances, _ = (measures * (events[..., family.intensity_index, None] != 0)).amax(1).T
        spacing = measure_neighbors(known[:32])[:, 2].mean()
        return (local_errors / errors.mean()).nan_to_num(1).clamp(min=_MIN_LOCAL_RATIO), (distances - spacing).clamp(
            min=0
        )

    def compute_median_error(self, system: System, source_count: int) -> float:
        """The lift's median relative error at the horizon for that many sources, or for all if none has that many."""
        mask = count_sources(system, self.events) == source_count
        return float(self.relative[mask if mask.any() else ~mask, 0].median())

    def compute_median_errors(self, system: System) -> dict[str, dict[str, float]]:
        """Compute the median relative errors of the whole field at the horizon, by the number of sources."""
        counts = count_sources(system, self.events)
        masks = {"one source": counts == 1, "two sources": counts == 2, "three or four": counts > 2}
        return {
            label: dict(zip(("lifted", "linear"), self.relative[mask].median(0).values.tolist(), strict=True))
            for label, mask in masks.items()
            if mask.any()
        }


class SensorDiscrepancy:
    """The error of some readings: a magnitude that depends on the event, times a fixed pattern over the readings."""

    def __init__(self, discrepancy: Discrepancy, lift: Lift, observation: ObservationOperator) -> None:
        self._lift, self._discrepancy, system = lift, discrepancy, lift.integrator.system
        validated_amplitude = lift.compute_amplitudes(system.source.release(discrepancy.events)).max()
        self._max_source_count = count_sources(system, discrepancy.events).max()
        self._trusted_amplitude = lift.amplitude_limit.minimum(1.2 * validated_amplitude)
        self._observation = observation.to(discrepancy.events.device)
        samples, half_step = self._observation.expand_samples(), lift.time_grid.refine_steps().times[1]
        # Rounding up selects the error between steps, not the smaller one at the previous step.
        time_index = (samples.times / half_step - 1e-6).ceil().long().clamp(1, discrepancy.fields.shape[1]) - 1
        amplitude, features, _ = self._describe_events(discrepancy.events)
        rms = torch.stack([fields.float().square().mean(-1).sqrt() for fields in discrepancy.fields])
        magnitudes = (rms * discrepancy.peaks[..., 0]).double().clamp(min=1e-30) / amplitude[:, None, None]
        coefficients = _fit_gamma_regression(features, magnitudes.flatten(1).T).T.unflatten(1, magnitudes.shape[1:])
        self._coefficients = coefficients[:, time_index, samples.field_index]
        self._field_scales = lift.scales.flatten()[samples.field_index].double()
        errors = magnitudes.new_empty(len(magnitudes), len(samples))
        for index in time_index.unique().tolist():
            fields = (discrepancy.fields[:, index] * discrepancy.peaks[:, index]).view(-1, *system.grid.state_shape)
            rows = (time_index == index).nonzero().flatten()
            errors[:, rows] = samples[rows].apply(fields).double()
        is_after_release = samples.times > 0
        # Each event is divided by its own magnitude, so that one large error does not dominate the pattern.
        normalized = errors / (magnitudes[:, time_index, samples.field_index] * amplitude[:, None])
        self._pattern = normalized * is_after_release * ((1 - _DIAGONAL_FRACTION) / len(errors)) ** 0.5
        self._diagonal_scale = (_DIAGONAL_FRACTION * is_after_release.double()).sqrt()
        self._total_scale = torch.hypot(self._pattern.norm(dim=0), self._diagonal_scale)

    def compute_standard_error(self, events: Tensor) -> Tensor:
        """Compute the standard error (cases, readings) of events (cases, sources, parameters).

        For an average over time this is an upper bound, which takes the errors of its samples as fully correlated.
        """
        return self._observation.reduce_samples(self._compute_magnitude(events) * self._total_scale)

    def compute_covariance(self, events: Tensor) -> tuple[Tensor, Tensor]:
        """Compute `diagonal` (cases, readings) and `factor` (cases, rank, readings).

        The covariance of one case is `diag(diagonal) + factorᵀ factor`.
        """
        magnitude, reduce_samples = self._compute_magnitude(events), self._observation.reduce_samples
        return reduce_samples(magnitude * self._diagonal_scale).square(), reduce_samples(
            magnitude[:, None] * self._pattern
        )

    def _compute_magnitude(self, events: Tensor) -> Tensor:
        amplitude, features, min_error = self._describe_events(events)
        # Few validation events have many sources, and their errors vary the most.
        margins = _RMS_TO_MEAN_RATIO * (count_sources(self._lift.integrator.system, events) / 2).clamp(min=1) ** 0.75
        magnitude = (margins * amplitude)[:, None] * (features @ self._coefficients).exp()
        return magnitude.maximum(min_error[:, None] * self._field_scales)

    def _describe_events(self, events: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each event's leading order of error, its regressors, and its least scaled error if it is too strong."""
        lift, system = self._lift, self._lift.integrator.system
        family, excess, sizes = system.source, events.new_zeros(len(events)), events.new_zeros(len(events))
        if events.shape[1] > 1 or not system.has_solver:  # one source is always within the trusted amplitude
            excess, sizes = apply_in_batches(self._measure_fields, events, lift.batch_size).T
            excess = excess * (count_sources(system, events) > 1) / self._trusted_amplitude
        intensities = events[..., family.intensity_index].abs() / family.strongest
        offsets = family.compute_difference(events[:, :, None], events[:, None])
        offsets = offsets[..., family.get_position_indices(system.grid)]
        overlap = torch.exp(-0.5 * (offsets / (_INTERACTION_WIDTHS * family.width)).square().sum(-1))
        combined = (overlap @ intensities[..., None])[..., 0].amax(1)
        peak, total = intensities.amax(1), intensities.sum(1)
        terms = [
            torch.ones_like(peak),
            ((total - peak) / total.clamp(min=1e-300)).sqrt(),
            total - peak,
            combined - peak,
        ]
        ramps = [_compute_ramps(combined, _INTENSITY_KNOTS), _compute_ramps(excess, _AMPLITUDE_KNOTS)]
        # The error of a centered lift is of second order, and that of an approximate tangent of first order.
        amplitude = intensities.pow(2 if lift.linearization.is_exact else 1).sum(1)
        local_ratios, distances = self._discrepancy.compare_with_training(system, events)
        is_unvalidated = count_sources(system, events) > self._max_source_count
        min_error = _UNTRUSTED_ERROR_SHARE * sizes * (1 - 1 / excess.clamp(min=1)).maximum(is_unvalidated / 2)
        if not system.has_solver:  # validation then covers only events like the stored ones
            min_error = min_error.maximum(sizes * distances.clamp(max=1).square())
        return amplitude * local_ratios, torch.cat([torch.stack(terms, dim=1), *ramps], dim=1), min_error

    def _measure_fields(self, events: Tensor) -> Tensor:
        """The amplitude and the scaled root mean square (events, 2) of each event's field."""
        fields = self._lift.integrator.system.source.release(events)
        sizes = (fields / self._lift.scales).flatten(1).square().mean(1).sqrt()
        return torch.stack([self._lift.compute_amplitudes(fields), sizes], dim=1)


def _compute_ramps(values: Tensor, knots: tuple[float, ...]) -> Tensor:
    ends = values.new_tensor(knots)
    return ((values[:, None] - ends[:-1]) / ends.diff()).clamp(0, 1)


def _fit_gamma_regression(features: Tensor, targets: Tensor) -> Tensor:
    """For each row of `targets`, fit coefficients `c` such that `exp(features @ c)` is its mean."""
    penalty = _RIDGE_PENALTY * torch.eye(features.shape[1]).to(features)
    penalty[0, 0] = 0
    inverse = torch.linalg.inv(features.T @ features + penalty)
    coefficients = targets.log() @ features @ inverse
    for _ in range(20):
        residuals = (targets / (coefficients @ features.T).exp() - 1).clamp(max=_MAX_RELATIVE_RESIDUAL)
        coefficients += (residuals @ features - coefficients @ penalty) @ inverse
    return coefficients
