"""Proposal distributions: for each case, a mixture of Student-t components on the unit cube."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from salto.parameters.space import ParameterSpace
from salto.runtime.masking import group_cases, map_columns
from salto.runtime.random_keys import generate_uniform
from salto.runtime.tensor_record import SlottedRecord, gather_rows

_DEGREES_OF_FREEDOM = 8  # even, so that a chi-square variate is a sum of exponential ones


def sample_categorical(weights: Tensor, uniform: Tensor) -> Tensor:
    """For each case, indices drawn with replacement by `weights` (cases, categories)."""
    totals = weights.cumsum(1)
    return torch.searchsorted(totals, uniform * totals[:, -1:]).clamp(max=weights.shape[1] - 1)


@dataclass(frozen=True)
class Mixture(SlottedRecord):
    """Weights (cases, slots), centres (cases, slots, dimensions) and Cholesky factors of the scale matrices.

    Each component covers one period of a periodic coordinate, and one order of the sources. Used slots come first.
    An unused slot has weight zero, and any invertible factor.
    """

    space: ParameterSpace
    weights: Tensor
    centres: Tensor
    factors: Tensor

    def sort_slots(self) -> "Mixture":
        return self.gather_slots(self.weights.argsort(dim=1, descending=True, stable=True))

    def blend_with(self, other: "Mixture", shares: Tensor) -> "Mixture":
        """This mixture with the share `shares` (cases,) of its weight given to another."""
        joined = self.append_slots(other)
        weights = torch.cat([(1 - shares[:, None]) * self.weights, shares[:, None] * other.weights], dim=1)
        return Mixture(self.space, weights, joined.centres, joined.factors).sort_slots()

    def sample(self, keys: Tensor, count: int, prior_share: float) -> tuple[Tensor, Tensor]:
        """Draw points (cases, count, dimensions), `prior_share` of them from the prior, and say which are valid."""
        space, dimension_count = self.space, self.space.dimension_count
        uniform = generate_uniform(keys, dimension_count + _DEGREES_OF_FREEDOM // 2 + 1, count)
        levels, coordinates, exponentials = (
            uniform[:, 0],
            uniform[:, 1 : dimension_count + 1],
            uniform[:, dimension_count + 1 :],
        )
        is_from_prior = levels < prior_share
        slots = sample_categorical(self.weights, (levels - prior_share).clamp(min=1e-300) / (1 - prior_share))
        # The standard normal variates are sqrt(2) erfinv(2u - 1), and the chi-square variate is -2 log(prod u).
        scales = (-_DEGREES_OF_FREEDOM / exponentials.prod(1, keepdim=True).log()).sqrt()
        variates = (2 * coordinates - 1).erfinv_().mul_(scales).mT
        offsets = map_columns(
            lambda chosen, values: gather_rows(self.factors, chosen).mul_(values[:, :, None]).sum(3),
            dimension_count**2,
            slots,
            variates,
        )
        points = torch.where(
            is_from_prior[..., None], space.sample(coordinates.mT), gather_rows(self.centres, slots) + offsets
        )
        is_one_period = is_from_prior | ((offsets.abs() * space.is_periodic).amax(2) < 0.5)
        return space.project_to_cube(points), is_one_period & space.contains(points)

    def log_prob(self, points: Tensor, prior_share: float) -> Tensor:
        """The log density of `sample`, averaged over the orders of the sources, as the posterior is."""
        densities, slot_count = torch.empty_like(points[..., 0]), self.weights.shape[1]
        values_per_slot = self.space.permutations.numel()
        sizes = (self.weights > 0).sum(1)
        for cases, size in group_cases(
            sizes, lambda size: size * values_per_slot * points.shape[1], capacity=slot_count
        ):
            part = self.truncate_slots(size)[cases]
            density = StudentDensity(part.factors, part.weights / len(self.space.permutations))
            densities[cases] = map_columns(part._build_density_function(density), size * values_per_slot, points[cases])
        return ((1 - prior_share) * densities + prior_share * self.space.log_prob(points).exp()).log()

    def _build_density_function(self, density: "StudentDensity") -> Callable[[Tensor], Tensor]:
        def evaluate_chunk(points: Tensor) -> Tensor:
            values = density(compute_offsets(self.space, points, self.centres).flatten(3))
            return values.view(len(points), -1, points.shape[1]).sum(1)

        return evaluate_chunk


def compute_offsets(space: ParameterSpace, points: Tensor, centres: Tensor) -> Tensor:
    """Shortest differences (cases, centres, dimensions, orders, points). With points last, inner loops are long."""
    offsets = points.mT[:, None, space.permutations.T] - centres[..., None, None]
    if not any(coordinate.is_periodic for coordinate in space.coordinates):
        return offsets
    return offsets.addcmul_(offsets.round(), space.is_periodic.to(offsets)[:, None, None], value=-1)


class StudentDensity:
    """Weighted Student-t densities (cases, slots, points) at offsets (cases, slots, dimensions, points)."""

    def __init__(self, factors: Tensor, weights: Tensor) -> None:
        dimension_count = factors.shape[-1]
        self._whitening = torch.linalg.inv_ex(factors)[0] / _DEGREES_OF_FREEDOM**0.5
        self._power = (_DEGREES_OF_FREEDOM + dimension_count) / 2
        log_constant = math.lgamma(self._power) - math.lgamma(_DEGREES_OF_FREEDOM / 2)
        log_constant -= dimension_count / 2 * math.log(_DEGREES_OF_FREEDOM * math.pi)
        self._peaks = (weights * math.exp(log_constant) / factors.diagonal(dim1=2, dim2=3).prod(2))[..., None]

    def __call__(self, offsets: Tensor) -> Tensor:
        distances = (self._whitening @ offsets).square_().sum(2)
        return distances.add_(1).log_().mul_(-self._power).exp_().mul_(self._peaks)
