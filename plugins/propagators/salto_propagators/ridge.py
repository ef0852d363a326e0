"""Batches of ridge regressions, real or complex, with closed-form leave-one-out errors.

Inputs are (blocks, samples, features) and outputs (blocks, samples, targets). Everything is solved in float64.
"""

from collections.abc import Callable

import torch
from torch import Tensor

_PENALTIES = [10.0**exponent for exponent in range(-11, 3)]  # relative to the mean eigenvalue
_PENALTY_UPDATE_INTERVAL = 20  # evaluations of an objective between selections of its penalty
_SKETCH_SIZE = 128


def to_double_precision(values: Tensor) -> Tensor:
    return values.to(torch.complex128 if values.is_complex() else torch.float64)


def compress_outputs(outputs: Tensor, rank: int) -> Tensor:
    """Return the `rank` leading principal components of `outputs`. At full rank, error norms are unchanged."""
    _, sample_count, target_count = outputs.shape
    if target_count <= rank:
        return to_double_precision(outputs)
    if target_count < sample_count:
        outputs = to_double_precision(outputs)
        return outputs @ torch.linalg.eigh(outputs.mH @ outputs).eigenvectors[..., -rank:]
    eigenvalues, eigenvectors = torch.linalg.eigh(to_double_precision(outputs @ outputs.mH))
    return (eigenvectors * eigenvalues.clamp(min=0).sqrt()[:, None])[..., -rank:]


def sketch_outputs(outputs: Tensor) -> Tensor:
    """Return random combinations of real `outputs`, on which errors have about the same norms and cost less."""
    if outputs.shape[2] <= _SKETCH_SIZE:
        return outputs
    return outputs @ torch.randn(outputs.shape[2], _SKETCH_SIZE).to(outputs) / _SKETCH_SIZE**0.5


class RidgeRegression:
    """Ridge regressions on one batch of `inputs`, in the smaller of the primal and dual forms."""

    def __init__(self, inputs: Tensor) -> None:
        self.inputs = to_double_precision(inputs)
        self.is_dual = inputs.shape[2] > inputs.shape[1]
        self.gram = self.inputs @ self.inputs.mH if self.is_dual else self.inputs.mH @ self.inputs
        mean_eigenvalue = self.gram.diagonal(dim1=1, dim2=2).real.mean(1)
        # The floor prevents fitting a block that contains only rounding error.
        self.penalty_scale = mean_eigenvalue + 1e-6 * mean_eigenvalue.mean() + 1e-200

    def compute_leave_one_out_errors(self, outputs: Tensor, penalty: Tensor | float) -> Tensor:
        """Return the squared error (blocks, samples) of each sample when it is left out of the fit."""
        inverse = self._invert_gram(penalty)
        if self.is_dual:
            errors = inverse @ outputs / inverse.diagonal(dim1=1, dim2=2)[..., None]
        else:
            solved = self.inputs @ inverse
            leverage = (solved * self.inputs.conj()).real.sum(2, keepdim=True)
            errors = (outputs - self.inputs @ (solved.mH @ outputs)) / (1 - leverage)
        return (errors * errors.conj()).real.sum(2)

    def select_penalty(self, outputs: Tensor) -> Tensor:
        """Return, for each block, the penalty with the smallest mean leave-one-out error."""
        with torch.no_grad():
            errors = torch.stack(
                [self.compute_leave_one_out_errors(outputs, penalty).sqrt().mean(1) for penalty in _PENALTIES]
            )
        return errors.new_tensor(_PENALTIES)[errors.nan_to_num(torch.inf).argmin(0)]

    def compute_solution_operator(self, penalty: Tensor) -> Tensor:
        """Return the matrix (blocks, features, samples) that maps outputs to weights."""
        inverse = self._invert_gram(penalty)
        return self.inputs.mH @ inverse if self.is_dual else inverse @ self.inputs.mH

    def _invert_gram(self, penalty: Tensor | float) -> Tensor:
        identity = torch.eye(self.gram.shape[1], dtype=self.gram.dtype, device=self.gram.device)
        return torch.linalg.inv(self.gram + (penalty * self.penalty_scale)[:, None, None] * identity)


def build_objective(build_inputs: Callable[[Tensor], Tensor], outputs: Tensor) -> Callable[[Tensor], Tensor]:
    """Build the mean leave-one-out error as a function of observables, which `build_inputs` maps to inputs."""
    penalty, call_count = outputs.new_zeros(0), 0

    def compute_loss(observables: Tensor) -> Tensor:
        nonlocal penalty, call_count
        regression = RidgeRegression(build_inputs(observables))
        if call_count % _PENALTY_UPDATE_INTERVAL == 0:
            penalty = regression.select_penalty(outputs)
        call_count += 1
        return regression.compute_leave_one_out_errors(outputs, penalty).sum(0).sqrt().mean()

    return compute_loss
