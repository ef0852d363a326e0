"""Priors from torch and SciPy distributions, and from their names on the command line."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from salto.parameters.prior import Prior
from salto.runtime.devices import DeviceTensorCache
from salto.sources.family import Parameter

type Array = NDArray[np.float64]

_CELL_COUNT = 2048  # of equal width, and as many of equal mass
_TAIL_MASS = 1e-9  # cut from each end: six standard deviations of a normal distribution
_MIN_MASS = 1e-3  # within the validated bounds
_MAX_PERIOD_COUNT = 32  # on each side, over which the density of a periodic parameter is summed
_USAGE = {
    "normal": "normal:MEAN:SIGMA with SIGMA > 0",
    "lognormal": "lognormal:MEDIAN:FACTOR with MEDIAN > 0 and FACTOR > 1",
    "loguniform": "loguniform:LOW:HIGH with 0 < LOW < HIGH",
    "exponential": "exponential:MEAN with MEAN > 0",
}


class DistributionPrior(Prior):
    """A density that is constant between `knots`, with `masses` in those cells. Its coordinate is linear in the value.

    Attributes:
        mean: The mean of the coordinate, and `variance` its variance.
    """

    def __init__(self, knots: Array, masses: Array) -> None:
        self._low, self._high = float(knots[0]), float(knots[-1])
        edges, masses = (knots - self._low) / (self._high - self._low), masses / masses.sum()
        centres, log_densities = (edges[1:] + edges[:-1]) / 2, np.log(masses / np.diff(edges))
        self.mean = float(masses @ centres)
        self.variance = float(masses @ (centres - self.mean) ** 2)
        penalties = 2 * (log_densities.max() - log_densities)
        slopes = np.gradient(penalties, centres)
        derivatives = np.stack([penalties, slopes, np.gradient(slopes, centres).clip(min=0)], axis=1)
        self._edges, self._centres, self._log_densities, self._levels, self._derivatives = (
            DeviceTensorCache(torch.tensor(each))
            for each in (edges, centres, log_densities, np.append(0, masses.cumsum()), derivatives)
        )

    def transform(self, coordinates: Tensor) -> Tensor:
        return self._low + (self._high - self._low) * coordinates

    def inverse_transform(self, values: Tensor) -> Tensor:
        return (values - self._low) / (self._high - self._low)

    def log_prob(self, coordinates: Tensor) -> Tensor:
        return self._log_densities.get_like(coordinates)[_find_cells(self._edges.get_like(coordinates), coordinates)]

    def sample(self, uniform: Tensor) -> Tensor:
        return _interpolate(self._levels.get_like(uniform), self._edges.get_like(uniform)[:, None], uniform)[..., 0]

    def compute_penalty(self, coordinates: Tensor) -> Tensor:
        """-2 log(density / peak density), its derivative and its non-negative curvature, on a new last axis."""
        return _interpolate(self._centres.get_like(coordinates), self._derivatives.get_like(coordinates), coordinates)


def _find_cells(knots: Tensor, points: Tensor) -> Tensor:
    return (torch.searchsorted(knots, points.contiguous()) - 1).clamp(0, len(knots) - 2)


def _interpolate(knots: Tensor, rows: Tensor, points: Tensor) -> Tensor:
    cells = _find_cells(knots, points)
    shares = (points - knots[cells]) / (knots[cells + 1] - knots[cells]).clamp(min=1e-30)
    return torch.lerp(rows[cells], rows[cells + 1], shares.clamp(0, 1)[..., None])


@dataclass(frozen=True)
class _Density:
    """`typical_values` are quantiles or draws, which locate a distribution that is much narrower than the bounds."""

    log_density: Callable[[Array], Array]
    support: tuple[float, float]
    typical_values: Array

    def __call__(self, values: Array) -> Array:
        is_inside, densities = (values > self.support[0]) & (values < self.support[1]), np.zeros_like(values)
        if is_inside.any():
            with np.errstate(all="ignore"):
                densities[is_inside] = np.exp(self.log_density(values[is_inside]))
        return densities


def is_distribution(given: object) -> bool:
    return isinstance(given, torch.distributions.Distribution) or type(given).__module__.startswith("scipy.stats")


def describe_distribution(given: Any) -> str:
    """The distribution's name and arguments."""
    if not hasattr(given, "dist"):
        return " ".join(str(given if not hasattr(given, "name") else given.name).split())
    arguments = [*map(str, given.args), *(f"{name}={value}" for name, value in given.kwds.items())]
    return f"{given.dist.name}({', '.join(arguments)})"


