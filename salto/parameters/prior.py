"""The prior of one parameter."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from salto.errors import SaltoError


class Prior(ABC):
    """The prior of one parameter: an increasing transform of the unit interval, and a density on that interval.

    Optimizers and samplers work with the coordinate in the unit interval. If `transform` is the prior's quantile
    function, the default uniform density is correct. Otherwise override `log_prob` and `sample` together. Every
    method is elementwise, and keeps the dtype and device of its argument.
    """

    @abstractmethod
    def transform(self, coordinates: Tensor) -> Tensor:
        """Map coordinates from 0 to 1 to the parameter's values, which must be finite at both ends.

        Args:
            coordinates: Numbers in the unit interval.
        """

    @abstractmethod
    def inverse_transform(self, values: Tensor) -> Tensor:
        """Map values within `bounds` to their coordinates.

        Args:
            values: Values of the parameter.
        """

    def log_prob(self, coordinates: Tensor) -> Tensor:
        """Compute the normalised log density on the unit interval.

        Args:
            coordinates: Numbers in the unit interval.
        """
        return torch.zeros_like(coordinates)

    def sample(self, uniform: Tensor) -> Tensor:
        """Turn uniform random numbers into coordinates that are distributed as `log_prob` says.

        Args:
            uniform: Independent random numbers from 0 to 1.
        """
        return uniform

    @property
    def bounds(self) -> tuple[float, float]:
        """The parameter's least and greatest values."""
        ends = self.transform(torch.tensor([0.0, 1.0], dtype=torch.float64))
        if not isinstance(ends, Tensor):
            raise SaltoError(
                f"{type(self).__name__}.transform must return a tensor, not {type(ends).__name__}.", "prior"
            )
        low, high = ends.tolist()
        return low, high


@dataclass(frozen=True)
class UniformPrior(Prior):
    """Uniform from `low` to `high`."""

    low: float
    high: float

    def transform(self, coordinates: Tensor) -> Tensor:
        return self.low + (self.high - self.low) * coordinates

    def inverse_transform(self, values: Tensor) -> Tensor:
        return (values - self.low) / (self.high - self.low)

    @property
    def bounds(self) -> tuple[float, float]:
        return self.low, self.high


@dataclass(frozen=True)
class FixedPrior(Prior):
    """One value for every coordinate: a discrete parameter with a single category."""

    value: float

    def transform(self, coordinates: Tensor) -> Tensor:
        return torch.full_like(coordinates, self.value)

    def inverse_transform(self, values: Tensor) -> Tensor:
        return torch.full_like(values, 0.5)


@dataclass(frozen=True)
class CategoricalPrior(Prior):
    """Equal probabilities for the indices 0 to `count - 1`."""

    count: int

    def transform(self, coordinates: Tensor) -> Tensor:
        return (coordinates * self.count).floor().clamp(0, self.count - 1)

    def inverse_transform(self, values: Tensor) -> Tensor:
        return (values + 0.5) / self.count
