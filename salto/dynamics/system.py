"""The contract between a solver and SALTO."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

import torch
from torch import Tensor

from salto.domain.domain import Domain
from salto.domain.symmetry import Symmetry
from salto.runtime.autodiff import apply_transpose, compute_jvp
from salto.sources.family import SourceFamily

MAX_HORIZON_RATIO = 1.5  # a model's latest time, in horizons


class System(ABC):
    """A solver with its grid, initial state, source family and horizon.

    States are float64 tensors (batch, *grid.state_shape). Every method keeps their dtype and device.

    Attributes:
        grid: The domain of the states.
        source: The family of the sources to be located.
        horizon: The duration to train for. A model predicts up to 1.5 times this.
        symmetries: The `Shift` and `Reflection` symmetries of the equations and the reference together.
        training_defaults: Presets for `trajectories`, `steps`, `propagator`, `encoder` and `encoder.KEY`.
        has_tangent: Set to false if torch cannot differentiate `advance` and the system does not define `tangent`.
        has_adjoint: The same for `adjoint`. If either is false, training measures the tangent on a reduced basis.
        returns_all_times: Set to true to have each run made by one call of `advance_through`.
        has_solver: False if the system cannot run, so that it is trained from simulations on disk alone.
    """

    grid: Domain
    source: SourceFamily
    horizon: float
    symmetries: Sequence[Symmetry] = ()
    training_defaults: Mapping[str, Any] = MappingProxyType({})
    has_tangent = True
    has_adjoint = True
    returns_all_times = False
    has_solver = True

    @property
    def max_time(self) -> float:
        """The latest time that a model covers: 1.5 horizons, or one if there is no solver."""
        return self.horizon * (MAX_HORIZON_RATIO if self.has_solver else 1)

    @property
    def supports_batches(self) -> bool:
        """Whether `advance` is given several states at once. By default, only if the system has both derivatives."""
        return self.has_tangent and self.has_adjoint

    @abstractmethod
    def initial_state(self) -> Tensor:
        """Return the reference state at time zero, of shape `grid.state_shape`."""

    @abstractmethod
    def advance(self, states: Tensor, start: float, stop: float) -> Tensor:
        """Integrate a batch of states, and return them at `stop`.

        Args:
            states: The states at `start`. They may be overwritten.
            start: An absolute time.
            stop: A later absolute time.
        """

    def advance_through(self, states: Tensor, times: Sequence[float]) -> Tensor:
        """Return the states (batch, times, *state_shape) at each time, if `returns_all_times` is set.

        Args:
            states: The states at the first time. They may be overwritten.
            times: Increasing absolute times.
        """
        raise NotImplementedError("A system that sets returns_all_times must define advance_through.")

    def tangent(self, reference: Tensor, perturbations: Tensor, start: float, stop: float) -> Tensor:
        """Apply the derivative of `advance`. By default, this uses automatic differentiation.

        Args:
            reference: The one state at `start` about which to linearize, with no batch dimension.
            perturbations: A batch of directions.
            start: An absolute time.
            stop: A later absolute time.
        """
        states = reference.expand_as(perturbations).contiguous()
        return compute_jvp(lambda inputs: self.advance(inputs, start, stop), states, perturbations)[1]

    def adjoint(self, reference: Tensor, cotangents: Tensor, start: float, stop: float) -> Tensor:
        """Apply the transpose of `tangent`, without cell weights. By default, this uses automatic differentiation.

        Args:
            reference: The one state at `start` about which to linearize, with no batch dimension.
            cotangents: A batch of adjoint states at `stop`.
            start: An absolute time.
            stop: A later absolute time.
        """
        zeros = torch.zeros_like(cotangents)
        return apply_transpose(lambda inputs: self.tangent(reference, inputs, start, stop), zeros, cotangents)
