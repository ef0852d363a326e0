"""Adaptive importance sampling. It tunes the proposal for a Markov kernel, and estimates the evidence."""

import itertools
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Self

import torch
from torch import Tensor

from salto.inference.iteration import iterate_cases
from salto.inference.mcmc.adaptation import MixtureAdaptation, WeightedDraws
from salto.inference.mcmc.mixture import Mixture
from salto.runtime.random_keys import generate_uniform, split_keys
from salto.runtime.tensor_record import TensorRecord, gather_rows

_MIN_LOG_WEIGHT = -1e300  # of a valid draw, so that a round's weights can always be normalised
_HISTORY_LENGTH = 64  # more rounds than the largest budget allows


@dataclass(frozen=True)
class Target(TensorRecord, ABC):
    """The likelihood of a batch of cases, as a function of points (cases, count, dimensions)."""

    @abstractmethod
    def compute_log_likelihood(self, points: Tensor, mask: Tensor) -> Tensor:
        """The log likelihood (cases, count), which is -inf where `mask` is false."""

    def compute_log_weights(self, points: Tensor, mask: Tensor, log_ratios: Tensor) -> tuple[Tensor, Self]:
        """The log importance weights, given the log ratios of prior to proposal, and the target for the next round."""
        return self.compute_log_likelihood(points, mask) + log_ratios, self


@dataclass(frozen=True)
class Round(TensorRecord):
    """Draws (cases, count, dimensions). An invalid one is outside the prior's support, and has log weight -inf."""

    points: Tensor
    is_valid: Tensor
    log_ratios: Tensor
    log_weights: Tensor
    attempt_count: Tensor


@dataclass(frozen=True)
class RoundStatistics(TensorRecord):
    """Tensors (cases, rounds), latest first. `efficiency` is the effective sample size per valid draw."""

    ess: Tensor
    efficiency: Tensor
    log_weight_sum: Tensor
    attempt_count: Tensor

    @property
    def is_retained(self) -> Tensor:
        """The rounds since the last that was much less efficient than the latest. The earlier ones are warm-up."""
        return (self.efficiency > self.efficiency[:, :1] / 2).cumprod(1).bool()

    @property
    def retained_ess(self) -> Tensor:
        """That of the retained rounds' weights together, so that one outlying weight lowers it."""
        shares = self.log_weight_sum.masked_fill(~self.is_retained, -torch.inf).softmax(1)
        return 1 / (shares.square() / self.ess.clamp(min=1)).sum(1)

    def estimate_evidence(self) -> tuple[Tensor, Tensor]:
        """The log of the mean weight, and its standard error."""
        log_sums = self.log_weight_sum.masked_fill(~self.is_retained, -torch.inf)
        attempt_counts = (self.attempt_count * self.is_retained).sum(1)
        variances = 1 / self.retained_ess - 1 / attempt_counts
        return log_sums.logsumexp(1) - attempt_counts.log(), variances.clamp(min=0).sqrt()


@dataclass(frozen=True)
class ImportanceState(TensorRecord):
    """The proposal is `fitted`, with `initial_share` given to `initial`, which keeps the modes that draws miss."""

    target: Target
    keys: Tensor
    initial: Mixture
    fitted: Mixture
    initial_share: Tensor
    pool: WeightedDraws
    latest: Round
    history: RoundStatistics
    evaluation_count: Tensor

    @property
    def proposal(self) -> Mixture:
        return self.fitted.blend_with(self.initial, self.initial_share)


