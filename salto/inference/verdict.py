"""Classifying the fit of one case."""

import math
from dataclasses import dataclass
from enum import StrEnum

import torch

from salto.errors import format_option
from salto.inference.residual_tests import compute_p_values


class Verdict(StrEnum):
    FOUND = "found"
    AMBIGUOUS = "ambiguous"
    NOTHING_DETECTED = "nothing_detected"
    AT_EDGE = "at_edge"
    NOT_EXPLAINED = "not_explained"
    NOT_CONVERGED = "not_converged"

    @property
    def description(self) -> str:
        descriptions = {
            Verdict.AT_EDGE: "at the edge of the trained range",
            Verdict.NOT_EXPLAINED: "not explained by this model",
        }
        return descriptions.get(self, self.value.replace("_", " "))


@dataclass(frozen=True)
class VerdictConfig:
    """The thresholds of the verdicts. Distances are in units of each coordinate's scale.

    Attributes:
        significance_level: That of each test of the residuals, and of the detection.
        max_chi_square_gap: An alternative mode fits within this of the best, and...
        min_distance: ...is this far from it. A parameter with a larger standard error is undetermined.
        edge_share: The share of a parameter's range within which an estimate is at its bound.
        far_distance: A posterior is ambiguous if more than `max_far_share` of it is this far from the best fit.
        min_count_probability: The probability below which the number of sources is ambiguous.
        doubt_level: Without sigma, the p-value below which a source, or one more, is too likely to be ruled out.
        error_margin: How many times its estimate the forward map's error may be.
        unverified_error_margin: The same, at a fit that the solver has not verified.
        negligible_misfit: Without sigma, the relative misfit below which the residuals are not tested.
        max_correlated_misfit: The relative misfit below which slow residuals of long records are taken as noise.
        max_untested_misfit: Without sigma, a greater relative misfit is ambiguous with fewer degrees of freedom...
        min_tested_count: ...than this, since the tests of the residuals then have little power.
        max_limit_share: Without sigma, an all-clear must exclude this share of the greatest intensity at a quarter of
            the positions.
    """

    significance_level: float = 1e-3
    max_chi_square_gap: float = 6.0
    min_distance: float = 0.5
    edge_share: float = 0.002
    far_distance: float = 1.0
    max_far_share: float = 0.05
    min_count_probability: float = 0.8
    doubt_level: float = 0.01
    error_margin: float = 3.0
    unverified_error_margin: float = 10.0
    negligible_misfit: float = 0.002
    max_correlated_misfit: float = 0.05
    max_untested_misfit: float = 0.15
    min_tested_count: int = 15
    max_limit_share: float = 0.1


@dataclass(frozen=True)
class IntensityLimit:
    """95% upper limits on the absolute intensity of one source: the greatest over all positions, and two quantiles.

    `blind_share` is the share of the positions at which the limit is `bound`, the greatest intensity of the prior.
    """

    maximum: float
    median: float
    lower_quartile: float
    blind_share: float
    bound: float

    @property
    def description(self) -> str:
        if self.blind_share >= 0.5:
            covered = f"below {self.lower_quartile:.3g} at a quarter of the positions"
        else:
            covered = f"below {self.median:.3g} at half of the positions"
        if not self.blind_share:
            return f"The 95% upper limit on the intensity is {self.maximum:.3g}, and it is {covered}."
        return (
            f"The 95% upper limit on the intensity is {covered}, but the readings cannot exclude the greatest "
            f"intensity, {self.bound:.3g}, at {math.ceil(100 * self.blind_share)}% of them."
        )


@dataclass(frozen=True)
class FitDiagnostics:
    """What a verdict depends on. Misfits are weighted sums of squares, of the best event and of no event.

    Attributes:
        reading_count: Excludes one reading for each unknown offset, and the `excluded_count` faulty readings.
        square_inflation: The factor by which correlated noise raises the variance of a chi-square.
        fit_p_value: That of the chi-square. The other p-values test for residuals that vary slowly in time, that one
            more source explains, and that are not of one size.
        is_within_model_error: Whether the forward map's own error could be the cause of a failed test.
        is_unverified: Whether that error is large enough to matter, and the solver has not run.
        is_unconverged: Whether a further step would fit significantly better.
        intensity_limit: Present if no source is detected.
    """

    reading_count: int
    parameter_count: int
    offset_count: int
    has_sigma: bool
    misfit: float
    null_misfit: float
    variance: float
    inflation: float
    parameters_at_bounds: list[str]
    ambiguity_reason: str | None
    excluded_count: int
    square_inflation: float
    fit_p_value: float
    serial_p_value: float
    added_source_p_value: float
    uniformity_p_value: float
    is_within_model_error: bool
    is_unverified: bool
    is_unconverged: bool
    intensity_limit: IntensityLimit | None = None

    @property
    def degrees_of_freedom(self) -> int:
        return self.reading_count - self.parameter_count

    @property
    def relative_misfit(self) -> float:
        """The norm of the residuals over that of the anomalies."""
        return math.sqrt(self.misfit / self.null_misfit) if self.null_misfit else 1.0


def is_detected(fit: FitDiagnostics, config: VerdictConfig) -> bool:
    """Whether the best event fits significantly better than no event."""
    return _compute_detection_p_value(fit, fit.inflation) <= config.significance_level


