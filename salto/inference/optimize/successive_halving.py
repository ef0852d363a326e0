"""Successive halving: optimise many starts briefly, then fewer and fewer of them for longer."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from salto.inference.optimize.levenberg_marquardt import Interaction, LevenbergMarquardt
from salto.inference.optimize.modes import Modes, suppress_duplicate_modes
from salto.inference.problem import Problem
from salto.parameters.label_switching import compute_distance


@dataclass(frozen=True)
class HalvingStage:
    """Run the best `start_count` starts for `max_steps`. `prune_by_misfit` skips those far worse than the best."""

    start_count: int
    max_steps: int
    interaction: Interaction = Interaction.EXACT
    prune_by_misfit: bool = False


@dataclass(frozen=True)
class SuccessiveHalving:
    """Reduces each case's starts to its separate modes.

    Attributes:
        mode_count: How many modes each case keeps.
        min_distance: The distance, in scales, below which two modes are the same.
        prune_chi_square: A start is pruned if its chi-square is this far above twice the best, and also...
        prune_anomaly_share: ...above what leaving this share of the anomalies unexplained would add.
    """

    optimizer: LevenbergMarquardt = field(default_factory=LevenbergMarquardt)
    mode_count: int = 6
    min_distance: float = 0.25
    prune_chi_square: float = 12.0
    prune_anomaly_share: float = 0.03

    def run_stages(
        self, problem: Problem, starts: Modes, stages: Sequence[HalvingStage], known: Modes | None = None
    ) -> Modes:
        """The best modes among `known` and those that `starts` lead to."""
        space, modes = problem.space, starts
        known = known or starts.truncate_slots(0)
        for index, stage in enumerate(stages):
            if index > 1:  # a start that has reached a known mode would only find it again
                is_near = compute_distance(space, modes.points[:, :, None], known.points[:, None]) < self.min_distance
                modes = modes.discard_slots((is_near & (modes.misfits[..., None] >= known.misfits[:, None])).any(2))
            if index:
                modes = suppress_duplicate_modes(space, modes, stage.start_count, self.min_distance)
            is_running = modes.misfits.isfinite()
            if stage.prune_by_misfit:
                is_running &= modes.misfits <= self._compute_misfit_limit(problem, modes.append_slots(known))[:, None]
            cases, slots = is_running.nonzero().T
            if len(cases):
                optimizer = replace(self.optimizer, interaction=stage.interaction)
                solutions = optimizer.solve(problem[cases], modes.points[cases, slots], stage.max_steps)
                modes = modes.map_tensors(lambda old, new, at=(cases, slots): old.index_put(at, new), solutions)
        return suppress_duplicate_modes(space, known.append_slots(modes), self.mode_count, self.min_distance)

    def _compute_misfit_limit(self, problem: Problem, modes: Modes) -> Tensor:
        observations, best = problem.observations, modes.misfits.amin(1)
        variances = torch.where(observations.has_sigma, 1, best / observations.reading_counts.clamp(min=1))
        return 2 * best + self.prune_chi_square * variances + self.prune_anomaly_share**2 * observations.null_misfits
