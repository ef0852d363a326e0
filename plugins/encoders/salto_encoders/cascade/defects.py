"""Fitting the pointwise term to the tangent's defects over pairs of steps."""

import copy
import math

import torch
from torch import Tensor

from salto import Context, Trajectories
from salto_encoders.cascade.basis import ReducedBasis
from salto_encoders.cascade.coefficients import Coefficients
from salto_encoders.cascade.filters import apply_filter_bank
from salto_encoders.cascade.term import PointwiseTerm, compute_whitening_matrix, fit_pointwise_term, minimize_misfit

_START_COUNT = 8  # steps at which defects are sampled
_UNIFORM_VALUE_COUNT = 2**15  # values of the term at each of the three nodes of Simpson's rule
_VARYING_SAMPLE_COUNT = 400  # defects for a term that varies, within...
_MAX_FEATURE_COUNT = 2**25  # ...this many values of their features
_MAX_UNIFORM_ERROR = 0.03  # relative error above which coefficients that vary are tried
_REQUIRED_ERROR_RATIO = 0.75  # of their error to that of uniform ones, on other samples
_COEFFICIENT_WIDTHS = 0.4  # the length, in source widths, over which a coefficient is smoothed
_VARYING_ITERATIONS = 150


class Defects:
    """A sample of the differences between states and the tangent's prediction of them from two steps earlier."""

    def __init__(
        self, basis: ReducedBasis, context: Context, trajectories: Trajectories, references: Tensor, count: int
    ) -> None:
        self._basis = basis
        self._starts = (
            torch.linspace(0, context.steps - 2, min(_START_COUNT, context.steps - 1)).round().long().tolist()
        )
        self._rows_per_start = min(len(trajectories), max(4, count // len(self._starts)))
        rows = torch.cat([torch.randperm(len(trajectories))[: self._rows_per_start] for _ in self._starts])
        steps = torch.tensor(self._starts).repeat_interleave(self._rows_per_start) + torch.arange(3)[:, None]
        states = basis.truncate(trajectories.states[rows, steps].flatten(0, 1))
        self.features, self._steps = apply_filter_bank(states, basis.grid, context.source.width), steps.flatten()
        self._references = references[self._steps]
        first, middle, last = basis.project(states).chunk(3)
        self._weights = 1 / middle.flatten(1).norm(dim=1, keepdim=True).clamp(min=1e-12)
        self._values = (last - self._apply_tangent(self._apply_tangent(first, 0), 1)).flatten(1) * self._weights
        self.scale = float(self._values.norm()) / math.sqrt(len(self._values))

    def compute_misfit(
        self, features: Tensor, term: PointwiseTerm, scale: float, coefficients: Coefficients | None = None
    ) -> Tensor:
        """The relative difference between the defects and Simpson's integral of `scale` times the term."""
        values = term(term.compute_factors(features), self._references, coefficients and coefficients(self._steps))
        first, middle, last = self._basis.project(values.unflatten(2, self._basis.grid.state_shape[1:])).chunk(3)
        integral = self._apply_tangent(self._apply_tangent(first, 0) + 4 * middle, 1) + last
        return (integral.flatten(1) * (scale / 3 * self._weights) - self._values).norm() / (self._values.norm() + 1e-6)

    def _apply_tangent(self, coordinates: Tensor, step_offset: int) -> Tensor:
        batches = zip(coordinates.split(self._rows_per_start), self._starts, strict=True)
        return torch.cat([self._basis.apply_tangent(batch, start + step_offset) for batch, start in batches])


def fit_term(
    basis: ReducedBasis, context: Context, trajectories: Trajectories, references: Tensor, channels: int
) -> tuple[PointwiseTerm, Coefficients]:
    """Fit a uniform term. If that fits poorly, let its coefficients vary, and keep them if they generalize."""
    point_count = references.shape[2]
    defects = Defects(basis, context, trajectories, references, _UNIFORM_VALUE_COUNT // point_count)
    scale, coefficients = defects.scale, Coefficients().to(references)
    term = fit_pointwise_term(
        lambda features, term: defects.compute_misfit(features, term, scale),
        defects.features,
        references.shape[1],
        channels,
    )
    if not context.symmetries and defects.compute_misfit(defects.features, term, scale) > _MAX_UNIFORM_ERROR:
        count = min(_VARYING_SAMPLE_COUNT, _MAX_FEATURE_COUNT // (3 * defects.features[0].numel()))
        varying = _fit_varying_term(Defects(basis, context, trajectories, references, count), term, scale, context)
        defects = Defects(basis, context, trajectories, references, count // 2)
        errors = [defects.compute_misfit(defects.features, each[0], scale, each[1]) for each in (varying, (term, None))]
        if errors[0] < _REQUIRED_ERROR_RATIO * errors[1]:
            term, coefficients = varying
    term.mixing = scale * term.mixing
    return term, coefficients


def _fit_varying_term(
    defects: Defects, uniform: PointwiseTerm, scale: float, context: Context
) -> tuple[PointwiseTerm, Coefficients]:
    """Start from the uniform term. Time factors are piecewise linear, and constant past the horizon."""
    whitening, term = compute_whitening_matrix(defects.features), copy.deepcopy(uniform)
    features, channel_count, grid = whitening @ defects.features, len(term.filters), context.grid
    term.filters = term.filters @ torch.linalg.pinv(whitening)
    noise = features.new_zeros(channel_count, *grid.state_shape[1:])
    knots = features.new_zeros(1 if context.is_steady else _START_COUNT, channel_count)
    positions = (torch.arange(3 * context.steps // 2 + 1) / context.steps).clamp(max=1) * (len(knots) - 1)
    hats = (1 - (positions[:, None] - torch.arange(len(knots))).abs()).clamp(min=0).to(features)
    # This gain gives each region of one source width about the curvature of one of the term's other weights.
    gain = math.sqrt(noise[0].numel())

    def build_coefficients() -> Coefficients:
        spatial = 1 + gain * grid.smooth_values(noise, _COEFFICIENT_WIDTHS * context.source.width).flatten(1)
        return Coefficients(spatial, (1 + hats @ knots)[..., None])

    weights = [*term.buffers(), noise, knots]
    minimize_misfit(
        lambda: defects.compute_misfit(features, term, scale, build_coefficients()), weights, _VARYING_ITERATIONS
    )
    term.filters = term.filters @ whitening
    return term, build_coefficients()
