"""A pseudo-spectral stepper for periodic systems: ETDRK4 (Cox and Matthews, 2002)."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from salto.domain.axis import Axis
from salto.domain.domain import COORDINATES
from salto.domain.grid import Grid
from salto.dynamics.system import System
from salto.errors import SaltoError
from salto.runtime.autodiff import compute_jvp

_MAX_CACHE_ENTRIES = 128
_MAX_AXIS_POINT_COUNT, _MAX_POINT_COUNT = 2**16, 2**24
_MAX_STEP_COUNT = 10**6  # in one horizon


def periodic_grid(
    n: int | Sequence[int], length: float | Sequence[float], dimensions: int, field: str, start: float = 0.0
) -> Grid:
    """Build a uniform grid of one field that is periodic along every axis.

    Args:
        n: The number of points: one number, or one for each axis. The limits are 65,536 on an axis and 2²⁴ in all.
        length: The period: one number, or one for each axis.
        dimensions: The number of axes.
        field: The name of the field.
        start: The first point of every axis.
    """

    def broadcast_to_axes(name: str, value: Any) -> list[Any]:
        values = list(value) if isinstance(value, Sequence) else [value] * dimensions
        if len(values) != dimensions or min(values, default=0) <= 0:
            raise SaltoError(f"{name} must be one positive number, or one for each of {dimensions} axes, not {value}.")
        return values

    if not 1 <= dimensions <= len(COORDINATES):
        raise SaltoError(f"dimensions must be from 1 to {len(COORDINATES)}, not {dimensions}.")
    counts = broadcast_to_axes("n", n)
    if max(counts) > _MAX_AXIS_POINT_COUNT or math.prod(counts) > _MAX_POINT_COUNT:
        raise SaltoError(
            f"n={n} exceeds the limit of {_MAX_AXIS_POINT_COUNT:,} points on an axis and {_MAX_POINT_COUNT:,} in all. "
            "Use a coarser grid."
        )
    sizes = zip(counts, broadcast_to_axes("length", length), strict=True)
    return Grid([Axis.circle(count, period, start) for count, period in sizes], (field,))


def _compute_wavenumbers(grid: Grid) -> list[Tensor]:
    """Compute each axis's angular wavenumbers, shaped to broadcast over a real FFT."""
    wavenumbers = []
    for dim, axis in enumerate(grid.axes, start=1 - len(grid.axes)):
        compute_frequencies = torch.fft.fftfreq if dim else torch.fft.rfftfreq
        values = 2 * math.pi * compute_frequencies(len(axis), axis.length / len(axis), dtype=torch.float64)
        wavenumbers.append(values.reshape(-1, *[1] * -dim))
    return wavenumbers


