"""Propagators that need no symmetry."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from salto import Context, Propagator, SaltoError, quantize
from salto_propagators import ridge

_DEFAULT_MODE_ELEMENTS = 2**25  # 128 MB of float32, which limits the default rank
_ROUNDING_SHARE, _TRUNCATION_SHARE = 0.36, 0.25  # of the held-out error
# With few trajectories, the factors are small and the error is large, so compression would cost more than it saves.
_FEW_TRAJECTORIES, _FEW_TRAJECTORIES_SHARE = 64, 0.1


class Dense(Propagator):
    """Ridge regression from all observables to all residuals.

    The matrix `W` minimizes `|Z W - R|² + λ |W|²` over the training observables `Z` and residuals `R`, with `λ`
    selected by leave-one-out cross-validation. Its rank is at most the number of trajectories, so it is stored
    as the product of two thin factors. It has no settings.

    Args:
        context: The problem that the model is trained for.
    """

    weights: Tensor
    modes: Tensor
    truncation_share = 0.0  # of the held-out error, within which trailing modes are dropped

    def __init__(self, context: Context) -> None:
        super().__init__()
        self.state_shape = context.grid.state_shape
        self.rank = context.trajectories
        context.require_memory(64 * context.trajectories**2, "A dense fit", "Reduce the number of trajectories.")
        self.register_buffer("weights", torch.zeros(0))
        self.register_buffer("modes", torch.zeros(0))

    def fit(self, observables: Tensor, residuals: Tensor) -> Tensor:
        regression, outputs = ridge.RidgeRegression(_flatten_observables(observables)), _compress_residuals(residuals)
        penalty = regression.select_penalty(ridge.sketch_outputs(outputs))
        errors = regression.compute_leave_one_out_errors(outputs, penalty)[0].sqrt()
        solution, inputs = regression.compute_solution_operator(penalty)[0], regression.inputs[0]
        # Projecting the samples onto the left singular vectors of the fitted values keeps both factors well scaled.
        fitted = inputs @ solution @ outputs[0]
        energies, vectors = (each.flip(-1) for each in torch.linalg.eigh(fitted @ fitted.T))
        truncations = (vectors.square() * energies.clamp(min=0)).flip(1).cumsum(1).flip(1).sqrt()
        typical_error = errors.quantile(0.3) * (1 if len(errors) > _FEW_TRAJECTORIES else _FEW_TRAJECTORIES_SHARE)
        rank = min(self.rank, max(1, int((truncations.median(0).values > self.truncation_share * typical_error).sum())))
        weights, modes = solution @ vectors[:, :rank], vectors[:, :rank].T.to(residuals) @ residuals.flatten(1)
        # Each factor is rounded so that it adds a small share of the error to a typical prediction.
        tolerance = _ROUNDING_SHARE * typical_error / inputs.norm(dim=1).quantile(0.9)
        self.weights = quantize(weights, tolerance / (rank**0.5 * modes.norm(dim=1))).to(residuals)
        coefficient_norm = vectors[:, :rank].norm(dim=1).median()
        self.modes = quantize(modes, _ROUNDING_SHARE * typical_error / (coefficient_norm * modes.shape[1] ** 0.5))
        return errors.hypot(truncations[:, rank]) if rank < len(errors) else errors

    def forward(self, observables: Tensor) -> Tensor:
        return (observables.flatten(1) @ self.weights @ self.modes).unflatten(1, (-1, *self.state_shape))

    def objective(self, observables: Tensor, residuals: Tensor) -> Callable[[Tensor], Tensor]:
        return ridge.build_objective(_flatten_observables, _compress_residuals(residuals))


class LowRank(Dense):
    """Reduced-rank ridge regression: the `Dense` fit, truncated to the leading singular vectors of its predictions.

    Args:
        context: The problem that the model is trained for.
        rank: The number of modes to keep. With 0, it is as many as reduce the held-out error, within 128 MB.
    """

    def __init__(self, context: Context, rank: int = 0) -> None:
        super().__init__(context)
        if rank < 0:
            raise SaltoError(f"The setting propagator.rank must be zero or positive, not {rank}.")
        self.rank = rank or max(8, _DEFAULT_MODE_ELEMENTS // (context.steps * math.prod(self.state_shape)))
        self.truncation_share = 0 if rank else _TRUNCATION_SHARE


def _flatten_observables(observables: Tensor) -> Tensor:
    return observables.flatten(1)[None]


def _compress_residuals(residuals: Tensor) -> Tensor:
    return ridge.compress_outputs(residuals.flatten(1)[None], len(residuals))
