"""Sparse gradient matrices on a mesh, which are exact for linear fields.

Each has the shape (dimension * count, count), with all the rows of one coordinate together.
"""

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array, vstack

from salto.domain.simplices import Simplices

_MIN_EIGENVALUE_RATIO = 0.03  # of the normal equations, below which a cell's stencil grows
_MAX_STENCIL_RINGS = 4


def build_nodal_gradient(simplices: Simplices) -> csr_array:
    """Average the gradients of the P1 interpolant over the cells around each node, weighted by their volumes."""
    cells, shape = simplices.cells, (len(simplices.cells), len(simplices.points))
    structure = cells.ravel(), np.arange(0, cells.size + 1, cells.shape[1])
    volumes = csr_array((simplices.volumes.repeat(cells.shape[1]), *structure), shape=shape).T
    average = diags_array(1 / np.where(simplices.is_used, volumes.sum(1), 1)) @ volumes
    components = np.moveaxis(simplices.shape_gradients / simplices.extent, 2, 0)
    return vstack([average @ csr_array((each.ravel(), *structure), shape=shape) for each in components], format="csr")


def build_cell_gradient(simplices: Simplices) -> csr_array:
    """Fit a plane through each cell's value to those of its neighbors, by weighted least squares.

    The fit uses the cell's barycentric coordinates, so stretching the mesh does not change its conditioning.
    """
    count, dimension = len(simplices.cells), simplices.dimension
    centroids, frames = simplices.unit_points[simplices.cells].mean(1), simplices.shape_gradients[:, 1:]
    adjacency = csr_array((np.ones(len(simplices.neighbors)), simplices.neighbors.T), shape=(count, count))
    stencils = adjacency = adjacency + adjacency.T + eye_array(count)
    for _ in range(_MAX_STENCIL_RINGS):
        rows, columns = (stencils - diags_array(stencils.diagonal())).nonzero()
        offsets = np.einsum("pij,pj->pi", frames[rows], centroids[columns] - centroids[rows])
        weighted = offsets / (offsets**2).sum(1, keepdims=True)
        normal_matrices = np.zeros((count, dimension, dimension))
        np.add.at(normal_matrices, rows, weighted[:, :, None] * offsets[:, None])
        eigenvalues = np.linalg.eigvalsh(normal_matrices)
        is_deficient = eigenvalues[:, 0] <= _MIN_EIGENVALUE_RATIO * eigenvalues[:, -1]
        if not is_deficient.any():
            break
        stencils = stencils + diags_array(is_deficient.astype(float)) @ stencils @ adjacency
    solutions = frames.mT @ np.linalg.pinv(normal_matrices, rcond=1e-10, hermitian=True)
    entries = np.einsum("pij,pj->pi", solutions[rows], weighted) / simplices.extent
    components = [csr_array((each, (rows, columns)), shape=(count, count)) for each in entries.T]
    return vstack([each - diags_array(each.sum(1)) for each in components], format="csr")
