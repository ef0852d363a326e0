"""The Markov kernel contract, and the driver that runs a kernel until its chains have converged."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from operator import mul

import torch
from torch import Tensor

from salto.inference.iteration import Status
from salto.inference.mcmc.diagnostics import compute_ess_and_rhat
from salto.inference.mcmc.importance import ImportanceSampler, ImportanceState
from salto.parameters.label_switching import relabel_and_unwrap
from salto.parameters.space import ParameterSpace
from salto.runtime.masking import group_cases
from salto.runtime.tensor_record import TensorRecord


@dataclass(frozen=True)
class KernelInfo:
    """The output of one step of a kernel.

    Attributes:
        draws: The new states of the chains, (cases, chains, draws, dimensions).
        retained_steps: How many of the latest steps are past each case's warm-up.
        expected_ess: A cheap, optimistic estimate of those steps' effective sample size. Diagnostics wait for it.
        evaluation_count: Each case's likelihood evaluations so far.
    """

    draws: Tensor
    retained_steps: Tensor
    expected_ess: Tensor
    evaluation_count: Tensor


class Kernel[State: TensorRecord](ABC):
    """A Markov kernel over a leading case axis. A subclass is a frozen dataclass of its settings."""

    @abstractmethod
    def init(self, warmup: ImportanceState, sampler: ImportanceSampler) -> State:
        """Start from the state that `sampler` has reached: its target, random keys, proposal and weighted draws."""

    @abstractmethod
    def step(self, state: State) -> tuple[State, KernelInfo]:
        """Advance every chain of every case by the same number of draws."""


@dataclass(frozen=True)
class ConvergenceCriteria:
    """When to stop a case.

    Attributes:
        max_r_hat: The limit on R-hat at `reference_ess` or more effective draws. With fewer, it is wider.
        max_draws_per_ess: The draws allowed for each effective draw requested.
    """

    max_r_hat: float = 1.01
    reference_ess: int = 1000
    max_draws_per_ess: int = 200


@dataclass(frozen=True)
class Chains(TensorRecord):
    """The finished chains (cases, chains, draws, dimensions) of the cases with the indices `cases`."""

    cases: Tensor
    draws: Tensor
    ess: Tensor
    r_hat: Tensor
    status: Tensor
    evaluation_count: Tensor


def run_chains[State: TensorRecord](
    kernel: Kernel[State],
    state: State,
    pivots: Tensor,
    space: ParameterSpace,
    target_ess: int,
    criteria: ConvergenceCriteria,
) -> Iterator[Chains]:
    """Step the kernel, and yield groups of cases as they converge or run out of draws.

    The draws are relabelled and unwrapped about `pivots` (cases, dimensions).
    """
    max_r_hat = 1 + (criteria.max_r_hat - 1) * max(1, criteria.reference_ess / target_ess)
    cases, history, draw_count = torch.arange(len(pivots), device=pivots.device), list[Tensor](), 0
    while True:
        state, info = kernel.step(state)
        history.append(info.draws)
        draw_count += info.draws.shape[1] * info.draws.shape[2]
        is_last = draw_count >= criteria.max_draws_per_ess * target_ess
        is_running = torch.ones_like(cases, dtype=torch.bool)
        step_counts = info.retained_steps.clamp(1, len(history)) * ((info.expected_ess >= target_ess) | is_last)
        values_per_step = 4 * info.draws[0].numel()
        for rows, step_count in group_cases(step_counts, partial(mul, values_per_step), exact=True):
            draws = torch.cat([each[rows] for each in history[-step_count:]], dim=2)
            draws = relabel_and_unwrap(space, draws, pivots[cases[rows]])
            ess, r_hat = compute_ess_and_rhat(draws)
            is_converged = (ess >= target_ess) & (r_hat <= max_r_hat)
            status = torch.where(is_converged, Status.CONVERGED, Status.MAX_STEPS)
            is_running[rows] = ~(is_converged | is_last)
            if len(finished := (is_converged | is_last).nonzero()[:, 0]):
                yield Chains(cases[rows], draws, ess, r_hat, status, info.evaluation_count[rows])[finished]
        running = is_running.nonzero()[:, 0]
        if not len(running):
            return
        if len(running) < len(cases):
            state, cases, history = state[running], cases[running], [each[running] for each in history]
