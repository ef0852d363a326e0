"""The amplitude up to which a lift is stable, found without solver runs."""

import math

import torch
from torch import Tensor

from salto.lift.design import sample_cluster_events
from salto.lift.lift import Lift
from salto.lift.trajectories import scale_rows
from salto.runtime.batching import apply_in_batches

_EVENT_COUNT = 96
_AMPLITUDE_RATIO = 1.07  # between consecutive trials
_MAX_SECOND_DIFFERENCE = 0.08  # of the residual per unit amplitude, relative to that or to the perturbation
_MAX_GROWTH = 1.12  # of its norm in one trial
_SAFETY_FACTOR = 0.85
_BATCH_SIZE = 16


def find_amplitude_limit(lift: Lift) -> Tensor:
    """Amplify clusters of sources, up to the strongest that the bounds allow, until the residual of one jumps.

    The true residual is smooth in the amplitude, so a jump that enlarges it is an instability of the encoder. The
    limit is never below the amplitude of one source.
    """
    system, device = lift.integrator.system, lift.integrator.device
    family, events = system.source, sample_cluster_events(system, _EVENT_COUNT, seed=0).to(device)
    singles = events[:, :1].clone()
    singles[..., family.intensity_index] = family.strongest * singles[..., family.intensity_index].sign()
    single_amplitude = 1.01 * lift.compute_amplitudes(family.release(singles)).max()
    fields = family.release(events)
    fields = scale_rows(fields, 1 / lift.compute_amplitudes(fields))
    norms = (fields / lift.scales).flatten(1).norm(dim=1)

    def compute_unit_residuals(amplitude: Tensor) -> Tensor:
        residuals = apply_in_batches(lift.compute_residuals, lift.observe(amplitude * fields), _BATCH_SIZE)
        stride = max(1, lift.time_grid.step_count // 8)
        return (residuals[:, stride - 1 :: stride] / (amplitude * lift.scales)).flatten(2)

    history = [compute_unit_residuals(single_amplitude / _AMPLITUDE_RATIO), compute_unit_residuals(single_amplitude)]
    for trial in range(1, math.ceil(math.log(events.shape[1], _AMPLITUDE_RATIO)) + 1):
        amplitude = single_amplitude * _AMPLITUDE_RATIO**trial
        history = [*history[-2:], compute_unit_residuals(amplitude)]
        jumps = (history[2] - 2 * history[1] + history[0]).norm(dim=2)
        previous, current = (each.norm(dim=2).maximum(norms[:, None] / 2) for each in history[1:])
        # A moving front also jumps, but does not grow.
        is_smooth = jumps <= _MAX_SECOND_DIFFERENCE * previous.amax(1, keepdim=True)
        if not (is_smooth | (current <= _MAX_GROWTH * previous)).all():
            return torch.maximum(_SAFETY_FACTOR * amplitude, single_amplitude).to(lift.scales)
    return amplitude.to(lift.scales)
