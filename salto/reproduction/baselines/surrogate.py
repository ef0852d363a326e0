"""An autoregressive model of the time step: a small Fourier neural operator (Li et al., 2021)."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu

from salto.forward.base import ForwardMap
from salto.lift.lattice import Lattice
from salto.reproduction.baselines.training import train_network
from salto.reproduction.experiment import Experiment
from salto.reproduction.measurements import compute_percent_error
from salto.reproduction.scoring import build_field_map
from salto.runtime.seeding import seed_global_generators

_STEP_COUNT = 4
_LAYER_COUNT = 3
_WIDTH = 12
_BATCH_SIZE = 16
_LEARNING_RATE = 0.01
# By the number of axes: the lattice's points per source width, and the greatest wavenumber that is mixed.
_RESOLUTION = ((8.0, 32), (2.0, 6), (1.5, 3))


class _FourierLayer(nn.Module):
    """On values (batch, *shape, width): a matrix at each low wavenumber, plus one at each point."""

    modes: Tensor

    def __init__(self, shape: tuple[int, ...], cutoff: int) -> None:
        super().__init__()
        counts = [*(torch.fft.fftfreq(count, 1 / count) for count in shape[:-1]), torch.arange(shape[-1] // 2 + 1.0)]
        is_low = torch.stack(torch.meshgrid(*counts, indexing="ij")).abs().amax(0) <= cutoff
        self.register_buffer("modes", is_low.flatten().nonzero().flatten())
        self.spectral = nn.Parameter(0.1 / _WIDTH * torch.randn(len(self.modes), _WIDTH, _WIDTH, 2))
        self.local = nn.Linear(_WIDTH, _WIDTH)

    def forward(self, values: Tensor) -> Tensor:
        dims = tuple(range(1, values.ndim - 1))
        spectrum = torch.fft.rfftn(values, dim=dims)
        flat = spectrum.flatten(1, -2)
        mixed = (flat[:, self.modes].transpose(0, 1) @ torch.view_as_complex(self.spectral)).transpose(0, 1)
        truncated = torch.zeros_like(flat).index_copy(1, self.modes, mixed).view(spectrum.shape)
        return values + gelu(self.local(values) + torch.fft.irfftn(truncated, s=values.shape[1:-1], dim=dims))


class _StepNetwork(nn.Module):
    """`conditioning` (steps, channels, *shape) holds the reference state, the time and the position."""

    def __init__(self, conditioning: Tensor, field_count: int, cutoff: int) -> None:
        super().__init__()
        self.conditioning = conditioning
        layers = [_FourierLayer(tuple(conditioning.shape[2:]), cutoff) for _ in range(_LAYER_COUNT)]
        input_layer = nn.Linear(field_count + conditioning.shape[1], _WIDTH)
        self.network = nn.Sequential(input_layer, *layers, nn.Linear(_WIDTH, field_count))

    def forward(self, states: Tensor, steps: Tensor) -> Tensor:
        return states + self.network(torch.cat([states, self.conditioning[steps]], dim=1).movedim(1, -1)).movedim(-1, 1)


def train_surrogate(experiment: Experiment) -> ForwardMap:
    context, lifted, scales = experiment.context, experiment.get_lifted_map("standard"), experiment.model.lift.scales
    points_per_width, cutoff = _RESOLUTION[len(context.grid.coordinates) - 1]
    lattice, count = Lattice.following_source(context, points_per_width), math.gcd(context.steps, _STEP_COUNT)
    stride = context.steps // count
    states = lattice(experiment.trajectories.states[:, ::stride])
    with seed_global_generators(experiment.config.seed):
        conditioning = _build_conditioning(experiment, lattice, stride)
        step = _StepNetwork(conditioning, len(context.grid.fields), cutoff).to(experiment.device)

        def compute_loss() -> Tensor:
            rows, steps = (torch.randint(limit, (_BATCH_SIZE,)).to(experiment.device) for limit in (len(states), count))
            return compute_percent_error(step(states[rows, steps], steps), states[rows, steps + 1])

        train_network(step, compute_loss, experiment.workload.surrogate_iterations, _LEARNING_RATE)
    functionals = lifted.operator.build_weights().flatten(1)

    def predict_anomalies(fields: Tensor) -> Tensor:
        state = lattice((fields / scales).float())
        for index in range(count):
            state = step(state, torch.full((len(state),), index, device=experiment.device))
        return (lattice.refine(state) * scales).flatten(1).double() @ functionals.T

    return build_field_map(lifted, predict_anomalies)


def _build_conditioning(experiment: Experiment, lattice: Lattice, stride: int) -> Tensor:
    reference = lattice(experiment.context.reference[:-1:stride])
    reference = reference / reference.abs().max().clamp(min=1)
    ones = torch.ones_like(reference[:, :1])
    times = torch.einsum("k...,k->k...", ones, torch.arange(len(ones)).to(ones) / len(ones))
    axes = zip(lattice.grid.axes, lattice.grid.mesh(), strict=True)
    positions = [ones * ((values - axis.low) / axis.length).to(ones) for axis, values in axes if not axis.periodic]
    return torch.cat([reference, times, *positions], dim=1)
