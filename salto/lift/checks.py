"""Fast checks of an encoder and a propagator. Each returns what it measured, or raises `SaltoError`."""

import math
from collections.abc import Callable

from torch import Tensor

from salto.dynamics.checks.fixture import require_condition
from salto.lift.encoder import Encoder, compute_observables
from salto.lift.propagator import Propagator

FLOAT32_TOLERANCE = 1e-3  # relative; exceeds the effect of reordering float32 sums


def compute_relative_error(actual: Tensor, expected: Tensor) -> float:
    return float((actual - expected).norm()) / max(float(expected.norm()), 1e-30)


def check_shapes(encoder: Encoder, fields: Tensor) -> str:
    observables = encoder(fields)
    require_condition(
        isinstance(observables, Tensor) and observables.ndim > 1 and len(observables) == len(fields),
        "The encoder must return one tensor (batch, channels, ...), with a row for each perturbation.",
    )
    require_condition(observables.is_floating_point(), "Observables must be real. Use torch.view_as_real.")
    require_condition(
        not encoder.spatial or observables.ndim == fields.ndim,
        f"The encoder declares `spatial`, but its observables of shape {tuple(observables.shape)} are not fields.",
    )
    return f"observables of shape {tuple(observables.shape[1:])}"


def check_determinism(encoder: Encoder, fields: Tensor) -> str:
    error = compute_relative_error(encoder.train()(fields), encoder(fields))
    require_condition(error < FLOAT32_TOLERANCE, f"Two passes differ by {error:.1e}. Remove dropout and other noise.")
    return f"a second pass differs by {error:.0e}"


def check_batching(encoder: Encoder, fields: Tensor) -> str:
    error = compute_relative_error(encoder.train()(fields[:2]), encoder(fields)[:2])
    require_condition(
        error < FLOAT32_TOLERANCE,
        f"Observables change by {error:.1e} with the rest of their batch. Remove batch normalization, and sums "
        "or maxima over the batch dimension.",
    )
    return f"a smaller batch differs by {error:.0e}"


def check_centering(encoder: Encoder, fields: Tensor) -> str:
    norms = [float(compute_observables(encoder.eval(), scale * fields).norm()) for scale in (1, 1e-2, 1e-3, 0)]
    hint = "It is not differentiable at zero, as with a ReLU without a bias or an absolute value: use smooth functions."
    if encoder.centered:
        hint = "It declares `centered`, but has a constant or linear part: remove that part or the declaration."
    require_condition(norms[3] == 0, f"The observables of a zero perturbation are not zero. {hint}")
    if norms[2] <= 1e-9 * norms[0]:
        return "the observables of small perturbations are zero"
    order = math.log10(norms[1] / norms[2])
    require_condition(order > 1.7, f"Observables grow as amplitude to the power {order:.2f}, not 2 or more. {hint}")
    return f"observables grow as amplitude to the power {order:.2f}"


def check_propagator_shape(propagator: Propagator, observables: Tensor, residuals: Tensor) -> None:
    actual, expected = tuple(propagator(observables).shape), (len(observables), *residuals.shape[1:])
    message = f"The propagator must return (batch, steps, fields, *shape) = {expected}, not {actual}."
    require_condition(actual == expected, message)


ENCODER_CHECKS: dict[str, Callable[[Encoder, Tensor], str]] = {
    "shapes": check_shapes,
    "determinism": check_determinism,
    "batching": check_batching,
    "centering": check_centering,
}
