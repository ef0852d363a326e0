"""From a system and the user's priors to a parameter space."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from salto.dynamics.system import System
from salto.errors import SaltoError, build_option_error, format_option, format_setting
from salto.parameters.distributions import (
    describe_distribution,
    is_distribution,
    parse_distribution,
    tabulate_distribution,
)
from salto.parameters.layout import RELEASE_TIME
from salto.parameters.prior import CategoricalPrior, FixedPrior, Prior, UniformPrior
from salto.parameters.space import SITE, Coordinate, ParameterSpace
from salto.sources.family import INTENSITY, Parameter

if TYPE_CHECKING:
    from scipy.stats.distributions import rv_frozen

type PriorLike = float | tuple[float, float] | str | torch.distributions.Distribution | rv_frozen | Prior

_RANGE_SCALE = 0.25  # of its range: the scale of a parameter other than position
_RELEASE_SCALE = 0.05  # of the horizon
_MAX_RELEASE_HORIZONS = 1000


def build_parameter_space(
    system: System,
    device: torch.device,
    priors: Mapping[str, PriorLike] | None = None,
    sites: Tensor | None = None,
    release: tuple[float, float] | None = None,
) -> ParameterSpace:
    """Build the space of one source. A parameter that `priors` does not name is uniform over the family's bounds."""
    family, priors = system.source, priors or {}
    position_names = set(system.grid.coordinates)
    for name in sorted(set(priors) - set(family.names)):
        message = f"{format_option('prior')} names {name!r}, but a source has only {', '.join(family.names)}."
        raise SaltoError(message, "prior")
    if sites is not None and position_names & set(priors):
        raise SaltoError(f"Give {format_option('sites')} or a {format_option('prior')} on position, not both.", "sites")
    coordinates = []
    if sites is not None:
        coordinates.append(Coordinate(SITE, CategoricalPrior(len(sites)), 1 / len(sites), is_discrete=True))
    for parameter in family.parameters:
        if sites is None or parameter.name not in position_names:
            width = family.width if parameter.name in position_names else None
            coordinates.append(_build_coordinate(parameter, priors.get(parameter.name, parameter.bounds), width))
    shared = () if release is None else (_build_release_coordinate(release, system.horizon),)
    space = ParameterSpace(
        family, system.grid, tuple(coordinates), shared, None if sites is None else sites.to(device), device
    )
    if not space.unknown_count:
        message = f"{format_option('prior')} fixes every parameter. Leave one unknown, or use predict."
        raise SaltoError(message, "prior")
    return space


def describe_priors(priors: Mapping[str, Any], space: ParameterSpace) -> dict[str, Any]:
    """The keys of summary.json: the range of each given prior, and the distributions among them."""
    bounds = {each.name: each.prior.bounds for each in space.source_coordinates}
    return {
        "prior": {
            name: list(map(float, given if isinstance(given, tuple | list) else bounds[name]))
            for name, given in priors.items()
        },
        "prior_distributions": {
            name: given if isinstance(given, str) else describe_distribution(given)
            for name, given in priors.items()
            if isinstance(given, str) or is_distribution(given)
        },
    }


def _build_coordinate(parameter: Parameter, given: Any, width: float | None) -> Coordinate:
    """`width` is the source's, if the parameter is a position."""
    if isinstance(given, Real):
        return Coordinate(parameter.name, _build_fixed_prior(parameter, float(given)), 1.0, is_discrete=True)
    prior: Prior
    if isinstance(given, str) or is_distribution(given):
        try:
            prior = tabulate_distribution(parse_distribution(given) if isinstance(given, str) else given, parameter)
        except ValueError as error:
            raise build_option_error("prior", {parameter.name: describe_distribution(given)}, str(error)) from None
        spans_period = math.isclose(prior.bounds[1] - prior.bounds[0], parameter.bounds[1] - parameter.bounds[0])
    else:
        prior = _build_range_prior(parameter, given)
        spans_period = prior.bounds == tuple(parameter.bounds)
    low, high = prior.bounds
    scale = _RANGE_SCALE if width is None else width / (high - low)
    return Coordinate(parameter.name, prior, scale, parameter.periodic and spans_period)


def _build_fixed_prior(parameter: Parameter, value: float) -> FixedPrior:
    minimum, maximum = parameter.bounds
    if not (minimum <= value <= maximum or (parameter.periodic and math.isfinite(value))):
        problem = f"give a value within the validated bounds, {minimum:g} to {maximum:g}."
        raise build_option_error("prior", {parameter.name: value}, problem)
    if parameter.name == INTENSITY and not value:
        raise build_option_error("prior", {parameter.name: value}, "give an intensity other than zero.")
    return FixedPrior(value)


def _build_range_prior(parameter: Parameter, given: tuple[float, float] | Prior) -> Prior:
    low, high = given.bounds if isinstance(given, Prior) else _convert_range(given, "prior", {parameter.name: given})
    minimum, maximum = parameter.bounds
    period = maximum - minimum
    if isinstance(given, Prior):
        rounding = 1e-9 * period
        if low < high and (parameter.periodic or minimum - rounding <= low < high <= maximum + rounding):
            return given
    elif parameter.periodic:
        unwrapped_high = high + period * (high < low)
        if low < unwrapped_high:
            return (
                UniformPrior(low, unwrapped_high) if unwrapped_high - low < period else UniformPrior(minimum, maximum)
            )
    elif minimum <= low < high <= maximum:
        return UniformPrior(low, high)
    hint = f", or train with a wider {format_setting(parameter.setting)}" if parameter.setting else ""
    raise build_option_error(
        "prior",
        {parameter.name: (low, high)},
        f"give an increasing range within the validated bounds, {minimum:g} to {maximum:g}{hint}.",
    )


def _convert_range(given: tuple[float, float], option: str, value: object) -> tuple[float, float]:
    try:
        low, high = map(float, given)
    except (TypeError, ValueError):
        alternative = ", a value, a distribution or an instance of salto.Prior" if option == "prior" else ""
        raise build_option_error(option, value, f"give a (low, high) pair of numbers{alternative}.") from None
    return low, high


def _build_release_coordinate(release: tuple[float, float], horizon: float) -> Coordinate:
    earliest, latest = _convert_range(release, "release", release)
    if not -math.inf < earliest < latest < math.inf:
        raise build_option_error("release", (earliest, latest), "give the earliest time, then a later one.")
    if latest - earliest > _MAX_RELEASE_HORIZONS * horizon:
        problem = f"the range may span at most {_MAX_RELEASE_HORIZONS} horizons of {horizon:g}."
        raise build_option_error("release", (earliest, latest), problem)
    scale = min(_RELEASE_SCALE * horizon / (latest - earliest), 1)
    return Coordinate(RELEASE_TIME, UniformPrior(earliest, latest), scale)
