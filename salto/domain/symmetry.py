"""Symmetries that a system or an encoder can declare."""

from dataclasses import dataclass

import torch
from torch import Tensor

from salto.domain.domain import Domain
from salto.domain.grid import require_grid
from salto.domain.interpolation import along, compute_fourier_weights


@dataclass(frozen=True)
class Shift:
    """Translation along a periodic axis.

    Args:
        axis: The name of the coordinate.
        fold: If given, the symmetry holds only for multiples of 1/`fold` of the period. By default, for any distance.
    """

    axis: str
    fold: int | None = None

    def apply(self, fields: Tensor, grid: Domain) -> Tensor:
        """Translate by 1/`fold` of the period, or by half of it, rounded to whole cells.

        Args:
            fields: Values (..., *shape) on `grid`, or on a coarser lattice with the same bounds.
            grid: The system's grid.
        """
        grid = require_grid(grid, "A Shift")
        dim = grid.coordinates.index(self.axis) - len(grid.axes)
        size, grid_size = fields.shape[dim], grid.shape[dim]
        cell_count = round(grid_size / (self.fold or 2))  # a solver is exactly equivariant to whole cells
        if cell_count * size % grid_size == 0:
            return fields.roll(cell_count * size // grid_size, dim)
        fractions = torch.arange(size).to(fields) / size - cell_count / grid_size
        return along(compute_fourier_weights(size, fractions), fields, dim)


@dataclass(frozen=True)
class Reflection:
    """Simultaneous reversal of axes: a periodic axis about its first point, and any other about its midpoint.

    Args:
        axes: The names of the coordinates.
    """

    axes: tuple[str, ...]

    def apply(self, fields: Tensor, grid: Domain) -> Tensor:
        """Reflect fields.

        Args:
            fields: Values (..., *shape) on `grid`, or on a coarser lattice with the same bounds.
            grid: The system's grid.
        """
        grid = require_grid(grid, "A Reflection")
        for name in self.axes:
            index = grid.coordinates.index(name)
            dim = index - len(grid.axes)
            fields = fields.flip(dim).roll(int(grid.axes[index].periodic), dim)
        return fields


Symmetry = Shift | Reflection
