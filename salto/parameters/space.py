"""The unit cube in which events are searched for and sampled."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor
from torch.quasirandom import SobolEngine

from salto.domain.domain import Domain
from salto.parameters.distributions import DistributionPrior
from salto.parameters.layout import ParameterLayout
from salto.parameters.prior import FixedPrior, Prior, UniformPrior
from salto.sources.family import INTENSITY, SourceFamily

SITE = "site"


@dataclass(frozen=True)
class Coordinate:
    """One axis of the cube. `scale` is the smallest difference along it that matters to a user."""

    name: str
    prior: Prior
    scale: float
    is_periodic: bool = False
    is_discrete: bool = False


@dataclass(frozen=True, eq=False)
class ParameterSpace:
    """Maps points (..., dimensions) of the unit cube to events of `source_count` sources, through their priors.

    With `sites` (sites, position parameters), one discrete coordinate named `SITE` replaces a source's position.
    """

    family: SourceFamily
    domain: Domain
    source_coordinates: tuple[Coordinate, ...]
    shared_coordinates: tuple[Coordinate, ...]
    sites: Tensor | None
    device: torch.device
    source_count: int = 1
    _by_count: dict[int, "ParameterSpace"] = field(default_factory=dict, repr=False)

    def with_count(self, source_count: int) -> "ParameterSpace":
        """The same space for another number of sources. Each is built once, so its tensors are uploaded once."""
        self._by_count.setdefault(self.source_count, self)
        if source_count not in self._by_count:
            self._by_count[source_count] = replace(self, source_count=source_count)
        return self._by_count[source_count]

    @cached_property
    def layout(self) -> ParameterLayout:
        """The layout of points. With no sources there is nothing to share."""
        shared_names = self.event_layout.shared_names if self.source_count else ()
        return ParameterLayout(tuple(each.name for each in self.source_coordinates), shared_names, self.source_count)

    @cached_property
    def event_layout(self) -> ParameterLayout:
        """The layout of events, in the parameters' own units."""
        shared_names = tuple(each.name for each in self.shared_coordinates)
        return ParameterLayout(tuple(self.family.names), shared_names, self.source_count)

    @cached_property
    def coordinates(self) -> list[Coordinate]:
        """The description of each coordinate of a point."""
        by_name = {each.name: each for each in (*self.source_coordinates, *self.shared_coordinates)}
        return [by_name[label] for label in self.layout.labels]

    @property
    def dimension_count(self) -> int:
        return self.layout.dimension_count

    @property
    def unknown_count(self) -> int:
        """The number of coordinates that are not fixed."""
        return sum(not isinstance(each.prior, FixedPrior) for each in self.coordinates)

    @cached_property
    def distributions(self) -> dict[int, DistributionPrior]:
        """The priors whose densities count in an estimate, by the index of their coordinate."""
        return {index: prior for index, prior in self._nonuniform_priors if isinstance(prior, DistributionPrior)}

    @cached_property
    def is_fixed(self) -> Tensor:
        return self.build_mask(lambda coordinate: isinstance(coordinate.prior, FixedPrior))

    @cached_property
    def scale(self) -> Tensor:
        return torch.tensor([each.scale for each in self.coordinates], dtype=torch.float64, device=self.device)

    @cached_property
    def is_periodic(self) -> Tensor:
        return self.build_mask(lambda coordinate: coordinate.is_periodic)

    @cached_property
    def is_discrete(self) -> Tensor:
        return self.build_mask(lambda coordinate: coordinate.is_discrete)

    @cached_property
    def is_intensity(self) -> Tensor:
        return self.build_mask(lambda coordinate: coordinate.name == INTENSITY)

    @cached_property
    def permutations(self) -> Tensor:
        return self.layout.build_permutations().to(self.device)

    @cached_property
    def prior_precision(self) -> Tensor:
        """The precision of a Gaussian as wide as the prior, or as one cell of a coordinate with no derivative."""
        precisions = 12 / torch.where(self.is_discrete, self.scale, 1) ** 2
        for index, prior in self.distributions.items():
            precisions[index] = 1 / prior.variance
        return torch.diag(precisions)

    def compute_penalties(self, points: Tensor) -> Tensor:
        """`DistributionPrior.compute_penalty` (..., dimensions, 3), which is zero for the other priors."""
        penalties = points.new_zeros(*points.shape, 3)
        for index, prior in self.distributions.items():
            penalties[..., index, :] = prior.compute_penalty(points[..., index])
        return penalties

    @property
    def intensity_index(self) -> int:
        """The index of the intensity within a source block of a point."""
        return self.layout.source_names.index(INTENSITY)

    @property
    def intensity_prior(self) -> Prior:
        return self.source_coordinates[self.intensity_index].prior

    def build_mask(self, predicate: Callable[[Coordinate], bool]) -> Tensor:
        return torch.tensor(list(map(predicate, self.coordinates)), dtype=torch.bool, device=self.device)

    def compute_intensities(self, points: Tensor) -> Tensor:
        """Each source's intensity (..., source_count)."""
        return self.intensity_prior.transform(self.layout.unpack(points)[0][..., self.intensity_index])

    def locate_intensities(self, intensities: Tensor) -> Tensor:
        """The coordinates of the allowed intensities that are nearest to these."""
        return self.intensity_prior.inverse_transform(intensities.clamp(*self.intensity_prior.bounds))

    def transform(self, points: Tensor) -> Tensor:
        """Each coordinate in its parameter's own units."""
        values = torch.lerp(self._bounds[0], self._bounds[1], points)
        for index, prior in self._nonuniform_priors:
            values[..., index] = prior.transform(points[..., index])
        return values

    def sample(self, uniform: Tensor) -> Tensor:
        """Turn uniform random numbers into draws from the prior, before obstacles are excluded."""
        points = uniform.clone()
        for index, prior in self._nonuniform_priors:
            points[..., index] = prior.sample(uniform[..., index])
        return points

    def log_prob(self, points: Tensor) -> Tensor:
        """The log density of those draws."""
        terms = (prior.log_prob(points[..., index]) for index, prior in self._nonuniform_priors)
        return sum(terms, torch.zeros_like(points[..., 0]))

    def compute_log_normalizer(self) -> float:
        """The log of the probability that such a draw has no source in an obstacle."""
        single = self.with_count(1)
        uniform = SobolEngine(single.dimension_count).draw(2**13, dtype=torch.float64).to(self.device)
        return self.source_count * math.log(float(single.contains(single.sample(uniform)).double().mean()))

    def build_events(self, points: Tensor, *, wrap: bool = True) -> Tensor:
        """Events (..., source_count, names). `wrap` brings periodic parameters within the family's bounds."""
        if not self.source_count:
            return points.new_zeros(*points.shape[:-1], 0, len(self.event_layout.names))
        sources, shared = self.layout.unpack(self.transform(points))
        if self.sites is not None:
            columns = dict(zip(self.layout.source_names, sources.unbind(-1), strict=True))
            position_names = [name for name in self.domain.coordinates if name in self.family.names]
            columns |= zip(position_names, self.sites[columns[SITE].long()].unbind(-1), strict=True)
            sources = torch.stack([columns[name] for name in self.family.names], dim=-1)
        events = self.event_layout.pack_events(sources, shared)
        return self.wrap_events(events) if wrap else events

    def wrap_events(self, events: Tensor) -> Tensor:
        sources, shared = self.event_layout.unpack_events(events)
        return self.event_layout.pack_events(self.family.project_to_bounds(sources), shared)

    def project_to_cube(self, points: Tensor) -> Tensor:
        """Wrap periodic coordinates into the cube, and clamp the others."""
        return torch.where(self.is_periodic, points % 1, points.clamp(0, 1))

    def contains(self, points: Tensor) -> Tensor:
        """Which points are in the prior's support: within the cube, and with no source in an obstacle."""
        is_within = (self.is_periodic | ((points >= 0) & (points <= 1))).all(-1)
        if self.domain.fills_bounds:
            return is_within
        return is_within & self.family.is_in_domain(self.build_events(self.project_to_cube(points)), self.domain).all(
            -1
        )

    def compute_difference(self, points: Tensor, others: Tensor) -> Tensor:
        """`points - others`, with the shorter difference along periodic coordinates."""
        offsets = points - others
        return offsets - self.is_periodic * offsets.round()

    @cached_property
    def _bounds(self) -> Tensor:
        return self.scale.new_tensor([each.prior.bounds for each in self.coordinates]).view(-1, 2).T

    @cached_property
    def _nonuniform_priors(self) -> list[tuple[int, Prior]]:
        """Uniform priors are applied to all their coordinates in one operation, and only these one at a time."""
        priors = enumerate(each.prior for each in self.coordinates)
        return [(index, prior) for index, prior in priors if type(prior) is not UniformPrior]
