"""Sensor placement: the layout that minimises the standard error of a source's position, averaged over the prior."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from salto.dynamics.system import System
from salto.errors import SaltoError, build_option_error, format_option
from salto.parameters.space import ParameterSpace
from salto.runtime.progress import track
from salto.runtime.seeding import create_generator, create_sobol_engine

_MAX_OVERSAMPLING = 64  # of the bounds, to find enough positions in a domain that fills little of them


@dataclass(frozen=True)
class PlacementConfig:
    """The effort of `place`.

    Attributes:
        source_count: The number of sources from the prior over which the error is averaged.
        max_reading_count: The number of candidate readings, each of which costs an adjoint solve.
        restart_count: The number of random first positions.
        max_sweep_count: The most passes of the exchange algorithm from each.
    """

    source_count: int = 512
    max_reading_count: int = 1024
    restart_count: int = 4
    max_sweep_count: int = 4


def sample_prior_points(space: ParameterSpace, count: int, seed: int) -> Tensor:
    """Up to `count` quasi-random draws from the prior that lie in the domain."""
    uniform = create_sobol_engine(space.dimension_count, seed).draw(_MAX_OVERSAMPLING * count, dtype=torch.float64)
    points = space.sample(uniform.to(space.device))
    return points[space.contains(points)][:count]


def build_candidate_positions(system: System, region: Mapping[str, tuple[float, float]], max_count: int) -> Tensor:
    """A lattice (positions, coordinates) over the domain within `region`, of at most `max_count` positions."""
    domain = system.grid
    for name in sorted(set(region) - set(domain.coordinates)):
        message = f"{format_option('region')} names {name!r}, but the coordinates are {', '.join(domain.coordinates)}."
        raise SaltoError(message, "region")
    spans = [region.get(name, bounds) for name, bounds in zip(domain.coordinates, domain.bounds, strict=True)]
    for name, (minimum, maximum), (low, high) in zip(domain.coordinates, domain.bounds, spans, strict=True):
        rounding = 1e-6 * (maximum - minimum)
        if not minimum - rounding <= low <= high <= maximum + rounding:
            raise build_option_error("region", {name: (low, high)}, f"give a range within {minimum:g} to {maximum:g}.")
    spacing = system.source.width / 8
    while True:
        counts = [max(1, round((high - low) / spacing)) for low, high in spans]
        if math.prod(counts) <= _MAX_OVERSAMPLING * max_count:
            centres = [
                low + (high - low) * (torch.arange(count, dtype=torch.float64) + 0.5) / count
                for (low, high), count in zip(spans, counts, strict=True)
            ]
            positions = torch.cartesian_prod(*centres).view(-1, len(spans))
            if len(positions := positions[domain.contains(positions)]) <= max_count:
                return positions
        spacing *= 1.05


def compute_position_errors(space: ParameterSpace, information: Tensor) -> Tensor:
    """The standard error of position that each Fisher information (..., dimensions, dimensions) leaves."""
    variances = torch.linalg.inv(information + space.prior_precision).diagonal(dim1=-2, dim2=-1)
    return (variances @ _compute_position_weights(space)).sqrt()


def _compute_position_weights(space: ParameterSpace) -> Tensor:
    spans = [
        (each.prior.bounds[1] - each.prior.bounds[0]) * (each.name in space.domain.coordinates)
        for each in space.coordinates
    ]
    if not any(spans):
        raise SaltoError("Placing sensors needs a source whose position is unknown.")
    return space.scale.new_tensor(spans).square()


@dataclass(frozen=True)
class SensorDesign:
    """An optimal design problem.

    Attributes:
        jacobian: (positions, readings of a position, sources, dimensions), in units of the noise.
        existing_information: The Fisher information (sources, dimensions, dimensions) of the existing sensors.
    """

    space: ParameterSpace
    jacobian: Tensor
    existing_information: Tensor

    def compute_mean_error(self, chosen: list[int]) -> float:
        return float(compute_position_errors(self.space, self._compute_information(chosen)).mean())

    def choose_positions(self, count: int, seed: int, config: PlacementConfig) -> list[int]:
        """Add positions greedily and then exchange them one at a time, from several first positions."""
        if count > len(self.jacobian):
            raise build_option_error("count", count, f"the region has room for only {len(self.jacobian)} sensors.")
        firsts = torch.randperm(len(self.jacobian), generator=create_generator(seed))[
            : config.restart_count if count else 0
        ]
        layouts = [
            self._run_exchange(first, count, config.max_sweep_count) for first in track(firsts.tolist(), "Placing")
        ]
        return min(layouts, key=self.compute_mean_error, default=[])

    def _run_exchange(self, first: int, count: int, max_sweep_count: int) -> list[int]:
        chosen = [first]
        while len(chosen) < count:
            chosen.append(self._find_best_addition(chosen))
        for _ in range(max_sweep_count):
            previous = set(chosen)
            for _ in range(count):
                chosen = [*chosen[1:], self._find_best_addition(chosen[1:])]
            if set(chosen) == previous:
                break
        return chosen

    def _compute_information(self, chosen: list[int]) -> Tensor:
        jacobian = self.jacobian[chosen].flatten(0, 1).transpose(0, 1)
        return self.existing_information + jacobian.mT @ jacobian

    def _find_best_addition(self, chosen: list[int]) -> int:
        """Each position's readings update the covariance by Sherman-Morrison, kept as rank-one factors."""
        covariance = torch.linalg.inv(self._compute_information(chosen) + self.space.prior_precision)
        weights = _compute_position_weights(self.space)
        variances, updates = (covariance.diagonal(dim1=1, dim2=2) @ weights)[:, None], list[Tensor]()
        for gradients in self._jacobian_by_reading:
            gain = covariance @ gradients
            for update in updates:
                gain = gain - update * (update * gradients).sum(1, keepdim=True)
            updates.append(gain * (1 + (gain * gradients).sum(1, keepdim=True)).rsqrt())
            variances = variances - (weights[:, None] * updates[-1].square()).sum(1)
        errors = variances.clamp(min=0).sqrt().mean(0)
        errors[chosen] = torch.inf
        return int(errors.argmin())

    @cached_property
    def _jacobian_by_reading(self) -> Tensor:
        """The Jacobian with positions last, so that the updates run over long contiguous rows."""
        return self.jacobian.permute(1, 2, 3, 0).contiguous()
