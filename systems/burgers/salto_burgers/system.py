"""Viscous Burgers flow."""

import math

import torch
from torch import Tensor

from salto import GaussianSource, SpectralSystem, periodic_grid


class Burgers(SpectralSystem):
    """The viscous Burgers equation `u_t + u u_x = viscosity u_xx` on a periodic interval.

    The initial state is `u = mean + amplitude sin(2π waves x / length)`. It steepens into fronts of thickness about
    `4 viscosity / amplitude`, each of which needs several grid points. Increase `n` and reduce `time_step` for a
    lower viscosity.

    Args:
        n: The number of grid points.
        length: The length of the interval.
        viscosity: The kinematic viscosity.
        mean: The mean of the initial velocity.
        amplitude: The amplitude of the initial sine wave.
        waves: The number of periods of the initial sine wave in the interval.
        horizon: The final time of the training simulations.
        time_step: The maximum step of the ETDRK4 integrator.
        width: The standard deviation of the Gaussian source.
        max_intensity: The largest typical source amplitude. Training covers 1.1 times this, and inference 1.5 times.
        min_intensity: Zero, or a negative amplitude to allow sinks.
        region: The interval `[low, high]` of the source's centre along each axis. The default is the whole domain.
    """

    def __init__(
        self,
        n: int = 256,
        length: float = 2 * math.pi,
        viscosity: float = 0.05,
        mean: float = 1.0,
        amplitude: float = 1.0,
        waves: int = 3,
        horizon: float = 1.0,
        time_step: float = 1 / 192,
        width: float = 0.2,
        max_intensity: float = 1.0,
        min_intensity: float = 0.0,
        region: list[tuple[float, float]] | None = None,
    ) -> None:
        super().__init__(periodic_grid(n, length, 1, "u"), time_step)
        self.viscosity = viscosity
        self.horizon = horizon
        self.source = GaussianSource(self.grid, width, max_intensity, min_intensity=min_intensity, region=region)
        self._initial = mean + amplitude * torch.sin(2 * math.pi * waves * self.grid.mesh()[0] / length)

    def initial_state(self) -> Tensor:
        return self._initial[None]

    def symbols(self) -> dict[str, Tensor]:
        return {"linear": -self.viscosity * self.k[0] ** 2, "flux": -0.5 * self.derivatives[0]}

    def nonlinear(self, spectrum: Tensor, symbols: dict[str, Tensor]) -> Tensor:
        return symbols["flux"] * self.to_spectrum(self.to_grid(spectrum).square())

    def linearized(self, reference: Tensor, spectrum: Tensor, symbols: dict[str, Tensor]) -> Tensor:
        return symbols["flux"] * self.to_spectrum(2 * self.to_grid(reference) * self.to_grid(spectrum))
