"""The source family contract: named parameters, and the perturbation that they define."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

from salto.domain.domain import Domain
from salto.errors import SaltoError
from salto.runtime.devices import DeviceTensorCache
from salto.runtime.seeding import create_sobol_engine
from salto.sources.perturbation import Perturbation

INTENSITY = "intensity"


@dataclass(frozen=True)
class Parameter:
    """One parameter of a source.

    Args:
        name: The name, which is also the parameter's column in tables.
        bounds: The (low, high) range over which the model is validated and inference searches.
        training: The range within `bounds` that training samples from. By default, `bounds`.
        periodic: Whether the upper bound is identified with the lower one.
        setting: The system setting that changes the bounds, which error messages name.
    """

    name: str
    bounds: tuple[float, float]
    training: tuple[float, float] | None = None
    periodic: bool = False
    setting: str | None = None

    def __post_init__(self) -> None:
        low, high = self.training or self.bounds
        if not self.bounds[0] <= low < high <= self.bounds[1]:
            raise SaltoError(
                f"The bounds {self.bounds} of {self.name} must increase and contain its training range {(low, high)}."
            )


class SourceFamily(ABC):
    """A parametric family of sources. A subclass sets `parameters` and `width`, and implements `field`.

    An event is a (sources, parameters) tensor of sources that are released together. A source of zero intensity is
    absent, so events with different numbers of sources can share a batch.

    Attributes:
        parameters: The parameters of one source. Those named after the domain's coordinates give its position.
            One must be named `intensity`, and the field must vanish with it.
        width: The shortest length over which a source's field varies.
    """

    parameters: tuple[Parameter, ...]
    width: float

    @abstractmethod
    def field(self, sources: Tensor) -> Tensor:
        """Return each source's change (batch, *state_shape) of the initial state, on the device of `sources`.

        Args:
            sources: A (batch, parameters) tensor.
        """

    def release(self, events: Tensor) -> Tensor:
        """Return the sum (batch, *state_shape) of the fields of each event's sources.

        Args:
            events: A (batch, sources, parameters) tensor.
        """
        if not events.shape[1]:
            return torch.zeros_like(self.field(self.get_bounds(events)[0].expand(len(events), -1)))
        first, *others = map(self.field, events.unbind(1))
        return sum(others, first)

    def build_perturbation(self, events: Tensor) -> Perturbation:
        """Build the `Perturbation` of a batch of events. By default, it adds their fields to the initial state.

        Args:
            events: A (batch, sources, parameters) tensor.
        """
        return Perturbation(self.release(events))

    @property
    def names(self) -> list[str]:
        """The name of each parameter."""
        return [parameter.name for parameter in self.parameters]

    @property
    def intensity_index(self) -> int:
        """The index of the parameter `intensity`."""
        return self.names.index(INTENSITY)

    @property
    def strongest(self) -> float:
        """The largest absolute intensity within the bounds."""
        return max(map(abs, self.parameters[self.intensity_index].bounds))

    def get_bounds(self, like: Tensor) -> tuple[Tensor, Tensor]:
        """Return the vectors of lower and upper bounds.

        Args:
            like: A tensor with the required dtype and device.
        """
        low, high, _ = self._get_ranges(like).clone()
        return low, high

    def project_to_bounds(self, sources: Tensor) -> Tensor:
        """Wrap periodic parameters, and clamp the others to their bounds.

        Args:
            sources: A (..., parameters) tensor.
        """
        low, high, periodic = self._get_ranges(sources)
        return torch.where(periodic.bool(), low + (sources - low) % (high - low), sources.clamp(low, high))

    def compute_difference(self, sources: Tensor, others: Tensor) -> Tensor:
        """Compute `sources - others`, using the nearest periodic image for periodic parameters.

        Args:
            sources: A (..., parameters) tensor.
            others: A tensor that broadcasts with `sources`.
        """
        low, high, periodic = self._get_ranges(sources)
        return sources - others - periodic * (high - low) * torch.round((sources - others) / (high - low))

    def get_position_indices(self, domain: Domain) -> list[int]:
        """Return the indices of the parameters that are coordinates.

        Args:
            domain: The domain that names the coordinates.
        """
        return [self.names.index(name) for name in domain.coordinates if name in self.names]

    def is_in_domain(self, sources: Tensor, domain: Domain) -> Tensor:
        """Return which sources lie in the domain, and so in no obstacle or hole.

        Args:
            sources: A (..., parameters) tensor within the bounds.
            domain: The domain that defines the valid positions.
        """
        indices = self.get_position_indices(domain)
        if len(indices) < len(domain.coordinates) or domain.fills_bounds:
            return torch.ones(sources.shape[:-1], dtype=torch.bool, device=sources.device)
        positions = torch.stack([sources[..., index].flatten() for index in indices], dim=1)
        return domain.contains(positions).view(sources.shape[:-1])

    def sample_examples(self, count: int, domain: Domain | None = None) -> Tensor:
        """Return a fixed quasi-random sample (count, parameters) over the bounds, at the largest training intensity.

        Args:
            count: The number of sources.
            domain: If given, sources outside it are left out.
        """
        intensity = self.parameters[self.intensity_index]
        for draw_count in (count + 1024, 8 * count + 1024, 80 * count + 1024):  # the domain may fill 2% of the bounds
            unit = create_sobol_engine(len(self.parameters), 0).draw(draw_count, dtype=torch.float64)
            low, high = self.get_bounds(unit)
            sources = self.project_to_bounds(low + (high - low) * (1.1 * unit - 0.05))  # some lie exactly on the bounds
            sources[:, self.intensity_index] = max(reversed(intensity.training or intensity.bounds), key=abs)
            sources = sources if domain is None else sources[self.is_in_domain(sources, domain)]
            if len(sources) >= count:
                return sources[:count]
        raise SaltoError(
            "Almost all positions within the source family's bounds lie in obstacles or outside the domain. "
            "Change them."
        )

    def _get_ranges(self, like: Tensor) -> Tensor:
        """Return three rows: the lower bounds, the upper bounds and the periodic flags."""
        ranges = tuple((*parameter.bounds, parameter.periodic) for parameter in self.parameters)
        return _cache_ranges(ranges).get_like(like)


@lru_cache
def _cache_ranges(ranges: tuple[tuple[float, ...], ...]) -> DeviceTensorCache:
    return DeviceTensorCache(torch.tensor(list(zip(*ranges, strict=True)), dtype=torch.float64))
