"""A trained lift, with its error model and metadata."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from salto.dynamics.system import System
from salto.lift.discrepancy import Discrepancy
from salto.lift.lift import Lift


@dataclass(repr=False, eq=False)
class TrainedLift:
    """Everything that a model file stores.

    Attributes:
        lift: The tangent, the encoder and the propagator.
        discrepancy: The lift's errors on validation events.
        probe_events: The two events on which the solver's fingerprint is computed.
        probe_steps: The eighths of the horizon at which it is taken.
        probe_outputs: That fingerprint.
        description: JSON metadata: the names and settings of the components, and the statistics of training.
    """

    lift: Lift
    discrepancy: Discrepancy
    probe_events: Tensor
    probe_steps: Tensor
    probe_outputs: Tensor
    description: dict[str, Any]

    @property
    def system(self) -> System:
        """The system that was trained on."""
        return self.lift.integrator.system

    @property
    def device(self) -> torch.device:
        """The device that the model computes on."""
        return self.lift.integrator.device

    def __repr__(self) -> str:
        names = ", ".join(f"{kind}={self.description[kind]['name']!r}" for kind in ("system", "encoder", "propagator"))
        return f"{type(self).__name__}({names})"
