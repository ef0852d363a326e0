"""Finding outliers and faulty sensors, so that a source can be located from the other readings."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from salto.inference.observations import Observations
from salto.inference.optimize.grid_search import GridSearch
from salto.inference.optimize.modes import Modes
from salto.inference.optimize.search import GlobalSearch
from salto.inference.problem import Problem
from salto.inference.residual_tests import TINY, ResidualTests, compute_gain_p_values, run_residual_tests
from salto.inference.results import FaultKind
from salto.inference.verdict import VerdictConfig
from salto.lift.design import MAX_SOURCES
from salto.parameters.label_switching import compute_distance
from salto.runtime.tensor_record import TensorRecord, gather_rows

_SIGNAL_CHI_SQUARE = 9.0  # from which a predicted anomaly counts as one whole reading of the source
_DRIFT_TOLERANCE = 0.03  # the share of a drifting sensor's variation that a line may leave
_ROBUST_ROUND_COUNT, _CAUCHY_CHI_SQUARE = 8, 6.0


@dataclass(frozen=True)
class FaultConfig:
    """When readings are excluded from a fit.

    Attributes:
        max_rounds: Each round excludes one sensor or one set of outliers. Zero keeps every reading.
        candidate_count: The most sensors that one round tries to exclude, each with a search of its own.
        max_sensor_share: The most sensors that are excluded, as a share of all. One is always allowed.
        max_outlier_share: The same for single readings.
        max_record_share: The share of outliers in a record above which its sensor is faulty.
        max_signal_share: The most of the predicted sum of squares that errors smaller than their signal may exclude.
        max_drift_signal_share: The same, if the errors of a sensor are linear in time.
        penalty: The chi-square that one fault costs when exclusions are compared.
        min_redundancy: How many more readings than parameters must still show the source.
    """

    max_rounds: int = 3
    candidate_count: int = 10
    max_sensor_share: float = 0.25
    max_outlier_share: float = 0.05
    max_record_share: float = 0.15
    max_signal_share: float = 0.25
    max_drift_signal_share: float = 0.6
    penalty: float = 12.0
    min_redundancy: float = 2.0


@dataclass(frozen=True)
class ScreenedFit(TensorRecord):
    """The modes of a problem whose faulty readings have zero weight, and each reading's `FaultKind`, or zero."""

    problem: Problem
    modes: Modes
    faults: Tensor


@dataclass(frozen=True)
class _TestedFit(TensorRecord):
    """The best point of each case. `residuals` are weighted, and shrunk where the forward map's error is large."""

    problem: Problem
    points: Tensor
    predictions: Tensor
    variance: Tensor
    error_variances: Tensor
    residuals: Tensor
    tests: ResidualTests
    is_suspect: Tensor


