"""The baselines that SALTO is timed against: solvers at the fewest steps that keep within 0.1%, an FNO, and emcee."""

import copy
import math
import time
from collections.abc import Callable

import emcee
import exponax
import jax
import numpy as np
import torch
from cases import sample_events
from metrics import compute_median_error
from neuralop.models import FNO
from solver_methods import Scorer
from timing import time_call
from torch import Tensor
from torch.utils.dlpack import from_dlpack

import salto
from salto.forward.base import ForwardMap
from salto.inference.observations import Observations
from salto.lift.design import sample_training_events
from salto.runtime.batching import apply_in_batches

# A stepper advances a batch of states from time zero to the horizon. Its factory takes the number of steps.
type Stepper = Callable[[Tensor], Tensor]
type StepperFactory = Callable[[salto.Model, int], Stepper]

_STEP_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 20, 24, 32, 48, 64, 96)
_MAX_MEDIAN_ERROR = 1e-3
_DIVERGENCE_THRESHOLD = 1e3  # far above any anomaly of these systems


def measure_seconds_per_event(scorer: Scorer, events: Tensor, min_seconds: float = 0.3) -> float:
    """The minimum of three timings, on a batch that is enlarged until it takes `min_seconds`."""
    event_count, timings = 128, list[float]()
    while len(timings) < 3:
        seconds = time_call(scorer, events[:event_count])[1]
        if seconds < min_seconds and event_count < len(events) and not timings:
            event_count = min(4 * event_count, len(events))
        else:
            timings.append(seconds / event_count)
    return min(timings)


def build_torch_stepper(model: salto.Model, step_count: int) -> Stepper:
    system = copy.copy(model.system)
    assert isinstance(system, salto.SpectralSystem)
    system.time_step = system.horizon / step_count
    return lambda states: system.advance(states, 0, system.horizon)


def build_exponax_stepper(model: salto.Model, step_count: int) -> Stepper:
    name, settings = model.description["system"]["name"], model.description["system"]["settings"]
    discretization = (len(model.system.grid.axes), settings["length"], settings["n"], settings["horizon"] / step_count)
    stepper: exponax.BaseStepper
    if name == "burgers":
        stepper = exponax.stepper.Burgers(
            *discretization, diffusivity=settings["viscosity"], conservative=True, order=4
        )
    elif name == "reaction-diffusion":
        stepper = exponax.stepper.reaction.FisherKPP(
            *discretization, diffusivity=settings["diffusivity"], reactivity=settings["rate"], order=4
        )
    else:
        forcing = {"injection_mode": settings["waves"], "injection_scale": settings["forcing"] / settings["waves"]}
        stepper = exponax.stepper.KolmogorovFlowVorticity(
            *discretization, diffusivity=settings["viscosity"], convection_scale=-1.0, drag=0.0, order=4, **forcing
        )
    advance = jax.jit(jax.vmap(exponax.RepeatedStepper(stepper, step_count)))
    return lambda states: from_dlpack(advance(states.numpy()).block_until_ready())


def _build_scorer(
    system: salto.System, operator: salto.ObservationOperator, advance: Stepper, batch_size: int, *, pad: bool
) -> Scorer:
    """A float32 scorer for sensors at the horizon. `pad` rounds batches up to powers of two, to limit recompilation."""
    initial_state, functionals = system.initial_state().float(), operator.build_weights().flatten(1).float().T
    reference = advance(initial_state[None]).flatten(1) @ functionals

    def score_batch(events: Tensor) -> Tensor:
        count = len(events)
        rows = torch.arange(2 ** math.ceil(math.log2(count)) if pad else count) % count
        states = advance(initial_state + system.source.release(events[rows].float()))
        return states[:count].flatten(1) @ functionals - reference

    return lambda events: apply_in_batches(score_batch, events, batch_size).double()


