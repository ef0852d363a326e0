"""The input of the solver and of the lift: how a batch of events departs from the reference."""

from dataclasses import dataclass

from torch import Tensor

from salto.errors import SaltoError


@dataclass(frozen=True, eq=False)
class Perturbation:
    """The departures of a batch of events from the reference run.

    The solver and the lift apply only `initial_state`, and raise `SaltoError` if another member is set.

    Args:
        initial_state: The change (batch, *state_shape) of the state at time zero.
        forcing_coefficients: The coefficients (batch, ...) of a forcing that acts over time, if there is one.
        parameter_offsets: The changes (batch, parameters) of the physical parameters, if there are any.
    """

    initial_state: Tensor
    forcing_coefficients: Tensor | None = None
    parameter_offsets: Tensor | None = None

    def __len__(self) -> int:
        return len(self.initial_state)

    def require_initial_state(self) -> Tensor:
        """Return `initial_state` for code that can apply nothing else, or raise `SaltoError` if more is set."""
        for name in ("forcing_coefficients", "parameter_offsets"):
            if getattr(self, name) is not None:
                raise SaltoError(f"Perturbation.{name} is set, but only initial_state is supported.", name)
        return self.initial_state
