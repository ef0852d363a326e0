"""The driver of every algorithm that is written as `init` and `step`, and the status that it ends with."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any

import torch
from torch import Tensor

from salto.runtime.tensor_record import TensorRecord, concatenate_records


class Status(IntEnum):
    """Why an optimizer or a sampler stopped. A case that is still running has the status `MAX_STEPS`."""

    MAX_STEPS = 0
    CONVERGED = 1
    STALLED = 2


def iterate_cases[State: TensorRecord](
    step: Callable[[State], tuple[State, Any]],
    state: State,
    is_running: Callable[[State], Tensor],
    max_steps: int,
    check_interval: int = 1,
) -> State:
    """Apply `step` until no case is running, or `max_steps` times.

    Finished cases leave the batch every `check_interval` steps, which is the only host synchronisation. With an
    interval above one, `step` must therefore leave a finished case's solution unchanged.
    """
    finished, finished_cases, cases = list[State](), list[Tensor](), None
    for step_index in range(max_steps):
        if step_index % check_interval == 0 and (step_index or check_interval == 1):
            mask = is_running(state)
            running = mask.nonzero()[:, 0]
            if not len(running):
                break
            if len(running) < len(mask):
                cases = torch.arange(len(mask), device=mask.device) if cases is None else cases
                stopped = (~mask).nonzero()[:, 0]
                finished.append(state[stopped])
                finished_cases.append(cases[stopped])
                state, cases = state[running], cases[running]
        state, _ = step(state)
    if cases is None:
        return state
    return concatenate_records([state, *finished])[torch.cat([cases, *finished_cases]).argsort()]
