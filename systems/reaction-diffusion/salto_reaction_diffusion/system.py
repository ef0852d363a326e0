"""Fisher's reaction-diffusion equation."""

import math

import torch
from torch import Tensor

from salto import GaussianSource, Reflection, Shift, SpectralSystem, periodic_grid


class ReactionDiffusion(SpectralSystem):
    """The Fisher-KPP equation `u_t = diffusivity ∇²u + rate u (1 - u)` on a periodic box, starting from `u = 0`.

    A negative `u` diverges in finite time, so sinks must be weak or the horizon short.

    Args:
        dimensions: The number of spatial dimensions, from 1 to 3.
        n: The number of grid points, for all axes or as a list with one entry per axis.
        length: The side length of the box, for all axes or as a list with one entry per axis.
        diffusivity: The diffusion coefficient.
        rate: The logistic growth rate.
        horizon: The final time of the training simulations.
        time_step: The maximum step of the ETDRK4 integrator.
        width: The standard deviation of the Gaussian source.
        max_intensity: The largest typical source amplitude. Training covers 1.1 times this, and inference 1.5 times.
        min_intensity: Zero, or a negative amplitude to allow sinks.
        region: The interval `[low, high]` of the source's centre along each axis. The default is the whole domain.
    """

    def __init__(
        self,
        dimensions: int = 2,
        n: int | list[int] = 48,
        length: float | list[float] = 2 * math.pi,
        diffusivity: float = 0.1,
        rate: float = 1.0,
        horizon: float = 1.5,
        time_step: float = 3 / 32,
        width: float = 0.5,
        max_intensity: float = 2.0,
        min_intensity: float = 0.0,
        region: list[tuple[float, float]] | None = None,
    ) -> None:
        super().__init__(periodic_grid(n, length, dimensions, "u"), time_step)
        self.diffusivity = diffusivity
        self.rate = rate
        self.horizon = horizon
        self.source = GaussianSource(self.grid, width, max_intensity, min_intensity=min_intensity, region=region)
        axes = self.grid.coordinates
        self.symmetries = [*map(Shift, axes), *(Reflection((axis,)) for axis in axes)]

    def initial_state(self) -> Tensor:
        return torch.zeros(self.grid.state_shape, dtype=torch.float64)

    def symbols(self) -> dict[str, Tensor]:
        return {"linear": self.rate - self.diffusivity * self.k_squared}

    def nonlinear(self, spectrum: Tensor, symbols: dict[str, Tensor]) -> Tensor:
        values = self.to_grid(spectrum)
        return self.to_spectrum(-self.rate * values * values)

    def linearized(self, reference: Tensor, spectrum: Tensor, symbols: dict[str, Tensor]) -> Tensor:
        return self.to_spectrum(-2 * self.rate * self.to_grid(reference) * self.to_grid(spectrum))
