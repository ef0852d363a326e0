"""Least squares through the solver itself, where the forward map is too inaccurate for defect correction."""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from salto.forward.base import ForwardMap
from salto.forward.methods import ForwardMaps
from salto.inference.iteration import Status, iterate_cases
from salto.inference.optimize.levenberg_marquardt import LevenbergMarquardt, LevenbergMarquardtState
from salto.inference.optimize.modes import Modes
from salto.inference.problem import Problem
from salto.runtime.tensor_record import TensorRecord


@dataclass(frozen=True)
class _BudgetedState(TensorRecord):
    descent: LevenbergMarquardtState
    remaining_runs: Tensor


@dataclass(frozen=True)
class SolverDescent:
    """Levenberg-Marquardt with finite differences of the solver, from modes at which the forward map is untrusted.

    Attributes:
        min_relative_error: The forward map's error at such a mode, as a share of the anomalies.
        budget_share: The share of the runs that defect correction leaves for a case that has such a mode.
    """

    optimizer: LevenbergMarquardt = field(
        default_factory=lambda: LevenbergMarquardt(damping_factors=(0.1, 3.0), tolerance=3e-3)
    )
    min_relative_error: float = 0.03
    budget_share: float = 0.75

    def count_step_runs(self, problem: Problem) -> int:
        return problem.space.dimension_count + len(self.optimizer.damping_factors)

    def reserve_runs(self, problem: Problem, is_untrusted: Tensor, budget: Tensor) -> Tensor:
        """The runs (cases,) to keep for the descent, which needs enough for two steps."""
        runs = (self.budget_share * budget).long() * is_untrusted.any(1)
        return runs * (runs > 2 * self.count_step_runs(problem))

    def solve(
        self, problem: Problem, solver: ForwardMap, points: Tensor, budget: Tensor
    ) -> tuple[Modes, Tensor, Tensor]:
        """Descend from one point for each case. Returns the solutions, their anomalies and the runs that remain."""
        step_runs = self.count_step_runs(problem)
        state = _BudgetedState(self.optimizer.init(replace(problem, maps=ForwardMaps(solver)), points), budget - 1)

        def take_step(each: _BudgetedState) -> tuple[_BudgetedState, None]:
            return _BudgetedState(self.optimizer.step(each.descent)[0], each.remaining_runs - step_runs), None

        def is_running(each: _BudgetedState) -> Tensor:
            return (each.descent.status == Status.MAX_STEPS) & (each.remaining_runs >= step_runs)

        state = iterate_cases(take_step, state, is_running, int(budget.max()))
        current = state.descent.current
        misfits = current.misfits.nan_to_num(torch.inf, torch.inf)
        return Modes(current.points, misfits, state.descent.status), current.base, state.remaining_runs
