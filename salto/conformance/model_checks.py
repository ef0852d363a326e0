"""Checks of an encoder or a propagator inside a small trained lift."""

import math
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from salto.dynamics.checks.fixture import SkipCheck, require_condition, run_on_meta_device
from salto.dynamics.integrator import get_final_state
from salto.errors import SaltoError
from salto.lift.adjoint import Adjoint
from salto.lift.checks import FLOAT32_TOLERANCE, compute_relative_error
from salto.lift.lift import Lift
from salto.lift.model_file import save_model
from salto.lift.trained import TrainedLift
from salto.observation.points import PointSensors
from salto.sources.perturbation import Perturbation

_DEVICE_HINT = "Keep every tensor as a parameter or a registered buffer, or move it with `.to(inputs)` before use."


@dataclass
class ModelFixture:
    """A model on the CPU, and the function that loads its file on a device."""

    model: TrainedLift
    load_model: Callable[[Path, torch.device], TrainedLift]

    @property
    def lift(self) -> Lift:
        return self.model.lift

    @cached_property
    def fields(self) -> Tensor:
        system = self.model.system
        return system.source.field(system.source.sample_examples(4, system.grid))

    def reload_lift(self, device: str = "cpu") -> Lift:
        with tempfile.TemporaryDirectory() as directory:
            save_model(self.model, path := Path(directory, "model.salto"))
            return self.load_model(path, torch.device(device)).lift

    def compute_residuals(self, lift: Lift, device: str = "cpu") -> Tensor:
        return lift.compute_residuals(lift.observe(self.fields.to(device)))


def check_equivariance(fixture: ModelFixture) -> str:
    lift, grid, errors = fixture.lift, fixture.model.system.grid, []
    if not (lift.encoder.spatial and lift.encoder.equivariance):
        raise SkipCheck("none are declared")
    observables = lift.observe(fixture.fields)
    for symmetry in lift.encoder.equivariance:
        transformed = lift.observe(symmetry.apply(fixture.fields, grid))
        errors.append(compute_relative_error(transformed, symmetry.apply(observables, grid)))
        require_condition(
            errors[-1] < FLOAT32_TOLERANCE,
            f"The encoder declares {symmetry}, but its equivariance error is {errors[-1]:.1%}. Look for zero padding, "
            "strides, positions as inputs or asymmetric kernels.",
        )
    return f"{len(errors)} hold to {max(errors):.0e}"


def check_linearity(fixture: ModelFixture) -> str:
    """Each row is also computed in another batch, so this covers batching and determinism."""
    lift = fixture.lift
    observables = lift.observe(fixture.fields)
    residuals = lift.compute_residuals(observables)
    combined = lift.compute_residuals(observables[:1] - 2 * observables[1:2])
    error = compute_relative_error(combined, residuals[:1] - 2 * residuals[1:2])
    require_condition(
        error < 10 * FLOAT32_TOLERANCE and not lift.compute_residuals(0 * observables).any(),
        f"Residuals are not linear in the observables: the superposition error is {error:.1e}. The propagator, or the "
        "encoder's `decode`, has a bias, an activation, noise or a sum over the batch.",
    )
    return f"the superposition error is {error:.0e}"


def check_adjoint(fixture: ModelFixture) -> str:
    """The adjoint must agree with the rollout, also between steps and past the horizon."""
    lift, system, perturbation = fixture.lift, fixture.model.system, Perturbation(fixture.fields)
    positions = torch.stack(system.grid.mesh(), dim=-1)[system.grid.inside]
    positions = positions[torch.linspace(0, len(positions) - 1, 12).long()]
    times = system.horizon * positions.new_tensor([0.4, 1.0, 1.3]).repeat(4)
    sensors = PointSensors(system.grid, positions, times, torch.arange(12) % len(system.grid.fields))
    timeline = lift.time_grid.build_timeline(sensors.sample_times)
    expected = sensors.apply_to_history(lift.solve(perturbation, timeline), timeline)
    error = compute_relative_error(Adjoint(lift, sensors)(perturbation), expected)
    require_condition(
        error < FLOAT32_TOLERANCE + 3 * lift.linearization.truncation,
        f"The adjoint's prediction differs from the rollout's by {error:.1e}. The core transposes the propagator "
        "by automatic differentiation: look for `detach`, `no_grad` or NumPy in its `forward`.",
    )
    return f"the adjoint differs from the rollout by {error:.0e}"


