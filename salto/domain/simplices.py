"""The validated geometry and connectivity of triangles or tetrahedra."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from salto.errors import SaltoError

_MIN_RELATIVE_VOLUME = 1e-12  # of a cell, to its bounding box
_PLANARITY_TOLERANCE = 1e-9  # of the extent in z, to the largest extent


class Simplices:
    """Triangles in two dimensions or tetrahedra in three, as NumPy arrays.

    Attributes:
        points: The (nodes, dimension) coordinates.
        cells: The (cells, dimension + 1) node indices.
        is_used: Which nodes belong to a cell.
        low, high: The corners of the cells' bounding box.
        unit_points: The coordinates with that box mapped to the unit cube, which removes units and offsets.
        volumes: The area or volume of each cell.
        shape_gradients: The (cells, dimension + 1, dimension) gradients of the barycentric coordinates, in that cube.
        neighbors: The (interior facets, 2) indices of the cells that share each facet.
        boundary_facets: The (boundary facets, dimension) node indices of the facets that belong to one cell.
    """

    def __init__(self, points: ArrayLike, cells: ArrayLike) -> None:
        self.points, self.cells = _validate_arrays(points, cells)
        self.dimension = self.points.shape[1]
        self.is_used = np.bincount(self.cells.ravel(), minlength=len(self.points)) > 0
        self.low, self.high = self.points[self.is_used].min(0), self.points[self.is_used].max(0)
        self.extent = self.high - self.low
        self.unit_points = (self.points - self.low) / np.where(self.extent > 0, self.extent, 1)
        vertices = self.unit_points[self.cells]
        edges = vertices[:, 1:] - vertices[:, :1]
        determinants = np.abs(np.linalg.det(edges))
        is_degenerate = determinants <= _MIN_RELATIVE_VOLUME * np.ptp(vertices, axis=1).prod(1)
        if is_degenerate.any():
            index = is_degenerate.argmax()
            raise SaltoError(
                f"Cell {index}, with nodes {self.cells[index].tolist()}, has zero "
                f"{'area' if self.dimension == 2 else 'volume'} ({is_degenerate.sum()} of {len(self.cells)} cells are "
                "degenerate). Remove those cells, or correct their nodes.",
                "cells",
            )
        self.volumes = determinants * self.extent.prod() / math.factorial(self.dimension)
        gradients = np.linalg.inv(edges).mT
        self.shape_gradients = np.concatenate([-gradients.sum(1, keepdims=True), gradients], axis=1)
        self.neighbors, self.boundary_facets = self._match_facets()

    def _match_facets(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Pair the cells that share a facet, and raise `SaltoError` if two lie on the same side of it."""
        size = self.dimension + 1
        facets = np.sort(self.cells[:, [np.delete(np.arange(size), vertex) for vertex in range(size)]], axis=2)
        facets = facets.reshape(-1, self.dimension)  # facet i is opposite vertex i of the flattened cells
        order = np.lexsort(facets.T)
        is_shared = (np.diff(facets[order], axis=0) == 0).all(1)
        pairs = np.stack([order[:-1][is_shared], order[1:][is_shared]], axis=1)
        use_counts = np.bincount(pairs.ravel(), minlength=len(facets))
        normals = self.shape_gradients.reshape(-1, self.dimension)
        overlaps = ((normals[pairs[:, 0]] * normals[pairs[:, 1]]).sum(1) > 0) | (use_counts[pairs[:, 0]] > 1)
        if overlaps.any():
            raise SaltoError(
                f"Cells overlap at the facet with nodes {facets[pairs[overlaps.argmax(), 0]].tolist()}. Remove "
                "repeated cells, and check that `cells` holds zero-based indices into the rows of `points`.",
                "cells",
            )
        return pairs // size, facets[use_counts == 0]


def _convert_matrix(values: ArrayLike, name: str, column_counts: tuple[int, int], hint: str) -> NDArray[np.float64]:
    try:
        matrix = np.asarray(values).astype(np.float64, order="C", casting="same_kind")
    except (TypeError, ValueError, RuntimeError) as error:
        raise SaltoError(f"`{name}` must be a rectangular array of real numbers on the CPU. {hint}", name) from error
    if matrix.ndim != 2 or matrix.shape[1] not in column_counts or not len(matrix):
        is_transposed = matrix.ndim == 2 and len(matrix) in column_counts
        raise SaltoError(f"`{name}` has shape {matrix.shape}. {hint}{' Transpose it.' * is_transposed}", name)
    if not (is_finite := np.isfinite(matrix).all(1)).all():
        raise SaltoError(f"Row {is_finite.argmin()} of `{name}` is not finite: {matrix[is_finite.argmin()]}.", name)
    return matrix


def _validate_arrays(points: ArrayLike, cells: ArrayLike) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Return copies of the arrays, without the z column of planar triangles."""
    coordinates = _convert_matrix(points, "points", (2, 3), "It needs one row of 2 or 3 coordinates for each node.")
    hint = "It needs one row for each cell, with the 3 nodes of a triangle or the 4 of a tetrahedron."
    values, node_count = _convert_matrix(cells, "cells", (3, 4), hint), len(coordinates)
    if values.min() == 1 and values.max() == node_count:
        raise SaltoError(f"`cells` holds one-based indices, from 1 to {node_count}. Subtract 1 from them.", "cells")
    if (is_invalid := ((values < 0) | (values >= node_count) | (values % 1 != 0)).any(1)).any():
        nodes = ", ".join(f"{value:.15g}" for value in values[is_invalid.argmax()])
        raise SaltoError(
            f"Cell {is_invalid.argmax()} has nodes [{nodes}], but indices must be integers from 0 to {node_count - 1}.",
            "cells",
        )
    indices = values.astype(np.int64)
    if indices.shape[1] == 4 and coordinates.shape[1] == 2:
        raise SaltoError("Cells of 4 nodes in two dimensions are quadrilaterals. Split each into 2 triangles.", "cells")
    if indices.shape[1] == 3 and coordinates.shape[1] == 3:
        extent = np.ptp(coordinates[indices.ravel()], axis=0)
        if extent[2] > _PLANARITY_TOLERANCE * extent.max():
            raise SaltoError(
                f"Triangles must lie in a plane of constant z, but z varies by {extent[2]:g}. For a planar mesh, give "
                "Mesh the two columns of `points` that span the plane. For a volume, give it tetrahedra.",
                "points",
            )
        coordinates = coordinates[:, :2].copy()
    return coordinates, indices
