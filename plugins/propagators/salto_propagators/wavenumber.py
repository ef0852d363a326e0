"""A propagator for systems with shift symmetry."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from salto import Context, Encoder, Propagator, SaltoError, Wavenumbers, shift_folds
from salto_propagators import ridge

_ERROR_RANK = 16  # principal components of each block's residuals that enter the leave-one-out error
_BATCH_SIZE = 50


class Wavenumber(Propagator):
    """Block-diagonal ridge regression in Fourier space.

    A linear map that commutes with the declared shifts couples only wavenumbers within one block: a single
    wavenumber for a continuous shift, or those that are congruent modulo `fold`. Each block gets its own ridge
    regression, with a penalty selected by leave-one-out cross-validation. It has no settings.

    Args:
        context: The problem that the model is trained for.
    """

    weights: Tensor

    def __init__(self, context: Context) -> None:
        super().__init__()
        if not shift_folds(context.grid, context.symmetries):
            raise SaltoError(
                "The wavenumber propagator needs a system that declares a Shift along an evenly spaced periodic "
                "axis. Use the propagator 'low-rank' or 'dense'."
            )
        self.context = context
        self._block_cache: dict[Sequence[int], list[Wavenumbers]] = {}
        self.register_buffer("weights", torch.zeros(0))

    def check(self, encoder: Encoder) -> None:
        if not encoder.spatial:
            raise SaltoError(
                "The wavenumber propagator needs observables that are fields, and this encoder's are not. "
                "Use the propagator 'low-rank' or 'dense'."
            )

    def fit(self, observables: Tensor, residuals: Tensor) -> Tensor:
        regression = ridge.RidgeRegression(self._split_observables(observables))
        outputs = self._split_residuals(residuals, observables)
        penalty = regression.select_penalty(ridge.compress_outputs(outputs, _ERROR_RANK))
        solution = regression.compute_solution_operator(penalty)
        self.weights = torch.view_as_real(solution @ ridge.to_double_precision(outputs)).to(residuals)
        # The blocks hold only part of the spectrum, so they give only the excess of the held-out error.
        outputs = ridge.to_double_precision(outputs)
        held_out = regression.compute_leave_one_out_errors(outputs, penalty).sum(0)
        fitted = (regression.inputs @ (solution @ outputs) - outputs).abs().square().sum((0, 2))
        batches = zip(observables.split(_BATCH_SIZE), residuals.split(_BATCH_SIZE), strict=True)
        errors = torch.cat([(self(inputs) - targets).flatten(1).norm(dim=1) for inputs, targets in batches])
        return (errors.square() + 2 * (held_out - fitted).clamp(min=0)).sqrt()

    def forward(self, observables: Tensor) -> Tensor:
        blocks = self._split_observables(observables) @ torch.view_as_complex(self.weights)
        residuals = self._get_blocks(observables.shape[2:])[1].merge(blocks)
        return residuals.unflatten(1, (-1, len(self.context.grid.fields)))

    def objective(self, observables: Tensor, residuals: Tensor) -> Callable[[Tensor], Tensor]:
        outputs = ridge.compress_outputs(self._split_residuals(residuals, observables), _ERROR_RANK)
        return ridge.build_objective(self._split_observables, outputs)

    def _split_observables(self, observables: Tensor) -> Tensor:
        return self._get_blocks(observables.shape[2:])[0].split(observables)

    def _split_residuals(self, residuals: Tensor, observables: Tensor) -> Tensor:
        return self._get_blocks(observables.shape[2:])[1].split(residuals.flatten(1, 2))

    def _get_blocks(self, lattice_shape: Sequence[int]) -> list[Wavenumbers]:
        """Return the matching block structures of the observables and of the residuals."""
        if lattice_shape not in self._block_cache:
            grid, symmetries = self.context.grid, self.context.symmetries
            shapes = (lattice_shape, grid.state_shape[1:])
            self._block_cache[lattice_shape] = [Wavenumbers(grid, symmetries, shape, lattice_shape) for shape in shapes]
        return self._block_cache[lattice_shape]