def tune_solver(
    model: salto.Model, exact: ForwardMap, build_stepper: StepperFactory, timing_events: Tensor
) -> tuple[Scorer, int]:
    """Return the scorer with the fastest batch size, at the fewest steps that keep `top` events within 0.1%."""
    system, events, pad = model.system, sample_events(model.system, "top", 24), build_stepper is build_exponax_stepper
    expected = exact(events)
    for step_count in _STEP_COUNTS:
        advance = build_stepper(model, step_count)
        anomalies = _build_scorer(system, exact.operator, advance, 32, pad=pad)(events)
        if anomalies.isfinite().all() and compute_median_error(anomalies, expected) <= _MAX_MEDIAN_ERROR:
            break
    nominal_size = 2 ** round(math.log2(2**17 / math.prod(system.grid.shape)))
    batch_sizes = (max(1, nominal_size // 4), nominal_size, 4 * nominal_size)
    scorers = [_build_scorer(system, exact.operator, advance, size, pad=pad) for size in batch_sizes]
    return min(scorers, key=lambda scorer: measure_seconds_per_event(scorer, timing_events, 0.05)), step_count


def tune_solver_with_retry(
    model: salto.Model, exact: ForwardMap, build_stepper: StepperFactory, timing_events: Tensor
) -> Scorer:
    """The tuned solver, with a retry at twice the steps for each candidate that diverges, as strong pairs may."""
    scorer, step_count = tune_solver(model, exact, build_stepper, timing_events)
    fine_stepper, pad = build_stepper(model, 2 * step_count), build_stepper is build_exponax_stepper
    fine_scorer, limit = _build_scorer(model.system, exact.operator, fine_stepper, 32, pad=pad), _DIVERGENCE_THRESHOLD

    def score_events(events: Tensor) -> Tensor:
        anomalies = scorer(events)
        if (is_diverged := ~(anomalies.abs().amax(1) < limit)).any():
            anomalies[is_diverged] = fine_scorer(events[is_diverged]).nan_to_num(limit).clamp(-limit, limit)
        return anomalies

    return score_events


def train_neural_operator(model: salto.Model, operator: salto.ObservationOperator, training_seconds: float) -> Scorer:
    """Train an FNO from the perturbation to the anomaly field at the horizon, on SALTO's own training events."""
    system = model.system
    training_events = sample_training_events(system, model.description["training"]["trajectories"], 0)
    inputs, scale = system.source.release(training_events), float(model.lift.scales.max())
    *_, targets = model.lift.integrator.solve(salto.Perturbation(inputs), model.lift.time_grid.times)
    inputs, targets = inputs.float() / scale, targets.float() / scale
    torch.manual_seed(0)
    mode_counts = (64,) if len(system.grid.axes) == 1 else (16,) * len(system.grid.axes)
    network = FNO(n_modes=mode_counts, hidden_channels=16, in_channels=1, out_channels=1, n_layers=4)
    optimizer, start = torch.optim.Adam(network.parameters()), time.perf_counter()
    with torch.enable_grad():
        while (elapsed_fraction := (time.perf_counter() - start) / training_seconds) < 1:
            optimizer.param_groups[0]["lr"] = 1e-2 * math.cos(math.pi / 2 * elapsed_fraction) ** 2
            rows = torch.randint(len(inputs), (8,))
            optimizer.zero_grad()
            errors = (network(inputs[rows]) - targets[rows]).flatten(1).norm(dim=1)
            (errors / targets[rows].flatten(1).norm(dim=1)).mean().backward()
            optimizer.step()
    functionals = scale * operator.build_weights().flatten(1).float().T

    def score_batch(events: Tensor) -> Tensor:
        return network(system.source.release(events.float()) / scale).flatten(1) @ functionals

    return lambda events: apply_in_batches(score_batch, events, 16).double()


def estimate_emcee_evaluations(
    scorer: Scorer, family: salto.SourceFamily, observations: Observations, best_fit: Tensor
) -> float:
    """The evaluations that emcee needs for 1,000 effective draws of one case, excluding a search for `best_fit`."""
    rng, walker_count, step_count = np.random.default_rng(0), 32, 3000

    def compute_log_posterior(points: np.ndarray) -> np.ndarray:
        events = torch.as_tensor(points).view(len(points), *best_fit.shape)
        projected = family.project_to_bounds(events)
        is_in_bounds = (family.compute_difference(events, projected).abs() < 1e-9).flatten(1).all(1)
        misfits = ((scorer(projected) - observations.anomalies) * observations.weights).square().sum(1)
        return (-0.5 * misfits).masked_fill(~is_in_bounds, -math.inf).numpy()

    sampler = emcee.EnsembleSampler(walker_count, best_fit.numel(), compute_log_posterior, vectorize=True)
    sampler.random_state = np.random.RandomState(0).get_state()
    sampler.run_mcmc(best_fit.flatten().numpy() * (1 - 1e-3 * rng.random((walker_count, best_fit.numel()))), step_count)
    return 1000 * float(sampler.get_autocorr_time(discard=step_count // 4, tol=0).max())
