"""Nonlinear runs of a system, with batching, error reporting and run accounting."""

import math
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import pairwise

import torch
from torch import Tensor

from salto.dynamics.failure import BudgetExceededError, SolverError, annotate_solver_error
from salto.dynamics.noise import SolverNoise, estimate_noise
from salto.dynamics.system import System
from salto.errors import SaltoError, format_option
from salto.runtime.batching import compute_batch_size
from salto.sources.perturbation import Perturbation

_CACHED_REFERENCE_COUNT = 4


def get_final_state(history: Iterable[Tensor]) -> Tensor:
    """Return the last state of a history, without storing the others."""
    return deque(history, maxlen=1)[0]


def merge_times(step_times: Sequence[float], requested_times: Sequence[float]) -> list[float]:
    """Return zero, the requested times and every step time before the last of them, in increasing order."""
    last = max(requested_times)
    return sorted({0.0, *requested_times, *(time for time in step_times if time < last)})


@dataclass
class RunUsage:
    """`counts` are the trajectories of each kind, and `cost` is the solver time in horizons, which a budget limits."""

    counts: Counter[str] = field(default_factory=Counter)
    cost: float = 0.0


class Integrator:
    """Runs one system in float64 on one device, and records the `usage`.

    `times` always increase from zero. The reference, the perturbed runs and the tangent stop at the same times,
    so that they share the solver's truncation error.
    """

    def __init__(self, system: System, device: torch.device) -> None:
        self.system = system
        self.device = device
        self.usage = RunUsage()
        self.batch_size = compute_batch_size(math.prod(system.grid.state_shape), device)
        self.states_per_call = self.batch_size if system.supports_batches else 1
        self._budget = math.inf
        self._references: deque[tuple[list[float], Tensor]] = deque(maxlen=_CACHED_REFERENCE_COUNT)

    def compute_reference(self, times: Sequence[float]) -> Tensor:
        """Compute the unperturbed run (times, *state_shape). Recent runs are cached, and continued if too short."""
        times = list(times)
        matches = [each for each in self._references if each[0][: len(times)] == times[: len(each[0])]]
        known_times, states = max(matches, key=lambda each: len(each[0]), default=([], None))
        if states is None:
            known_times, states = times[:1], self.get_initial_state()[None]
        if len(known_times) < len(times):
            later = self._run_states(states[-1:], times[len(known_times) - 1 :], "The reference run failed.")
            states = torch.cat([states, *later])
            self._references.append((times, states))
            self.record_usage({"solver": 1})
        return states[: len(times)]

    def get_initial_state(self) -> Tensor:
        state = torch.as_tensor(self.system.initial_state(), dtype=torch.float64).to(self.device)
        if (shape := tuple(state.shape)) != self.system.grid.state_shape:
            raise SaltoError(f"The initial state has shape {shape}, not {self.system.grid.state_shape}.")
        return state

    def solve(self, perturbation: Perturbation, times: Sequence[float]) -> Iterator[Tensor]:
        """Yield the anomalies (batch, *state_shape), the departures from the reference, at each of `times`."""
        anomalies, reference = perturbation.require_initial_state(), self.compute_reference(times)
        self.record_usage({"solver": len(anomalies)})
        yield anomalies
        for index, states in enumerate(self._run_states(reference[0] + anomalies, times), start=1):
            yield states - reference[index]

    def advance_perturbed(self, states: Tensor, start: float, stop: float) -> Tensor:
        """Advance states that are offset from the reference for a finite difference."""
        return next(self._run_states(states, [start, stop], "A finite-difference run about the reference failed."))

    @cached_property
    def noise(self) -> SolverNoise:
        """The scale and sign of each field's response and the solver's noise, measured in three runs."""
        family, times = self.system.source, [self.system.horizon * step / 8 for step in range(9)]
        events = family.sample_examples(1, self.system.grid)[:, None].to(self.device)
        with annotate_solver_error(family, events):
            responses = torch.cat(list(self.solve(family.build_perturbation(events), times)))
        advance = partial(self.advance_perturbed, start=0.0, stop=times[1])
        return estimate_noise(advance, self.compute_reference(times), responses)

    @contextmanager
    def limit_runs(self, budget: int | None) -> Iterator[None]:
        """Within this block, raise `BudgetExceededError` before a call that would take `usage.cost` over `budget`."""
        previous, self._budget = self._budget, math.inf if budget is None else budget
        try:
            yield
        finally:
            self._budget = previous

    @contextmanager
    def isolate_usage(self) -> Iterator[RunUsage]:
        """Collect the block's usage apart from `usage`, so that a task can return it from any process."""
        outer, budget = self.usage, self._budget
        self.usage = RunUsage()
        self._budget -= outer.cost
        try:
            yield self.usage
        finally:
            self.usage, self._budget = outer, budget

    def record_usage(self, counts: dict[str, int], cost: float = 0.0) -> None:
        """Add to `usage`, and enforce the budget."""
        self.usage.counts += Counter(counts)
        self.usage.cost += cost
        if self.usage.cost > self._budget:
            message = f"The budget of solver runs is exhausted. Increase {format_option('budget')}."
            raise BudgetExceededError(message, "budget")

    def call_system(
        self, name: str, method: Callable[[Tensor], Tensor], inputs: Tensor, times: Sequence[float], *row_shape: int
    ) -> Tensor:
        """Call one of the system's methods in batches, and validate its outputs. Messages call it `name`.

        The method integrates over `times`. `row_shape` is that of its output for one state, if not the input's.
        """
        outputs, interval = [], f"between t = {times[0]:.4g} and {times[-1]:.4g}"
        for batch_index, batch in enumerate(inputs.split(self.states_per_call)):
            row, shape = batch_index * self.states_per_call, (len(batch), *(row_shape or batch.shape[1:]))
            try:
                result = method(batch.clone())  # it may work in place
            except Exception as error:
                reason = str(error) if isinstance(error, SaltoError) else f"{type(error).__name__}: {error}"
                message = f"The {name} failed {interval}. {reason}"
                raise SolverError(message, row if len(batch) == 1 else None) from error
            if not isinstance(result, Tensor) or result.shape != shape:
                actual = f"shape {tuple(result.shape)}" if isinstance(result, Tensor) else type(result).__name__
                raise SaltoError(f"The {name} must return a tensor of shape {shape}, not {actual}.")
            if not result.sum().isfinite():
                raise SolverError(
                    f"The {name} diverged {interval}. Its time step may be too long, its grid too coarse or the "
                    "sources too strong: change the system's settings.",
                    row + int(result.flatten(1).sum(1).isfinite().int().argmin()),
                )
            outputs.append(result.to(batch))
        return torch.cat(outputs)

    def _run_states(self, states: Tensor, times: Sequence[float], error_prefix: str = "") -> Iterator[Tensor]:
        """Yield the states at each later time. `error_prefix` identifies states that belong to no event."""
        system = self.system
        if not system.has_solver:
            raise SaltoError("This needs the solver, and the system has none. Give the BlackBox a step function.")
        try:
            if system.returns_all_times and len(times) > 1:
                self.record_usage({}, len(states) * (times[-1] - times[0]) / system.horizon)
                method, shape = lambda batch: system.advance_through(batch, times), (len(times), *states.shape[1:])
                yield from self.call_system("solver", method, states, times, *shape).unbind(1)[1:]
                return
            for interval in pairwise(times):
                self.record_usage({}, len(states) * (interval[1] - interval[0]) / system.horizon)
                advance = partial(_call_on_interval, system.advance, interval)
                yield (states := self.call_system("solver", advance, states, interval))
        except SolverError as error:
            if not error_prefix:
                raise
            raise SolverError(f"{error_prefix} {error}") from error


def _call_on_interval(method: Callable[..., Tensor], interval: tuple[float, float], states: Tensor) -> Tensor:
    return method(states, *interval)