@dataclass(frozen=True)
class FaultSearch:
    """Screens the residuals of every case, and refits only the suspect cases without some of their readings.

    An exclusion is accepted only if the other readings fit as noise and overdetermine the source, and if neither
    another exclusion nor one more source explains the case as well. `reference` (readings,) is read with no source.
    """

    search: GlobalSearch
    grid_search: GridSearch
    reference: Tensor
    seed: int
    config: FaultConfig
    verdict: VerdictConfig

    def screen_cases(self, problem: Problem, modes: Modes) -> Tensor:
        """Which cases have residuals that are not noise, or too few to tell."""
        return self._needs_search(self._test_fit(problem, modes.points[:, 0]))

    def exclude_faults(self, problem: Problem, modes: Modes) -> ScreenedFit:
        unchanged = ScreenedFit(problem, modes, torch.zeros_like(problem.observations.weights, dtype=torch.long))
        if not self.config.max_rounds:
            return unchanged
        fit = self._test_fit(problem, modes.points[:, 0])
        cases = self._needs_search(fit).nonzero()[:, 0]
        fit, result = fit[cases], unchanged
        for _ in range(self.config.max_rounds):
            if not len(cases):
                break
            fit, has_rival = self._exclude_best_candidate(fit)
            if len(rows := (~fit.is_suspect & ~has_rival).nonzero()[:, 0]):
                result = result.replace_cases(cases[rows], self._confirm_faults(unchanged[cases[rows]], fit[rows]))
            rows = (
                fit.is_suspect & fit.problem.observations.reading_counts.gt(fit.problem.space.unknown_count + 2)
            ).nonzero()[:, 0]
            cases, fit = cases[rows], fit[rows]
        return result

    def _needs_search(self, fit: _TestedFit) -> Tensor:
        observations, degrees_of_freedom = fit.problem.observations, fit.problem.count_degrees_of_freedom()
        is_large = fit.variance * degrees_of_freedom > self.verdict.max_untested_misfit**2 * observations.null_misfits
        is_untested = ~observations.has_sigma & is_large & (degrees_of_freedom < self.verdict.min_tested_count)
        return (fit.is_suspect | is_untested) & (degrees_of_freedom > self.config.min_redundancy)

    def _test_fit(self, problem: Problem, points: Tensor) -> _TestedFit:
        observations, predictions, verdict = problem.observations, problem.predict(points), self.verdict
        residuals = observations.impute_censored(predictions).compute_residuals(predictions)
        events = problem.space.build_events(points)
        misfits = residuals.square().sum(1)
        variance = problem.estimate_noise_variance(misfits)
        errors = problem.maps.forward.compute_error_covariance(events, diagonal_only=True).diagonal
        errors = verdict.error_margin**2 * errors
        residuals = residuals / (1 + errors * observations.weights.square() / variance[:, None]).sqrt()
        tests = run_residual_tests(observations, residuals, problem.space.unknown_count)
        floors = (errors * observations.weights.square()).sum(1)
        floors += verdict.negligible_misfit**2 * observations.null_misfits
        is_suspect = (tests.least_p_value < verdict.significance_level) & (observations.has_sigma | (misfits > floors))
        return _TestedFit(problem, points, predictions, variance, errors, residuals, tests, is_suspect)

    def _exclude_best_candidate(self, fit: _TestedFit) -> tuple[_TestedFit, Tensor]:
        """The best fit after one more exclusion, and whether another one fits as well with a different event."""
        problem, (masks, fault_counts) = fit.problem, self._propose_exclusions(fit)
        trials = problem.repeat_cases(masks.shape[1]).exclude_readings(masks.flatten(0, 1))
        modes = replace(self.search, max_rounds=1, max_swap_rounds=0).find_modes(trials, self.grid_search, self.seed)
        misfits, counts, points = (
            each.unflatten(0, masks.shape[:2])
            for each in (modes.misfits[:, 0], trials.count_degrees_of_freedom(), modes.points[:, 0])
        )
        deviances = torch.where(
            problem.observations.has_sigma[:, None],
            misfits - counts,
            problem.count_degrees_of_freedom()[:, None] * (misfits / counts).clamp(min=TINY).log(),
        )
        costs = deviances + self.config.penalty * fault_counts
        least, best = costs.masked_fill(~masks.any(2), torch.inf).min(1, keepdim=True)
        is_far = compute_distance(problem.space, points, gather_rows(points, best)) > self.verdict.far_distance
        chosen = self._test_fit(
            problem.exclude_readings(gather_rows(masks, best)[:, 0]), gather_rows(points, best)[:, 0]
        )
        is_close = costs < least + self.verdict.max_chi_square_gap
        return chosen, (is_far & is_close).any(1) & self._shows_source(chosen)

    def _propose_exclusions(self, fit: _TestedFit) -> tuple[Tensor, Tensor]:
        """Masks (cases, candidates, readings) of the largest residuals and of each sensor, and their fault counts."""
        observations, squares = fit.problem.observations, fit.residuals.square()
        is_used, ranks = observations.weights > 0, squares.argsort(1, descending=True).argsort(1)
        variance = fit.tests.robust_variance.maximum(observations.has_sigma.double())
        is_outlier = (ranks == 0) | (squares > self.config.penalty * variance[:, None])
        is_outlier &= is_used & (ranks < _compute_quota(is_used, self.config.max_outlier_share)[:, None])
        # A fit can follow a faulty sensor closely, so the sensors with large anomalies are candidates too.
        energies = [
            observations.sum_by_sensor(each)
            for each in (squares, observations.apply_weights(observations.anomalies).square())
        ]
        priorities = torch.stack([each.argsort(1, descending=True).argsort(1) for each in energies]).amin(0)
        sensors = priorities.argsort(dim=1, stable=True)[:, : self.config.candidate_count]
        masks = (observations.operator.sensor_index == sensors[..., None]) & is_used[:, None]
        masks &= (masks.sum(2) < is_used.sum(1, keepdim=True))[..., None]
        counts = torch.cat([is_outlier.sum(1, keepdim=True), torch.ones_like(sensors)], dim=1)
        return torch.cat([is_outlier[:, None], masks], dim=1), counts

    def _confirm_faults(self, original: ScreenedFit, pilot: _TestedFit) -> ScreenedFit:
        """Search again without the readings that contradict the pilot fit. A case that fails a check is unchanged."""
        observations, config = original.problem.observations, self.config
        faults, is_used = self._classify_readings(observations, pilot), observations.weights > 0
        is_outlier = faults == FaultKind.OUTLIER
        faulty_sensors, sensors = (
            observations.sum_by_sensor(each.long()) > 0 for each in (faults > FaultKind.OUTLIER, is_used)
        )
        is_allowed = (faults > 0).any(1) & (is_outlier.sum(1) <= _compute_quota(is_used, config.max_outlier_share))
        is_allowed &= faulty_sensors.sum(1) <= _compute_quota(sensors, config.max_sensor_share)
        is_allowed &= ~self._may_be_model_error(observations, pilot.predictions, faults)
        is_allowed &= ~self._may_show_the_source(original, faults)
        if not len(cases := (is_allowed & (is_used & (faults == 0)).any(1)).nonzero()[:, 0]):
            return original
        problem = original.problem[cases].exclude_readings(faults[cases] > 0)
        modes = self.search.find_modes(problem, self.grid_search, self.seed)
        fit = self._test_fit(problem, modes.points[:, 0])
        is_quiet = ~self._shows_source(fit) & ~(faults[cases] == FaultKind.INCONSISTENT).any(1)
        is_accepted = ~fit.is_suspect & (self._is_overdetermined(fit, (faults[cases] > 0).sum(1)) | is_quiet)
        if problem.space.source_count < MAX_SOURCES and len(rows := is_accepted.nonzero()[:, 0]):
            is_accepted[rows] = ~self._fits_with_another_source(original[cases[rows]], fit[rows], modes[rows])
        repaired = original[cases].replace_where(is_accepted, ScreenedFit(problem, modes, faults[cases]))
        return original.replace_cases(cases, repaired)

    def _classify_readings(self, observations: Observations, pilot: _TestedFit) -> Tensor:
        """The `FaultKind` of each reading of `observations`, or zero, from its distance to the pilot's prediction."""
        kept, is_used, index = pilot.problem.observations, observations.weights > 0, observations.operator.sensor_index
        errors = observations.impute_censored(pilot.predictions).anomalies - pilot.predictions
        if observations.has_drift:
            errors = _remove_robust_backgrounds(observations, errors, pilot.variance)
        if observations.has_offsets:
            errors = errors - _compute_sensor_medians(observations, errors)
        jacobian = pilot.problem.linearize(pilot.points)[1]
        covariances = pilot.problem.compute_covariances(
            kept.weight_jacobian(jacobian, pilot.predictions), pilot.variance
        )
        if observations.has_offsets:
            jacobian = jacobian - observations.compute_backgrounds(jacobian)
        variances = pilot.error_variances + (covariances @ jacobian * jacobian).sum(1) * (kept.weights == 0)
        floors = self.verdict.negligible_misfit**2 * kept.null_misfits / is_used.sum(1) * ~kept.has_sigma
        variances = variances + pilot.variance.maximum(floors)[:, None] / observations.weights.square()
        squares, inflation = errors.square() / variances, pilot.tests.square_inflation[:, None]
        effective_counts = pilot.problem.count_degrees_of_freedom()[:, None] / inflation

        def find_significant(gains: Tensor, gain_counts: Tensor | float, test_counts: Tensor) -> Tensor:
            has_sigma = observations.has_sigma[:, None]
            p_values = compute_gain_p_values(gains, gain_counts, effective_counts, effective_counts, has_sigma)
            return p_values * test_counts[:, None] < self.verdict.significance_level

        is_outlier = find_significant(squares, 1, is_used.sum(1))
        lengths, outlier_counts, energies = (
            observations.sum_by_sensor(each.double()) for each in (is_used, is_outlier, squares * ~is_outlier)
        )
        is_faulty = find_significant(energies / inflation, (lengths - outlier_counts) / inflation, lengths.gt(0).sum(1))
        is_faulty |= outlier_counts > (self.config.max_record_share * lengths).clamp(min=1)
        is_outlier |= is_faulty[:, index] & is_used
        # A stuck sensor's value is constant, or else its anomaly is, if it reports those.
        candidates = [
            _measure_variation(observations, *[observations.anomalies + each] * 2) for each in (0, self.reference)
        ]
        variations = torch.minimum(*candidates) / pilot.variance[:, None] / inflation
        is_stuck = ~find_significant(variations, (lengths - 1) / inflation, torch.ones_like(pilot.variance))
        is_drifting = _is_linear_in_time(observations, errors, lengths * pilot.variance[:, None])
        kinds = torch.where(is_drifting & (lengths > 2), FaultKind.DRIFTING, FaultKind.INCONSISTENT)
        kinds = kinds.masked_fill(is_stuck, FaultKind.STUCK).masked_fill(~is_faulty | (lengths == 1), FaultKind.OUTLIER)
        return kinds[:, index] * is_outlier

    def _may_be_model_error(self, observations: Observations, predictions: Tensor, faults: Tensor) -> Tensor:
        """Whether wrong physics is as likely a cause as `faults`.

        Its errors are a fraction of the signal, so they are first seen where that is strongest. A stuck sensor, or an
        error larger than the prediction, is no such error.
        """
        is_excluded = (faults > 0) & (faults != FaultKind.STUCK)
        signals, errors = (
            each.square()
            for each in (observations.apply_weights(predictions), observations.compute_residuals(predictions))
        )
        excluded_signals, excluded_errors = (
            observations.sum_by_sensor(each * is_excluded) for each in (signals, errors)
        )
        is_fractional = excluded_errors < excluded_signals
        is_whole = observations.sum_by_sensor((faults > FaultKind.OUTLIER).long()) > 0
        shares = (excluded_signals * is_fractional).sum(1) / signals.sum(1).clamp(min=TINY)
        is_drifting, is_inconsistent = (
            (faults == kind).any(1) for kind in (FaultKind.DRIFTING, FaultKind.INCONSISTENT)
        )
        limits = torch.where(is_drifting, self.config.max_drift_signal_share, self.config.max_signal_share)
        # A sensor that follows no model of a fault is blamed only if it is the only one.
        return (shares > limits) | ((is_whole & (is_fractional | is_inconsistent[:, None])).sum(1) > 1)

    def _may_show_the_source(self, original: ScreenedFit, faults: Tensor) -> Tensor:
        """Whether an inconsistent sensor has much of the signal, and the fit of all readings mostly reproduces it."""
        observations, share = original.problem.observations, self.config.max_signal_share
        residuals = observations.compute_residuals(original.problem.predict(original.modes.points[:, 0]))
        signals, misfits = (
            (each.square() * (faults == FaultKind.INCONSISTENT)).sum(1)
            for each in (observations.apply_weights(observations.anomalies), residuals)
        )
        return (signals > share * observations.null_misfits) & (misfits < share * signals)

    def _shows_source(self, fit: _TestedFit) -> Tensor:
        observations, inflation = fit.problem.observations, fit.tests.correlation_time
        misfits, counts = observations.compute_misfits(fit.predictions), fit.problem.count_degrees_of_freedom()
        gains, gain_count = (observations.null_misfits - misfits) / inflation, fit.problem.space.unknown_count + 2
        p_values = compute_gain_p_values(
            gains, gain_count, misfits / inflation, counts / inflation, observations.has_sigma
        )
        return p_values < self.verdict.significance_level

    def _is_overdetermined(self, fit: _TestedFit, excluded_counts: Tensor) -> Tensor:
        """Whether enough readings show the source that wrong physics could not fit them all."""
        observations = fit.problem.observations
        signals = observations.apply_weights(fit.predictions).square() / (_SIGNAL_CHI_SQUARE * fit.variance[:, None])
        has_readings = signals.clamp(max=1).sum(1) >= fit.problem.space.unknown_count + self.config.min_redundancy
        return has_readings & (((observations.sum_by_sensor(signals) >= 1).sum(1) >= 2) | (excluded_counts == 1))

    def _fits_with_another_source(self, original: ScreenedFit, repaired: _TestedFit, modes: Modes) -> Tensor:
        """Whether one more source fits all the readings about as well as the repaired fit does the rest."""
        kept, more = repaired.problem, original.problem.with_count(original.problem.space.source_count + 1)
        fewer = modes.truncate_slots(1).append_slots(original.modes)
        misfits, kept_misfits = (
            self.search.add_source_once(more, self.grid_search, fewer, self.seed),
            modes.misfits[:, 0],
        )
        gains = misfits.misfits[:, 0] - kept_misfits - more.compute_error_misfits(misfits.points[:, :1])[:, 0]
        inflation, has_sigma = repaired.tests.square_inflation, more.observations.has_sigma
        excluded_counts = (more.observations.reading_counts - kept.observations.reading_counts) / inflation
        p_values = compute_gain_p_values(
            gains / inflation,
            excluded_counts,
            kept_misfits / inflation,
            kept.count_degrees_of_freedom() / inflation,
            has_sigma,
        )
        # Any readings fit as many unknowns, which is no evidence of another source.
        is_testable = more.observations.reading_counts > more.space.unknown_count
        return is_testable & (p_values > self.verdict.significance_level)


