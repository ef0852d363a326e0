"""The statistics of each verified fit on which its verdict depends."""

from dataclasses import dataclass

import torch
from torch import Tensor

from salto.inference.config import InferenceConfig
from salto.inference.estimation import Estimates
from salto.inference.optimize.grid_search import GridSearch
from salto.inference.residual_tests import ResidualTests, compute_gain_p_values, run_residual_tests
from salto.inference.verdict import IntensityLimit
from salto.lift.design import MAX_SOURCES

_LIMIT_CHI_SQUARE = 3.84  # 95%, for one degree of freedom
_MAX_NOISE_SHARE = 0.5  # of a misfit with significant structure and no sigma
_MIN_SCREENED_GAIN, _SCREENING_LEVEL = 0.5, 0.005  # a share of the misfit, and its p-value at one node
_MIN_SCREENED_MISFIT = 0.03  # of the anomalies
_ROUNDING_MISFIT = 1e-5  # of the anomalies: what single precision leaves of exact readings, whatever their sigma


@dataclass(frozen=True)
class FitAssessor:
    """`blames_method` is for a method that is checked but not corrected, whose own error is what a user compares."""

    grid_search: GridSearch
    seed: int
    config: InferenceConfig
    blames_method: bool

    def compute_statistics(self, estimates: Estimates) -> tuple[dict[str, Tensor], ResidualTests]:
        """Some fields of `FitDiagnostics`, as tensors (cases,), and the tests of the residuals."""
        problem, observations, verdict = estimates.problem, estimates.problem.observations, self.config.verdict
        residuals, has_sigma = observations.compute_residuals(estimates.fitted), observations.has_sigma
        tests, misfits = (
            run_residual_tests(observations, estimates.imputed_residuals, problem.space.unknown_count),
            estimates.misfits,
        )
        floors = torch.where(
            has_sigma,
            _ROUNDING_MISFIT**2 * observations.null_misfits,
            verdict.negligible_misfit**2 * observations.null_misfits,
        )
        is_negligible, counts = misfits <= floors, problem.count_degrees_of_freedom()
        # Slow residuals of a long record are within `correlation_inflation`, unless they are large too.
        is_small = tests.has_long_records & (misfits < verdict.max_correlated_misfit**2 * observations.null_misfits)
        level = verdict.significance_level
        p_values = {
            "fit_p_value": tests.chi_square,
            "serial_p_value": tests.serial.masked_fill(is_small, 1),
            "added_source_p_value": torch.ones_like(misfits),
            # One reading or sensor must be far beyond chance: a moderate one has been excluded, or is harmless.
            "uniformity_p_value": tests.scale.minimum(tests.reading.minimum(tests.sensor) / level),
        }
        if problem.space.source_count and len(cases := (~has_sigma & ~is_negligible).nonzero()[:, 0]):
            p_values["added_source_p_value"][cases] = self._test_added_source(estimates[cases], tests[cases])
        p_values = {name: each.masked_fill(is_negligible, 1) for name, each in p_values.items()}
        is_rejected, is_within_error = torch.stack(list(p_values.values())).amin(0) < level, torch.zeros_like(has_sigma)
        is_verified, variance = estimates.solver_runs > 0, estimates.variance.maximum(floors / counts)
        is_unverified = torch.zeros_like(has_sigma)
        if problem.space.source_count:
            is_excusable = is_rejected & ~(is_verified & self.blames_method)
            if len(cases := is_excusable.nonzero()[:, 0]):
                is_within_error[cases] = self._is_within_model_error(estimates[cases], tests[cases])
            errors = problem.compute_error_misfits(estimates.modes.points[:, :1])[:, 0] / variance
            is_unverified = ~is_verified & (errors > (2 * counts).sqrt().clamp(min=verdict.max_chi_square_gap))
        gaps = _compute_remaining_gains(estimates, residuals) / (variance * estimates.inflation)
        return p_values | {
            "is_within_model_error": is_within_error,
            "is_unverified": is_unverified,
            "is_unconverged": gaps > verdict.max_chi_square_gap + problem.space.unknown_count,
            "square_inflation": tests.square_inflation,
        }, tests

    def compute_intensity_limits(self, estimates: Estimates, tests: ResidualTests) -> list[IntensityLimit]:
        """The profile-likelihood limits on the intensity of one source."""
        problem, observations = estimates.problem, estimates.problem.observations
        inflation, misfits = estimates.inflation.maximum(tests.correlation_time), estimates.misfits
        misfits, counts = misfits.minimum(observations.null_misfits), problem.count_degrees_of_freedom() / inflation
        margins = torch.where(
            observations.has_sigma,
            _LIMIT_CHI_SQUARE * inflation,
            misfits * (_LIMIT_CHI_SQUARE / (counts - 0.5).clamp(min=0.5)).expm1(),
        )
        # Each position is compared with no source, since the best of many positions fits noise too well.
        limits = self.grid_search.compute_intensity_limits(observations, margins)
        low, high = problem.space.intensity_prior.bounds
        bound = max(abs(low), abs(high))
        limits = limits.clamp(max(low, -high, 0), bound).sort(1).values
        quantiles = [limits[:, int(share * (limits.shape[1] - 1))] for share in (1, 0.5, 0.25)]
        rows = torch.stack([*quantiles, (limits > 0.999 * bound).double().mean(1)], dim=1).tolist()
        return [IntensityLimit(*row, bound=bound) for row in rows]  # type: ignore[misc]

    def _test_added_source(self, estimates: Estimates, tests: ResidualTests) -> Tensor:
        """The p-value of one more source: a score test at every position, then a fit where that is inconclusive."""
        problem, observations, misfits = estimates.problem, estimates.problem.observations, estimates.misfits
        space, has_sigma = problem.space, observations.has_sigma
        inflation = estimates.inflation.maximum(tests.correlation_time)
        counts = problem.count_degrees_of_freedom() / inflation
        basis, residuals = _orthonormalize(estimates.jacobian), observations.compute_residuals(estimates.fitted)
        residuals = residuals - (residuals[:, None] @ basis.mT @ basis)[:, 0]
        gains = self.grid_search.compute_added_gains(observations, residuals, basis).minimum(0.999 * misfits)
        at_node = compute_gain_p_values(gains, 1, misfits - gains, counts - 1, has_sigma)
        p_values = (at_node * self.grid_search.count_independent_nodes()).clamp(max=1)
        is_open = (at_node < _SCREENING_LEVEL) & (p_values >= self.config.verdict.significance_level)
        is_open &= (gains > _MIN_SCREENED_GAIN * misfits) & (
            misfits > _MIN_SCREENED_MISFIT**2 * observations.null_misfits
        )
        if space.source_count < MAX_SOURCES and len(cases := is_open.nonzero()[:, 0]):
            more = problem[cases].with_count(space.source_count + 1)
            added_count = more.space.unknown_count - space.unknown_count
            found = self.config.search.add_source_once(more, self.grid_search, estimates.modes[cases], self.seed)
            least = found.misfits[:, 0]
            fitted = compute_gain_p_values(
                misfits[cases] - least, added_count, least, counts[cases] - added_count, has_sigma[cases]
            )
            p_values[cases] = p_values[cases].minimum(fitted)
        return p_values

    def _is_within_model_error(self, estimates: Estimates, tests: ResidualTests) -> Tensor:
        """Whether some event may fit, as far as the forward map can tell.

        A search that the map guides can miss the source, so this tries the best source of each intensity too.
        """
        problem, verdict, single = estimates.problem, self.config.verdict, estimates.problem.with_count(1)
        counts = problem.count_degrees_of_freedom()
        expected = counts + 3 * (2 * counts * tests.square_inflation).sqrt()
        if problem.observations.censoring is not None:  # a limit that is obeyed adds to the tested chi-square only
            expected = expected - (estimates.imputed_residuals.square().sum(1) - estimates.misfits)
        noise = torch.where(
            problem.observations.has_sigma,
            expected.minimum(estimates.misfits),
            _MAX_NOISE_SHARE * estimates.misfits,
        )
        # A fit that passes the chi-square test was rejected for one reading or sensor.
        is_passed = problem.observations.has_sigma & (tests.chi_square >= verdict.significance_level)
        noise = torch.where(is_passed, estimates.misfits - verdict.max_chi_square_gap**2, noise)
        defects = problem.observations.apply_weights(estimates.defects).square().sum(1, keepdim=True)
        margins = torch.where(estimates.solver_runs > 0, verdict.error_margin, verdict.unverified_error_margin)
        errors = problem.compute_error_misfits(estimates.modes.points).maximum(defects)
        is_within = (estimates.modes.misfits <= noise[:, None] + margins[:, None].square() * errors).any(1)
        points = self.grid_search.find_source_at_each_intensity(problem.observations)
        misfits = single.observations.compute_misfits(single.predict(points))
        limits = noise[:, None] + verdict.error_margin**2 * single.compute_error_misfits(points)
        return is_within | (misfits <= limits).any(1)


