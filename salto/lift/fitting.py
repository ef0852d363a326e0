"""Fitting an encoder and a propagator to trajectories, by variable projection."""

import math

import torch
from torch import Tensor

from salto.errors import SaltoError, format_option
from salto.lift.context import Context
from salto.lift.encoder import Encoder, compute_observables
from salto.lift.lift import estimate_residuals
from salto.lift.propagator import Propagator
from salto.lift.trajectories import Trajectories
from salto.runtime.batching import apply_in_batches
from salto.runtime.progress import track

_BATCH_SIZE = 50
_STEADY_TOLERANCE = 1e-6  # drift of the reference, relative to a typical perturbation


def train_encoder(
    encoder: Encoder, propagator: Propagator, trajectories: Trajectories, iterations: int, learning_rate: float
) -> None:
    """Minimize the propagator's objective over the encoder's parameters, if it has any."""
    parameters = [parameter for parameter in encoder.parameters() if parameter.requires_grad]
    if not parameters or not iterations:
        return
    objective = propagator.objective(*_build_regression(encoder.train(), trajectories))
    optimizer = torch.optim.Adam(parameters, betas=(0.9, 0.95))
    for iteration in track(range(iterations), "Training the encoder"):
        warmup, decay = min(1, 10 * (iteration + 1) / iterations), math.cos(math.pi / 2 * iteration / iterations)
        optimizer.param_groups[0]["lr"] = learning_rate * warmup * decay**2
        with torch.enable_grad():
            loss = objective(_encode_initial_states(encoder, trajectories))
            optimizer.zero_grad()
            loss.log().backward()
        _require_finite(torch.nn.utils.clip_grad_norm_(parameters, 1.0), f"gradient at iteration {iteration}")
        optimizer.step()


def fit_propagator(encoder: Encoder, propagator: Propagator, trajectories: Trajectories) -> Tensor:
    """Fit the propagator, and return each trajectory's relative error: held out, if the propagator gives that."""
    observables, residuals = _build_regression(encoder.eval(), trajectories)
    errors = propagator.fit(observables, residuals)
    _require_finite(propagator(observables[:_BATCH_SIZE]), "propagator")
    if not isinstance(errors, Tensor):
        pairs = zip(observables.split(_BATCH_SIZE), residuals.split(_BATCH_SIZE), strict=True)
        errors = torch.cat([_compute_row_errors(propagator(inputs), targets) for inputs, targets in pairs])
    return errors.float() / trajectories.apply_weights(trajectories.states[:, 1:].flatten(1).norm(dim=1))


def is_steady(context: Context, trajectories: Trajectories) -> bool:
    """Whether the reference and the tangent are both constant: a zero tracer can still be in an unsteady flow."""
    reference, sample = context.reference, trajectories.states[:1, 0].double()
    if (reference - reference[0]).abs().max() > _STEADY_TOLERANCE * (1 + reference.abs().max()):
        return False
    first = context.tangent(sample, 0)
    later = (context.tangent(sample, step) for step in (1, context.steps // 2, context.steps - 1))
    return all((image - first).norm() <= 100 * _STEADY_TOLERANCE * first.norm() for image in later)


def fit_steady_closure(encoder: Encoder, closure: Propagator, trajectories: Trajectories, context: Context) -> None:
    """Fit the residuals past the horizon, from trajectories that end at the horizon.

    About a steady reference, the map over half a horizon does not depend on its start time. It is fitted to the
    second halves of the trajectories and applied to their final states, and `closure` is fitted to the result.
    """
    midpoint = context.steps // 2
    residuals = _restart_residuals(trajectories.residuals, midpoint, context)
    fit_propagator(encoder, closure, Trajectories(trajectories.states[:, midpoint:], residuals))
    final = _encode_states(encoder, trajectories.states[:, -1])
    extrapolated = apply_in_batches(lambda batch: estimate_residuals(encoder, closure, batch), final, _BATCH_SIZE)
    closure.fit(_encode_initial_states(encoder, trajectories), trajectories.apply_weights(extrapolated))


def fit_closure(encoder: Encoder, closure: Propagator, trajectories: Trajectories, context: Context) -> None:
    """Fit the residuals past the horizon, less the encoder's extrapolation, from trajectories that continue there."""
    residuals = _restart_residuals(trajectories.residuals, context.steps, context)
    for rows, initial in zip(residuals.split(_BATCH_SIZE), trajectories.states[:, 0].split(_BATCH_SIZE), strict=True):
        if (observables := encoder.extrapolate(initial)) is not None:
            rows -= encoder.decode_extrapolation(observables)
    closure.fit(_encode_initial_states(encoder, trajectories), trajectories.apply_weights(residuals))


def subtract_decoded(encoder: Encoder, trajectories: Trajectories) -> Trajectories:
    """Return the trajectories with the residuals that the encoder's own estimate leaves."""
    residuals = _build_regression(encoder, trajectories)[1]
    return Trajectories(trajectories.states, residuals.div_(trajectories.weights.view(-1, *[1] * (residuals.ndim - 1))))


def _restart_residuals(residuals: Tensor, first_step: int, context: Context) -> Tensor:
    """The residuals after `first_step`, for a tangent that restarts from the true state there."""
    propagated, restarted = residuals[:, first_step - 1], []
    for step in range(first_step, residuals.shape[1]):
        propagated = context.tangent(propagated, step)
        restarted.append(residuals[:, step] - propagated)
    return torch.stack(restarted, dim=1)


def _compute_row_errors(actual: Tensor, expected: Tensor) -> Tensor:
    """A result of the wrong shape is reported by a check, after the fit."""
    return (actual - expected if actual.shape == expected.shape else expected).flatten(1).norm(dim=1)


def _encode_states(encoder: Encoder, states: Tensor) -> Tensor:
    observables = apply_in_batches(lambda batch: compute_observables(encoder, batch), states, _BATCH_SIZE)
    _require_finite(observables, "encoder")
    return observables


def _encode_initial_states(encoder: Encoder, trajectories: Trajectories) -> Tensor:
    return trajectories.apply_weights(_encode_states(encoder, trajectories.states[:, 0]))


def _build_regression(encoder: Encoder, trajectories: Trajectories) -> tuple[Tensor, Tensor]:
    """Return the weighted observables, and the weighted residuals minus the encoder's estimate of them."""
    observables = _encode_initial_states(encoder, trajectories)
    targets = trajectories.apply_weights(trajectories.residuals)
    for rows, batch in zip(targets.split(_BATCH_SIZE), observables.split(_BATCH_SIZE), strict=True):
        if (decoded := encoder.decode(batch)) is not None:
            rows -= decoded[:, : rows.shape[1]]
    return observables, targets


def _require_finite(values: Tensor, name: str) -> None:
    if not values.isfinite().all():
        hint = f"Reduce {format_option('learning_rate')} or change the encoder's settings."
        raise SaltoError(f"The fit diverged: the {name} is not finite. {hint}")
