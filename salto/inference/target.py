"""The posterior's target: a likelihood of the forward map's residuals, corrected by solver runs."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from salto.forward.regression import Examples, KernelRidgeRegression, RandomFourierFeatures
from salto.inference.likelihood import Likelihood
from salto.inference.mcmc.importance import Target
from salto.inference.mcmc.mixture import Mixture
from salto.inference.problem import Problem
from salto.runtime.masking import group_cases, map_columns

_MAX_LOG_MASS_GAP = 25.0  # behind the heaviest mode, beyond which a mode gets no proposal component

type Correction = Callable[[Tensor], tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class PosteriorTarget(Target):
    """Evaluates the forward map at every point.

    Attributes:
        defects: The solver's anomalies less the forward map's, where it has run. Their regression is added to every
            prediction, so one defect is a constant shift, and none is no correction.
        error_weights: The weights (cases, readings) that measure a regression's error in standard deviations.
    """

    problem: Problem
    likelihood: Likelihood
    features: RandomFourierFeatures
    defects: Examples
    error_weights: Tensor

    def compute_log_likelihood(self, points: Tensor, mask: Tensor) -> Tensor:
        log_likelihood, slot_count = torch.full_like(points[..., 0], -torch.inf), self.defects.is_used.shape[1]
        width = len(self.problem.observations.operator) + len(self.features)
        sizes = mask.any(1) * self.defects.counts.clamp(min=1)
        for cases, size in group_cases(sizes, lambda _: width * points.shape[1], capacity=slot_count):
            part = self[cases]
            correct = part.fit_correction(size)

            def evaluate_chunk(
                chunk: Tensor, chunk_mask: Tensor, part: "PosteriorTarget" = part, correct: Correction = correct
            ) -> Tensor:
                return part.likelihood.log_prob(
                    part.whiten_residuals(part.problem.predict(chunk, chunk_mask) + correct(chunk)[0])
                )

            log_likelihood[cases] = map_columns(evaluate_chunk, width, points[cases], mask[cases])
        return log_likelihood.masked_fill(~mask, -torch.inf)

    def whiten_residuals(self, anomalies: Tensor) -> Tensor:
        return self.likelihood.whiten(anomalies - self.problem.observations.anomalies[:, None])

    def fit_correction(self, slot_count: int | None = None) -> Correction:
        """A function from points to the defect and its expected error. Far from the solver's runs, both fade away."""
        defects = self.defects if slot_count is None else self.defects.truncate_slots(slot_count)
        values = defects.values * defects.is_used[..., None]
        if values.shape[1] == 1:
            return lambda points: (values, torch.zeros_like(points[..., 0]))
        regression = KernelRidgeRegression(self.features, defects, self.error_weights)
        mean_square = (values * self.error_weights[:, None]).square().sum((1, 2)) / defects.counts.clamp(min=1)
        mean_square = mean_square.clamp(min=1e-300)[:, None]

        def predict_defects(points: Tensor) -> tuple[Tensor, Tensor]:
            predicted, errors = regression.predict(self.features(points))
            confidence = mean_square / (mean_square + errors.square())
            return predicted.mul_(confidence[..., None]), errors * confidence.sqrt()

        return predict_defects

    def build_laplace_mixture(self, centres: Tensor, mask: Tensor) -> Mixture:
        """A proposal component at each of `centres` (cases, slots, dimensions) in `mask`, shaped by the curvature."""
        space, (cases, slots) = self.problem.space, mask.nonzero().T
        anomalies, jacobian = (
            each.new_zeros(*mask.shape, *each.shape[1:]).index_put_((cases, slots), each)
            for each in self.problem.linearize(centres[cases, slots])
        )
        whitened = self.whiten_residuals(anomalies + self.fit_correction()(centres)[0])
        jacobian = self.likelihood.whiten(jacobian.flatten(1, 2)).view_as(jacobian)
        information = self.likelihood.compute_information(whitened, jacobian)
        jitter = 1e-10 * torch.diag_embed(information.diagonal(dim1=2, dim2=3))
        # Reversing the coordinates makes the inverse of the precision's Cholesky factor the covariance's.
        reversed_factors = torch.linalg.cholesky_ex((information + space.prior_precision + jitter).flip(2, 3))[0]
        factors = torch.linalg.inv_ex(reversed_factors)[0].mT.flip(2, 3)
        log_masses = self.likelihood.log_prob(whitened) + factors.diagonal(dim1=2, dim2=3).log().sum(2)
        log_masses -= space.compute_penalties(centres)[..., 0].sum(2) / 2
        log_masses = log_masses.masked_fill(~mask, -torch.inf)
        is_kept = log_masses >= log_masses.amax(1, keepdim=True) - _MAX_LOG_MASS_GAP
        weights = ((0.5 * log_masses).softmax(1) + 0.01) * is_kept  # flattened, since these masses are rough
        return Mixture(space, weights / weights.sum(1, keepdim=True), centres, factors).sort_slots()
