"""Running the events that a model is trained and validated on, through the cache and an executor."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from salto.dynamics.failure import SolverError, annotate_solver_error
from salto.dynamics.integrator import Integrator, RunUsage
from salto.dynamics.linearization import Linearization
from salto.lift.cache import SimulationCache
from salto.lift.design import count_sources
from salto.lift.runs import Runs, concatenate_runs
from salto.runtime.executors import Executor
from salto.runtime.progress import print_note, track

_CHUNK_SIZE = 50  # runs in one result, and in one task of a solver that takes batches
_MAX_GROWTH_RATIO = 1e3  # of a run's peak, over the median peak of its chunk, above which it is diverging

type _Job = tuple[Integrator, Linearization | None, list[float]]


@dataclass(frozen=True)
class Simulator:
    """Simulates events, and caches each run.

    The failure of a single source is an error. Several sources together can exceed what a solver was made for, so
    such a run is only left out.
    """

    integrator: Integrator
    cache: SimulationCache
    executor: Executor

    def solve_events(self, events: Tensor, times: list[float], tangent: Linearization | None = None) -> Runs:
        """Return the runs of `events`, with their residuals if a `tangent` is given."""
        chunks = self.generate_runs(events, times, tangent, f"Running the solver on {len(events)} events")
        return concatenate_runs(self.integrator.system, chunks)

    def generate_runs(
        self, events: Tensor, times: list[float], tangent: Linearization | None, description: str
    ) -> Iterator[Runs]:
        """Yield the same runs in chunks."""
        # A precomputed tangent is cheap and depends on its basis, so its residuals are not cached.
        tangent = None if tangent is None or tangent.tensors else tangent
        integrator, system, failure_count = self.integrator, self.integrator.system, 0
        label, index = repr((times, tangent is None)), system.source.intensity_index
        keys = [(event[event[:, index] != 0], label) for event in events]
        missing = [row for row, key in enumerate(keys) if not self.cache.has_entry(*key)]
        size = _CHUNK_SIZE if system.supports_batches else 1
        tasks, job = (
            [missing[first : first + size] for first in range(0, len(missing), size)],
            (integrator, tangent, times),
        )
        if missing:
            integrator.compute_reference(times)  # once, rather than on every worker
        futures = self.executor.map_tasks(_simulate_events, job, [events[rows] for rows in tasks])
        pending = {rows[0]: (rows, future) for rows, future in zip(tasks, futures, strict=True)}
        del futures  # so that an executor can free each result once it is cached

        def store_runs(rows: list[int], histories: list[Tensor], usage: RunUsage) -> None:
            for row, history in zip(rows, histories, strict=True):
                self.cache.store_entry(history, *keys[row])
                results[row] = history
            integrator.record_usage(usage.counts, usage.cost)

        results, chunk = dict[int, Tensor](), dict[int, Tensor]()
        for row in track(range(len(events)), description):
            if row in pending:
                rows, future = pending.pop(row)
                store_runs(rows, *future())
            if row not in results and (cached := self.cache.load_entry(*keys[row])) is not None:
                results[row] = cached
            if row not in results:  # the entry is corrupt
                store_runs([row], *_simulate_events(job, events[row : row + 1]))
            chunk[row] = results.pop(row)
            if len(chunk) == _CHUNK_SIZE or row == len(events) - 1:
                runs = self._assemble_runs(events, times, chunk)
                failure_count, chunk = failure_count + len(chunk) - len(runs), {}
                if len(runs):
                    yield runs
        if failure_count:
            print_note(f"The solver failed on {failure_count} events of several sources, which are left out.")

    def _assemble_runs(self, events: Tensor, times: list[float], histories: dict[int, Tensor]) -> Runs:
        device = self.integrator.device
        rows = [row for row, history in histories.items() if history.numel()]
        if not rows:
            return Runs(events[:0], times, events[:0])
        states, *residuals = torch.stack([histories[row].to(device) for row in rows], dim=1)
        runs = Runs(events[rows].to(device), times, states, *residuals)
        peaks = states.flatten(1).abs().amax(1)
        is_kept = (peaks <= _MAX_GROWTH_RATIO * peaks.median()) | (
            count_sources(self.integrator.system, runs.events) == 1
        )
        return runs if is_kept.all() else runs[is_kept]


def _simulate_events(job: _Job, events: Tensor) -> tuple[list[Tensor], RunUsage]:
    """Return each event's history, which is empty for a tolerated failure, and the cost of the runs."""
    with job[0].isolate_usage() as usage:
        return _bisect_failures(job, events), usage


def _bisect_failures(job: _Job, events: Tensor) -> list[Tensor]:
    system = job[0].system
    try:
        with annotate_solver_error(system.source, events):
            return list(_compute_histories(job, events))
    except SolverError:
        if len(events) > 1:
            return [history for half in events.chunk(2) for history in _bisect_failures(job, half)]
        if count_sources(system, events) == 1:
            raise
        return [torch.zeros(0)]


def _compute_histories(job: _Job, events: Tensor) -> Tensor:
    """For each event, a stack of the anomalies and, given a linearization, the residuals."""
    integrator, linearization, times = job
    perturbation = integrator.system.source.build_perturbation(events.to(integrator.device))
    shape = (len(events), 1 if linearization is None else 2, len(times), *integrator.system.grid.state_shape)
    histories = torch.empty(shape, dtype=torch.float32, device=integrator.device)
    linear_history = None if linearization is None else linearization.solve_tangent(perturbation, times)
    for index, anomalies in enumerate(integrator.solve(perturbation, times)):
        histories[:, 0, index] = anomalies
        if linear_history is not None:  # subtracting in float64 keeps the residual of a weak source accurate
            histories[:, 1, index] = anomalies - next(linear_history)
    return histories
