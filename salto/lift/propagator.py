"""The propagator contract."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from torch import Tensor, nn

from salto.errors import SaltoError
from salto.lift.encoder import Encoder


class Propagator(nn.Module, ABC):
    """The learned blocks of the lift, as linear maps `W[k]` from the initial observables to the residual of step k.

    Any blocks `B` and `D` accumulate to such maps. Conversely, `D = I` and `B[k] = W[k+1] - L[k] W[k]` reproduce
    them, so a propagator cannot change the tangent `L`. The core transposes `forward` by automatic differentiation.
    """

    @abstractmethod
    def fit(self, observables: Tensor, residuals: Tensor) -> Tensor | None:
        """Fit the buffers. The rows are already weighted for ordinary least squares.

        It may return the norm of each trajectory's error when that is held out of the fit. Training needs these to
        compare encoders, to choose further runs and to find where the model is least accurate.

        Args:
            observables: The inputs (trajectories, channels, ...).
            residuals: The targets (trajectories, steps, fields, *shape).
        """

    @abstractmethod
    def forward(self, observables: Tensor) -> Tensor:
        """Return the residuals (batch, steps, fields, *shape) of the fitted steps. The map must be linear.

        Args:
            observables: A (batch, channels, ...) tensor.
        """

    def objective(self, observables: Tensor, residuals: Tensor) -> Callable[[Tensor], Tensor]:
        """Return a differentiable loss of observables, such as the leave-one-out error, for training an encoder.

        Args:
            observables: The initial value of the loss's argument, as for `fit`.
            residuals: The targets, as for `fit`.
        """
        raise SaltoError(f"{type(self).__name__} has no `objective`, so it only fits encoders without parameters.")

    def check(self, encoder: Encoder) -> None:
        """Raise `SaltoError` if this propagator does not support an encoder. By default, it supports all.

        Args:
            encoder: The untrained encoder.
        """
