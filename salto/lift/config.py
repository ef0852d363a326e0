"""The options of training."""

from dataclasses import dataclass

from salto.errors import build_option_error
from salto.lift.budget import MIN_BUDGET, MIN_TRAJECTORIES


@dataclass(frozen=True)
class TrainingConfig:
    """The keywords of `salto.train` that have these names. A model's description stores them under the same keys."""

    trajectories: int | None = None
    steps: int | None = None
    iterations: int = 150
    learning_rate: float = 0.01
    seed: int = 0
    budget: int | None = None
    check: bool = True

    def __post_init__(self) -> None:
        if self.trajectories is not None and not MIN_TRAJECTORIES <= self.trajectories <= 20_000:
            raise build_option_error("trajectories", self.trajectories, f"must be from {MIN_TRAJECTORIES} to 20,000.")
        if self.steps is not None and (self.steps % 2 or not 2 <= self.steps <= 4096):
            raise build_option_error("steps", self.steps, "must be an even number from 2 to 4,096.")
        if self.iterations < 0:
            raise build_option_error("iterations", self.iterations, "must not be negative.")
        if not self.learning_rate > 0:
            raise build_option_error("learning_rate", self.learning_rate, "must be positive.")
        if self.budget is not None and self.budget < MIN_BUDGET:
            raise build_option_error("budget", self.budget, f"training needs at least {MIN_BUDGET} solver runs.")
