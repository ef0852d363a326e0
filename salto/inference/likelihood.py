"""The likelihood contract, and the Gaussian likelihood."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from salto.forward.base import ErrorCovariance
from salto.inference.observations import Observations
from salto.runtime.tensor_record import TensorRecord


@dataclass(frozen=True)
class NoiseParameters(TensorRecord):
    """Each case's noise.

    Attributes:
        variance: The factor on `1 / weights²`. It is one where sigma is known.
        inflation: How many correlated readings count as one independent reading.
        model_error: The covariance of the forward map's own error.
    """

    variance: Tensor
    inflation: Tensor
    model_error: ErrorCovariance


@dataclass(frozen=True)
class Likelihood(TensorRecord, ABC):
    """A pure function of residuals (cases, count, readings), which are predictions less observed anomalies."""

    @abstractmethod
    def whiten(self, residuals: Tensor) -> Tensor:
        """Map residuals, linearly, to units of the noise's standard deviation."""

    @abstractmethod
    def log_prob(self, whitened: Tensor) -> Tensor:
        """The log likelihood (cases, count) of whitened residuals, up to a constant for each case."""

    def compute_precision(self, whitened: Tensor) -> Tensor:
        """`p` (cases, count) such that `log_prob` is locally about `-p |whitened|² / 2`. It shapes proposals only."""
        return torch.ones_like(whitened[..., 0])

    def compute_information(self, whitened: Tensor, jacobian: Tensor) -> Tensor:
        """The curvature of `-log_prob`, from a whitened Jacobian (cases, count, dimensions, readings)."""
        return jacobian @ jacobian.mT * self.compute_precision(whitened)[..., None, None]

    def bound_log_prob(self, whitened: Tensor, slack: Tensor) -> Tensor:
        """The greatest log likelihood of residuals within the distance `slack` (cases, count) of these."""
        factors = (1 - slack / torch.linalg.vector_norm(whitened, dim=2).clamp(min=1e-300)).clamp(min=0)
        return self.log_prob(whitened * factors[..., None])


type LikelihoodFactory = Callable[[Observations, NoiseParameters], Likelihood]


@dataclass(frozen=True)
class GaussianLikelihood(Likelihood):
    """Gaussian noise with covariance `diag(variance / weights²)` plus the model error's, tempered by the inflation.

    Where sigma is unknown, the covariance has an unknown scale, which is integrated out under Jeffreys' prior.
    """

    observations: Observations
    directions: Tensor
    shrinkage: Tensor
    inflation: Tensor
    misfit_floor: Tensor

    def whiten(self, residuals: Tensor) -> Tensor:
        weighted = self.observations.apply_weights(residuals)
        if not self.directions.shape[1]:
            return weighted
        return weighted.baddbmm_(weighted @ self.directions.mT * self.shrinkage[:, None], self.directions, alpha=-1)

    def log_prob(self, whitened: Tensor) -> Tensor:
        misfits, observations = torch.linalg.vector_norm(whitened, dim=2).square(), self.observations
        marginalized = observations.reading_counts[:, None] * (misfits + self.misfit_floor[:, None]).log()
        return torch.where(observations.has_sigma[:, None], misfits, marginalized) * (-0.5 / self.inflation[:, None])

    def compute_precision(self, whitened: Tensor) -> Tensor:
        misfits, observations = whitened.square().sum(2) + self.misfit_floor[:, None], self.observations
        precision = torch.where(observations.has_sigma[:, None], 1, observations.reading_counts[:, None] / misfits)
        return precision / self.inflation[:, None]


def build_gaussian_likelihood(
    observations: Observations, noise: NoiseParameters, *, min_singular_value: float = 0.05
) -> GaussianLikelihood:
    """`min_singular_value` is the model error, in standard deviations, below which a direction is left out."""
    model_error = noise.model_error
    variances = noise.variance[:, None] / observations.weights.square() + model_error.diagonal
    weighted = replace(observations, weights=variances.rsqrt())
    factor = weighted.apply_weights(model_error.factor)
    # The smaller Gram matrix is cheaper to decompose than the factor, and small singular values are not needed.
    is_wide = factor.shape[1] < factor.shape[2]
    energies, vectors = torch.linalg.eigh(factor @ factor.mT if is_wide else factor.mT @ factor)
    energies = energies * (energies > min_singular_value**2)
    first = energies.shape[1] - int((energies > 0).sum(1).max())
    energies, vectors = energies[:, first:], vectors[..., first:].mT
    directions = vectors @ factor / energies.clamp(min=min_singular_value**2).sqrt()[..., None] if is_wide else vectors
    # An inferred noise level cannot fall below the model's own error, or below rounding.
    model_share = (model_error.diagonal / variances).sum(1) + (energies / (1 + energies)).sum(1)
    floor = model_share + 1e-11 * weighted.null_misfits + 1e-300
    return GaussianLikelihood(weighted, directions, 1 - (1 + energies).rsqrt(), noise.inflation, floor)
