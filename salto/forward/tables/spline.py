"""B-splines on an even lattice in several dimensions, evaluated by one gather."""

from collections.abc import Callable

import torch
from scipy.linalg import solveh_banded
from torch import Tensor

# By degree. Rows are the powers of the position within a cell, and columns the B-splines that are nonzero there.
_BASIS_MATRICES = {
    2: torch.tensor([[1, 1, 0], [-2, 2, 0], [1, -2, 1]], dtype=torch.float64) / 2,
    3: torch.tensor([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]], dtype=torch.float64) / 6,
}
_SAMPLES_PER_CELL = 4
_CELLS_PER_BATCH = 256


def fit_spline(function: Callable[[Tensor], Tensor], cell_count: int, degree: int) -> Tensor:
    """Least-squares coefficients (cells + degree, outputs) of a function on the unit interval."""
    fractions = (torch.arange(_SAMPLES_PER_CELL, dtype=torch.float64) + 0.5) / _SAMPLES_PER_CELL
    block = torch.linalg.vander(fractions, N=degree + 1) @ _BASIS_MATRICES[degree]
    points = (torch.arange(cell_count)[:, None] + fractions) / cell_count
    moments = torch.cat(
        [block.T @ function(part.flatten()).unflatten(0, part.shape) for part in points.split(_CELLS_PER_BATCH)]
    )
    # The normal equations are banded, since a cell involves only degree + 1 coefficients.
    gram, bands = block.T @ block, block.new_zeros(degree + 1, cell_count + degree)
    right_side = block.new_zeros(cell_count + degree, moments.shape[-1])
    for tap in range(degree + 1):
        right_side[tap : tap + cell_count] += moments[:, tap]
        bands[: degree + 1 - tap, tap : tap + cell_count] += gram[tap:, tap, None]
    return torch.from_numpy(solveh_banded(bands.numpy(), right_side.numpy(), lower=True))


class Spline:
    """A vector-valued function on the unit cube, from coefficients (cells + degree, ..., outputs)."""

    def __init__(self, coefficients: Tensor, degree: int) -> None:
        self._rows = coefficients.flatten(0, -2).contiguous()
        sizes, device = coefficients.shape[:-1], coefficients.device
        index = torch.arange(len(self._rows), dtype=torch.int32, device=device).view(sizes)
        self._cell_counts = torch.tensor(sizes, dtype=torch.float64, device=device)[:, None] - degree
        self._strides = self._cell_counts.new_tensor(index.stride())
        self._taps = index[(slice(degree + 1),) * len(sizes)].flatten()
        self._basis = _BASIS_MATRICES[degree].T.to(device, torch.float32)

    def __call__(self, coordinates: Tensor) -> Tensor:
        """The values (batch, outputs) at points (dimensions, batch)."""
        position = coordinates * self._cell_counts
        cell = position.floor().clamp(min=0).minimum(self._cell_counts - 1)
        fractions = (position - cell).float()
        powers = [torch.ones_like(fractions), fractions]
        while len(powers) < len(self._basis):
            powers.append(powers[-1] * fractions)
        # With the batch last, the outer products run over long contiguous rows.
        weights, *others = (self._basis @ torch.stack(powers).flatten(1)).unflatten(1, fractions.shape).unbind(1)
        for taps in others:
            weights = (weights[:, None] * taps).flatten(0, 1)
        rows, weights = (self._strides @ cell).int()[:, None] + self._taps, weights.T.contiguous().to(self._rows)
        return torch.nn.functional.embedding_bag(rows, self._rows, per_sample_weights=weights, mode="sum")
