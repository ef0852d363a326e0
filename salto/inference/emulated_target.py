"""A posterior target that replaces most evaluations of the forward map with a kernel ridge emulator."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import torch
from torch import Tensor

from salto.forward.regression import Examples, KernelRidgeRegression
from salto.inference.problem import predict_anomalies
from salto.inference.target import Correction, PosteriorTarget
from salto.runtime.masking import group_cases, map_columns, pack_mask
from salto.runtime.tensor_record import gather_rows


@dataclass(frozen=True)
class EmulatorConfig:
    """When the emulator's prediction is used. Errors are in standard deviations, over all the readings together.

    Attributes:
        max_error: The expected error below which a prediction is always used.
        error_margin: A less accurate one is used if this many expected errors could not give the draw weight...
        log_weight_cutoff: ...which means a log weight this far below the round's mean.
        log_weight_rejection_margin: The further gap at which the sum of single responses rejects a draw.
        max_interaction_share: The share of that sum that the interaction between sources may always cancel.
        batch_sizes: How many uncertain draws are evaluated, and become examples, before each refit within a round.
        max_residual_ratio: An example's greatest residual norm, over the median of the first examples'.
    """

    max_error: float = 0.06
    error_margin: float = 4.0
    log_weight_cutoff: float = 5.0
    log_weight_rejection_margin: float = 50.0
    max_interaction_share: float = 0.5
    batch_sizes: tuple[int, ...] = (48, 96, 192)
    min_example_count: int = 12
    max_example_count: int = 256
    max_residual_ratio: float = 5.0


@dataclass(frozen=True)
class EmulatedTarget(PosteriorTarget):
    """`examples` are earlier evaluations of the forward map. They are part of the sampler's state, not a cache."""

    config: EmulatorConfig
    examples: Examples
    max_residual_norm: Tensor

    @classmethod
    def from_target(cls, target: PosteriorTarget, config: EmulatorConfig) -> "EmulatedTarget":
        no_limit = torch.full_like(target.error_weights[:, 0], torch.inf)
        return cls(**vars(target), config=config, examples=target.defects.truncate_slots(0), max_residual_norm=no_limit)

    def compute_log_weights(self, points: Tensor, mask: Tensor, log_ratios: Tensor) -> tuple[Tensor, Self]:
        """Use the emulator where it is accurate enough, and return a target with the other evaluations as examples."""
        target, config = self, self.config
        log_weights, is_pending = self._emulate_draws(
            points, log_ratios, torch.full_like(log_ratios, -torch.inf), mask, mask
        )
        for size in config.batch_sizes:
            quota = torch.where(is_pending.sum(1) < 2 * size, 2 * size, size) * (
                target.examples.counts < config.max_example_count
            )
            is_chosen = is_pending & (is_pending.cumsum(1) <= quota[:, None])
            if not is_chosen.any():
                break
            indices, is_used = pack_mask(is_chosen)
            log_likelihood, target = target._add_examples(gather_rows(points, indices), is_used)
            log_weights = _write_columns(log_weights, indices, is_used, log_likelihood + log_ratios.gather(1, indices))
            is_pending = is_pending & ~is_chosen
            is_stale = is_pending & is_chosen.any(1, keepdim=True)
            log_weights, is_pending = target._emulate_draws(points, log_ratios, log_weights, is_pending, is_stale)
        if is_pending.any():
            indices, is_used = pack_mask(is_pending)
            log_likelihood = self.compute_log_likelihood(gather_rows(points, indices), is_used)
            log_weights = _write_columns(log_weights, indices, is_used, log_likelihood + log_ratios.gather(1, indices))
        return log_weights, target

    def _add_examples(self, points: Tensor, mask: Tensor) -> tuple[Tensor, Self]:
        anomalies = self.problem.predict(points, mask)
        log_likelihood = self.likelihood.log_prob(self.whiten_residuals(anomalies + self.fit_correction()(points)[0]))
        # An example far from the posterior would only make the fit worse near it.
        norms = self.problem.observations.compute_misfits(anomalies).sqrt().masked_fill(~mask, torch.inf)
        medians = norms.sort(1).values.gather(1, (mask.sum(1, keepdim=True) - 1).clamp(min=0) // 2)[:, 0]
        limits = torch.where(
            self.max_residual_norm.isinf(), self.config.max_residual_ratio * medians, self.max_residual_norm
        )
        new = Examples(points, anomalies, mask & (norms <= limits[:, None]))
        examples = self.examples.append_used_slots(new, self.config.max_example_count)
        return log_likelihood, replace(self, examples=examples, max_residual_norm=limits)

    def _emulate_draws(
        self, points: Tensor, log_ratios: Tensor, log_weights: Tensor, is_pending: Tensor, is_stale: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Predict the stale draws. Returns the log weights, and the draws that still need the forward map."""
        counts = self.examples.counts
        sizes = counts * (is_stale.any(1) & (counts >= self.config.min_example_count))
        log_weights, is_pending = log_weights.clone(), is_pending.clone()
        width, stale_count = len(self.problem.observations.operator) + len(self.features), int(is_stale.sum(1).max())
        for cases, size in group_cases(sizes, lambda size: (size + width) * max(stale_count, 4 * size)):
            part = replace(self, examples=self.examples.truncate_slots(size))[cases]
            log_weights[cases], is_pending[cases] = part._emulate_group(
                points[cases], log_ratios[cases], log_weights[cases], is_pending[cases]
            )
        return log_weights, is_pending

    def _emulate_group(
        self, points: Tensor, log_ratios: Tensor, log_weights: Tensor, is_pending: Tensor
    ) -> tuple[Tensor, Tensor]:
        config, (indices, is_used) = self.config, pack_mask(is_pending)
        points, log_ratios = gather_rows(points, indices), log_ratios.gather(1, indices)
        regression = KernelRidgeRegression(self.features, self.examples, self.error_weights)
        predict = partial(
            self._predict_log_likelihood, regression, self.fit_correction(max(1, int(self.defects.counts.max())))
        )
        width = len(self.problem.observations.operator) + self.examples.points.shape[1]
        log_likelihood, upper_bounds, errors = map_columns(predict, width, points).unbind(2)
        is_uncertain = is_used & ~(errors < config.max_error)
        certain = _write_columns(
            log_weights.masked_fill(is_pending, -torch.inf),
            indices,
            is_used & ~is_uncertain,
            log_likelihood + log_ratios,
        )
        cutoffs = (
            certain.logsumexp(1, keepdim=True) - math.log(certain.shape[1]) - config.log_weight_cutoff - log_ratios
        )
        is_uncertain &= ~(upper_bounds < cutoffs)
        if self.problem.additive_map is not None and is_uncertain.any():
            rows, is_row = pack_mask(is_uncertain)
            is_rejected = (
                self._bound_by_superposition(gather_rows(points, rows))
                < cutoffs.gather(1, rows) - config.log_weight_rejection_margin
            )
            is_rejected = torch.zeros_like(is_uncertain).scatter_(1, rows, is_rejected & is_row)
            log_likelihood, is_uncertain = (
                log_likelihood.masked_fill(is_rejected, -torch.inf),
                is_uncertain & ~is_rejected,
            )
        return _write_columns(log_weights, indices, is_used, log_likelihood + log_ratios), is_pending.scatter(
            1, indices, is_uncertain
        )

    def _predict_log_likelihood(self, regression: KernelRidgeRegression, correct: Correction, points: Tensor) -> Tensor:
        """The log likelihood, an upper bound on it and the emulator's expected error, stacked on the last axis."""
        anomalies, errors = regression.predict(self.features(points))
        whitened = self.whiten_residuals(anomalies.add_(correct(points)[0]))
        upper_bounds = self.likelihood.bound_log_prob(whitened, self.config.error_margin * errors)
        return torch.stack([self.likelihood.log_prob(whitened), upper_bounds, errors], dim=2)

    def _bound_by_superposition(self, points: Tensor) -> Tensor:
        """An upper bound from the sum of single responses. It rejects prior draws, which are far from any example."""
        assert self.problem.additive_map is not None
        sum_responses = partial(predict_anomalies, self.problem.additive_map, self.problem.space)
        interactions = self.likelihood.whiten(sum_responses(self.examples.points) - self.examples.values).norm(dim=2)
        min_slack = 1.5 * (interactions * self.examples.is_used).amax(1, keepdim=True)

        def compute_bounds(chunk: Tensor) -> Tensor:
            sums = sum_responses(chunk)
            slack = (self.config.max_interaction_share * self.likelihood.whiten(sums).norm(dim=2)).maximum(min_slack)
            return self.likelihood.bound_log_prob(self.whiten_residuals(sums), slack)

        return map_columns(compute_bounds, len(self.problem.observations.operator), points)


def _write_columns(target: Tensor, indices: Tensor, mask: Tensor, values: Tensor) -> Tensor:
    return target.scatter(1, indices, torch.where(mask, values, target.gather(1, indices)))
