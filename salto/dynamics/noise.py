"""The scale of a solver's response, and its numerical noise."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

_DIFFERENCE_ORDER = 5  # high enough that only noise remains
_AMPLITUDE_SPACING = 1e-3
_FIRST_AMPLITUDE = 10  # in spacings: a singularity at the reference is not noise
_MIN_NOISE = 1e-16
_SIGN_TOLERANCE = 1e-9  # relative to the response
_MAX_FORWARD_DIFFERENCE_NOISE = 1e-10  # below this, a forward difference is accurate enough, at half the cost


def compute_field_peaks(states: Tensor) -> Tensor:
    """Compute each field's largest absolute value in a batch, shaped to divide states. Zeros become the maximum."""
    peaks = states.abs().amax([0, *range(2, states.ndim)], keepdim=True)[0]
    return torch.where(peaks > 0, peaks, peaks.max())


@dataclass(frozen=True)
class SolverNoise:
    """`scales` are each field's response to a strong source, and `level` is the solver's noise relative to them.

    The solver is nonlinear on the scale of the response. The reference's magnitude matters only through the noise.
    `is_nonnegative`, shaped like `scales`, marks the fields that the solver may be undefined for below zero.
    """

    scales: Tensor
    level: float
    is_nonnegative: Tensor

    @property
    def evaluation_count(self) -> int:
        """Solver runs for each finite difference: one for the first order, and two for the second."""
        return 1 if self.level < _MAX_FORWARD_DIFFERENCE_NOISE else 2

    @property
    def step_size(self) -> float:
        """The relative finite-difference step that balances noise against truncation error."""
        return float(self.level ** (1 / (self.evaluation_count + 1)))


def estimate_noise(advance: Callable[[Tensor], Tensor], reference: Tensor, responses: Tensor) -> SolverNoise:
    """Estimate the noise from a high-order difference of runs from nearby states (Moré and Wild's ECnoise)."""
    scales, state = compute_field_peaks(responses), reference[0]
    amplitudes = _AMPLITUDE_SPACING * (_FIRST_AMPLITUDE + torch.arange(_DIFFERENCE_ORDER + 2).to(state))
    outputs = advance(state + torch.einsum("a,...->a...", amplitudes, responses[0]))
    gain = math.sqrt(math.comb(2 * _DIFFERENCE_ORDER, _DIFFERENCE_ORDER))
    level = (outputs.diff(_DIFFERENCE_ORDER, dim=0) / scales).abs().max() / gain
    minima = reference.minimum(reference + responses).amin([0, *range(2, reference.ndim)], keepdim=True)[0]
    return SolverNoise(scales, max(float(level), _MIN_NOISE), minima >= -_SIGN_TOLERANCE * scales)
