"""Integrating-factor schemes, with the solver's tangent as the integrating factor.

Each scheme yields the state after every step. `evaluate_term(state, step)` returns the nonlinear term multiplied by
the step length, and `apply_tangent(state, step)` applies the tangent from `step` to `step + 1`.
"""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

type StepFunction = Callable[[Tensor, int], Tensor]


def integrate_adams(
    state: Tensor, evaluate_term: StepFunction, apply_tangent: StepFunction, step_count: int
) -> Iterator[Tensor]:
    """Integrate with a third-order Adams predictor-corrector, started by Heun's method: one evaluation per step."""
    state, previous = apply_tangent(torch.cat([state, evaluate_term(state, 0)]), 0).chunk(2)
    term = evaluate_term(state + 0.5 * (previous + evaluate_term(state + previous, 1)), 1)
    state = state + 0.5 * (previous + term)
    yield state
    for step in range(1, step_count):
        state, previous, oldest = apply_tangent(torch.cat([state, term, previous]), step).chunk(3)
        term = evaluate_term(state.add(previous, alpha=1.5).add(oldest, alpha=-0.5), step + 1)
        state = state.add(term, alpha=5 / 12).add(previous, alpha=8 / 12).add(oldest, alpha=-1 / 12)
        yield state


def integrate_runge_kutta(
    state: Tensor, evaluate_term: StepFunction, apply_tangent: StepFunction, step_count: int
) -> Iterator[Tensor]:
    """Integrate with the classical Runge-Kutta method over pairs of steps.

    It takes two evaluations per step, and is stable for faster oscillations than `integrate_adams`.
    """
    for step in range(0, step_count, 2):  # an odd count stops halfway through the last pair
        state, first = apply_tangent(torch.cat([state, evaluate_term(state, step)]), step).chunk(2)
        second = evaluate_term(state + first, step + 1)
        third = evaluate_term(state + second, step + 1)
        stage_sum = first.add(second + third, alpha=2)
        yield state.add(first, alpha=1 / 2).add(second + third, alpha=1 / 4)
        stacked = torch.cat([state.add(third, alpha=2), state.add(stage_sum, alpha=1 / 3)])
        last, state = apply_tangent(stacked, step + 1).chunk(2)
        state = state.add(evaluate_term(last, step + 2), alpha=1 / 3)
        yield state
