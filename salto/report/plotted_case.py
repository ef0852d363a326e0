"""What the figures of one case are drawn from."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from salto.inference.problem import Problem
from salto.inference.results import CaseResult
from salto.lift.trained import TrainedLift


@dataclass(frozen=True)
class PlottedCase:
    """A result, with the model and the one-case problem that its figures evaluate.

    `sensor_names` has the name of each reading's sensor. `linear` is the classical adjoint's fit, if it was compared.
    """

    name: str
    result: CaseResult
    model: TrainedLift
    problem: Problem
    sensor_names: np.ndarray
    linear: "PlottedCase | None" = None

    @classmethod
    def from_result(
        cls, name: str, result: CaseResult, model: TrainedLift, problem: Problem, sensor_names: np.ndarray
    ) -> "PlottedCase":
        """Give the one-case `problem` the result's count and weights, and exclude the result's faults from it."""
        if result.weights is not None:
            weights = result.weights[None].to(problem.observations.weights)
            problem = replace(problem, observations=replace(problem.observations, weights=weights))
        is_excluded = torch.zeros_like(problem.observations.weights, dtype=torch.bool)
        is_excluded[:, result.excluded_readings] = True
        return cls(
            name, result, model, problem.with_count(result.source_count).exclude_readings(is_excluded), sensor_names
        )
