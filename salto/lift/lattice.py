"""A coarser grid for observables."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from salto.domain.axis import Axis
from salto.domain.domain import Domain
from salto.domain.grid import Grid, require_grid
from salto.domain.interpolation import along
from salto.domain.symmetry import Shift
from salto.lift.context import Context
from salto.runtime.devices import DeviceTensorCache

_MAX_MATRIX_POINTS = 256  # on a longer axis, an FFT is faster than a matrix product
_SUBJECT = "An encoder with a lattice"


class Lattice(nn.Module):
    """A uniform grid with the bounds of another grid, and the maps between the two.

    Args:
        grid: The original grid.
        shape: The number of lattice points on each axis.

    Attributes:
        grid: The lattice, as a `Grid`.
        shape: The lattice's shape.
    """

    def __init__(self, grid: Domain, shape: Sequence[int]) -> None:
        super().__init__()
        grid = require_grid(grid, _SUBJECT)
        axes = [_build_uniform_axis(axis, count) for axis, count in zip(grid.axes, shape, strict=True)]
        self.grid = Grid(axes, grid.fields)
        self.shape = self.grid.shape
        self._restrictions = [_build_resampler(fine, coarse) for fine, coarse in zip(grid.axes, axes, strict=True)]
        self._prolongations = [_build_resampler(coarse, fine) for fine, coarse in zip(grid.axes, axes, strict=True)]

    @classmethod
    def following_source(cls, context: Context, points_per_width: float) -> "Lattice":
        """Create a lattice that resolves the source's width, and that the declared shifts map onto itself.

        Args:
            context: The problem.
            points_per_width: The approximate resolution. The lattice is never finer than the grid.
        """
        folds = {shift.axis: shift.fold or 2 for shift in context.symmetries if isinstance(shift, Shift)}
        shape = []
        for name, axis in zip(context.grid.coordinates, require_grid(context.grid, _SUBJECT).axes, strict=True):
            target_count = points_per_width * axis.length / context.source.width
            # Small prime factors keep the FFT fast.
            multiple = math.lcm(2 ** max(2, int(target_count).bit_length() - 4), folds.get(name, 1))
            shape.append(min(multiple * max(1, round(target_count / multiple)), len(axis)))
        return cls(context.grid, shape)

    def forward(self, fields: Tensor) -> Tensor:
        """Restrict fields to the lattice. On periodic axes, this drops the modes that the lattice cannot resolve.

        Args:
            fields: Values (..., *shape) on the original grid.
        """
        return _apply_resamplers(self._restrictions, fields)

    def refine(self, fields: Tensor) -> Tensor:
        """Interpolate fields to the original grid.

        Args:
            fields: Values (..., *shape) on the lattice.
        """
        return _apply_resamplers(self._prolongations, fields)


def _build_uniform_axis(axis: Axis, count: int) -> Axis:
    if axis.periodic:
        return Axis.circle(count, axis.length, axis.points[0].item())
    return Axis(torch.linspace(axis.points[0], axis.points[-1], count, dtype=torch.float64), (axis.low, axis.high))


def _build_resampler(old: Axis, new: Axis) -> Callable[[Tensor, int], Tensor]:
    """Build the map from one axis's points to another's, as a function of the values and the dimension."""
    if old.is_spectral and new.is_spectral:
        if max(len(old), len(new)) > _MAX_MATRIX_POINTS:
            return partial(_resample_spectrum, count=len(new))
        matrix = _resample_spectrum(torch.eye(len(old), dtype=torch.float64), 0, len(new))
    else:
        matrix = old.interpolation(new.points)
    cached = DeviceTensorCache(matrix)
    return lambda fields, dim: along(cached.get_like(fields), fields, dim)


def _resample_spectrum(fields: Tensor, dim: int, count: int) -> Tensor:
    spectrum, coarse_count = torch.fft.rfft(fields.movedim(dim, -1), norm="forward"), min(count, fields.shape[dim])
    gains = fields.new_ones(coarse_count // 2 + 1)
    if coarse_count % 2 == 0 and count != fields.shape[dim]:  # the coarse Nyquist mode aliases two fine modes
        gains[-1] = 2 if count == coarse_count else 0.5
    return torch.fft.irfft(spectrum[..., : len(gains)] * gains, n=count, norm="forward").movedim(-1, dim)


def _apply_resamplers(resamplers: list[Callable[[Tensor, int], Tensor]], fields: Tensor) -> Tensor:
    for dim, resample in enumerate(resamplers, start=-len(resamplers)):
        fields = resample(fields, dim)
    return fields
