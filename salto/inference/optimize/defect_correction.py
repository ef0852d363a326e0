"""Refine each mode by defect correction against the nonlinear solver."""

from dataclasses import dataclass, field, replace
from functools import partial

import torch
from torch import Tensor

from salto.dynamics.failure import SolverError
from salto.forward.base import ForwardMap, FunctionMap
from salto.inference.iteration import iterate_cases
from salto.inference.optimize.levenberg_marquardt import LevenbergMarquardt
from salto.inference.optimize.modes import Modes
from salto.inference.optimize.solver_descent import SolverDescent
from salto.inference.problem import Problem, predict_anomalies
from salto.runtime.tensor_record import TensorRecord, gather_rows


@dataclass(frozen=True)
class DefectCorrectionState(TensorRecord):
    """`verified` holds the best point of each mode that the solver has evaluated, and `anomalies` its answer there."""

    problem: Problem
    solver: ForwardMap
    variance: Tensor
    trials: Tensor
    is_active: Tensor
    verified: Modes
    anomalies: Tensor
    remaining_runs: Tensor


@dataclass(frozen=True)
class DefectCorrectionInfo:
    run_counts: Tensor


@dataclass(frozen=True)
class DefectCorrection:
    """Run the solver at a mode, refit with its difference from the forward map added, and repeat.

    Attributes:
        max_chi_square_gap: A mode that stays this far behind the best gets no more runs.
        min_improvement: The expected fall in chi-square that justifies another run.
        max_refit_steps: The optimizer's steps after each run.
        min_relative_noise: The share of the anomalies below which the runs do not lower an inferred noise level.
        descent: What continues from the modes at which the forward map is too inaccurate for this to converge.
    """

    optimizer: LevenbergMarquardt = field(default_factory=LevenbergMarquardt)
    max_chi_square_gap: float = 6.0
    min_improvement: float = 0.05
    max_refit_steps: int = 10
    min_relative_noise: float = 1e-3
    descent: SolverDescent = field(default_factory=SolverDescent)

    def solve(self, problem: Problem, solver: ForwardMap, modes: Modes, budget: Tensor) -> tuple[Modes, Tensor, Tensor]:
        """The modes with misfits through the solver, each case's best anomalies, and the runs that it took.

        Each case takes at most its `budget`, which is positive. Its best mode is a point that the solver evaluated.
        """
        if problem.space.source_count > 1:
            solver = FunctionMap(solver.operator, partial(_solve_or_reject, solver))
        state = self.init(problem, solver, modes, budget)
        min_errors = self.descent.min_relative_error**2 * problem.observations.null_misfits[:, None]
        is_untrusted = state.is_active & (problem.compute_error_misfits(modes.points) > min_errors)
        reserved = self.descent.reserve_runs(problem, is_untrusted, budget)
        state = replace(state, remaining_runs=budget - reserved)
        state = iterate_cases(self.step, state, lambda each: _select_runs(each).any(1), int(budget.max()))
        if reserved.any():
            state = self._descend(replace(state, remaining_runs=state.remaining_runs + reserved), is_untrusted)
        misfits = state.verified.misfits
        # A case for which every run failed keeps the forward map's fit, and counts as unverified.
        has_failed = misfits.isinf().all(1, keepdim=True)
        misfits = torch.where(has_failed, modes.misfits, misfits)
        anomalies = gather_rows(state.anomalies, misfits.argmin(1, keepdim=True))[:, 0]
        # A mode that the budget did not reach stays as far behind the best as the forward map has it.
        gaps = (modes.misfits - modes.misfits[:, :1]).maximum(1e-6 * state.variance[:, None])
        misfits = torch.where(misfits.isinf(), misfits.amin(1, keepdim=True) + gaps, misfits)
        if has_failed.any():
            anomalies = torch.where(has_failed, problem.predict(modes.points[:, 0]), anomalies)
        return replace(state.verified, misfits=misfits), anomalies, (budget - state.remaining_runs) * ~has_failed[:, 0]

    def _descend(self, state: DefectCorrectionState, is_untried: Tensor) -> DefectCorrectionState:
        """Descend from each case's untrusted modes, best first, until one fits within the noise or the runs end."""
        problem, observations = state.problem, state.problem.observations
        counts = problem.count_degrees_of_freedom()
        noise = torch.where(
            observations.has_sigma,
            counts + 3 * (2 * counts).sqrt(),
            self.min_relative_noise**2 * observations.null_misfits,
        )
        while True:
            misfits, slots = state.verified.misfits.masked_fill(~is_untried, torch.inf).min(1)
            best, best_slots = state.verified.misfits.min(1, keepdim=True)
            is_open = (best[:, 0] > noise) | (state.is_active & is_untried).gather(1, best_slots)[:, 0]
            is_affordable = state.remaining_runs > 2 * self.descent.count_step_runs(problem)
            if not len(cases := (misfits.isfinite() & is_open & is_affordable).nonzero()[:, 0]):
                return state
            at = (cases, slots[cases])
            solutions, anomalies, remaining = self.descent.solve(
                problem[cases], state.solver, state.verified.points[at], state.remaining_runs[cases]
            )
            is_untried = is_untried.index_put(at, torch.zeros_like(cases, dtype=torch.bool))
            state = replace(
                state,
                verified=state.verified.map_tensors(lambda old, new, at=at: old.index_put(at, new), solutions),
                anomalies=state.anomalies.index_put(at, anomalies),
                remaining_runs=state.remaining_runs.index_put((cases,), remaining),
            )

    def init(self, problem: Problem, solver: ForwardMap, modes: Modes, budget: Tensor) -> DefectCorrectionState:
        variance = problem.estimate_noise_variance(modes.misfits[:, 0])
        # A mode is a candidate if the forward map's own error could be all that puts it behind the best.
        limits = (modes.misfits[:, :1] + self.max_chi_square_gap * variance[:, None]).sqrt()
        is_active = modes.misfits.sqrt() <= limits + 2 * problem.compute_error_misfits(modes.points).sqrt()
        verified = replace(modes, misfits=torch.full_like(modes.misfits, torch.inf))
        anomalies = variance.new_zeros(*is_active.shape, len(solver.operator))
        return DefectCorrectionState(problem, solver, variance, modes.points, is_active, verified, anomalies, budget)

    def step(self, state: DefectCorrectionState) -> tuple[DefectCorrectionState, DefectCorrectionInfo]:
        is_selected = _select_runs(state)
        cases, slots = is_selected.nonzero().T  # solver runs are too costly to spend on masked slots
        problem, variance, trials = state.problem[cases], state.variance[cases], state.trials[cases, slots]
        space, observations = problem.space, problem.observations
        exact = predict_anomalies(state.solver, space, trials)
        misfits, previous = observations.compute_misfits(exact), state.verified.misfits[cases, slots]
        is_better = misfits < previous

        def write_better(old: Tensor, new: Tensor) -> Tensor:
            mask = is_better.view(-1, *[1] * (new.ndim - 1))
            return old.index_put((cases, slots), torch.where(mask, new, old[cases, slots]))

        verified = state.verified.map_tensors(write_better, Modes(trials, misfits, state.verified.status[cases, slots]))
        defects, refits = exact - problem.predict(trials), Modes(trials, misfits, slots)
        # A first run needs no refit where the forward map agrees with the solver.
        differs = observations.apply_weights(defects).square().sum(1) > self.min_improvement * variance
        if len(rows := (differs | previous.isfinite()).nonzero()[:, 0]):
            corrected = problem.with_anomalies(observations.anomalies - defects)[rows]
            refits = refits.replace_cases(rows, self.optimizer.solve(corrected, trials[rows], self.max_refit_steps))
        # After an overshoot, bisect towards the verified point.
        points = verified.points[cases, slots]
        midpoints = space.project_to_cube(points + space.compute_difference(trials, points) / 2)
        trials = torch.where((is_better | ~space.contains(midpoints))[:, None], refits.points, midpoints)
        # Without sigma, the first estimate of the noise includes the forward map's error, which the runs remove.
        floors = self.min_relative_noise**2 * state.problem.observations.null_misfits / len(state.solver.operator)
        noise = state.problem.estimate_noise_variance(verified.misfits.amin(1)).maximum(floors)
        variance = variance.minimum(noise[cases])
        is_competitive = refits.misfits < verified.misfits.amin(1)[cases] + self.max_chi_square_gap * variance
        is_improving = refits.misfits < verified.misfits[cases, slots] - self.min_improvement * variance
        state = replace(
            state,
            trials=state.trials.index_put((cases, slots), trials),
            is_active=is_selected.index_put((cases, slots), is_competitive & is_improving),
            verified=verified,
            anomalies=write_better(state.anomalies, exact),
            remaining_runs=state.remaining_runs - is_selected.sum(1),
        )
        return state, DefectCorrectionInfo(is_selected.sum(1))


def _solve_or_reject(solver: ForwardMap, events: Tensor) -> Tensor:
    """The anomalies, which are NaN where the solver fails, as it may for a cluster stronger than it was made for."""
    try:
        return solver(events)
    except SolverError:
        if len(events) == 1:
            return events.new_full((1, len(solver.operator)), torch.nan)
        return torch.cat([_solve_or_reject(solver, half) for half in events.chunk(2)])


def _select_runs(state: DefectCorrectionState) -> Tensor:
    return state.is_active & (state.is_active.cumsum(1) <= state.remaining_runs[:, None])
