"""Iteratively reweighted least squares, for noise levels that depend on the fit."""

from dataclasses import replace

import torch
from torch import Tensor

from salto.inference.optimize.modes import Modes
from salto.inference.optimize.successive_halving import HalvingStage, SuccessiveHalving
from salto.inference.problem import Problem
from salto.inference.residual_tests import Records

LEVEL_PRIOR_COUNT = 2.0  # the number of readings that the typical sensor's level counts as, in each sensor's level
MIN_LEVEL_READING_COUNT = 5  # a shorter record cannot tell noise from misfit, and gets the typical level
_MAX_SEMIVARIANCE_RATIO = 2.0  # of a sensor's variance: slow residuals beyond it are left to the tests
_ROUND_COUNT = 4
_MAX_REFIT_STEPS = 20


def fit_noise_levels(
    problem: Problem, modes: Modes, halving: SuccessiveHalving, *, is_screening: bool = False
) -> tuple[Problem, Modes]:
    """Alternate between the weights that the best mode implies, and the modes that those weights give.

    `is_screening` takes a signal as no smaller than its reading, since a fault may have pulled the fit away from that.
    """
    if not problem.observations.has_adaptive_weights:
        return problem, modes
    for _ in range(_ROUND_COUNT):
        observations, points = problem.observations, modes.points[:, 0]
        if observations.has_sensor_levels:
            observations = replace(observations, weights=_estimate_sensor_weights(problem, points))
        else:
            signals = problem.predict(points).abs()
            observations = observations.add_proportional_noise(
                signals.maximum(observations.compute_observed_signals()) if is_screening else signals
            )
        problem = replace(problem, observations=observations)
        modes = halving.run_stages(problem, modes, [HalvingStage(modes.points.shape[1], _MAX_REFIT_STEPS)])
    return problem, modes


def _estimate_sensor_weights(problem: Problem, points: Tensor) -> Tensor:
    """The typical sensor's level over each sensor's own, which is shrunk towards it."""
    observations, (predictions, jacobian) = problem.observations, problem.linearize(points)
    residuals, jacobian = observations.compute_residuals(predictions), observations.apply_weights(jacobian)
    variance = problem.estimate_noise_variance(residuals.square().sum(1))
    leverages = (problem.compute_covariances(jacobian, variance) @ jacobian * jacobian).sum(1) / variance[:, None]
    counts = (observations.count_sensor_readings() - observations.sum_by_sensor(leverages)).clamp(min=0)
    residuals = residuals / observations.weights.clamp(min=1e-150)
    records = Records(observations, residuals)
    counts = counts * (records.lengths >= MIN_LEVEL_READING_COUNT)
    limits = _MAX_SEMIVARIANCE_RATIO * counts * records.compute_sensor_semivariances()
    energies = observations.sum_by_sensor(residuals.square()).minimum(limits)
    typical = _compute_typical_variance(energies, counts).maximum(1e-6 * variance[:, None])
    variances = (energies + LEVEL_PRIOR_COUNT * typical) / (counts + LEVEL_PRIOR_COUNT)
    return (typical / variances).sqrt()[:, observations.operator.sensor_index] * (observations.weights > 0)


def _compute_typical_variance(energies: Tensor, counts: Tensor) -> Tensor:
    """The geometric mean (cases, 1) of the sensors' variances, without the bias of the log of a chi-square."""
    is_used = (counts >= 0.5) & (energies > 0)
    logs = ((energies / 2).log() - torch.digamma(counts.clamp(min=0.5) / 2)).masked_fill(~is_used, 0)
    return (logs.sum(1, keepdim=True) / is_used.sum(1, keepdim=True)).exp().nan_to_num(0)
