"""Fitting a proposal mixture to weighted draws, by expectation-maximisation."""

from dataclasses import dataclass

import torch
from torch import Tensor

from salto.inference.mcmc.mixture import Mixture, StudentDensity, compute_offsets, sample_categorical
from salto.parameters.label_switching import align_sources
from salto.runtime.masking import group_cases
from salto.runtime.random_keys import generate_uniform
from salto.runtime.tensor_record import TensorRecord, gather_rows


@dataclass(frozen=True)
class WeightedDraws(TensorRecord):
    points: Tensor
    weights: Tensor


@dataclass(frozen=True)
class MixtureAdaptation:
    """Refits each case's proposal to its recent draws.

    Attributes:
        max_component_count: The number of slots. A case uses one for each `draws_per_dimension` effective draws in
            each dimension.
        pool_size: How many of the heaviest recent draws are fitted.
        pool_decay: The factor on the weights of earlier draws, for each round.
        max_log_weight_excess: How far a log weight may exceed that of the sixth heaviest draw per dimension.
    """

    max_component_count: int = 16
    draws_per_dimension: int = 4
    iteration_count: int = 3
    pool_size: int = 1000
    pool_decay: float = 0.8
    max_log_weight_excess: float = 2.0

    def update_pool(self, pool: WeightedDraws, points: Tensor, log_weights: Tensor) -> WeightedDraws:
        """Add a round of draws, and keep the heaviest, which are where the proposal is too sparse."""
        # Without truncation, one outlying weight would hide all that the other draws show.
        ceilings = log_weights.topk(6 * points.shape[2]).values[:, -1:] + self.max_log_weight_excess
        weights = log_weights.minimum(ceilings).softmax(1)
        weights = weights / weights.square().sum(1, keepdim=True)  # a round counts by its effective sample size
        weights, indices = torch.cat([self.pool_decay * pool.weights, weights], 1).topk(self.pool_size, sorted=False)
        return WeightedDraws(gather_rows(torch.cat([pool.points, points], dim=1), indices), weights)

    def create_empty_mixture(self, like: Mixture) -> Mixture:
        repeated = like.map_tensors(lambda tensor: tensor[:, :1].repeat_interleave(self.max_component_count, 1))
        return Mixture(like.space, torch.zeros_like(repeated.weights), repeated.centres, repeated.factors)

    def refit_mixture(
        self, fitted: Mixture, proposal: Mixture, pool: WeightedDraws, keys: Tensor, mask: Tensor
    ) -> Mixture:
        """Replace `fitted` where `mask` is true, starting from local copies of the components of `proposal`."""
        space, capacity = proposal.space, self.max_component_count
        weights = pool.weights / pool.weights.sum(1, keepdim=True)
        ess = 1 / weights.square().sum(1)
        counts = (ess / (self.draws_per_dimension * space.dimension_count)).clamp(2, capacity).long()
        seeds = gather_rows(pool.points, sample_categorical(weights, generate_uniform(keys, capacity)))
        draws, result = WeightedDraws(pool.points, weights * ess[:, None]), self.create_empty_mixture(proposal)
        values_per_slot = space.permutations.numel() * self.pool_size
        for cases, size in group_cases(counts * mask, lambda size: size * values_per_slot, capacity=capacity):
            is_used = torch.arange(size, device=cases.device) < counts[cases, None]
            part = self._run_expectation_maximization(proposal[cases], draws[cases], seeds[cases, :size], is_used)
            result.truncate_slots(size).map_tensors(lambda old, new, at=cases: old.index_copy_(0, at, new), part)
        return fitted.replace_where(mask, result)

    def _run_expectation_maximization(
        self, proposal: Mixture, draws: WeightedDraws, seeds: Tensor, is_used: Tensor
    ) -> Mixture:
        space, dimension_count = proposal.space, proposal.space.dimension_count
        seed_offsets = compute_offsets(space, seeds, proposal.centres)
        densities = StudentDensity(proposal.factors, proposal.weights / len(space.permutations))(
            seed_offsets.flatten(3)
        )
        parent_densities, parents = densities.unflatten(2, seed_offsets.shape[3:]).sum(2).max(1)
        seeds, factors = (
            align_sources(space, seeds, gather_rows(proposal.centres, parents)),
            gather_rows(proposal.factors, parents),
        )
        # A seed that only the prior could have drawn has no parent to inherit its shape from.
        is_orphan = (parent_densities < 0.03)[..., None, None]
        factors = 0.6**0.5 * torch.where(is_orphan, torch.diag(space.scale.clamp(max=0.3)), factors)
        inherited, offsets = factors @ factors.mT, compute_offsets(space, draws.points, seeds)
        if space.source_count > 1:
            nearest = (offsets / space.scale[:, None, None]).square_().sum(2, keepdim=True).min(3, keepdim=True).indices
            offsets = offsets.gather(3, nearest.expand(-1, -1, dimension_count, -1, -1))
        centred = offsets = offsets[:, :, :, 0]
        shares, means = is_used.double(), torch.zeros_like(seeds)
        for _ in range(self.iteration_count):
            densities = StudentDensity(factors, shares)(centred)
            responsibilities = densities * (draws.weights / densities.sum(1).clamp(min=1e-300))[:, None]
            totals = responsibilities.sum(2)
            means = (offsets @ responsibilities[..., None])[..., 0] / (totals[..., None] + 1)
            centred = offsets - means[..., None]
            scatter = (centred * responsibilities[:, :, None]) @ centred.mT
            covariances = (scatter + dimension_count / 2 * inherited) / (totals + dimension_count / 2)[..., None, None]
            factors, shares = torch.linalg.cholesky_ex(covariances)[0], (totals + 0.5) * is_used
            shares = shares / shares.sum(1, keepdim=True)
        return Mixture(space, shares, space.project_to_cube(seeds + means), factors)
