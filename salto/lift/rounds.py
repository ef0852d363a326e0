"""Fitting a lift in rounds, with further runs where the held-out error is largest."""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from salto.dynamics.linearization import Linearization
from salto.lift import fitting
from salto.lift.context import Context
from salto.lift.design import concatenate_events, count_sources, select_informative_events
from salto.lift.lift import Lift
from salto.lift.runs import Runs
from salto.lift.selection import Candidate, Selector
from salto.lift.simulation import Simulator
from salto.lift.stability import find_amplitude_limit
from salto.lift.time_grid import TimeGrid
from salto.lift.trajectories import Trajectories

AUTONOMY_TEST_STEPS = 3
_TARGET_ERROR = 5e-3  # the median held-out error of single sources, from which no extra runs are made
_CLOSURE_RUN_COUNT = 100  # long runs for an encoder that has no other way to pass the horizon
_MIN_EXTRA_COUNT = 16
_STEADY_TOLERANCE = 1e-4


@dataclass
class Trainer:
    """Holds the trajectories of all rounds so far, and the candidates of the last, best first.

    `long_trajectories` are those of the extra rounds again, up to 1.5 horizons.
    """

    linearization: Linearization
    time_grid: TimeGrid
    selector: Selector
    scales: Tensor
    events: Tensor
    trajectories: Trajectories
    is_steady: bool = False
    long_trajectories: Trajectories | None = None
    candidates: list[Candidate] = field(default_factory=list)

    @classmethod
    def from_runs(cls, runs: Runs, linearization: Linearization, time_grid: TimeGrid, selector: Selector) -> "Trainer":
        """The runs end at the horizon, and cannot be used afterwards."""
        scales = runs.compute_scales()
        trainer = cls(
            linearization, time_grid, selector, scales, runs.events, runs.convert_to_trajectories(linearization, scales)
        )
        trainer.is_steady = fitting.is_steady(trainer.context, trainer.trajectories) and trainer._is_autonomous()
        return trainer

    @property
    def context(self) -> Context:
        return Context(self.linearization, self.time_grid, self.scales, len(self.events), is_steady=self.is_steady)

    def fit_candidates(self) -> None:
        self.candidates = self.selector.fit_candidates(self.context, self.trajectories, self.candidates)

    def add_round(self, simulator: Simulator, count: int, times: list[float]) -> None:
        """Run `count` more single sources where the best candidate is least accurate, and fit again."""
        system, seed = simulator.integrator.system, self.selector.config.seed
        events = select_informative_events(system, self.events, self.candidates[0].errors, count, seed)
        self.add_runs(simulator.solve_events(events, times, self.linearization))
        self.fit_candidates()

    def add_runs(self, runs: Runs) -> None:
        added, step_count = runs.convert_to_trajectories(self.linearization, self.scales), self.time_grid.step_count
        if len(runs.times) > step_count + 1:
            self.long_trajectories = _concatenate_trajectories(self.long_trajectories, added)
        self.events = concatenate_events(self.linearization.integrator.system, [self.events, runs.events])
        added = Trajectories(added.states[:, : step_count + 1], added.residuals[:, :step_count])
        self.trajectories = _concatenate_trajectories(self.trajectories, added)

    def add_extra_rounds(self, simulator: Simulator, max_count: int) -> None:
        """Double the trajectories, with long runs, while the error is above the target and `max_count` allows."""
        while max_count >= _MIN_EXTRA_COUNT:
            best, is_single = self.candidates[0], count_sources(simulator.integrator.system, self.events) == 1
            if best.errors[is_single].median() > _TARGET_ERROR:
                count = min(max_count, len(self.events))
            elif best.encoder.interpolates and self.long_trajectories is None:
                count = min(max_count, _CLOSURE_RUN_COUNT)
            else:
                return
            self.add_round(simulator, count, self.time_grid.extended_times)
            max_count -= count

    def build_lift(self) -> Lift:
        """Assemble the best candidate, with a closure if one can be fitted, and its amplitude limit."""
        best, context = self.candidates[0], self.context
        closure = best.specs["propagator"].build(context).to(context.device)
        if self.long_trajectories is not None:
            fitting.fit_closure(best.encoder, closure, self.long_trajectories, context)
        elif self.is_steady and not best.encoder.interpolates:
            fitting.fit_steady_closure(best.encoder, closure, self.trajectories, context)
        else:
            closure = None
        components = best.encoder, best.propagator, closure
        lift = Lift(self.linearization, self.time_grid, self.scales, components, is_steady=self.is_steady)
        lift.eval().requires_grad_(False).amplitude_limit = find_amplitude_limit(lift)
        return lift

    def _is_autonomous(self) -> bool:
        """A coefficient of the nonlinear term can vary in time even where the reference and the tangent do not."""
        integrator, context, times = self.linearization.integrator, self.context, self.time_grid.times
        if not integrator.system.has_solver:
            return False
        source = integrator.system.source.sample_examples(1, context.grid).to(context.device)
        reference = integrator.compute_reference(times)[0]
        state = reference + integrator.system.source.release(source[:, None])
        first, *later = (
            (integrator.advance_perturbed(state, *times[step : step + 2]) - reference) / context.scales
            for step in torch.linspace(0, context.steps - 1, AUTONOMY_TEST_STEPS).long().tolist()
        )
        return all((each - first).norm() <= _STEADY_TOLERANCE * first.norm() for each in later)


def _concatenate_trajectories(first: Trajectories | None, second: Trajectories) -> Trajectories:
    if first is None:
        return second
    return replace(
        first, states=torch.cat([first.states, second.states]), residuals=torch.cat([first.residuals, second.residuals])
    )
