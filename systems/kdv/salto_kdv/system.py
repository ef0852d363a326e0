"""Long waves on shallow water."""

from collections.abc import Sequence

import torch
from torch import Tensor

from salto import Axis, Parameter, SaltoError, Shift, SourceFamily, SpectralSystem, periodic_grid


class Piston(SourceFamily):
    """A rectangular depression of the surface, of depth `intensity`, within `half_width` of `x`.

    Args:
        axis: The tank's axis.
        edge: The length scale of the depression's tanh edges.
        **bounds: The interval `[low, high]` of each of `x`, `half_width` and `intensity`, in that order.
    """

    def __init__(self, axis: Axis, edge: float, **bounds: Sequence[float]) -> None:
        if edge <= 0:
            raise SaltoError(f"edge must be positive, not {edge}.")
        self.parameters = tuple(Parameter(name, (low, high), setting=name) for name, (low, high) in bounds.items())
        self.axis = axis
        self.edge = edge
        self.width = 1.5 * edge  # the width of a Gaussian with the same bandwidth

    def field(self, sources: Tensor) -> Tensor:
        distance, half_width, intensity = self.axis.offsets(sources[:, 0]), sources[:, 1:2], sources[:, 2:]
        plateau = torch.tanh((distance + half_width) / self.edge) - torch.tanh((distance - half_width) / self.edge)
        return (-0.5 * intensity * plateau)[:, None]


class KdV(SpectralSystem):
    """The Korteweg-de Vries equation `η_t + speed η_x + steepening η η_x + dispersion η_xxx = 0`, starting from rest.

    The defaults describe the tank of Hammack and Segur (1978), with lengths in units of the depth h and times in
    units of √(h/g). The equation has no damping, and holds for waves that are several depths long and a small
    fraction of the depth high. The source is a `Piston`.

    Args:
        n: The number of grid points.
        length: The length of the periodic domain. It must be large enough that short waves, which travel backwards,
            do not wrap around to the gauges.
        start: The coordinate of the domain's left end.
        speed: The speed of long linear waves.
        steepening: The coefficient of the nonlinear term.
        dispersion: The coefficient of the third derivative.
        horizon: The final time of the training simulations.
        time_step: The maximum step of the ETDRK4 integrator.
        edge: The length scale of the edges of the initial depression.
        x: The bounds `[low, high]` of the depression's centre.
        half_width: The bounds of the depression's half-width.
        intensity: The bounds of the depression's depth.
    """

    def __init__(
        self,
        n: int = 2048,
        length: float = 1024.0,
        start: float = -200.0,
        speed: float = 1.0,
        steepening: float = 1.5,
        dispersion: float = 1 / 6,
        horizon: float = 400.0,
        time_step: float = 0.8,
        edge: float = 1.08,
        x: Sequence[float] = (-20.0, 5.0),
        half_width: Sequence[float] = (3.0, 12.0),
        intensity: Sequence[float] = (0.01, 0.08),
    ) -> None:
        super().__init__(periodic_grid(n, length, 1, "elevation", start), time_step)
        self.speed = speed
        self.steepening = steepening
        self.dispersion = dispersion
        self.horizon = horizon
        self.source = Piston(self.grid.axes[0], edge, x=x, half_width=half_width, intensity=intensity)
        self.symmetries = [Shift("x")]
        # Waves cross a gauge in a few time units, which takes more steps than the wavenumber propagator can fit.
        # The step length limits the model's accuracy to about 1%, which a cheap encoder also reaches.
        steps = 2 * max(4, round(0.32 * abs(speed) * horizon))
        self.training_defaults = {
            "steps": steps,
            "trajectories": 64,
            "propagator": "low-rank",
            "encoder.tolerance": 3e-3,
            "encoder.scheme": "adams",
        }

    def initial_state(self) -> Tensor:
        return torch.zeros(self.grid.state_shape, dtype=torch.float64)

    def symbols(self) -> dict[str, Tensor]:
        (dx,) = self.derivatives
        return {"linear": -self.speed * dx - self.dispersion * dx**3, "flux": -0.5 * self.steepening * dx}

    def nonlinear(self, spectrum: Tensor, symbols: dict[str, Tensor]) -> Tensor:
        return symbols["flux"] * self.to_spectrum(self.to_grid(spectrum).square())

    def linearized(self, reference: Tensor, spectrum: Tensor, symbols: dict[str, Tensor]) -> Tensor:
        return symbols["flux"] * self.to_spectrum(2 * self.to_grid(reference) * self.to_grid(spectrum))
