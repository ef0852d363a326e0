"""The lifted adjoint: one adjoint solve for each reading gives its prediction for any source."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from salto.lift.lift import Lift
from salto.observation.operator import ObservationOperator
from salto.runtime.autodiff import apply_transpose
from salto.runtime.batching import apply_in_batches, compute_batch_size
from salto.runtime.devices import require_memory
from salto.sources.perturbation import Perturbation


@dataclass(frozen=True)
class AdjointConfig:
    """Above `max_block_size` values in `Adjoint.observables`, observing the residuals is cheaper than that block."""

    max_block_size: int = 2**26


_DEFAULT_CONFIG = AdjointConfig()


class Adjoint:
    """Each reading's lifted adjoint at time zero. Calling it on a `Perturbation` gives the anomalies."""

    def __init__(self, lift: Lift, observation: ObservationOperator, config: AdjointConfig = _DEFAULT_CONFIG) -> None:
        self.lift, self._config = lift, config
        shape, device = lift.integrator.system.grid.state_shape, lift.integrator.device
        self._observation = observation.to(device)
        self._samples = samples = lift.time_grid.snap_times(self._observation.expand_samples())
        subject = f"The adjoint of {len(observation):,} readings"
        require_memory(32 * len(samples) * math.prod(shape), device, subject, "Use fewer sensors or times.")
        self._zero_observables = lift.observe(torch.zeros(1, *shape, device=device))[0]
        self._is_late = samples.times > lift.time_grid.horizon
        self._has_late_samples = bool(self._is_late.any())
        self._zero_late_observables = self._observe_late(torch.zeros(1, *shape, device=device))[0]
        self._batch_size = 64 * compute_batch_size(lift.time_grid.step_count * math.prod(shape), device)

    @cached_property
    @torch.inference_mode(False)  # autograd must be able to save this, in whichever mode it is first requested
    @torch.no_grad()
    def state(self) -> Tensor:
        """The classical adjoint (readings, *state_shape)."""
        return self._reduce_rows(self._classical_adjoints[0])

    @cached_property
    @torch.inference_mode(False)
    @torch.no_grad()
    def observables(self) -> Tensor:
        """The block (readings, channels, ...) that maps the observables to the nonlinear correction."""
        return self._build_block(self._transpose_residuals)

    @cached_property
    @torch.inference_mode(False)
    @torch.no_grad()
    def late_observables(self) -> Tensor:
        """The same block for the observables past the horizon."""
        return self._build_block(self._transpose_extrapolation)

    def __call__(self, perturbation: Perturbation) -> Tensor:
        """Return the anomalies (batch, readings). They are differentiable."""
        return self.apply_linear(perturbation) + self.apply_correction(perturbation)

    def apply_linear(self, perturbation: Perturbation) -> Tensor:
        """Return the anomalies of the classical adjoint alone."""
        self.lift.linearization.require_adjoint_accuracy(perturbation)
        initial = perturbation.require_initial_state()
        return initial.flatten(1) @ self.state.flatten(1).to(initial).T

    def apply_correction(self, perturbation: Perturbation) -> Tensor:
        """Return the nonlinear part of the anomalies."""
        initial = perturbation.require_initial_state()
        if len(self._samples) * self._zero_observables.numel() > self._config.max_block_size:
            return apply_in_batches(self._observe_residuals, initial, self._batch_size).to(initial)
        corrections = self.lift.observe(initial).flatten(1) @ self.observables.flatten(1).T
        if self._zero_late_observables.numel():
            corrections = corrections + self._observe_late(initial).flatten(1) @ self.late_observables.flatten(1).T
        return corrections.to(initial)

    def _observe_late(self, initial: Tensor) -> Tensor:
        """Only late readings pay for the encoder's extrapolation."""
        return self.lift.observe_late(initial) if self._has_late_samples else initial.new_zeros(len(initial), 0)

    def _build_block(self, transpose: Callable[[Tensor], Tensor]) -> Tensor:
        rows = torch.arange(len(self._samples), device=self._is_late.device)
        return self._reduce_rows(apply_in_batches(transpose, rows, self._batch_size))

    @cached_property
    @torch.inference_mode(False)
    @torch.no_grad()
    def _classical_adjoints(self) -> tuple[Tensor, Tensor]:
        """Each sample's adjoint at time zero, and each late sample's adjoint at the horizon."""
        lift, samples = self.lift, self._samples
        functionals = samples.select_distinct_functionals().build_weights()
        at_start, at_horizon = lift.linearization.solve_adjoint(
            functionals, samples.functional_index, samples.times, lift.time_grid.extended_times, steady=lift.is_steady
        )
        return at_start, at_horizon[self._is_late].to(self._zero_observables)

    def _reduce_rows(self, values: Tensor) -> Tensor:
        return self._observation.reduce_samples(values.movedim(0, -1)).movedim(-1, 0)

    def _compute_time_weights(self, rows: Tensor | slice) -> tuple[Tensor, Tensor]:
        """Compute each sample's weights for the residuals of the steps up to the horizon, and of those past it."""
        time_grid, times, is_late = self.lift.time_grid, self._samples.times[rows], self._is_late[rows, None]
        early = time_grid.compute_weights(times) * ~is_late
        late = time_grid.extension.compute_weights(times - time_grid.horizon) * is_late
        return early.to(self._zero_observables), late.to(self._zero_observables)

    def _transpose_residuals(self, rows: Tensor) -> Tensor:
        zeros = torch.zeros_like(self._zero_observables).expand(len(rows), *self._zero_observables.shape)
        (early, late), is_late = self._build_cotangents(rows), self._is_late[rows]
        if is_late.any():
            early[is_late, -1] += self._classical_adjoints[1][self._is_late.cumsum(0)[rows[is_late]] - 1]
        block = apply_transpose(self.lift.compute_residuals, zeros, early)
        if self.lift.closure is not None and is_late.any():
            block += apply_transpose(self.lift.closure, zeros, late * self.lift.scales)
        return block

    def _transpose_extrapolation(self, rows: Tensor) -> Tensor:
        zeros = torch.zeros_like(self._zero_late_observables).expand(len(rows), *self._zero_late_observables.shape)
        cotangents = self._build_cotangents(rows)[1] * self.lift.scales
        return apply_transpose(self.lift.encoder.decode_extrapolation, zeros, cotangents)

    def _build_cotangents(self, rows: Tensor) -> list[Tensor]:
        """Each sample's weights (rows, steps, *state_shape) on the residuals up to the horizon, and past it."""
        functionals = self._samples[rows].build_weights().to(self._zero_observables)
        return [torch.einsum("rk,r...->rk...", part, functionals) for part in self._compute_time_weights(rows)]

    def _observe_residuals(self, initial: Tensor) -> Tensor:
        observables, (early, late) = self.lift.observe(initial), self._compute_time_weights(slice(None))
        distinct = self._samples.select_distinct_functionals()

        def interpolate_samples(residuals: Tensor, weights: Tensor) -> Tensor:
            values = distinct.apply(residuals.flatten(0, 1)).unflatten(0, residuals.shape[:2])
            return (values[..., self._samples.functional_index] * weights.T).sum(1)

        residuals = self.lift.compute_residuals(observables)
        corrections = interpolate_samples(residuals, early)
        if self._has_late_samples:
            corrections[:, self._is_late] += residuals[:, -1].flatten(1) @ self._classical_adjoints[1].flatten(1).T
            corrections += interpolate_samples(
                self.lift.compute_late_residuals(observables, self._observe_late(initial)), late
            )
        return self._observation.reduce_samples(corrections)
