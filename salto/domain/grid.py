"""A tensor-product domain, with optional obstacles."""

import itertools
import math
from collections.abc import Sequence
from functools import cached_property, reduce

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from salto.domain.axis import Axis
from salto.domain.domain import COORDINATES, Domain
from salto.domain.interpolation import along
from salto.domain.smoothing import validate_smoothing_length
from salto.domain.sparse import SparseOperator
from salto.errors import SaltoError
from salto.runtime.devices import DeviceTensorCache

_LOCAL_FIT_RADIUS = 3  # in cells, of the polynomial fit that interpolates near an obstacle
_LOCAL_FIT_DEGREE = 3
_MONOMIAL_SCALE = 0.03  # per degree, so that an underdetermined fit prefers low degrees


def compute_outer_product(factors: Sequence[Tensor]) -> Tensor:
    """Compute the product (batch, n1, n2, ...) of one (batch, n) factor for each axis."""
    return reduce(lambda left, right: torch.einsum("b...,bn->b...n", left, right), factors)


class Grid(Domain):
    """A `Domain` that is the product of one to three axes. A state has the shape (fields, *shape).

    Interpolation and gradients never use points in or across an obstacle.

    Args:
        axes: The axis of `x`, then those of `y` and `z`.
        fields: The name of each field.
        inside: A mask of shape `shape` that is false in obstacles. By default there are none.

    Attributes:
        axes: The axes, as a tuple.
        shape: The number of points on each axis.
    """

    def __init__(self, axes: Sequence[Axis], fields: Sequence[str] = ("u",), inside: Tensor | None = None) -> None:
        if not 1 <= len(axes) <= len(COORDINATES):
            raise SaltoError(f"A grid has one to three axes, not {len(axes)}.")
        self.axes = tuple(axes)
        self.fields = tuple(fields)
        self.shape = tuple(len(axis) for axis in axes)
        self.coordinates = COORDINATES[: len(axes)]
        self.state_shape = (len(self.fields), *self.shape)
        self.bounds = tuple((axis.low, axis.high) for axis in axes)
        self.inside = torch.as_tensor(torch.ones(self.shape) if inside is None else inside).bool().cpu()
        self._inside = DeviceTensorCache(self.inside)
        if self.inside.shape != self.shape:
            raise SaltoError(f"The mask `inside` has shape {tuple(self.inside.shape)}, but the grid has {self.shape}.")
        self._fills_bounds = bool(self.inside.all())
        self._smoothers: dict[float, list[DeviceTensorCache]] = {}

    def mesh(self) -> tuple[Tensor, ...]:
        return torch.meshgrid(*(axis.points for axis in self.axes), indexing="ij")

    @property
    def weights(self) -> Tensor:
        return compute_outer_product([axis.weights[None] for axis in self.axes])[0] * self.inside

    @property
    def fills_bounds(self) -> bool:
        return self._fills_bounds

    def get_metadata(self) -> object:
        return [[len(axis), float(axis.low), float(axis.high), axis.periodic] for axis in self.axes]

    def contains(self, positions: Tensor) -> Tensor:
        in_bounds = torch.ones(len(positions), dtype=torch.bool, device=positions.device)
        for axis, values in zip(self.axes, positions.T, strict=True):
            tolerance = 1e-6 * axis.length  # coordinates in files are rounded
            in_bounds &= (values >= axis.low - tolerance) & (values <= axis.high + tolerance)
        if self.fills_bounds:
            return in_bounds
        return in_bounds & self._inside.get(positions.device)[self._find_nearest_points(positions)]

    def build_interpolation_matrix(self, positions: Tensor) -> Tensor:
        factors = [axis.interpolation(values) for axis, values in zip(self.axes, positions.T, strict=True)]
        weights = compute_outer_product(factors)
        touches_obstacle = (weights[:, ~self._inside.get(weights.device)].abs() > 1e-12).any(1)
        for row in touches_obstacle.nonzero().flatten().tolist():
            indices, local_weights = self._fit_local_weights(positions[row].cpu().double())
            dense = torch.zeros(self.inside.numel(), dtype=torch.float64).index_put_((indices,), local_weights[0])
            weights[row] = dense.view(self.shape).to(weights)
        return weights.flatten(1)

    def compute_gradient(self, values: Tensor) -> Tensor:
        values, first_dim = self._mask_obstacles(values), -len(self.axes)
        matrices = enumerate(self._derivatives, start=first_dim)
        gradient = torch.stack([along(matrix.get_like(values), values, dim) for dim, matrix in matrices], first_dim - 1)
        if self.fills_bounds:
            return gradient
        is_regular, local_fits = self._obstacle_stencils
        fitted = local_fits(values.flatten(first_dim)).unflatten(-1, gradient.shape[first_dim - 1 :])
        return torch.where(is_regular.get(values.device), gradient, fitted)

    def smooth_values(self, values: Tensor, length: float) -> Tensor:
        validate_smoothing_length(length)
        if not length:
            return self._mask_obstacles(values)
        if length not in self._smoothers:
            with torch.inference_mode(False):
                self._smoothers[length] = [DeviceTensorCache(axis.build_smoothing_matrix(length)) for axis in self.axes]
        values, coverage = self._mask_obstacles(values), self._inside.get_like(values)
        for dim, matrix in enumerate(self._smoothers[length], start=-len(self.axes)):
            values = along(matrix.get_like(values), values, dim)
            coverage = coverage if self.fills_bounds else along(matrix.get_like(values), coverage, dim)
        return values if self.fills_bounds else values * self._mask_obstacles(1 / coverage)

    def _mask_obstacles(self, values: Tensor) -> Tensor:
        return values if self.fills_bounds else torch.where(self._inside.get(values.device), values, 0.0)

    @cached_property
    def _derivatives(self) -> list[DeviceTensorCache]:
        with torch.inference_mode(False):
            return [DeviceTensorCache(axis.build_derivative_matrix()) for axis in self.axes]

    @cached_property
    def _obstacle_stencils(self) -> tuple[DeviceTensorCache, SparseOperator]:
        """The mask (coordinates, *shape) of derivatives that touch no obstacle, and the local fits for the others."""
        obstacles, size = (~self.inside).double(), self.inside.numel()
        stencils = [axis.build_derivative_matrix().abs() * axis.length for axis in self.axes]
        is_regular = torch.stack([along(each, obstacles, dim) <= 1e-9 for dim, each in enumerate(stencils)])
        is_regular &= self.inside
        positions = torch.stack(self.mesh(), dim=-1).flatten(0, -2)
        rows, columns, entries = [], [], []
        for point in (self.inside & ~is_regular.all(0)).flatten().nonzero().flatten().tolist():
            indices, weights = self._fit_local_weights(positions[point])
            for dim in range(len(self.axes)):
                rows += [dim * size + point] * len(indices)
                columns += indices.tolist()
                entries += weights[1 + dim].tolist()
        matrix = csr_array((entries, (rows, columns)), shape=(len(self.axes) * size, size), dtype=np.float64)
        with torch.inference_mode(False):
            return DeviceTensorCache(is_regular.clone()), SparseOperator(matrix)

    def _find_nearest_points(self, positions: Tensor) -> tuple[Tensor, ...]:
        return tuple(axis.offsets(values).abs().argmin(1) for axis, values in zip(self.axes, positions.T, strict=True))

    def _find_connected_points(self, start: tuple[int, ...]) -> list[tuple[int, ...]]:
        """Search breadth first for the points near `start` that no obstacle separates from it."""
        queue, visited = [start], {start}
        for point in queue:
            for (dim, axis), direction in itertools.product(enumerate(self.axes), (-1, 1)):
                index = point[dim] + direction
                if abs(index - start[dim]) > _LOCAL_FIT_RADIUS or not (axis.periodic or 0 <= index < len(axis)):
                    continue
                neighbor = (*point[:dim], index, *point[dim + 1 :])
                if neighbor not in visited and self.inside[self._wrap_index(neighbor)]:
                    visited.add(neighbor)
                    queue.append(neighbor)
        return [self._wrap_index(point) for point in visited]

    def _wrap_index(self, point: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(index % count for index, count in zip(point, self.shape, strict=True))

    def _fit_local_weights(self, position: Tensor) -> tuple[Tensor, Tensor]:
        """Fit a polynomial to the connected points by weighted least squares, and return their flat indices.

        The weights (1 + coordinates, count) give its value at `position`, then its gradient at the nearest point.
        """
        start = tuple(int(index) for index in self._find_nearest_points(position[None]))
        points = torch.tensor(sorted(set(self._find_connected_points(start))))
        cell_widths = torch.stack([axis.weights[index] for axis, index in zip(self.axes, start, strict=True)])
        axis_offsets = [axis.offsets(position[dim, None])[0, points[:, dim]] for dim, axis in enumerate(self.axes)]
        offsets = torch.stack(axis_offsets, dim=1) / cell_widths
        origin = offsets[offsets.norm(dim=1).argmin()]
        all_powers = itertools.product(range(_LOCAL_FIT_DEGREE + 1), repeat=len(self.axes))
        powers = torch.tensor([power for power in all_powers if sum(power) <= _LOCAL_FIT_DEGREE])
        monomials, value = (
            ((_MONOMIAL_SCALE * (each - origin))[..., None, :] ** powers).prod(-1) for each in (offsets, 0)
        )
        gradient = (powers.T == 1) * (powers.sum(1) == 1) / cell_widths[:, None] * _MONOMIAL_SCALE
        row_weights = 1 / (0.1 + offsets.square().sum(1))
        coefficients = torch.linalg.pinv(row_weights[:, None] * monomials) * row_weights
        strides = torch.tensor([math.prod(self.shape[dim + 1 :]) for dim in range(len(self.axes))])
        return points @ strides, torch.cat([value[None], gradient]) @ coefficients


def require_grid(domain: Domain, subject: str) -> Grid:
    """Return `domain`, or raise `SaltoError` if it is not a `Grid`, which `subject` needs."""
    if not isinstance(domain, Grid):
        raise SaltoError(f"{subject} needs a Grid, and the system has a {type(domain).__name__}.")
    return domain
