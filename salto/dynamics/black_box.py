"""A system defined by a NumPy step function."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from salto.domain.domain import Domain
from salto.domain.symmetry import Symmetry
from salto.dynamics.system import System
from salto.errors import SaltoError
from salto.sources.family import SourceFamily

type StepFunction = Callable[..., ArrayLike]


class BlackBox(System):
    """A `System` defined by a step function, which needs no derivatives and no batching.

    Args:
        step: A function `step(state, start, stop)` that returns the state at the absolute time `stop`. It receives
            a float64 array with the shape of `initial`, which it may overwrite. With None there is no solver, and
            `train` needs `simulations`.
        grid: The domain of the states.
        initial: The reference state at time zero, of shape `grid.state_shape`. One field needs no axis of fields.
        source: The family of the sources to be located.
        horizon: The duration to train for.
        symmetries: The symmetries of the equations and the reference together.
        all_times: Whether the function is `step(state, times)` instead. It then starts at `times[0]`, and returns an
            array of the states at all of `times`, the first included.
    """

    has_tangent = False
    has_adjoint = False

    def __init__(
        self,
        step: StepFunction | None,
        grid: Domain,
        initial: ArrayLike,
        source: SourceFamily,
        horizon: float,
        symmetries: Sequence[Symmetry] = (),
        *,
        all_times: bool = False,
    ) -> None:
        self.step = step
        self.grid = grid
        self.source = source
        self.horizon = horizon
        self.symmetries = symmetries
        self.returns_all_times = all_times
        self.has_solver = step is not None
        self._initial = np.asarray(initial).astype(np.float64)  # `np.array` warns about a tensor

    def initial_state(self) -> Tensor:
        state = torch.tensor(self._initial)
        return state[None] if state.shape == self.grid.state_shape[1:] else state

    def advance(self, states: Tensor, start: float, stop: float) -> Tensor:
        if self.returns_all_times:
            return self.advance_through(states, [start, stop])[:, 1]
        return self._call_step(states, (), start, stop)

    def advance_through(self, states: Tensor, times: Sequence[float]) -> Tensor:
        return self._call_step(states, (len(times),), np.array(times))

    def _call_step(self, states: Tensor, time_shape: tuple[int, ...], *arguments: object) -> Tensor:
        if self.step is None:
            raise SaltoError("The system has no solver.")
        shape, results = (*time_shape, *self._initial.shape), []
        for state in states.numpy(force=True):
            # Copy the input and the output, since solvers work in place and reuse their buffers.
            result = self.step(state.reshape(self._initial.shape).astype(np.float64), *arguments)
            results.append(np.asarray(result).astype(np.float64))
            if results[-1].shape != shape:
                expected = "the state at each time" if time_shape else "the new state"
                raise SaltoError(
                    f"The step function must return {expected}, of shape {shape}, not {results[-1].shape}."
                )
        return torch.as_tensor(np.stack(results)).reshape(len(states), *time_shape, *states.shape[1:]).to(states)