def _orthonormalize(jacobian: Tensor) -> Tensor:
    """Orthonormal rows with the span of those of `jacobian` (cases, dimensions, readings). Surplus rows are zero."""
    rows = jacobian / jacobian.norm(dim=2, keepdim=True).clamp(min=1e-150)
    energies, vectors = torch.linalg.eigh(rows @ rows.mT)
    return (vectors * (energies > 1e-10)[:, None] / energies.clamp(min=1e-10).sqrt()[:, None]).mT @ rows


def _compute_remaining_gains(estimates: Estimates, residuals: Tensor) -> Tensor:
    """The fall in misfit that a Gauss-Newton step from the best fit would give, within the bounds."""
    points, space = estimates.modes.points[:, 0], estimates.problem.space
    is_free = space.is_periodic | ((points > 0) & (points < 1))
    jacobian = estimates.jacobian * is_free[..., None]
    gradients = jacobian @ residuals[..., None] / estimates.variance[:, None, None]
    slopes = space.compute_penalties(points)[..., 1] * is_free * estimates.inflation[:, None] / 2
    gradients = gradients + slopes[..., None]
    covariances = estimates.problem.compute_covariances(jacobian, estimates.variance)
    return (gradients.mT @ covariances @ gradients)[:, 0, 0] * estimates.variance