def parse_distribution(text: str) -> Any:
    """The SciPy distribution for NAME:NUMBER[:NUMBER]. Raises `ValueError` with the expected form."""
    from scipy import stats  # slow to import

    name, *cells = (each.strip() for each in text.casefold().split(":"))
    try:
        numbers = [float(cell) for cell in cells]
    except ValueError:
        numbers = []
    match name, numbers if all(map(math.isfinite, numbers)) else []:
        case "normal", [mean, sigma] if sigma > 0:
            return stats.norm(mean, sigma)
        case "lognormal", [median, factor] if median > 0 and factor > 1:
            return stats.lognorm(math.log(factor), scale=median)
        case "loguniform", [low, high] if 0 < low < high:
            return stats.loguniform(low, high)
        case "exponential", [mean] if mean > 0:
            return stats.expon(scale=mean)
    forms = ", ".join(usage.split()[0] for usage in _USAGE.values())
    raise ValueError(f"give {_USAGE.get(name, f'a value, LOW:HIGH or one of {forms}')}.")


def tabulate_distribution(distribution: Any, parameter: Parameter) -> DistributionPrior:
    """Truncate a distribution to the parameter's bounds, or wrap it around its period. Raises `ValueError`."""
    density, (low, high) = _adapt_distribution(distribution), parameter.bounds
    period, values = high - low, density.typical_values
    shifts: NDArray[np.floating] = np.zeros(1)
    if parameter.periodic:
        low = float(np.median(values)) - period / 2
        count = min(math.ceil(np.ptp(values) / period), _MAX_PERIOD_COUNT)
        high, shifts, values = low + period, period * np.arange(-count, count + 1), low + (values - low) % period

    def integrate_cells(knots: Array) -> Array:
        return density((knots[1:] + knots[:-1]) / 2 + shifts[:, None]).sum(0) * np.diff(knots)

    # Geometric knots resolve the tails of a narrow distribution, and a density that is singular at an end.
    offsets = np.geomspace(1e-11, 1, _CELL_COUNT // 4) * period
    ends = [each for each in (values.min(), values.max(), *density.support) if math.isfinite(each)]
    tails = [end + np.concatenate([-offsets, [0], offsets]) for end in ends]
    knots = np.unique(np.concatenate([np.linspace(low, high, _CELL_COUNT), values, *tails]).clip(low, high))
    masses = integrate_cells(knots)
    if not math.isfinite(mass := masses.sum()):
        raise ValueError("give a continuous distribution with valid parameters.")
    if np.ptp(density.typical_values) < 1e-7 * period:
        raise ValueError("the distribution is too narrow to resolve. Give a fixed value.")
    if mass < _MIN_MASS:
        raise ValueError(
            f"only {100 * mass:.2g}% of the distribution lies within the validated bounds, {low:g} to {high:g}. "
            "Check its unit, or train with wider bounds."
        )
    levels = np.append(0, masses.cumsum()) / mass
    first, last = np.searchsorted(levels, [_TAIL_MASS, 1 - _TAIL_MASS])
    start, stop = knots[first - 1], knots[last]
    # Each final cell is small in both mass and width, and its size varies smoothly, as differences need.
    measures = levels + ((knots - start) / (stop - start)).clip(0, 1)
    spacing = np.interp(np.linspace(0, 2, 2 * _CELL_COUNT), measures, knots)
    knots = np.unique(np.concatenate([[start], spacing[1:-1], [stop]]))
    return DistributionPrior(knots, integrate_cells(knots).clip(min=1e-100))


def _adapt_distribution(given: Any) -> _Density:
    problem = "give a continuous distribution of one scalar, with its parameters set."
    if isinstance(given, torch.distributions.Distribution):
        constraint: Any = getattr(given.support, "base_constraint", given.support)
        if given.batch_shape.numel() * given.event_shape.numel() != 1 or constraint.is_discrete:
            raise ValueError(problem)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            draws = given.sample((_CELL_COUNT,)).double()

        def compute_log_density(values: Array) -> Array:
            points = torch.tensor(values, device=draws.device).view(-1, *draws.shape[1:])
            return given.log_prob(points).detach().flatten().cpu().numpy()

        low, high = getattr(constraint, "lower_bound", -math.inf), getattr(constraint, "upper_bound", math.inf)
        return _Density(compute_log_density, (float(low), float(high)), draws.flatten().cpu().numpy())
    try:
        (low, high), find_quantiles = map(float, given.support()), getattr(given, "ppf", None) or given.icdf
        density = _Density(given.logpdf, (low, high), find_quantiles((np.arange(_CELL_COUNT) + 0.5) / _CELL_COUNT))
    except (AttributeError, TypeError, ValueError):
        raise ValueError(problem) from None
    if not np.isfinite(density.typical_values).all() or len(np.unique(density.typical_values)) < _CELL_COUNT / 2:
        raise ValueError(problem)
    return density
