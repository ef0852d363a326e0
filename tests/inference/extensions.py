"""A prior, a likelihood, an observation operator and a Markov kernel, each added without changing SALTO."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

import salto
from salto.inference.likelihood import Likelihood, NoiseParameters
from salto.inference.mcmc.importance import ImportanceSampler, ImportanceState, Target, sample_without_replacement
from salto.inference.mcmc.kernel import Kernel, KernelInfo
from salto.inference.observations import Observations
from salto.observation.points import PointSensors
from salto.parameters.space import ParameterSpace
from salto.runtime.random_keys import generate_uniform, split_keys
from salto.runtime.tensor_record import TensorRecord


@dataclass(frozen=True)
class LogUniformPrior(salto.Prior):
    low: float
    high: float

    def transform(self, coordinates: Tensor) -> Tensor:
        return self.low * (self.high / self.low) ** coordinates

    def inverse_transform(self, values: Tensor) -> Tensor:
        return (values / self.low).log() / math.log(self.high / self.low)


@dataclass(frozen=True)
class StudentLikelihood(Likelihood):
    """Independent noise with four degrees of freedom, for readings that have a sigma."""

    weights: Tensor

    @classmethod
    def build(cls, observations: Observations, noise: NoiseParameters) -> "StudentLikelihood":
        return cls((observations.weights**-2 + noise.model_error.diagonal).rsqrt())

    def whiten(self, residuals: Tensor) -> Tensor:
        return residuals * self.weights[:, None]

    def log_prob(self, whitened: Tensor) -> Tensor:
        return -2.5 * (whitened.square() / 4).log1p().sum(2)


@dataclass(frozen=True, eq=False)
class DifferentialSensors(salto.ObservationOperator):
    """Each reading is a field's value at one position less its value at another."""

    domain: salto.Domain
    first_positions: Tensor
    second_positions: Tensor
    times: Tensor
    field_index: Tensor

    def build_weights(self) -> Tensor:
        first = PointSensors(self.domain, self.first_positions, self.times, self.field_index)
        return first.build_weights() - replace(first, positions=self.second_positions).build_weights()


@dataclass(frozen=True)
class RandomWalkState(TensorRecord):
    space: ParameterSpace
    target: Target
    keys: Tensor
    factors: Tensor
    points: Tensor
    step_counts: Tensor


@dataclass(frozen=True)
class RandomWalkMetropolis(Kernel[RandomWalkState]):
    """Chains that start from weighted warm-up draws, with Gaussian steps shaped like the heaviest mode."""

    chain_count: int = 16
    draws_per_step: int = 100

    def init(self, warmup: ImportanceState, sampler: ImportanceSampler) -> RandomWalkState:
        points, _, warmup = sample_without_replacement(warmup, self.chain_count)
        space = warmup.initial.space
        factors = warmup.initial.factors[:, 0] * 2.38 / space.dimension_count**0.5
        return RandomWalkState(space, warmup.target, warmup.keys, factors, points, torch.zeros_like(warmup.keys))

    def step(self, state: RandomWalkState) -> tuple[RandomWalkState, KernelInfo]:
        def compute_log_posterior(points: Tensor) -> Tensor:
            projected, is_valid = state.space.project_to_cube(points), state.space.contains(points)
            return state.target.compute_log_likelihood(projected, is_valid) + state.space.log_prob(projected)

        (keys, draw_keys), points, draws = split_keys(state.keys), state.points, []
        log_posterior = compute_log_posterior(points)
        for uniform in generate_uniform(draw_keys, self.draws_per_step, self.chain_count, points.shape[2] + 1).unbind(
            1
        ):
            proposals = points + torch.special.ndtri(uniform[..., 1:]) @ state.factors.mT
            proposed = compute_log_posterior(proposals)
            is_accepted = uniform[..., 0].log() < proposed - log_posterior
            points = torch.where(is_accepted[..., None], state.space.project_to_cube(proposals), points)
            log_posterior = torch.where(is_accepted, proposed, log_posterior)
            draws.append(points)
        state = replace(state, keys=keys, points=points, step_counts=state.step_counts + 1)
        draw_counts = state.step_counts * self.chain_count * self.draws_per_step
        return state, KernelInfo(torch.stack(draws, dim=2), state.step_counts, draw_counts / 10, draw_counts)
