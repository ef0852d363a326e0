"""The nodes at which a table samples each source parameter, and the spline through those samples."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from salto.domain.interpolation import along, compute_fourier_weights
from salto.forward.tables.spline import Spline, fit_spline
from salto.runtime.seeding import create_sobol_engine
from salto.sources.family import Parameter


@dataclass(frozen=True)
class Nodes:
    """Points on one parameter's unit interval: equispaced if it is periodic, and Chebyshev points otherwise.

    `includes_zero` moves one point next to the value zero. `count` is kept a multiple of `count_multiple`.
    """

    parameter: Parameter
    count: int
    includes_zero: bool = False
    count_multiple: int = 1

    @property
    def points(self) -> Tensor:
        index = torch.arange(self.count, dtype=torch.float64)
        if self.parameter.periodic:
            return index / self.count
        points = 0.5 - 0.5 * torch.cos(math.pi * (index + 0.5) / self.count)
        low, high = self.parameter.bounds
        if low <= 0 <= high and self.includes_zero:
            zero = -low / (high - low)
            points[(points - zero).abs().argmin()] = zero + math.copysign(1e-6, 0.5 - zero)
        return points

    def with_min_count(self, count: float) -> "Nodes":
        return replace(self, count=self.count_multiple * math.ceil(count / self.count_multiple))

    def build_interpolation_matrix(self, targets: Tensor) -> Tensor:
        if self.parameter.periodic:
            return compute_fourier_weights(self.count, targets)
        # The Lagrange form would need targets × count² values, and its products overflow.
        return self._evaluate_polynomials(targets) @ self.chebyshev_matrix

    def build_tail_matrix(self) -> Tensor:
        """The matrix from samples to their highest modes, scaled to estimate the truncation error."""
        if self.parameter.periodic:
            angles = 2 * math.pi * self.points * ((self.count - 1) // 2)
            return torch.stack([angles.cos(), angles.sin()]) * 2 / self.count
        return 0.3 * self.chebyshev_matrix[-1:]

    @cached_property
    def chebyshev_matrix(self) -> Tensor:
        """The matrix from samples to the coefficients of Chebyshev polynomials of `1 - 2 point`."""
        return torch.linalg.inv(self._evaluate_polynomials(self.points))

    def _evaluate_polynomials(self, points: Tensor) -> Tensor:
        return torch.cos(torch.acos(1 - 2 * points)[:, None] * torch.arange(self.count))


def build_node_sources(axes: Sequence[Nodes], like: Tensor) -> Tensor:
    """The parameters (*counts, parameters) at every node, with the dtype and device of `like`."""
    bounds = [axis.parameter.bounds for axis in axes]
    values = [low + axis.points * (high - low) for axis, (low, high) in zip(axes, bounds, strict=True)]
    return torch.stack(torch.meshgrid(*values, indexing="ij"), dim=-1).to(like)


def sample_sources(axes: Sequence[Nodes], count: int, like: Tensor) -> Tensor:
    """Quasi-random sources (count, parameters) within the axes' bounds."""
    low, high = like.new_tensor([axis.parameter.bounds for axis in axes]).T
    return low + (high - low) * create_sobol_engine(len(axes), 1).draw(count, dtype=like.dtype).to(like)


def compute_rms_norm(values: Tensor) -> Tensor:
    """The root-mean-square norm of the vectors along the last dimension."""
    return values.square().sum(-1).mean().sqrt()


class SourceSpline:
    """A function of some source parameters, from its values (*counts, outputs) at their nodes."""

    def __init__(
        self,
        axes: Sequence[Nodes],
        values: Tensor,
        cell_counts: Sequence[int],
        degree: int,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        values = values.float()
        for dim, (axis, count) in enumerate(zip(axes, cell_counts, strict=True)):
            values = along(fit_spline(axis.build_interpolation_matrix, count, degree).to(values), values, dim)
        self._spline = Spline(values.to(dtype), degree)
        low, high = values.new_tensor([axis.parameter.bounds for axis in axes], dtype=torch.float64).T
        self._low, self._span = low[:, None], (high - low)[:, None]
        self._is_periodic = low.new_tensor([axis.parameter.periodic for axis in axes])[:, None]

    def __call__(self, parameters: Tensor) -> Tensor:
        """The values (batch, outputs) at parameters (axes, batch)."""
        coordinates = (parameters - self._low) / self._span
        return self._spline(coordinates - self._is_periodic * coordinates.floor())
