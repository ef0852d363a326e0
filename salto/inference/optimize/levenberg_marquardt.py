"""Levenberg-Marquardt over a leading case axis. Each start of a multistart search is one case."""

from dataclasses import dataclass
from enum import Enum, auto

import torch
from torch import Tensor

from salto.forward.base import ForwardMap
from salto.inference.iteration import Status, iterate_cases
from salto.inference.optimize.feasibility import restore_feasibility
from salto.inference.optimize.modes import Modes
from salto.inference.problem import Problem, linearize_anomalies, predict_anomalies
from salto.runtime.batching import compute_batch_size
from salto.runtime.tensor_record import TensorRecord, concatenate_records


class Interaction(Enum):
    """How the interaction between sources is differentiated, when a table gives the sum of their responses.

    `IGNORED` fits that sum alone. `SECANT` takes one forward evaluation a step, and learns the interaction's Jacobian
    by Broyden's update. `EXACT` takes one more for each parameter.
    """

    IGNORED = auto()
    SECANT = auto()
    EXACT = auto()


@dataclass(frozen=True)
class Iterate(TensorRecord):
    """The anomalies at `points` are `base`, from a map that is cheap to evaluate, plus the `interaction`."""

    points: Tensor
    base: Tensor
    interaction: Tensor
    interaction_jacobian: Tensor
    misfits: Tensor


@dataclass(frozen=True)
class LevenbergMarquardtState(TensorRecord):
    problem: Problem
    current: Iterate
    damping: Tensor
    status: Tensor


@dataclass(frozen=True)
class LevenbergMarquardtInfo:
    is_accepted: Tensor


