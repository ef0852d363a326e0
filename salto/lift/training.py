"""From a system to a trained and validated lift."""

import math
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from salto.dynamics.derivatives import create_linearization
from salto.dynamics.integrator import Integrator
from salto.dynamics.system import System
from salto.errors import SaltoError, build_option_error, format_option
from salto.lift.assessment import describe_limitations
from salto.lift.budget import MAX_PLANNING_RUNS, MIN_FIRST_ROUND, plan_runs
from salto.lift.cache import SimulationCache
from salto.lift.components import SystemLike, build_system, select_settings
from salto.lift.config import TrainingConfig
from salto.lift.context import Context
from salto.lift.design import count_sources, sample_training_events, sample_validation_events
from salto.lift.discrepancy import Discrepancy
from salto.lift.fingerprint import build_probe_events, compute_solver_fingerprint, get_probe_steps, get_system_metadata
from salto.lift.lift import Lift
from salto.lift.planning import check_solver, plan_time_grid
from salto.lift.reduction import TangentReducer
from salto.lift.rounds import AUTONOMY_TEST_STEPS, Trainer
from salto.lift.runs import Runs
from salto.lift.selection import ComponentLike, Selector, choose_components
from salto.lift.simulation import Simulator
from salto.lift.stored_runs import StoredRuns
from salto.lift.time_grid import STEP_COUNTS, TimeGrid
from salto.lift.trained import TrainedLift
from salto.runtime.executors import Executor
from salto.runtime.progress import print_note
from salto.runtime.seeding import seed_global_generators

_DEFAULT_TRAJECTORIES = 400
_MAX_TRAJECTORIES, _MAX_TRAJECTORY_VALUES = 1600, 2**27  # with the extra rounds
_MAX_ERROR_RATIO = 1.001  # of the lift to its tangent; the excess allows for rounding
_HELD_OUT_SHARE = 1 / 8  # of stored simulations, for validation without a solver

type _Validation = Callable[[], Iterable[Runs]]


@torch.no_grad()
def train_lift(
    system: SystemLike,
    encoder: ComponentLike,
    propagator: ComponentLike,
    settings: Mapping[str, Any],
    config: TrainingConfig,
    device: torch.device,
    executor: Executor,
    read_runs: Callable[[System], StoredRuns] | None = None,
) -> TrainedLift:
    """Keys of `settings` with the prefix `encoder.` or `propagator.` go to that component, and others to the system."""
    start_time = time.perf_counter()
    system, system_description = build_system(system, select_settings("system", settings))
    defaults, stored = system.training_defaults, None if read_runs is None else read_runs(system)
    if stored is None and not system.has_solver:
        raise SaltoError(f"The system has no solver, so training needs {format_option('simulations')}.", "simulations")
    if config.trajectories and not system.has_solver:
        raise build_option_error("trajectories", config.trajectories, "the system has no solver to add runs with.")
    if encoder is None:
        settings = {key: value for key, value in defaults.items() if key.startswith("encoder.")} | dict(settings)
    encoder, propagator = encoder or defaults.get("encoder"), propagator or defaults.get("propagator")
    count = config.trajectories or (defaults.get("trajectories") if stored is None else None)
    integrator = Integrator(system, device) if stored is None else stored.create_integrator(system, device)
    steps = config.steps or (
        defaults.get("steps") if stored is None else stored.choose_time_grid(system.horizon).step_count
    )
    selector = Selector(encoder, propagator, settings, replace(config, trajectories=count, steps=steps))

    with seed_global_generators(config.seed), integrator.limit_runs(config.budget):
        _validate_components(integrator, TimeGrid(system.horizon, steps or STEP_COUNTS[0]), selector)
        if system.has_solver:
            print_note(f"Checking the solver and planning the training, in at most {MAX_PLANNING_RUNS} solver runs.")
        probe_events, probe_steps = build_probe_events(system), get_probe_steps(system)
        probe_outputs = compute_solver_fingerprint(integrator, probe_events, probe_steps)
        simulator = Simulator(integrator, SimulationCache(system_description, probe_outputs), executor)
        if stored is not None and not system.has_solver:
            trainer, validation = _fit_without_solver(integrator, stored, selector)
        else:
            trainer, validation = _fit_with_solver(simulator, stored, selector)
        lift, (best, *_) = trainer.build_lift(), trainer.candidates
        del trainer.trajectories, trainer.long_trajectories
        discrepancy = _validate_lift(lift, validation)
    simulator.cache.evict_entries()
    discrepancy.record_held_out_errors(system, trainer.events, best.errors)
    limitations = list(
        describe_limitations(lift, discrepancy, float(discrepancy.held_out_errors.median().nan_to_num(0)))
    )
    training = vars(config) | {"trajectories": len(trainer.events), "steps": lift.time_grid.step_count}
    training |= {"spent": round(integrator.usage.cost), "seconds": time.perf_counter() - start_time}
    if tensors := lift.linearization.tensors:
        training["basis"] = {"rank": len(tensors["basis"]), "truncation": lift.linearization.truncation}
    description = {
        "system": system_description,
        **{kind: spec.to_metadata() for kind, spec in best.specs.items()},
        "outline": get_system_metadata(system),
        "training": training | {"runs": dict(integrator.usage.counts), "steady": lift.is_steady},
        "candidates": {each.name: each.summarize_errors() for each in trainer.candidates},
        "validation": discrepancy.compute_median_errors(system),
        "limitations": limitations,
    }
    for text in [f"The model uses the encoder {best.name}."] * (encoder is None) + limitations:
        print_note(text)
    return TrainedLift(lift, discrepancy, probe_events, torch.tensor(probe_steps), probe_outputs, description)


