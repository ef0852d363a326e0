"""An unstructured domain of triangles or tetrahedra."""

import hashlib
import math
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.sparse import eye_array
from torch import Tensor

from salto.domain.domain import COORDINATES, Domain
from salto.domain.locator import CellLocator
from salto.domain.mesh_file import read_mesh_arrays
from salto.domain.mesh_gradients import build_cell_gradient, build_nodal_gradient
from salto.domain.simplices import Simplices
from salto.domain.smoothing import build_smoothing_factors, validate_smoothing_length
from salto.domain.sparse import SparseOperator
from salto.errors import SaltoError
from salto.runtime.devices import DeviceTensorCache

_MAX_CACHED_LENGTHS = 16


class Mesh(Domain):
    """A `Domain` of triangles or tetrahedra, which may be non-convex and have holes.

    A state has the shape (fields, count), in the order of the rows of `points`, or of `cells` for cell values. A node
    that belongs to no cell keeps its entry in the state, and `inside` is false there.

    Args:
        points: The (nodes, 2 or 3) coordinates. Triangles may have a third column if it is constant.
        cells: The (cells, 3 or 4) zero-based node indices, in either orientation.
        fields: The name of each field.
        location: `nodes` for values at the nodes, which are interpolated linearly in each cell. `cells` for values at
            the centroids, which are extended through each cell with a least-squares gradient.

    Attributes:
        points: The coordinates of the nodes, as a float64 CPU tensor.
        cells: The node indices of the cells, as an int64 CPU tensor.
        location: `nodes` or `cells`.
    """

    def __init__(
        self,
        points: ArrayLike,
        cells: ArrayLike,
        fields: Sequence[str] = ("u",),
        *,
        location: Literal["nodes", "cells"] = "nodes",
    ) -> None:
        if location not in ("nodes", "cells"):
            raise SaltoError(f"A mesh's location must be 'nodes' or 'cells', not {location!r}.", "location")
        self.fields = (fields,) if isinstance(fields, str) else tuple(fields)
        if not self.fields or len(set(self.fields)) < len(self.fields):
            raise SaltoError(f"A mesh's fields must be one or more distinct names, not {fields!r}.", "fields")
        self._simplices = simplices = Simplices(points, cells)
        self.points, self.cells = torch.from_numpy(simplices.points), torch.from_numpy(simplices.cells)
        self.location = location
        if location == "nodes":
            shares = simplices.volumes.repeat(simplices.dimension + 1) / (simplices.dimension + 1)
            self._positions = simplices.points
            self._weights = np.bincount(simplices.cells.ravel(), shares, len(simplices.points))
        else:
            self._positions, self._weights = simplices.points[simplices.cells].mean(1), simplices.volumes
        self.coordinates = COORDINATES[: simplices.dimension]
        self.state_shape = (len(self.fields), len(self._positions))
        self.bounds = tuple(zip(simplices.low.tolist(), simplices.high.tolist(), strict=True))
        self.inside = torch.from_numpy(self._weights > 0)
        self._fills_bounds = math.isclose(simplices.volumes.sum(), simplices.extent.prod(), rel_tol=1e-12)
        self._locator, self._cells = CellLocator(simplices), DeviceTensorCache(self.cells)
        self._smoothers: dict[float, list[SparseOperator]] = {}

    @classmethod
    def read(
        cls,
        path: str | Path,
        fields: Sequence[str] = ("u",),
        *,
        location: Literal["nodes", "cells"] = "nodes",
        file_format: str | None = None,
    ) -> Self:
        """Read a mesh in any format that meshio supports, keeping the file's order of nodes and cells.

        Cells of lower dimension, which mark boundaries, and repetitions of a cell are ignored.

        Args:
            path: The file, such as `harbor.msh` or `harbor.vtu`.
            fields: The name of each field.
            location: `nodes` or `cells`, as for `Mesh`.
            file_format: The name of a meshio format. By default, the file's extension selects it.
        """
        try:
            return cls(*read_mesh_arrays(Path(path), file_format), fields, location=location)
        except SaltoError as error:
            raise SaltoError(f"{path}: {error}", error.parameter) from error.__cause__

    @property
    def weights(self) -> Tensor:
        return torch.tensor(self._weights)

    @property
    def fills_bounds(self) -> bool:
        return self._fills_bounds

    @property
    def boundary_facets(self) -> Tensor:
        """The node indices (count, coordinates) of the edges or triangles on the boundary, including that of holes."""
        return torch.from_numpy(self._simplices.boundary_facets)

    def mesh(self) -> tuple[Tensor, ...]:
        return tuple(torch.tensor(values) for values in self._positions.T)

    def get_metadata(self) -> object:
        simplices, cells = self._simplices, np.sort(self._simplices.cells, axis=1)
        cells = cells[np.lexsort(cells.T)] if self.location == "nodes" else cells
        # The irrational offset keeps regular coordinates away from the steps, so that rounding errors have no effect.
        quantized = np.floor(1e6 * simplices.unit_points[simplices.is_used] + 1 / math.pi)
        digest = hashlib.sha256(quantized.astype("<i8").tobytes() + cells.astype("<i8").tobytes())
        return {
            "nodes": len(self.points),
            "cells": len(self.cells),
            "location": self.location,
            "bounds": [[float(f"{value:.12g}") for value in pair] for pair in self.bounds],
            "digest": digest.hexdigest()[:16],
        }

    def contains(self, positions: Tensor) -> Tensor:
        return self._locator.contains(positions)

    def build_interpolation_matrix(self, positions: Tensor) -> Tensor:
        matrix = positions.new_zeros(len(positions), self.state_shape[1])
        cells, coordinates = self._locator.locate(positions)
        if self.location == "nodes":
            return matrix.scatter_(1, self._cells.get(positions.device)[cells], coordinates.to(matrix))
        selection = matrix.scatter_(1, cells[:, None], 1.0)
        offsets = self._compute_centroid_offsets(positions, cells)
        return selection + self._gradient.transposed((offsets[:, :, None] * selection[:, None]).flatten(1))

    def interpolate_values(self, values: Tensor, positions: Tensor) -> Tensor:
        """Return the values (..., count) that `build_interpolation_matrix` gives, without forming the matrix.

        Args:
            values: Fields of shape (..., points).
            positions: A (count, coordinates) tensor of positions that the mesh contains, on the device of `values`.
        """
        cells, coordinates = self._locator.locate(positions)
        if self.location == "nodes":
            return (values[..., self._cells.get(values.device)[cells]] * coordinates.to(values)).sum(-1)
        offsets = self._compute_centroid_offsets(positions, cells).to(values)
        return values[..., cells] + (self.compute_gradient(values)[..., cells] * offsets.T).sum(-2)

    def compute_gradient(self, values: Tensor) -> Tensor:
        return self._gradient(values).unflatten(-1, (len(self.coordinates), -1))

    def smooth_values(self, values: Tensor, length: float) -> Tensor:
        validate_smoothing_length(length)
        if length not in self._smoothers:
            if len(self._smoothers) == _MAX_CACHED_LENGTHS:
                del self._smoothers[next(iter(self._smoothers))]
            self._smoothers[length] = self._build_smoother(length)
        for operator in self._smoothers[length]:
            values = operator(values)
        return values

    @cached_property
    def _gradient(self) -> SparseOperator:
        build_gradient = build_nodal_gradient if self.location == "nodes" else build_cell_gradient
        return SparseOperator(build_gradient(self._simplices))

    def _compute_centroid_offsets(self, positions: Tensor, cells: Tensor) -> Tensor:
        centroids = torch.from_numpy(self._positions)[cells.cpu()].to(positions.device)
        return (positions.double() - centroids).to(positions)

    def _build_smoother(self, length: float) -> list[SparseOperator]:
        is_used = self._weights > 0
        selection = eye_array(len(is_used), format="csr")[is_used]
        factors = [selection @ selection.T]
        if length:
            factors = build_smoothing_factors(self._positions[is_used], self._weights[is_used], length)
        factors[0] = factors[0] @ selection
        factors[-1] = selection.T @ factors[-1]
        return [SparseOperator(factor) for factor in factors]
