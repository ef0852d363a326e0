"""The training data of encoders and propagators."""

from dataclasses import dataclass
from functools import cached_property

from torch import Tensor


def scale_rows(values: Tensor, factors: Tensor) -> Tensor:
    return values * factors.reshape(-1, *[1] * (values.ndim - 1))


@dataclass
class Trajectories:
    """Simulated anomalies, with each field divided by its entry of `Context.scales`.

    Args:
        states: The solver's anomalies (trajectories, steps + 1, fields, *shape), from step 0.
        residuals: The solver's anomalies minus the tangent's (trajectories, steps, fields, *shape), from step 1.
    """

    states: Tensor
    residuals: Tensor

    def __len__(self) -> int:
        return len(self.states)

    @cached_property
    def weights(self) -> Tensor:
        """The inverse norm of each trajectory, normalized to mean one, so that errors count relative to it."""
        inverse = 1 / self.states[:, 1:].flatten(2).norm(dim=2).mean(1)
        return inverse / inverse.mean()

    def apply_weights(self, values: Tensor) -> Tensor:
        """Multiply each row by its trajectory's weight.

        Args:
            values: A (trajectories, ...) tensor.
        """
        return scale_rows(values, self.weights)