def classify_fit(fit: FitDiagnostics, config: VerdictConfig) -> tuple[Verdict, str]:
    """The verdict and its reason."""
    if fit.degrees_of_freedom <= 0:
        counts = f"({fit.reading_count}) than unknowns ({fit.parameter_count})"
        return Verdict.AMBIGUOUS, f"There are no more readings {counts}. Add readings."
    if fit.has_sigma:
        quality = f"Chi-square is {fit.misfit:.4g} for {fit.degrees_of_freedom} degrees of freedom."
    else:
        quality = f"The residuals are {fit.relative_misfit:.1%} of the anomalies."
    bounds = f" The fit is at the bound of {', '.join(fit.parameters_at_bounds)}." if fit.parameters_at_bounds else ""
    rejection, runs = _describe_rejection(fit, config), format_option("solver_runs")
    if fit.is_within_model_error:
        hint = f"Raise {runs}, use {format_option('method', 'solver')}, or train on more runs."
        return Verdict.AMBIGUOUS, f"{quality}{bounds} The model's own error could cause this misfit. {hint}"
    if rejection:
        return Verdict.NOT_EXPLAINED, f"{quality}{bounds} {rejection}"
    if fit.intensity_limit:
        if doubt := _describe_doubt_of_absence(fit, fit.intensity_limit, config):
            return Verdict.AMBIGUOUS, f"{quality}{bounds} {doubt}"
        return (
            Verdict.NOTHING_DETECTED,
            f"No source fits significantly better than none. {fit.intensity_limit.description}",
        )
    if bounds:
        hint = f"widen any {format_option('prior')} or {format_option('release')}, or train with wider bounds"
        return Verdict.AT_EDGE, f"{quality}{bounds} The source may lie beyond it: {hint}."
    if doubt := fit.ambiguity_reason or _describe_doubt_of_fit(fit, config):
        return Verdict.AMBIGUOUS, f"{quality} {doubt}"
    return Verdict.FOUND, quality if fit.has_sigma else f"{quality} They are taken as noise."


def _describe_rejection(fit: FitDiagnostics, config: VerdictConfig) -> str | None:
    level, hint = config.significance_level, "the count, the sensors and the system's settings."
    # A prior that excludes zero intensity can make the best event fit worse than no event.
    is_null_accepted = fit.null_misfit < fit.misfit and (
        _compute_p_value(fit.null_misfit / fit.square_inflation, fit.reading_count / fit.square_inflation) >= level
    )
    if fit.fit_p_value < level and not is_null_accepted:
        return f"Check sigma, {hint}"
    if fit.added_source_p_value < level:
        return f"They have the pattern of one more source, or of a source of another shape. Check {hint}"
    if fit.serial_p_value < level:
        return f"They vary too slowly in time to be noise. Check {hint}"
    return None


def _describe_doubt_of_absence(fit: FitDiagnostics, limit: IntensityLimit, config: VerdictConfig) -> str | None:
    """Why a fit with no significant source is no evidence that there is none."""
    if fit.excluded_count:
        return "Only the excluded readings depart from the reference. They may be faulty, or show a source."
    if fit.has_sigma:
        is_possible = fit.relative_misfit < 0.5 and _compute_detection_p_value(fit, 1) <= config.significance_level
    else:
        is_possible = fit.relative_misfit < 0.5 or _compute_detection_p_value(fit, fit.inflation) < config.doubt_level
    if is_possible:
        return "There are too few independent readings to distinguish this event from noise."
    if fit.uniformity_p_value < config.significance_level:
        return "No source fits significantly better than none, but a few readings are too large to be noise."
    if limit.lower_quartile > (0.999 if fit.has_sigma else config.max_limit_share) * limit.bound:
        hint = "Add readings." if fit.has_sigma else "Give sigma, or add readings."
        return f"No source fits significantly better than none, but the readings cannot exclude a strong one. {hint}"
    return None


def _describe_doubt_of_fit(fit: FitDiagnostics, config: VerdictConfig) -> str | None:
    """Why a significant fit that no test rejects is still not certain."""
    runs = format_option("solver_runs")
    if fit.is_unverified:
        hint = f"Raise {runs}, or train on more runs."
        return f"The model's own error is significant, and the solver has not verified the fit. {hint}"
    if fit.is_unconverged:
        return f"The fit has not converged. Raise {runs}, or narrow the prior."
    if fit.uniformity_p_value < config.significance_level:
        return "A few residuals are much larger than the rest. Check the sensors and the count, or give each a sigma."
    if fit.added_source_p_value < config.doubt_level:
        return "One more source may explain them. Give sigma, or raise the count."
    is_untested = fit.degrees_of_freedom < config.min_tested_count and fit.relative_misfit > config.max_untested_misfit
    if is_untested and not fit.has_sigma:
        return "There are too few readings to tell whether they are noise. Give sigma."
    return None


def _compute_detection_p_value(fit: FitDiagnostics, inflation: float) -> float:
    if not fit.parameter_count:
        return 1.0
    improvement = fit.null_misfit - fit.misfit
    if not fit.has_sigma:
        improvement = -2 * fit.degrees_of_freedom * math.log(max(fit.relative_misfit, 1e-150))
    # Two extra degrees of freedom allow for the search over the whole prior.
    return _compute_p_value(improvement / inflation, fit.parameter_count + 2)


def _compute_p_value(chi_square: float, degrees_of_freedom: float) -> float:
    return float(compute_p_values(torch.tensor(chi_square, dtype=torch.float64), degrees_of_freedom))
