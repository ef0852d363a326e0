"""A network from one source's parameters to one layout's readings."""

import math

import torch
from torch import Tensor, nn

from salto.forward.base import ForwardMap, FunctionMap
from salto.reproduction.baselines.direct import compute_training_readings
from salto.reproduction.baselines.training import train_network
from salto.reproduction.experiment import Experiment
from salto.reproduction.measurements import compute_percent_error
from salto.runtime.seeding import seed_global_generators

_HIDDEN_WIDTH = 64
_LEARNING_RATE = 0.01


def train_parameter_mlp(experiment: Experiment, layout: str) -> ForwardMap:
    """Learn the response per unit intensity, from the single sources among the trajectories."""
    family, events = experiment.system.source, experiment.training_events
    index, (low, high) = family.intensity_index, family.get_bounds(events)
    is_single = (events[:, 1:, index] == 0).all(1)
    sources = events[is_single, 0]
    readings = compute_training_readings(experiment, layout, experiment.trajectories.states[:, 1:])
    targets = readings[is_single] / sources[:, index, None]
    scale = targets.square().mean().sqrt()
    periodic = torch.tensor([parameter.periodic for parameter in family.parameters], device=experiment.device)

    def encode_sources(parameters: Tensor) -> Tensor:
        fractions = (parameters - low) / (high - low)
        angles = 2 * math.pi * fractions[:, periodic]
        return torch.cat([angles.cos(), angles.sin(), 4 * fractions[:, ~periodic] - 2], dim=1).float()

    inputs, outputs = encode_sources(sources), (targets / scale).float()
    with seed_global_generators(experiment.config.seed):
        widths = (inputs.shape[1], _HIDDEN_WIDTH, _HIDDEN_WIDTH)
        hidden = [layer for width in widths for layer in (nn.Linear(width, _HIDDEN_WIDTH), nn.SiLU())]
        network = nn.Sequential(*hidden, nn.Linear(_HIDDEN_WIDTH, outputs.shape[1])).to(experiment.device)
    iterations = experiment.workload.mlp_iterations
    train_network(network, lambda: compute_percent_error(network(inputs), outputs), iterations, _LEARNING_RATE)
    return FunctionMap(
        experiment.build_sensors(layout),
        lambda batch: network(encode_sources(batch[:, 0])).double() * scale * batch[:, 0, index, None],
    )
