"""The reduced basis that needs neither symmetry nor periodicity."""

from collections.abc import Callable

import torch
from torch import Tensor

from salto import Context, quantize
from salto_encoders.cascade.basis import LinearMap, ReducedBasis

_POINTS_PER_MODE = 1.6
_ROUNDING_SHARE = 0.6


class ModalBasis(ReducedBasis):
    """The leading principal components of the trajectories (proper orthogonal decomposition).

    The term is hyper-reduced: it is evaluated at `_POINTS_PER_MODE` points per mode, and its coordinates are
    regressed on those values.
    """

    modes: Tensor
    tangents: Tensor
    filtered: Tensor  # the factors of each mode at the evaluation points
    injection: Tensor  # the least-squares map from the term at the evaluation points to coordinates

    def __init__(self, context: Context, rank: int, tolerance: float) -> None:
        super().__init__()
        self.context = context
        self.tolerance = tolerance
        self.grid = context.grid
        self._rounding_error = 0.0
        self.rank = rank * len(self.grid.fields)
        for name in ("modes", "tangents", "filtered", "injection"):
            self.register_buffer(name, torch.zeros(0))

    def fit(self, snapshots: Tensor, step_count: int) -> None:
        matrix = snapshots.flatten(1)
        _, singular_values, vectors = torch.svd_lowrank(matrix, q=min(self.rank + 16, *matrix.shape), niter=3)
        truncation_errors = singular_values.square().flip(0).cumsum(0).flip(0).sqrt()
        rank = min(self.rank, int((truncation_errors > self.tolerance * truncation_errors[0]).sum()))
        # Rounding adds a fraction of the error that truncation has already caused.
        omitted = truncation_errors[min(rank, len(truncation_errors) - 1)] / truncation_errors[0]
        self._rounding_error = _ROUNDING_SHARE * float(omitted.clamp(self.tolerance, 0.01))
        self.modes = quantize(vectors.T[:rank].contiguous(), self._rounding_error / matrix.shape[1] ** 0.5)
        fields = self.modes.unflatten(1, self.grid.state_shape)
        tangents = (self.project(self.context.tangent(fields, step)) for step in range(step_count))
        self.tangents = quantize(torch.stack(list(tangents)), self._rounding_error / (rank * self.context.steps) ** 0.5)

    def resample(self, fields: Tensor) -> Tensor:
        return fields

    def project(self, fields: Tensor) -> Tensor:
        return fields.flatten(1) @ self.modes.T

    def reconstruct(self, coordinates: Tensor) -> Tensor:
        return (coordinates @ self.modes).unflatten(1, self.grid.state_shape)

    def apply_tangent(self, coordinates: Tensor, step: int) -> Tensor:
        return coordinates @ self.tangents[min(step, len(self.tangents) - 1)]

    def precompute_operators(self, apply_filters: LinearMap, sample_term: Callable[[], Tensor]) -> Tensor:
        snapshots = sample_term()
        indices = _select_pivot_columns(snapshots.flatten(0, 1), round(_POINTS_PER_MODE * len(self.modes)))
        sampled = snapshots[:, :, indices].flatten(1).double()
        gram = sampled.T @ sampled
        gram.diagonal().add_(1e-8 * gram.diagonal().mean() + 1e-200)
        injection = torch.linalg.solve(gram, sampled.T @ self.project(snapshots).double()).float()
        filtered = apply_filters(self.modes.unflatten(1, self.grid.state_shape))[:, :, indices].contiguous()
        self.injection = quantize(injection, self._rounding_error / len(self.modes) ** 0.5)
        self.filtered = quantize(filtered, self._rounding_error * filtered[:16].square().mean((0, 2))[:, None].sqrt())
        return indices

    def compute_factors(self, coordinates: Tensor) -> Tensor:
        return (coordinates @ self.filtered.flatten(1)).unflatten(1, self.filtered.shape[1:])

    def project_term(self, values: Tensor) -> Tensor:
        return values.flatten(1) @ self.injection

    def encode_term(self, values: Tensor, coordinates: Tensor) -> Tensor:
        return self.encode_coordinates(coordinates)

    def encode_coordinates(self, coordinates: Tensor) -> Tensor:
        return coordinates[:, None]

    def decode_term(self, observables: Tensor) -> Tensor:
        return observables[:, 0]


def _select_pivot_columns(snapshots: Tensor, count: int) -> Tensor:
    """Return the first `count` pivots of a pivoted Cholesky factorization of `snapshots.T @ snapshots`."""
    count = min(count, *snapshots.shape)
    residual_variances = snapshots.square().sum(0)
    floor = 1e-6 * residual_variances.max() + 1e-30
    factor, indices = snapshots.new_zeros(count, snapshots.shape[1]), []
    for row in range(count):
        pivot = int(residual_variances.argmax())
        covariance = snapshots[:, pivot] @ snapshots - factor[:row, pivot] @ factor[:row]
        factor[row] = covariance / (residual_variances[pivot].clamp(min=0) + floor).sqrt()
        residual_variances -= factor[row].square()
        residual_variances[pivot] = -torch.inf
        indices.append(pivot)
    return torch.tensor(indices, device=snapshots.device)
