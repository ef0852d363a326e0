"""The model's time steps, which are distinct from the solver's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from salto.domain.interpolation import TIME_STENCIL_SIZE, compute_lagrange_weights
from salto.dynamics.integrator import merge_times
from salto.dynamics.noise import compute_field_peaks
from salto.dynamics.system import MAX_HORIZON_RATIO
from salto.errors import SaltoError, format_option
from salto.observation.operator import ObservationOperator

STEP_COUNTS = (8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512)
_INTERPOLATION_TOLERANCE = 1.5e-4  # relative to the anomaly
_MAX_STRICT_STEP_COUNT = 40  # beyond it, the tolerance grows with the square of the step count
_PILOT_STEP_COUNTS = (192, 1024)


@dataclass(frozen=True)
class TimeGrid:
    """An even number of equal steps up to the horizon, and half as many past it."""

    horizon: float
    step_count: int

    @property
    def times(self) -> list[float]:
        """The step times from zero to the horizon."""
        return self.extended_times[: self.step_count + 1]

    @property
    def extended_times(self) -> list[float]:
        """The step times from zero to `MAX_HORIZON_RATIO` horizons."""
        steps = range(round(MAX_HORIZON_RATIO * self.step_count) + 1)
        return [self.horizon * (step / self.step_count) for step in steps]

    @property
    def extension(self) -> "TimeGrid":
        """The steps past the horizon, with times measured from the horizon."""
        return TimeGrid((MAX_HORIZON_RATIO - 1) * self.horizon, self.step_count // 2)

    def refine_steps(self) -> "TimeGrid":
        """Return the time grid with steps of half the length."""
        return TimeGrid(self.horizon, 2 * self.step_count)

    def snap_times[Operator: ObservationOperator](self, observation: Operator) -> Operator:
        """Replace the times that differ from a step time only by rounding."""
        times = observation.times.new_tensor(self.extended_times)
        nearest = times[(observation.times / times[1]).round().long().clamp(0, len(times) - 1)]
        is_close = (nearest - observation.times).abs() < 1e-8 * self.horizon
        return replace(observation, times=torch.where(is_close, nearest, observation.times))

    def build_timeline(self, requested_times: Sequence[float]) -> list[float]:
        """Return zero, the requested times and every step time before the last of them, in increasing order."""
        return merge_times(self.extended_times, requested_times)

    def compute_weights(self, times: Tensor) -> Tensor:
        """Compute the weights (times, step_count) that interpolate values at steps 1 and later, and zero at step 0."""
        return compute_lagrange_weights(times.new_tensor(self.times), times, TIME_STENCIL_SIZE)[:, 1:]


def choose_time_grid(solve_pilots: Callable[[list[float]], tuple[Tensor, Tensor]], horizon: float) -> TimeGrid:
    """Return the coarsest time grid that can interpolate what the model must, judged on a few finely sampled runs.

    `solve_pilots` maps times to the anomalies (events, times, *state_shape), and to the part of them to interpolate.
    """
    for fine_count in _PILOT_STEP_COUNTS:
        fine_grid = TimeGrid(horizon, fine_count)
        states, values = solve_pilots(fine_grid.times)
        peaks = compute_field_peaks(states.flatten(0, 1))
        states, values = ((each / peaks).flatten(2)[:, 1:].double() for each in (states, values))
        for step_count in (count for count in STEP_COUNTS if 2 * count <= fine_count):
            time_grid = TimeGrid(horizon, step_count)
            samples = fine_grid.compute_weights(values.new_tensor(time_grid.refine_steps().times)) @ values
            midpoints = values.new_tensor(time_grid.refine_steps().times[1::2])
            errors = time_grid.compute_weights(midpoints) @ samples[:, 2::2] - samples[:, 1::2]
            ratios = errors.square().sum(2).mean(1) / states.square().sum(2).mean(1)
            # A response that converges slowly has fronts, which limit the model's accuracy anyway.
            if ratios.median().sqrt() < _INTERPOLATION_TOLERANCE * max(1, step_count / _MAX_STRICT_STEP_COUNT) ** 2:
                return time_grid
    raise SaltoError(
        f"{STEP_COUNTS[-1]} steps do not resolve the response in time. Shorten the horizon, or set "
        f"{format_option('steps')} to accept a larger error between steps."
    )