@dataclass(frozen=True)
class LevenbergMarquardt:
    """Bounded least squares. `step` has fixed shapes, and does not synchronise with the host.

    Attributes:
        damping_factors: The multiples of the last accepted damping that one step tries together.
        max_step_length: In units of each coordinate's scale.
        tolerance: The relative change of misfit at convergence. `secant_tolerance` replaces it for `SECANT`.
        chi_square_offset: Added to the misfit for that test, where sigma is known.
        check_interval: The steps between an accelerator's convergence checks. A CPU checks after every step.
    """

    interaction: Interaction = Interaction.EXACT
    initial_damping: float = 0.02
    max_damping: float = 100.0
    damping_factors: tuple[float, ...] = (0.02, 0.4, 10.0)
    max_step_length: float = 1.5
    tolerance: float = 1e-4
    secant_tolerance: float = 1e-3
    chi_square_offset: float = 50.0
    check_interval: int = 16

    def solve(self, problem: Problem, points: Tensor, max_steps: int) -> Modes:
        """Minimise each case's misfit from its start in `points` (cases, dimensions)."""
        values_per_case = len(problem.observations.operator) * (problem.space.dimension_count + 4)
        size = compute_batch_size(values_per_case, points.device) * (64 if points.is_cpu else 8)
        solutions = []
        for first in range(0, len(points), size):
            state = self.init(problem[first : first + size], points[first : first + size])
            state = iterate_cases(self.step, state, _is_running, max_steps, 1 if points.is_cpu else self.check_interval)
            solutions.append(Modes(state.current.points, state.current.misfits, state.status))
        return concatenate_records(solutions)

    def init(self, problem: Problem, points: Tensor) -> LevenbergMarquardtState:
        space, (base_map, treatment) = problem.space, self._split_forward_map(problem)
        base = predict_anomalies(base_map, space, points)
        interaction, jacobian = torch.zeros_like(points[:, :1]), torch.zeros_like(points[..., None])
        if treatment == Interaction.EXACT:
            interaction, jacobian = _linearize_interaction(problem, base_map, points, base)
        elif treatment == Interaction.SECANT:
            # To leading order, the interaction is a sum of products of two intensities.
            interaction, values = problem.predict(points) - base, space.transform(points)
            low, high = space.intensity_prior.bounds
            rates = space.is_intensity * (high - low) * values / (values.square() + 1e-4 * (high - low) ** 2)
            jacobian = 2 / space.source_count * rates[..., None] * interaction[:, None]
        misfits = _compute_misfits(problem, points, base + interaction)
        return LevenbergMarquardtState(
            problem,
            Iterate(points, base, interaction, jacobian, misfits),
            torch.full_like(misfits, self.initial_damping),
            torch.full_like(misfits, Status.MAX_STEPS, dtype=torch.long),
        )

    def step(self, state: LevenbergMarquardtState) -> tuple[LevenbergMarquardtState, LevenbergMarquardtInfo]:
        problem, current, is_running = state.problem, state.current, _is_running(state)
        space, observations, (base_map, treatment) = (
            problem.space,
            problem.observations,
            self._split_forward_map(problem),
        )
        jacobian = linearize_anomalies(base_map, space, current.points, current.base)[1] + current.interaction_jacobian
        dampings = torch.stack([factor * state.damping for factor in self.damping_factors], dim=1)
        anomalies = current.base + current.interaction
        residuals, jacobian = (
            observations.compute_residuals(anomalies),
            observations.weight_jacobian(jacobian, anomalies),
        )
        trials = self._solve_damped(problem, current.points, jacobian, residuals, dampings)
        steps, bases = (
            space.compute_difference(trials, current.points[:, None]),
            predict_anomalies(base_map, space, trials),
        )
        interactions = current.interaction[:, None] + steps @ current.interaction_jacobian
        predicted_misfits, choice = _compute_misfits(problem, trials, bases + interactions).min(1)
        cases = torch.arange(len(choice), device=choice.device)
        points, step, base, interaction, damping = (
            each[cases, choice] for each in (trials, steps, bases, interactions, dampings)
        )
        misfits, interaction_jacobian, tolerance = predicted_misfits, current.interaction_jacobian, self.tolerance
        if treatment == Interaction.EXACT:
            interaction, interaction_jacobian = _linearize_interaction(problem, base_map, points, base)
        elif treatment == Interaction.SECANT:
            error, direction = problem.predict(points) - base - interaction, step / space.scale.square()
            direction = direction / ((direction * step).sum(1, keepdim=True) + 1e-6)
            interaction, tolerance = interaction + error, self.secant_tolerance
            interaction_jacobian = interaction_jacobian + direction[..., None] * error[:, None]
            # A rejected step improves the Jacobian too.
            current = Iterate(current.points, current.base, current.interaction, interaction_jacobian, current.misfits)
        if treatment != Interaction.IGNORED:
            misfits = _compute_misfits(problem, points, base + interaction)
        is_accepted = (misfits < current.misfits) & is_running
        raised = torch.where(
            predicted_misfits < current.misfits, 10 * damping.maximum(state.damping), 30 * dampings[:, -1]
        )
        damping = torch.where(is_accepted, damping, raised).clamp(min=1e-9)
        threshold = tolerance * (current.misfits + self.chi_square_offset * observations.has_sigma)
        status = torch.where(is_accepted | (damping < self.max_damping), Status.MAX_STEPS, Status.STALLED)
        status = status.masked_fill((misfits - current.misfits).abs() < threshold, Status.CONVERGED)
        current = current.replace_where(is_accepted, Iterate(points, base, interaction, interaction_jacobian, misfits))
        state = LevenbergMarquardtState(problem, current, damping, torch.where(is_running, status, state.status))
        return state, LevenbergMarquardtInfo(is_accepted)

    def _split_forward_map(self, problem: Problem) -> tuple[ForwardMap, Interaction]:
        additive = problem.additive_map
        return (problem.maps.forward, Interaction.IGNORED) if additive is None else (additive, self.interaction)

    def _solve_damped(
        self, problem: Problem, points: Tensor, jacobian: Tensor, residuals: Tensor, dampings: Tensor
    ) -> Tensor:
        """The trial point (cases, dampings, dimensions) for each damping."""
        space, gradient, normal = problem.space, (jacobian * residuals[:, None]).sum(2), jacobian @ jacobian.mT
        if problem.penalty_weights is not None:
            penalties = space.compute_penalties(points) * problem.penalty_weights[:, None, None] / 2
            gradient, normal = gradient + penalties[..., 1], normal + torch.diag_embed(penalties[..., 2])
        is_pinned = ~space.is_periodic & (((points <= 0) & (gradient > 0)) | ((points >= 1) & (gradient < 0)))
        units = ~(is_pinned | space.is_fixed) * space.scale
        normal = normal * units[:, None] * units[..., None]
        diagonal = normal.diagonal(dim1=1, dim2=2)
        diagonal = diagonal + 1e-9 * diagonal.amax(1, keepdim=True) + 1e-200
        damped = normal[:, None] + torch.diag_embed(dampings[..., None] * diagonal[:, None])
        steps = torch.linalg.solve_ex(damped, (-units * gradient)[:, None, :, None].expand(*damped.shape[:3], 1))[0]
        steps = steps[..., 0].nan_to_num(0, 0, 0).clamp(-self.max_step_length, self.max_step_length)
        targets = points[:, None] + steps * space.scale
        if space.domain.fills_bounds:
            return space.project_to_cube(targets)
        flat, damped = targets.flatten(0, 1), damped.flatten(0, 1)
        points, units = (each[:, None].expand_as(targets).flatten(0, 1) for each in (points, units))
        rows = (~space.contains(flat)).nonzero()[:, 0] if flat.is_cpu else slice(None)
        covariances = torch.linalg.inv_ex(damped[rows])[0] * units[rows, None] * units[rows, :, None]
        flat[rows] = restore_feasibility(space, points[rows], flat[rows], covariances)
        return space.project_to_cube(flat.view_as(targets))


def _is_running(state: LevenbergMarquardtState) -> Tensor:
    return state.status == Status.MAX_STEPS


def _linearize_interaction(
    problem: Problem, base_map: ForwardMap, points: Tensor, base: Tensor
) -> tuple[Tensor, Tensor]:
    anomalies, jacobian = problem.linearize(points)
    return anomalies - base, jacobian - linearize_anomalies(base_map, problem.space, points, base)[1]


def _compute_misfits(problem: Problem, points: Tensor, anomalies: Tensor) -> Tensor:
    misfits = problem.observations.compute_misfits(anomalies)
    if problem.penalty_weights is not None:
        penalties = problem.space.compute_penalties(points)[..., 0].sum(-1)
        misfits = misfits + penalties * problem.penalty_weights.view(-1, *[1] * (penalties.ndim - 1))
    return misfits.masked_fill(~problem.space.contains(points), torch.inf)