class SpectralSystem(System):
    """A `System` for `û_t = linear û + nonlinear(û)` on a periodic grid, integrated by ETDRK4.

    A subclass calls this constructor, sets `source` and `horizon`, and implements `initial_state`, `symbols` and
    `nonlinear`. Implementing `linearized` makes the tangent faster.

    Args:
        grid: A uniform grid that is periodic along every axis, as from `periodic_grid`.
        time_step: The longest step of the solver. The horizon may span at most a million steps.

    Attributes:
        k: The angular wavenumbers of each axis, shaped to broadcast over a spectrum.
        k_squared: The sum of their squares.
        derivatives: The multiplier `ik` of the first derivative along each axis.
    """

    grid: Grid

    def __init__(self, grid: Grid, time_step: float) -> None:
        if time_step <= 0:
            raise SaltoError(f"time_step must be positive, not {time_step}.")
        self.grid = grid
        self.time_step = time_step
        self.k = _compute_wavenumbers(grid)
        self.k_squared = sum((k**2 for k in self.k), torch.zeros(()))
        # The Nyquist mode has no real first derivative.
        self.derivatives = [
            1j * k * (k.abs() * axis.length < math.pi * (len(axis) - 0.5))
            for k, axis in zip(self.k, grid.axes, strict=True)
        ]
        self._dims = tuple(range(-len(grid.axes), 0))
        self._cache: dict[tuple[Any, ...], Any] = {}

    def __setattr__(self, name: str, value: Any) -> None:
        # A subclass sets `horizon` after the constructor, so the step count is validated on assignment.
        super().__setattr__(name, value)
        if name in ("horizon", "time_step"):
            horizon, time_step = getattr(self, "horizon", 0), getattr(self, "time_step", math.inf)
            if horizon > _MAX_STEP_COUNT * time_step:
                raise SaltoError(
                    f"horizon={horizon:g} with time_step={time_step:g} exceeds the limit of {_MAX_STEP_COUNT:,} steps "
                    "in one run. Increase time_step or reduce horizon."
                )

    @abstractmethod
    def symbols(self) -> dict[str, Tensor]:
        """Return Fourier multipliers by name: `linear`, and any others that the nonlinear term needs."""

    @abstractmethod
    def nonlinear(self, spectrum: Tensor, symbols: dict[str, Tensor]) -> Tensor:
        """Return the spectrum of the nonlinear term.

        Args:
            spectrum: The spectra of a batch of states.
            symbols: The result of `symbols`, in the dtype and on the device of `spectrum`.
        """

    def linearized(self, reference: Tensor, spectrum: Tensor, symbols: dict[str, Tensor]) -> Tensor:
        """Apply the derivative of `nonlinear`. By default, this uses automatic differentiation.

        Args:
            reference: The spectrum about which to linearize, as a batch of one.
            spectrum: The spectra of a batch of directions.
            symbols: As for `nonlinear`.
        """
        point = reference.expand_as(spectrum).contiguous()
        return compute_jvp(partial(self.nonlinear, symbols=symbols), point, spectrum)[1]

    def to_spectrum(self, values: Tensor) -> Tensor:
        """Return the real FFT over the grid's axes.

        Args:
            values: A (..., *grid.shape) tensor.
        """
        return torch.fft.rfftn(values, dim=self._dims)

    def to_grid(self, spectrum: Tensor) -> Tensor:
        """Return the values (..., *grid.shape) of a spectrum.

        Args:
            spectrum: A spectrum in the layout of `to_spectrum`.
        """
        return torch.fft.irfftn(spectrum, s=self.grid.shape, dim=self._dims)

    def advance(self, states: Tensor, start: float, stop: float) -> Tensor:
        return self.take_steps(states, stop - start, self.time_step)

    def take_steps(self, states: Tensor, duration: float, max_step: float) -> Tensor:
        """Integrate in equal steps. A subclass's `advance` can choose a shorter step for some states.

        Args:
            states: A batch of states.
            duration: The time to integrate for.
            max_step: The longest step.
        """
        spectrum = self.to_spectrum(states)
        term = partial(self.nonlinear, symbols=self._cast_symbols(spectrum.dtype, spectrum.device))
        step_count, coefficients = self._plan_steps(duration, max_step, spectrum)
        for _ in range(step_count):
            spectrum = _take_step(spectrum, term, coefficients)
        return self.to_grid(spectrum)

    def tangent(self, reference: Tensor, perturbations: Tensor, start: float, stop: float) -> Tensor:
        base, spectrum = self.to_spectrum(reference[None]), self.to_spectrum(perturbations)
        symbols = self._cast_symbols(base.dtype, base.device)
        stages: list[Tensor] = []

        def record_stage(stage: Tensor) -> Tensor:
            stages.append(stage)
            return self.nonlinear(stage, symbols)

        # The derivative of the scheme is the same scheme, with the term linearized at the reference's stages.
        step_count, coefficients = self._plan_steps(stop - start, self.time_step, base)
        for _ in range(step_count):
            base = _take_step(base, record_stage, coefficients)
            spectrum = _take_step(spectrum, lambda stage: self.linearized(stages.pop(0), stage, symbols), coefficients)
        return self.to_grid(spectrum)

    def _plan_steps(self, duration: float, max_step: float, like: Tensor) -> tuple[int, list[Tensor]]:
        step_count = max(1, math.ceil(duration / max_step - 1e-9))
        # Rounding lets equal steps of different intervals share their coefficients.
        key = (float(f"{duration / step_count:.13e}"), like.dtype, like.device)
        return step_count, self._get_cached(partial(self._compute_coefficients, *key), *key)

    def _cast_symbols(self, dtype: torch.dtype, device: torch.device) -> dict[str, Tensor]:
        return self._get_cached(
            lambda: {name: symbol.to(device, dtype) for name, symbol in self.symbols().items()}, dtype, device
        )

    def _get_cached(self, compute: Callable[[], Any], *key: Any) -> Any:
        # A dictionary, unlike `lru_cache`, can be pickled for a worker.
        if key not in self._cache:
            if len(self._cache) >= _MAX_CACHE_ENTRIES:
                self._cache.clear()
            self._cache[key] = compute()
        return self._cache[key]

    def _compute_coefficients(self, step: float, dtype: torch.dtype, device: torch.device) -> list[Tensor]:
        z = step * self._cast_symbols(torch.complex128, torch.device("cpu"))["linear"]
        (half_phi1, _, _), (phi1, phi2, phi3) = _compute_phi_functions(z / 2), _compute_phi_functions(z)
        weights = [half_phi1 / 2, phi1 - 3 * phi2 + 4 * phi3, 2 * phi2 - 4 * phi3, 4 * phi3 - phi2]
        return [part.to(device, dtype) for part in (z.exp(), (z / 2).exp(), *(step * weight for weight in weights))]


def _compute_phi_functions(z: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Compute φ1, φ2 and φ3 of exponential integrators, by series near zero, where the closed forms cancel."""
    series = torch.zeros_like(z)
    for power in reversed(range(16)):
        series = series * z + 1 / math.factorial(power + 3)
    is_small = z.abs() < 1
    phi1 = (z.exp() - 1) / z
    phi2 = (phi1 - 1) / z
    return (
        torch.where(is_small, 1 + z * (0.5 + z * series), phi1),
        torch.where(is_small, 0.5 + z * series, phi2),
        torch.where(is_small, series, (phi2 - 0.5) / z),
    )


def _take_step(spectrum: Tensor, term: Callable[[Tensor], Tensor], coefficients: list[Tensor]) -> Tensor:
    exponential, half_exponential, stage_weight, first_weight, middle_weight, last_weight = coefficients
    linear_midpoint = half_exponential * spectrum
    k1 = term(spectrum)
    stage = torch.addcmul(linear_midpoint, stage_weight, k1)
    k2 = term(stage)
    k3 = term(torch.addcmul(linear_midpoint, stage_weight, k2))
    k4 = term((half_exponential * stage).addcmul(stage_weight, 2 * k3 - k1))
    return (exponential * spectrum).addcmul(first_weight, k1).addcmul(middle_weight, k2 + k3).addcmul(last_weight, k4)