@dataclass(frozen=True)
class ImportanceSampler:
    """Draws rounds from a mixture that is refitted between rounds. All cases' rounds have the same size.

    Attributes:
        round_size: The draws in each of the first three rounds. Later rounds grow by `round_growth` each.
        prior_share: The share of draws that come from the prior, which bounds the weights.
        initial_share: The share of a refitted proposal that stays with the initial mixture.
        target_efficiency: The efficiency from which a proposal is no longer refitted.
        max_redraws: How often an invalid draw is repeated, in a case with more than `max_invalid_share` of them.
    """

    adaptation: MixtureAdaptation = field(default_factory=MixtureAdaptation)
    round_size: int = 1000
    round_growth: float = 1.2
    prior_share: float = 0.03
    initial_share: float = 0.1
    target_efficiency: float = 0.6
    max_redraws: int = 2
    max_invalid_share: float = 0.1

    def init(self, target: Target, initial: Mixture, keys: Tensor) -> ImportanceState:
        """Draw the first round from `initial`."""
        keys, draw_keys = split_keys(keys)
        latest, target = self._draw_round(target, initial, draw_keys, self.round_size)
        fitted, share = self.adaptation.create_empty_mixture(initial), torch.ones_like(initial.weights[:, 0])
        history = start_history(latest)
        pool = self._create_pool(latest)
        return ImportanceState(target, keys, initial, fitted, share, pool, latest, history, latest.is_valid.sum(1))

    def step(self, state: ImportanceState, round_index: int) -> tuple[ImportanceState, Round]:
        """Refit inefficient proposals, and draw a round of the size for `round_index`."""
        keys, fit_keys, draw_keys = split_keys(state.keys, 3)
        is_inefficient = state.history.efficiency[:, 0] < self.target_efficiency
        pool = self.adaptation.update_pool(state.pool, state.latest.points, mask_log_weights(state.latest))
        fitted = self.adaptation.refit_mixture(state.fitted, state.proposal, pool, fit_keys, is_inefficient)
        share = state.initial_share.masked_fill(is_inefficient, self.initial_share)
        proposal = fitted.blend_with(state.initial, share)
        latest, target = self._draw_round(state.target, proposal, draw_keys, self.get_round_size(round_index))
        history = _summarize_round(latest).map_tensors(
            lambda new, old: torch.cat([new, old[:, :-1]], dim=1), state.history
        )
        evaluation_count = state.evaluation_count + latest.is_valid.sum(1)
        state = ImportanceState(target, keys, state.initial, fitted, share, pool, latest, history, evaluation_count)
        return state, latest

    def run_until(self, state: ImportanceState, target_ess: float, max_draws: int) -> ImportanceState:
        """Step each case until its retained rounds reach `target_ess`, or it has `max_draws` with its latest round."""
        totals = itertools.accumulate(map(self.get_round_size, itertools.count()))
        max_steps, round_indices = (
            next(index for index, total in enumerate(totals) if total >= max_draws),
            itertools.count(1),
        )
        return iterate_cases(
            lambda each: self.step(each, next(round_indices)),
            state,
            lambda each: each.history.retained_ess < target_ess,
            max_steps,
        )

    def replace_target(self, state: ImportanceState, target: Target) -> ImportanceState:
        """Reweight the latest round for another target, and forget the earlier rounds."""
        log_weights, target = target.compute_log_weights(
            state.latest.points, state.latest.is_valid, state.latest.log_ratios
        )
        latest = replace(state.latest, log_weights=log_weights)
        return replace(
            state, target=target, pool=self._create_pool(latest), latest=latest, history=start_history(latest)
        )

    def get_round_size(self, round_index: int) -> int:
        return round(self.round_size * self.round_growth ** max(0, round_index - 2))

    def _create_pool(self, like: Round) -> WeightedDraws:
        points = like.points[:, :1].expand(-1, self.adaptation.pool_size, -1)
        return WeightedDraws(points, torch.zeros_like(points[..., 0]))

    def _draw_round(self, target: Target, proposal: Mixture, keys: Tensor, size: int) -> tuple[Round, Target]:
        first_keys, *redraw_keys = split_keys(keys, 1 + self.max_redraws)
        points, is_valid = proposal.sample(first_keys, size, self.prior_share)
        attempt_count = torch.full_like(points[:, 0, 0], size)
        # Redrawing only renormalises the proposal, and spares the chains the rejections.
        for keys in redraw_keys:
            needs_redraw = is_valid.double().mean(1) < 1 - self.max_invalid_share
            cases = needs_redraw.nonzero()[:, 0] if keys.is_cpu else torch.arange(len(keys), device=keys.device)
            if not len(cases):
                break
            new_points, is_new_valid = proposal[cases].sample(keys[cases], size, self.prior_share)
            is_replaced = ~is_valid[cases] & needs_redraw[cases, None]
            points[cases] = torch.where(is_replaced[..., None], new_points, points[cases])
            is_valid[cases] |= is_replaced & is_new_valid
            attempt_count[cases] += is_replaced.sum(1)
        log_ratios = proposal.space.log_prob(points) - proposal.log_prob(points, self.prior_share)
        log_weights, target = target.compute_log_weights(points, is_valid, log_ratios)
        return Round(points, is_valid, log_ratios, log_weights, attempt_count), target


def sample_without_replacement(state: ImportanceState, count: int) -> tuple[Tensor, Tensor, ImportanceState]:
    """Distinct draws (cases, count, dimensions) of the latest round, by weight, and which of them are valid."""
    (keys, draw_keys), latest = split_keys(state.keys), state.latest
    gumbel = -(-generate_uniform(draw_keys, latest.points.shape[1]).log()).log()
    indices = (mask_log_weights(latest) + gumbel).topk(count).indices
    return gather_rows(latest.points, indices), latest.is_valid.gather(1, indices), replace(state, keys=keys)


def mask_log_weights(draws: Round) -> Tensor:
    return draws.log_weights.nan_to_num(_MIN_LOG_WEIGHT, neginf=_MIN_LOG_WEIGHT).masked_fill(
        ~draws.is_valid, -torch.inf
    )


def _summarize_round(draws: Round) -> RoundStatistics:
    log_weights = mask_log_weights(draws)
    ess = 1 / log_weights.softmax(1).square().sum(1, keepdim=True)
    efficiency = ess / draws.is_valid.sum(1, keepdim=True)
    return RoundStatistics(ess, efficiency, log_weights.logsumexp(1, keepdim=True), draws.attempt_count[:, None])


def start_history(latest: Round) -> RoundStatistics:
    return _summarize_round(latest).map_tensors(lambda each: torch.nn.functional.pad(each, (0, _HISTORY_LENGTH - 1)))
