"""The solver runs that training takes, and their allocation under a budget. One run lasts one horizon."""

import math
from dataclasses import dataclass

from salto.dynamics.system import MAX_HORIZON_RATIO

MIN_TRAJECTORIES = 16
MIN_FIRST_ROUND = 12  # trajectories, under a budget
MIN_BUDGET = 50
MAX_PLANNING_RUNS = 40  # for the checks, the fingerprint and the choice of steps
_MIN_VALIDATION_COUNT = 6
_RUNS_PER_VALIDATION_EVENT = 8  # of a budget
_REFERENCE_RUNS = 2 * MAX_HORIZON_RATIO  # at the model's steps, and at the half steps of validation
_TANGENT_SHARES = (0.45, 0.7)  # of a budget: for a basis of any size, and for the smallest acceptable one


@dataclass(frozen=True)
class TangentCost:
    """The largest useful and the smallest acceptable rank of a reduced tangent, and the runs that measure it."""

    rank: int = 0
    min_rank: int = 0
    runs_per_vector: float = 0.0
    fixed_runs: float = 0.0

    def count_runs(self, rank: int) -> float:
        return rank and self.fixed_runs + rank * self.runs_per_vector

    def choose_rank(self, available_runs: float, trajectory_count: int) -> int:
        """The rank that leaves enough runs for the trajectories, or zero if no acceptable rank does."""
        usual_runs, max_runs = (
            min(share * available_runs, available_runs - MIN_FIRST_ROUND) for share in _TANGENT_SHARES
        )
        if self.count_runs(self.rank) <= (runs := max(usual_runs, available_runs - trajectory_count)):
            return self.rank
        rank = max(self.min_rank, math.floor((runs - self.fixed_runs) / self.runs_per_vector))
        return rank if self.count_runs(rank) <= max(runs, max_runs) else 0


@dataclass(frozen=True)
class TrainingPlan:
    """The runs after planning.

    Attributes:
        trajectory_count: The trajectories up to the horizon.
        extra_count: The most trajectories, up to 1.5 horizons, that follow if the model is not yet accurate.
        rank: That of the reduced tangent, which takes `tangent_runs`.
    """

    trajectory_count: int
    extra_count: int
    validation_count: int
    rank: int
    tangent_runs: float

    def format_summary(self, spent: float, step_count: int) -> str:
        runs = spent + self.trajectory_count + MAX_HORIZON_RATIO * self.validation_count + self.tangent_runs
        tangent = f", and {math.ceil(self.tangent_runs)} for the tangent" if self.rank else ""
        extra = (
            f" If the model is not accurate by then, up to {math.ceil(MAX_HORIZON_RATIO * self.extra_count)} follow."
        )
        return (
            f"Training takes at most {math.ceil(runs + _REFERENCE_RUNS)} solver runs, of which {math.ceil(spent)} are "
            f"done: {self.trajectory_count} trajectories of {step_count} steps, {self.validation_count} longer ones "
            f"to validate on{tangent}.{extra * bool(self.extra_count)}"
        )


def plan_runs(trajectory_count: int, extra_count: int, tangent: TangentCost, remaining_runs: float) -> TrainingPlan:
    """Reduce the requested counts until they fit in `remaining_runs`, which is infinite without a budget."""
    available = remaining_runs - _REFERENCE_RUNS
    validation_count = min(100, max(24, trajectory_count // 4))
    rank = tangent.rank
    if available < trajectory_count + MAX_HORIZON_RATIO * validation_count + tangent.count_runs(rank):
        affordable_count = math.floor(available / _RUNS_PER_VALIDATION_EVENT)
        validation_count = min(validation_count, max(_MIN_VALIDATION_COUNT, affordable_count))
        rank = tangent.choose_rank(available - MAX_HORIZON_RATIO * validation_count, trajectory_count)
    available -= MAX_HORIZON_RATIO * validation_count + tangent.count_runs(rank)
    trajectory_count = math.floor(min(trajectory_count, max(available, 0)))
    extra_count = math.floor(min(extra_count, max(available - trajectory_count, 0) / MAX_HORIZON_RATIO))
    return TrainingPlan(trajectory_count, extra_count, validation_count, rank, tangent.count_runs(rank))