def check_amplitude_scaling(fixture: ModelFixture) -> str:
    lift, errors = fixture.lift, []
    for amplitude in (1e-2, 1e-4):
        perturbation, times = Perturbation(amplitude * fixture.fields), lift.time_grid.times
        exact, lifted = (get_final_state(solve(perturbation, times)) for solve in (lift.integrator.solve, lift.solve))
        errors.append(compute_relative_error(lifted, exact) + 1e-16)
    power = math.log10(errors[0] / errors[1]) / 2
    require_condition(
        power > 0.7 or errors[1] < 1e-6 + 3 * lift.linearization.truncation,
        f"The relative error against the solver scales as amplitude to the power {power:.2f}, not 1. An encoder that "
        "declares `centered` subtracts nearly equal float32 numbers, or has a small linear part.",
    )
    return f"the relative error scales as amplitude to the power {power:.2f}"


def check_training_error(fixture: ModelFixture) -> str:
    """The fixture has too few trajectories to generalize, so this uses training events."""
    lift, perturbation = fixture.lift, fixture.model.system.source.build_perturbation(fixture.model.probe_events)
    methods = (lift.integrator.solve, lift.linearization.solve_tangent, lift.solve)
    exact, linear, lifted = (get_final_state(solve(perturbation, lift.time_grid.times)) for solve in methods)
    linear_error, lifted_error = compute_relative_error(linear, exact), compute_relative_error(lifted, exact)
    require_condition(
        lifted_error < 0.9 * linear_error + 1e-5,
        f"On training events, the lift's error is {lifted_error:.1%} and the tangent's {linear_error:.1%}. The "
        "observables carry no information, or the propagator's `forward` does not apply the result of `fit`.",
    )
    return f"the error on training events falls from {linear_error:.1%} to {lifted_error:.2%}"


def check_serialization(fixture: ModelFixture) -> str:
    hint = "Keep the results of `prepare` and `fit` in parameters or registered buffers."
    try:
        error = compute_relative_error(*map(fixture.compute_residuals, (fixture.reload_lift(), fixture.lift)))
    except Exception as cause:
        raise SaltoError(f"A saved model fails after loading ({type(cause).__name__}: {cause}). {hint}") from cause
    require_condition(error < 1e-6, f"A saved model's outputs change by {error:.1e} after loading. {hint}")
    return f"outputs change by {error:.0e}"


def check_devices(fixture: ModelFixture) -> str:
    if not torch.cuda.is_available():
        lift = fixture.reload_lift().to("meta")
        return run_on_meta_device(lambda: fixture.compute_residuals(lift, "meta"), _DEVICE_HINT)
    on_gpu = fixture.compute_residuals(fixture.reload_lift("cuda"), "cuda")
    error = compute_relative_error(on_gpu.cpu(), fixture.compute_residuals(fixture.lift))
    require_condition(error < 10 * FLOAT32_TOLERANCE, f"The GPU differs from the CPU by {error:.1e}. {_DEVICE_HINT}")
    return f"the GPU differs from the CPU by {error:.0e}"


MODEL_CHECKS: dict[str, Callable[[ModelFixture], str]] = {
    "symmetries": check_equivariance,
    "linearity": check_linearity,
    "dot test": check_adjoint,
    "amplitude scaling": check_amplitude_scaling,
    "fit": check_training_error,
    "save and load": check_serialization,
    "devices": check_devices,
}
