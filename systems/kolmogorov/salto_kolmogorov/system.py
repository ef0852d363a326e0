"""Two-dimensional flow driven by a sinusoidal shear force."""

import math
from functools import partial

import torch
from torch import Tensor

from salto import GaussianSource, Reflection, SaltoError, Shift, SpectralSystem, periodic_grid

_MAX_COURANT_NUMBER = 6.3
_MAX_STEP_PECLET = 14.5  # speed² × step / viscosity
_MAX_STEP_DIVISOR = 4  # of the speed; the step is divided by its square


class Kolmogorov(SpectralSystem):
    """The vorticity equation `ω_t + u·∇ω = viscosity ∇²ω - forcing cos(waves Y)` on a periodic box.

    `X` and `Y` are the coordinates scaled to `[0, 2π)`. The velocity is `u = (ψ_y, -ψ_x)`, where
    `-∇²ψ = ω - mean(ω)`. The initial state is the steady laminar solution plus
    `stirring (2 cos X + sin(X + 2Y) + cos(2X - Y))`. Stirring and low viscosity produce thin filaments, which need a
    larger `n` and a smaller `time_step`. The system `kolmogorov-unsteady` has the defaults `n=64` and `stirring=1`.

    Args:
        n: The number of grid points, for both axes or as a list with one entry per axis.
        length: The side length of the box, for both axes or as a list with one entry per axis.
        viscosity: The kinematic viscosity.
        forcing: The amplitude of the vorticity forcing.
        waves: The number of periods of the forcing along y.
        stirring: The amplitude of the initial departure from the laminar state. A nonzero value makes the reference
            unsteady and removes all symmetries.
        horizon: The final time of the training simulations.
        time_step: The maximum step of the ETDRK4 integrator. The default is 3/32, or 1/48 with stirring. It is halved
            if an axis has more than 48 points, or more than 64 with stirring. The default also shortens for a state
            whose velocity would make it unstable, as that of several strong, close sources does.
        width: The standard deviation of the Gaussian source.
        max_intensity: The largest typical source amplitude. Training covers 1.1 times this, and inference 1.5 times.
        min_intensity: Zero, or a negative amplitude to allow sinks.
        region: The interval `[low, high]` of the source's centre along each axis. The default is the whole domain.
    """

    def __init__(
        self,
        n: int | list[int] = 48,
        length: float | list[float] = 2 * math.pi,
        viscosity: float = 0.05,
        forcing: float = 1.6,
        waves: int = 4,
        stirring: float = 0.0,
        horizon: float = 1.5,
        time_step: float | None = None,
        width: float = 0.5,
        max_intensity: float = 4.0,
        min_intensity: float = 0.0,
        region: list[tuple[float, float]] | None = None,
    ) -> None:
        if waves < 1 or viscosity <= 0:
            raise SaltoError(f"waves and viscosity must be positive, not {waves} and {viscosity}.")
        grid = periodic_grid(n, length, 2, "vorticity")
        default_n, default_step = (64, 1 / 48) if stirring else (48, 3 / 32)
        self._adapts_step = time_step is None
        if time_step is None:
            # On a finer grid, strong sources destabilize the added wavenumbers at the default step. One halving
            # suffices, since viscosity damps still higher wavenumbers.
            time_step = default_step / 2 if max(grid.shape) > default_n else default_step
        super().__init__(grid, time_step)
        self.viscosity = viscosity
        self.horizon = horizon
        self.source = GaussianSource(self.grid, width, max_intensity, min_intensity=min_intensity, region=region)
        if not stirring:
            self.symmetries = [Shift("x"), Shift("y", fold=waves), Reflection(("x", "y"))]
        scales = [2 * math.pi / axis.length for axis in self.grid.axes]
        x, y = (scale * coordinate for scale, coordinate in zip(scales, self.grid.mesh(), strict=True))
        self._force = -forcing * torch.cos(waves * y)
        stirring_pattern = 2 * torch.cos(x) + torch.sin(x + 2 * y) + torch.cos(2 * x - y)
        self._initial = self._force / (viscosity * (waves * scales[1]) ** 2) + stirring * stirring_pattern

    def initial_state(self) -> Tensor:
        return self._initial[None]

    def advance(self, states: Tensor, start: float, stop: float) -> Tensor:
        if not self._adapts_step or states.is_meta:
            return super().advance(states, start, stop)
        spectrum = self.to_spectrum(states.detach())
        u, v = self._compute_velocity(spectrum, self._cast_symbols(spectrum.dtype, spectrum.device))
        speeds = (u.abs() + v.abs()).flatten(1).amax(1)
        # A step is stable if it resolves advection at the highest wavenumber, or if viscosity damps what it does not.
        courant_numbers = speeds * self.time_step * max(float(k.max()) for k in self.k)
        excess = (courant_numbers / _MAX_COURANT_NUMBER).minimum(
            speeds.square() * self.time_step / (_MAX_STEP_PECLET * self.viscosity)
        )
        divisors = excess.nan_to_num(1).clamp(1, _MAX_STEP_DIVISOR).ceil()
        if divisors.max() == 1:
            return super().advance(states, start, stop)
        results = torch.empty_like(states)
        for divisor in divisors.unique().tolist():
            results[divisors == divisor] = self.take_steps(
                states[divisors == divisor], stop - start, self.time_step / divisor**2
            )
        return results

    def symbols(self) -> dict[str, Tensor]:
        dx, dy = self.derivatives
        inverse_laplacian = torch.where(self.k_squared > 0, 1 / self.k_squared, 0)
        return {
            "linear": -self.viscosity * self.k_squared,
            "force": self.to_spectrum(self._force),
            "u": dy * inverse_laplacian,
            "v": -dx * inverse_laplacian,
            "shear": dy**2 - dx**2,
            "strain": dx * dy,
        }

    def nonlinear(self, spectrum: Tensor, symbols: dict[str, Tensor]) -> Tensor:
        u, v = self._compute_velocity(spectrum, symbols)
        return self._compute_advection(u * v, (u - v) * (u + v), symbols) + symbols["force"]

    def linearized(self, reference: Tensor, spectrum: Tensor, symbols: dict[str, Tensor]) -> Tensor:
        reference_u, reference_v = self._compute_velocity(reference, symbols)
        u, v = self._compute_velocity(spectrum, symbols)
        shear = (reference_u * v).addcmul(reference_v, u)
        strain = (2 * reference_u * u).addcmul(-2 * reference_v, v)
        return self._compute_advection(shear, strain, symbols)

    def _compute_velocity(self, spectrum: Tensor, symbols: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        return self.to_grid(symbols["u"] * spectrum), self.to_grid(symbols["v"] * spectrum)

    def _compute_advection(self, shear: Tensor, strain: Tensor, symbols: dict[str, Tensor]) -> Tensor:
        """Return `-u·∇ω` from `shear = uv` and `strain = u² - v²`. Basdevant's form needs four FFTs, not five."""
        return (symbols["shear"] * self.to_spectrum(shear)).addcmul(symbols["strain"], self.to_spectrum(strain))


UnsteadyKolmogorov = partial(Kolmogorov, n=64, stirring=1.0)
