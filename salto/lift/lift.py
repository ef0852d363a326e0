"""The lift: a linearization of the solver, an encoder and a propagator."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice

import torch
from torch import Tensor, nn

from salto.dynamics.linearization import Linearization
from salto.lift.encoder import Encoder, compute_observables
from salto.lift.propagator import Propagator
from salto.lift.time_grid import TimeGrid
from salto.lift.trajectories import scale_rows
from salto.runtime.batching import apply_in_batches
from salto.sources.perturbation import Perturbation

type Components = tuple[Encoder, Propagator, Propagator | None]  # the last is the closure


def estimate_residuals(encoder: Encoder, propagator: Propagator, observables: Tensor) -> Tensor:
    residuals, decoded = propagator(observables), encoder.decode(observables)
    return residuals if decoded is None else residuals + decoded[:, : residuals.shape[1]]


class Lift(nn.Module):
    """`q(t) = L(t) q(0) + W(t) Φ(q(0))`, in the system's units.

    `W` is interpolated between steps. Past the horizon the tangent propagates the whole anomaly, and the `closure` or
    the encoder's extrapolation adds the residual of that. The tangent always runs in float64.

    A perturbation above `amplitude_limit` is encoded at that amplitude, and its observables are scaled back up. The
    lift is therefore bounded wherever the encoder is bounded within the limit. With a `correction_weight` of zero, it
    is the classical adjoint.
    """

    scales: Tensor
    amplitude_limit: Tensor
    correction_weight: Tensor

    def __init__(
        self,
        linearization: Linearization,
        time_grid: TimeGrid,
        scales: Tensor,
        components: Components,
        *,
        is_steady: bool,
    ) -> None:
        super().__init__()
        self.linearization = linearization
        self.integrator = linearization.integrator
        self.time_grid = time_grid
        self.encoder, self.propagator, self.closure = components
        self.is_steady = is_steady
        self.batch_size = 4 * self.integrator.batch_size
        self._state_shape = self.integrator.system.grid.state_shape
        self.register_buffer("scales", scales.float().reshape(-1, *[1] * (len(self._state_shape) - 1)))
        self.register_buffer("amplitude_limit", self.scales.new_tensor(torch.finfo(torch.float32).max))
        self.register_buffer("correction_weight", self.scales.new_ones(()))

    def compute_amplitudes(self, perturbations: Tensor) -> Tensor:
        """Compute the 6-norm (batch,) of each scaled initial anomaly. Unlike a peak, it grows with the width."""
        squares = (perturbations / self.scales).flatten(1).square()
        return ((squares * squares * squares).sum(1) + 1e-30) ** (1 / 6)

    def observe(self, perturbations: Tensor) -> Tensor:
        """Return the observables of initial anomalies (batch, *state_shape)."""
        return self._encode(partial(compute_observables, self.encoder), perturbations)

    def observe_late(self, perturbations: Tensor) -> Tensor:
        """Return the encoder's observables for times past the horizon. Without any, the result is (batch, 0)."""

        def extrapolate(batch: Tensor) -> Tensor:
            observables = self.encoder.extrapolate(batch)
            return batch.new_zeros(len(batch), 0) if observables is None else observables

        return self._encode(extrapolate, perturbations)

    def compute_residuals(self, observables: Tensor) -> Tensor:
        """Estimate the solver's anomaly minus the tangent's, at each step up to the horizon."""
        return estimate_residuals(self.encoder, self.propagator, observables) * self.scales

    def compute_late_residuals(self, observables: Tensor, late_observables: Tensor) -> Tensor:
        """Estimate the same at each step past the horizon, for a tangent that restarts there."""
        residuals = observables.new_zeros(len(observables), self.time_grid.extension.step_count, *self._state_shape)
        if self.closure is not None:
            residuals = residuals + self.closure(observables)
        if late_observables.numel():
            residuals = residuals + self.encoder.decode_extrapolation(late_observables)
        return residuals * self.scales

    def _encode(self, encode: Callable[[Tensor], Tensor], perturbations: Tensor) -> Tensor:
        def encode_batch(batch: Tensor) -> Tensor:
            scaled = (batch / self.scales).to(self.scales.dtype)
            excess = (self.compute_amplitudes(batch) / self.amplitude_limit).clamp(min=1).to(scaled)
            return scale_rows(encode(scale_rows(scaled, 1 / excess)), excess * self.correction_weight)

        return apply_in_batches(encode_batch, perturbations, self.batch_size)

    def solve(self, perturbation: Perturbation, times: Sequence[float]) -> Iterator[Tensor]:
        """Yield the anomalies at each of `times`, which come from `TimeGrid.build_timeline`."""
        initial, horizon = perturbation.require_initial_state(), self.time_grid.horizon
        observables = self.observe(initial)
        time_grid, residuals, start = self.time_grid, self.compute_residuals(observables), 0.0
        linear_history = self.linearization.solve_tangent(Perturbation(initial.double()), times)
        for index, time in enumerate(times):
            linear = next(linear_history)
            weights = time_grid.compute_weights(linear.new_tensor([time - start]))[0].to(residuals)
            yield (anomalies := linear + (weights @ residuals.flatten(2)).view_as(linear))
            if time == horizon < times[-1]:
                linear_history = islice(
                    self.linearization.solve_tangent(Perturbation(anomalies), times, index), 1, None
                )
                residuals = self.compute_late_residuals(observables, self.observe_late(initial))
                time_grid, start = time_grid.extension, horizon
