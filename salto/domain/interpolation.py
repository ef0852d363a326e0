"""One-dimensional interpolation weights, for space, time and source parameters."""

import math

import torch
from torch import Tensor

TIME_STENCIL_SIZE = 8


def compute_fourier_weights(count: int, fractions: Tensor) -> Tensor:
    """Compute the weights (targets, count) of the trigonometric interpolant through uniformly spaced points.

    `fractions` are the distances of the targets from the first point, in periods.
    """
    modes = torch.arange(count // 2 + 1, dtype=fractions.dtype, device=fractions.device)
    return torch.fft.irfft(torch.exp(-2j * math.pi * fractions[:, None] * modes), n=count)


def compute_lagrange_weights(points: Tensor, targets: Tensor, stencil_size: int) -> Tensor:
    """Compute the weights (targets, points) of the polynomial through the `stencil_size` points around each target."""
    size = min(stencil_size, len(points))
    first = (torch.searchsorted(points, targets.contiguous()) - size // 2).clamp(0, len(points) - size)
    indices = first[:, None] + torch.arange(size, device=points.device)
    nodes = points[indices]
    diagonal = torch.eye(size, dtype=torch.bool, device=points.device)
    denominators = (nodes[:, :, None] - nodes[:, None, :]).masked_fill(diagonal, 1)
    factors = ((targets[:, None] - nodes)[:, None, :] / denominators).masked_fill(diagonal, 1)
    return points.new_zeros(len(targets), len(points)).scatter(1, indices, factors.prod(-1))


def along(matrix: Tensor, values: Tensor, dim: int) -> Tensor:
    """Apply a matrix along one dimension of a tensor.

    Args:
        matrix: A (new size, old size) matrix.
        values: A tensor of the old size in dimension `dim`.
        dim: The dimension to transform.
    """
    return (values.movedim(dim, -1) @ matrix.mT).movedim(-1, dim)