def _compute_quota(is_present: Tensor, share: float) -> Tensor:
    return (share * is_present.sum(1)).round().clamp(min=1)


def _compute_sensor_medians(observations: Observations, values: Tensor) -> Tensor:
    """For each reading, the median of `values` (cases, readings) over the used readings of its sensor."""
    index, is_used = observations.operator.sensor_index, observations.weights > 0
    ordered, order = values.masked_fill(~is_used, torch.inf).sort(1)
    ordered = ordered.gather(1, index[order].argsort(dim=1, stable=True))
    sizes, lengths = (observations.sum_by_sensor(each.long()) for each in (torch.ones_like(is_used), is_used))
    return ordered.gather(1, sizes.cumsum(1) - sizes + lengths // 2).nan_to_num(posinf=0)[:, index]


def _remove_robust_backgrounds(observations: Observations, values: Tensor, variance: Tensor) -> Tensor:
    """Subtract each sensor's line, fitted with Cauchy weights so that an outlier does not tilt it."""
    robust = observations
    for _ in range(_ROBUST_ROUND_COUNT):
        values = values - robust.compute_backgrounds(values)
        squares = (values * observations.weights).square() / (_CAUCHY_CHI_SQUARE * variance[:, None])
        robust = replace(observations, weights=observations.weights / (1 + squares).sqrt())
    return values


def _measure_variation(observations: Observations, first: Tensor, second: Tensor) -> Tensor:
    """For each sensor, the weighted inner product of two sets of values (cases, readings) about their means."""
    centred = replace(observations, has_offsets=True, has_drift=False)
    return observations.sum_by_sensor(centred.apply_weights(first) * centred.apply_weights(second))


def _is_linear_in_time(observations: Observations, errors: Tensor, noise_energies: Tensor) -> Tensor:
    """For each sensor, whether a line in time explains most of what `errors` (cases, readings) have beyond noise."""
    times = observations.operator.times.expand_as(errors)
    spread, variation, trend = (
        _measure_variation(observations, *pair) for pair in ((times, times), (errors, errors), (times, errors))
    )
    remainders = variation - trend.square() / spread.clamp(min=TINY)
    return remainders < _DRIFT_TOLERANCE * variation + 2 * noise_energies
