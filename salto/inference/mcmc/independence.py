"""Independence Metropolis-Hastings.

Proposals do not depend on the chains' states, so a whole round is evaluated in one batch, and any transition can
cross between modes.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from salto.inference.mcmc.importance import ImportanceSampler, ImportanceState, mask_log_weights, start_history
from salto.inference.mcmc.kernel import Kernel, KernelInfo
from salto.inference.mcmc.mixture import sample_categorical
from salto.runtime.random_keys import generate_uniform, split_keys
from salto.runtime.tensor_record import TensorRecord, gather_rows


@dataclass(frozen=True)
class IndependenceState(TensorRecord):
    importance: ImportanceState
    sampler: ImportanceSampler
    round_index: int


@dataclass(frozen=True)
class IndependenceMetropolis(Kernel[IndependenceState]):
    """Each step is one round of the importance sampler, divided among chains that start from draws chosen by weight.

    `ess_ratio` is an optimistic ratio of the chains' effective sample size to that of the importance weights.
    """

    chain_count: int = 4
    ess_ratio: float = 0.59

    def init(self, warmup: ImportanceState, sampler: ImportanceSampler) -> IndependenceState:
        return IndependenceState(replace(warmup, history=start_history(warmup.latest)), sampler, 0)

    def step(self, state: IndependenceState) -> tuple[IndependenceState, KernelInfo]:
        importance = state.importance
        if state.round_index:  # the first step uses the warm-up's last round
            importance, _ = state.sampler.step(importance, state.round_index)
        keys, chain_keys = split_keys(importance.keys)
        log_weights = mask_log_weights(importance.latest)
        length = log_weights.shape[1] // self.chain_count
        uniform = generate_uniform(chain_keys, self.chain_count, length + 1)
        starts = sample_categorical(log_weights.softmax(1), uniform[..., 0])
        proposals = torch.arange(self.chain_count * length, device=keys.device).view(self.chain_count, length)
        indices = torch.cat([starts[..., None], proposals.expand(len(keys), -1, -1)], dim=2)
        chain_weights = log_weights.gather(1, indices.flatten(1)).view_as(indices)
        states = compute_chain_indices(chain_weights.flatten(0, 1), uniform.flatten(0, 1)).view_as(indices)
        draws = gather_rows(importance.latest.points, indices.gather(2, states[..., 1:]).flatten(1))
        history = importance.history
        info = KernelInfo(
            draws.unflatten(1, (self.chain_count, length)),
            history.is_retained.sum(1),
            self.ess_ratio * history.retained_ess,
            importance.evaluation_count,
        )
        return IndependenceState(replace(importance, keys=keys), state.sampler, state.round_index + 1), info


def compute_chain_indices(log_weights: Tensor, uniform: Tensor) -> Tensor:
    """The index of each chain's state after each proposal, starting from its first. All are (chains, steps).

    Each draw's successor is found by bisection, and the chain by pointer doubling. That takes a few dozen tensor
    operations, where a loop would take several for each step.
    """
    chain_count, step_count = log_weights.shape
    strides = [2**level for level in range(step_count.bit_length())]
    # A proposal replaces any state whose log weight is below its threshold. The padding replaces every state.
    thresholds = [torch.nn.functional.pad(log_weights - uniform.log(), (0, 2 * strides[-1]), value=torch.inf)]
    for stride in strides[:-1]:
        thresholds.append(thresholds[-1][:, :-stride].maximum(thresholds[-1][:, stride:]))
    successors = torch.arange(1, step_count + 1, device=log_weights.device).expand(chain_count, -1)
    for stride, maxima in zip(reversed(strides), reversed(thresholds), strict=True):
        successors = successors.add(maxima.gather(1, successors) <= log_weights, alpha=stride)
    successors = torch.nn.functional.pad(successors, (0, 1), value=step_count)
    path = successors.new_zeros(chain_count, 1)
    for _ in strides:
        path, successors = torch.cat([path, successors.gather(1, path)], dim=1), successors.gather(1, successors)
    return torch.zeros_like(successors).scatter_(1, path, path).cummax(1).values[:, :step_count]