def _validate_components(integrator: Integrator, time_grid: TimeGrid, selector: Selector) -> None:
    """Reject components that are incompatible or too large, before the runs that they would waste."""
    scales = torch.ones(len(integrator.system.grid.fields))
    count = selector.config.trajectories or _DEFAULT_TRAJECTORIES
    context = Context(create_linearization(integrator), time_grid, scales, min(count, selector.config.budget or count))
    choose_components(context, selector.encoder, selector.propagator, selector.settings)


def _fit_with_solver(
    simulator: Simulator, stored: StoredRuns | None, selector: Selector
) -> tuple[Trainer, _Validation]:
    integrator, system, config = simulator.integrator, simulator.integrator.system, selector.config
    tangent = check_solver(integrator, run_all_checks=config.check)
    if stored is not None:
        stored.require_solver_agreement(integrator, integrator.noise.scales)
    # The plan must not depend on which runs are cached, so that a resumed training repeats it.
    spent, time_grid = integrator.usage.cost, TimeGrid(system.horizon, config.steps or 0)
    if not config.steps:
        time_grid, pilot_count = plan_time_grid(simulator, tangent, config.budget)
        spent += pilot_count
    _validate_components(integrator, time_grid, selector)
    cost, tangent = integrator.usage.cost, tangent.add_reducer(time_grid)
    spent += integrator.usage.cost - cost + AUTONOMY_TEST_STEPS / time_grid.step_count
    count, extra_count = _request_trajectories(system, time_grid, stored, selector)
    plan = plan_runs(count, extra_count, tangent.cost, (config.budget or math.inf) - spent)
    print_note(plan.format_summary(spent, time_grid.step_count))

    later_count = plan.trajectory_count
    if stored is None:
        # Under a budget, half of the runs are chosen after the first fit has shown where they are needed.
        is_limited = plan.trajectory_count < count and selector.encoder is None
        first_count = min(later_count, max(MIN_FIRST_ROUND, later_count // 2)) if is_limited else later_count
        events, later_count = sample_training_events(system, first_count, config.seed), later_count - first_count
        runs = simulator.solve_events(events, time_grid.times, tangent.cached_tangent)
    else:
        runs = stored.build_runs(integrator, time_grid.times, count_sources(system, stored.events).nonzero()[:, 0])
    linearization = tangent.build_linearization(runs, plan.rank, simulator)
    trainer = Trainer.from_runs(runs, linearization, time_grid, selector)
    del runs
    trainer.fit_candidates()
    if later_count > 0:
        trainer.add_round(simulator, later_count, time_grid.times)
    trainer.add_extra_rounds(simulator, plan.extra_count)
    events = sample_validation_events(system, plan.validation_count, config.seed)
    times = time_grid.refine_steps().extended_times
    return trainer, partial(simulator.generate_runs, events, times, linearization, "Validating")


def _request_trajectories(
    system: System, time_grid: TimeGrid, stored: StoredRuns | None, selector: Selector
) -> tuple[int, int]:
    """The new trajectories to run, and the most that may follow. Only the default encoder and count have extra ones."""
    count = selector.config.trajectories
    if stored is not None:
        return max(0, (count or 0) - int(count_sources(system, stored.events).bool().sum())), 0
    if count or selector.encoder is not None:
        return count or _DEFAULT_TRAJECTORIES, 0
    max_count = _MAX_TRAJECTORY_VALUES // (time_grid.step_count * math.prod(system.grid.state_shape))
    return _DEFAULT_TRAJECTORIES, max(0, min(_MAX_TRAJECTORIES, max_count) - _DEFAULT_TRAJECTORIES)


def _fit_without_solver(integrator: Integrator, stored: StoredRuns, selector: Selector) -> tuple[Trainer, _Validation]:
    system, time_grid = integrator.system, TimeGrid(integrator.system.horizon, selector.config.steps or 0)
    rows = count_sources(system, stored.events).nonzero()[:, 0]
    held_out_count = min(100, max(4, round(_HELD_OUT_SHARE * len(rows))))
    held_out, rows = rows[torch.randperm(len(rows))].split([held_out_count, len(rows) - held_out_count])
    runs = stored.build_runs(integrator, time_grid.times, rows)
    scales = runs.compute_scales().double().view(-1, *[1] * (runs.states.ndim - 3))
    linearization = TangentReducer(integrator, time_grid, scales, is_exact=False).fit_linearization(runs.states)
    trainer = Trainer.from_runs(runs, linearization, time_grid, selector)
    trainer.fit_candidates()
    times = time_grid.refine_steps().extended_times
    return trainer, lambda: [stored.build_runs(integrator, times, held_out, coarse=True)]


def _validate_lift(lift: Lift, validation: _Validation) -> Discrepancy:
    """Measure the discrepancy. A lift that is worse than its tangent loses its correction."""
    discrepancy = Discrepancy()
    discrepancy.measure_errors(lift, validation())
    lifted, linear = discrepancy.relative.nan_to_num(torch.inf).median(0).values
    if lifted > _MAX_ERROR_RATIO * linear:
        lift.correction_weight.zero_()
        discrepancy.measure_errors(lift, validation())
    return discrepancy
