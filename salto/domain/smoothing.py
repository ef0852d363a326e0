"""Gaussian smoothing of values on scattered points."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, diags_array, vstack
from scipy.spatial import KDTree

from salto.errors import SaltoError

_KERNEL_RADIUS = 3.6  # in standard deviations
_MAX_DIRECT_NEIGHBORS = {2: 48, 3: 128}  # by dimension: about the cost of two passes through the centers
_BLOCK_SIZE = 2**14


def validate_smoothing_length(length: float) -> None:
    if not 0 <= length < math.inf:
        raise SaltoError(f"The smoothing length must be finite and zero or positive, not {length}.", "length")


def build_smoothing_factors(
    points: NDArray[np.float64], weights: NDArray[np.float64], length: float
) -> list[csr_array]:
    """Build matrices that, applied in order, give a Gaussian average of standard deviation `length`.

    A wide kernel is split into two of half the variance, through centers about `length` apart, so the number of entries
    for each point does not grow with `length`. `weights` are positive quadrature weights.
    """
    points = (points - points.min(0)) / length
    probes = points[np.random.default_rng(0).integers(len(points), size=256)]
    neighbor_count = KDTree(probes).count_neighbors(KDTree(points), _KERNEL_RADIUS) / len(probes)
    if neighbor_count <= _MAX_DIRECT_NEIGHBORS[points.shape[1]]:
        return [_normalize_rows(_build_kernel(points, points), weights)]
    voxel_index = np.unique(np.floor(points), axis=0, return_inverse=True)[1]
    volumes = np.bincount(voxel_index, weights)
    centers = np.stack([np.bincount(voxel_index, weights * values) / volumes for values in points.T], axis=1)
    kernel = _build_kernel(math.sqrt(2) * points, math.sqrt(2) * centers)
    return [_normalize_rows(kernel.T, weights), _normalize_rows(kernel, volumes)]


def _build_kernel(targets: NDArray[np.float64], sources: NDArray[np.float64]) -> csr_array:
    """Build the truncated (targets, sources) Gaussian kernel of unit standard deviation."""
    tree, blocks = KDTree(sources), []
    for block in np.array_split(targets, math.ceil(len(targets) / _BLOCK_SIZE)):
        pairs = KDTree(block).sparse_distance_matrix(tree, _KERNEL_RADIUS, output_type="ndarray")
        indices = pairs["i"].astype(np.int32), pairs["j"].astype(np.int32)
        blocks.append(csr_array((np.exp(-0.5 * pairs["v"] ** 2), indices), shape=(len(block), len(sources))))
    return vstack(blocks, format="csr")


def _normalize_rows(kernel: csr_array, weights: NDArray[np.float64]) -> csr_array:
    return csr_array(diags_array(1 / (kernel @ weights)) @ kernel @ diags_array(weights))
