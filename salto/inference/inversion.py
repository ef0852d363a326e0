"""Whole inference jobs for the cases of one observation operator, divided into tasks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from salto.forward.base import ForwardMap
from salto.forward.methods import METHODS, Method, build_forward_maps, compute_reference_readings
from salto.inference.assessment import FitAssessor
from salto.inference.case_results import build_case_results
from salto.inference.config import InferenceConfig
from salto.inference.estimation import Estimates, verify_modes
from salto.inference.faults import FaultSearch
from salto.inference.likelihood import build_gaussian_likelihood
from salto.inference.model_selection import (
    compute_count_probabilities,
    exclude_faults_at_any_count,
    search_each_count,
    verify_each_count,
)
from salto.inference.noise_levels import fit_noise_levels
from salto.inference.observations import Observations
from salto.inference.optimize.grid_search import GridSearch
from salto.inference.optimize.modes import Modes
from salto.inference.posterior import reclassify_result, sample_posteriors
from salto.inference.problem import Problem
from salto.inference.results import CaseResult
from salto.lift.trained import TrainedLift
from salto.parameters.layout import RELEASE_TIME
from salto.parameters.space import ParameterSpace
from salto.runtime.batching import compute_batch_size
from salto.runtime.executors import Executor, SerialExecutor
from salto.runtime.progress import track
from salto.runtime.random_keys import create_keys, split_keys


@dataclass(frozen=True)
class Inversion:
    """The forward maps and the grid search that all the cases of one observation operator share.

    `solver` checks each case in at most `solver_runs` runs. Tasks have a fixed size, so results do not depend on the
    executor. They are smaller if `is_costly`: there is no table, or the solver takes one state at a time.
    `is_checked_only` marks a method for comparison, which the solver does not correct.
    """

    problem: Problem
    grid_search: GridSearch
    reference: Tensor
    solver: ForwardMap | None
    solver_runs: int
    seed: int
    config: InferenceConfig
    is_costly: bool
    is_checked_only: bool

    def estimate_cases(self, executor: Executor | None = None) -> list[CaseResult]:
        """The least-squares estimate of each case."""
        size = self._choose_task_size(1)
        if self.problem.is_tabulated and not self.is_costly:
            size = compute_batch_size(len(self.problem.observations.operator), self.problem.space.device)
        return self._run_tasks(Inversion._estimate_batch, size, executor, "Searching")

    def sample_cases(
        self, names: Sequence[str], target_ess: int, executor: Executor | None = None, *, infer_count: bool = False
    ) -> list[CaseResult]:
        """Each case's posterior, from random numbers that depend on its name. `infer_count` also chooses its count."""
        keys = create_keys(self.seed, names, self.problem.space.device)
        task = partial(Inversion._select_and_sample if infer_count else Inversion._sample_batch, target_ess=target_ess)
        size = self._choose_task_size(max(1, target_ess // 1000) * (4 if infer_count else 1))
        return self._run_tasks(task, size, executor, "Sampling", keys)

    def _choose_task_size(self, relative_cost: int) -> int:
        device, tasks = self.problem.space.device, self.config.tasks
        limit = tasks.cpu_case_count if device.type == "cpu" else tasks.accelerator_case_count
        limit = tasks.costly_case_count if self.is_costly else limit
        return max(
            1, min(limit // relative_cost, compute_batch_size(4 * len(self.problem.observations.operator), device))
        )

    def _run_tasks(
        self,
        task: Callable[..., list[CaseResult]],
        size: int,
        executor: Executor | None,
        description: str,
        keys: Tensor | None = None,
    ) -> list[CaseResult]:
        slices = [slice(first, first + size) for first in range(0, len(self.problem), size)]
        futures = (executor or SerialExecutor()).map_tasks(partial(_run_task, task), (self, keys), slices)
        return [result for future in track(futures, description) for result in future()]

    def _build_fault_search(self) -> FaultSearch:
        config = self.config
        # Another likelihood has its own model of large residuals.
        faults = (
            config.faults if config.likelihood is build_gaussian_likelihood else replace(config.faults, max_rounds=0)
        )
        return FaultSearch(config.search, self.grid_search, self.reference, self.seed, faults, config.verdict)

    def _build_results(self, estimates: Estimates, faults: Tensor) -> list[CaseResult]:
        assessor = FitAssessor(self.grid_search, self.seed, self.config, self.is_checked_only)
        return build_case_results(estimates, faults, assessor)

    def _search_and_verify(self, solver_runs: int) -> tuple[Estimates, Tensor]:
        problem, search = self.problem, self.config.search
        modes = search.find_modes(problem, self.grid_search, self.seed)
        if problem.observations.has_adaptive_weights:
            problem, _ = fit_noise_levels(problem, modes, search.halving, is_screening=True)
            modes = search.find_modes(problem, self.grid_search, self.seed)
        screened = self._build_fault_search().exclude_faults(problem, modes)
        problem, modes = fit_noise_levels(screened.problem, screened.modes, search.halving)
        budget = torch.full_like(self.problem.observations.reading_counts, solver_runs)
        return verify_modes(problem, modes, self.solver, budget, self.config), screened.faults

    def _estimate_batch(self) -> list[CaseResult]:
        return self._build_results(*self._search_and_verify(self.solver_runs))

    def _sample_batch(self, keys: Tensor, *, target_ess: int) -> list[CaseResult]:
        return self._sample_estimates(*self._search_and_verify((self.solver_runs + 1) // 2), keys, target_ess)

    def _sample_estimates(
        self, estimates: Estimates, faults: Tensor, keys: Tensor, target_ess: int
    ) -> list[CaseResult]:
        results, budget = self._build_results(estimates, faults), self.solver_runs - estimates.solver_runs
        if not estimates.problem.space.source_count:
            return results
        return sample_posteriors(estimates, results, self.solver, budget, keys, target_ess, self.config)

    def _reweight_each_count(
        self, problem: Problem, modes: list[Modes], *, is_screening: bool
    ) -> tuple[Problem, list[Modes]]:
        """All counts share the weights of the greatest, so that their evidences can be compared."""
        if not problem.observations.has_adaptive_weights:
            return problem, modes
        greatest = problem.with_count(len(modes) - 1)
        problem, _ = fit_noise_levels(greatest, modes[-1], self.config.search.halving, is_screening=is_screening)
        return problem, search_each_count(problem, self.grid_search, self.seed, self.config)

    def _select_and_sample(self, keys: Tensor, *, target_ess: int) -> list[CaseResult]:
        config, (selection_keys, keys) = self.config, split_keys(keys)
        modes = search_each_count(self.problem, self.grid_search, self.seed, config)
        problem, modes = self._reweight_each_count(self.problem, modes, is_screening=True)
        problem, modes, faults = exclude_faults_at_any_count(problem, modes, self._build_fault_search(), config)
        problem, modes = self._reweight_each_count(problem, modes, is_screening=False)
        fits = verify_each_count(problem, modes, self.solver, self.solver_runs, config)
        probabilities = compute_count_probabilities(fits, selection_keys, config)
        spent, results = torch.stack([fit.solver_runs for fit in fits]).sum(0), dict[int, CaseResult]()
        for count, fit in enumerate(fits):
            if not len(cases := (probabilities.argmax(1) == count).nonzero()[:, 0]):
                continue
            budget = (self.solver_runs - spent[cases] + 1) // 2
            estimates = verify_modes(fit.problem[cases], fit.uncorrected[cases], self.solver, budget, config)
            estimates = replace(estimates, solver_runs=estimates.solver_runs + spent[cases])
            found = self._sample_estimates(estimates, faults[cases], keys[cases], target_ess)
            for case, result, shares in zip(cases.tolist(), found, probabilities[cases].tolist(), strict=True):
                results[case] = replace(result, count_probabilities=shares)
                if shares[count] < config.verdict.min_count_probability:
                    reason = f"The count is uncertain: {count} has probability {shares[count]:.2f}."
                    results[case] = reclassify_result(results[case], reason, config.verdict)
        return [results[case] for case in range(len(self.problem))]


def prepare_inversion(
    model: TrainedLift,
    observations: Observations,
    space: ParameterSpace,
    method: Method,
    solver_runs: int,
    seed: int,
    config: InferenceConfig,
) -> Inversion:
    """Build the forward maps and their tables, and evaluate the grid search's lattice."""
    release = next((each.prior.bounds for each in space.shared_coordinates if each.name == RELEASE_TIME), None)
    tables = config.tables
    if space.source_count > 1:  # the table only guides the search
        tables = replace(tables, min_tolerance=tables.max_tolerance)
    problem = Problem(build_forward_maps(model, observations.operator, method, tables, release), observations, space)
    solver_runs, solver = int(min(solver_runs, method.max_solver_runs)) * model.system.has_solver, None
    if solver_runs:
        solver = build_forward_maps(model, observations.operator, METHODS["solver"], release=release).forward
    is_costly = problem.maps.additive is None or model.lift.integrator.states_per_call == 1
    grid_search, reference = (
        GridSearch(problem, config.grid_search),
        compute_reference_readings(model, observations.operator),
    )
    return Inversion(
        problem, grid_search, reference, solver, solver_runs, seed, config, is_costly, method.max_solver_runs == 1
    )


def _run_task(
    task: Callable[..., list[CaseResult]], shared: tuple[Inversion, Tensor | None], cases: slice
) -> list[CaseResult]:
    inversion, keys = shared
    return task(replace(inversion, problem=inversion.problem[cases]), *(() if keys is None else (keys[cases],)))
