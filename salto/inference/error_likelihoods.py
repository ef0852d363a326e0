"""The likelihoods of censored readings, and of an unknown noise level for each sensor."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from salto.inference.likelihood import GaussianLikelihood, Likelihood, LikelihoodFactory, NoiseParameters
from salto.inference.noise_levels import LEVEL_PRIOR_COUNT
from salto.inference.observations import Observations, compute_mills_ratios


def build_likelihood(factory: LikelihoodFactory, observations: Observations, noise: NoiseParameters) -> Likelihood:
    """The likelihood from `factory`, extended by what the observations need."""
    if observations.censoring is not None:
        sides = observations.censoring * (observations.weights > 0)
        measured = factory(replace(observations, weights=observations.weights * (sides == 0), censoring=None), noise)
        error_variances = noise.model_error.diagonal + noise.model_error.factor.square().sum(1)
        weights = sides * (1 / observations.weights.square() + error_variances).rsqrt()
        return CensoredLikelihood(measured, weights, noise.inflation)
    likelihood = factory(observations, noise)
    if observations.has_sensor_levels and isinstance(likelihood, GaussianLikelihood):
        is_used = observations.weights > 0
        lengths = observations.sum_by_sensor(is_used.double()).clamp(min=1)
        floors = LEVEL_PRIOR_COUNT * observations.sum_by_sensor(observations.weights.square()) / lengths
        floors = floors + (likelihood.misfit_floor / is_used.sum(1))[:, None] * lengths
        return SensorLevelLikelihood(likelihood, observations.count_sensor_readings() + LEVEL_PRIOR_COUNT, floors)
    return likelihood


@dataclass(frozen=True)
class CensoredLikelihood(Likelihood):
    """The probability that each censored reading lies beyond its limit, times the likelihood of the `measured` ones.

    `weights` (cases, readings) are zero for measured readings, and signed so that a positive residual obeys its limit.
    """

    measured: Likelihood
    weights: Tensor
    inflation: Tensor

    def whiten(self, residuals: Tensor) -> Tensor:
        return self._select_measured(self.measured.whiten(residuals)) + residuals * self.weights[:, None]

    def log_prob(self, whitened: Tensor) -> Tensor:
        return self.measured.log_prob(self._select_measured(whitened)) + self._sum_censored(whitened)

    def bound_log_prob(self, whitened: Tensor, slack: Tensor) -> Tensor:
        bounds = self.measured.bound_log_prob(self._select_measured(whitened), slack)
        return bounds + self._sum_censored(whitened + slack[..., None])

    def compute_information(self, whitened: Tensor, jacobian: Tensor) -> Tensor:
        is_censored, ratios = self.weights[:, None] != 0, compute_mills_ratios(whitened)
        curvatures = (ratios * (ratios + whitened)).clamp(0, 1) * is_censored / self.inflation[:, None, None]
        measured = self.measured.compute_information(whitened * ~is_censored, jacobian * ~is_censored[:, None])
        return measured + jacobian * curvatures[:, :, None] @ jacobian.mT

    def _select_measured(self, whitened: Tensor) -> Tensor:
        return whitened * (self.weights[:, None] == 0)

    def _sum_censored(self, whitened: Tensor) -> Tensor:
        return (torch.special.log_ndtr(whitened) * (self.weights[:, None] != 0)).sum(2) / self.inflation[:, None]


@dataclass(frozen=True)
class SensorLevelLikelihood(Likelihood):
    """Gaussian noise whose variance is integrated out for each sensor, under a scaled inverse chi-square prior.

    `counts` and `floors` (cases, sensors) are each sensor's readings with the prior's, and the prior's sum of squares.
    """

    gaussian: GaussianLikelihood
    counts: Tensor
    floors: Tensor

    def whiten(self, residuals: Tensor) -> Tensor:
        return self.gaussian.whiten(residuals)

    def log_prob(self, whitened: Tensor) -> Tensor:
        terms = self.counts[:, None] * (self._sum_squares(whitened) / self.floors[:, None]).log()
        return -0.5 * terms.sum(2) / self.gaussian.inflation[:, None]

    def bound_log_prob(self, whitened: Tensor, slack: Tensor) -> Tensor:
        observations = self.gaussian.observations
        norms = observations.sum_by_sensor(whitened.square()).sqrt().clamp(min=1e-150)
        factors = (1 - slack[..., None] / norms).clamp(min=0)
        return self.log_prob(whitened * factors[..., observations.operator.sensor_index])

    def compute_information(self, whitened: Tensor, jacobian: Tensor) -> Tensor:
        precisions = self.counts[:, None] / self._sum_squares(whitened) / self.gaussian.inflation[:, None, None]
        return jacobian * precisions[:, :, None, self.gaussian.observations.operator.sensor_index] @ jacobian.mT

    def _sum_squares(self, whitened: Tensor) -> Tensor:
        return self.gaussian.observations.sum_by_sensor(whitened.square()) + self.floors[:, None]
