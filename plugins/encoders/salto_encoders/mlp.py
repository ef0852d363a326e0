"""A fully connected encoder."""

import math

import torch
from torch import Tensor, nn
from torch.quasirandom import SobolEngine

from salto import Context, Encoder, Grid, Lattice, SaltoError

_POINTS_PER_WIDTH = 1.5
_LEARNING_RATE_SCALE = 0.03  # the weights far outnumber the trajectories, and overfit at the full learning rate


class MLP(Encoder):
    """A multilayer perceptron on the perturbation, resampled to a lattice whose spacing scales with the source width.

    The first layer is `h = tanh(W q + b)`, and each later one adds `tanh(W h + b)` to `h`. The core centers the
    output. The observables are not fields, so the wavenumber propagator does not apply.

    Args:
        context: The problem that the model is trained for.
        channels: The number of units per layer, which is also the number of observables.
        depth: The number of layers.
    """

    def __init__(self, context: Context, channels: int = 512, depth: int = 2) -> None:
        super().__init__()
        if not all(isinstance(value, int) and value > 0 for value in (channels, depth)):
            raise SaltoError(
                f"The settings encoder.channels and encoder.depth must be positive integers, not {channels} and "
                f"{depth}."
            )
        self.lattice = Lattice.following_source(context, _POINTS_PER_WIDTH)
        input_count = math.prod(self.lattice.grid.state_shape)
        weight_count = channels * (input_count + depth * channels)
        activation_count = context.trajectories * depth * channels
        context.require_memory(
            40 * (weight_count + activation_count), "The MLP", "Reduce the setting encoder.channels or encoder.depth."
        )
        self.first = _TanhLayer(_sample_local_averages(self.lattice.grid, channels, context.source.width))
        self.later = nn.ModuleList(_TanhLayer(torch.zeros(channels, channels)) for _ in range(depth - 1))

    def forward(self, perturbations: Tensor) -> Tensor:
        units = self.first(self.lattice(perturbations).flatten(1))
        for layer in self.later:
            units = units + layer(units)
        return units


class _TanhLayer(nn.Module):
    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.weight_scale = _LEARNING_RATE_SCALE / math.sqrt(weight.shape[1])
        self.weight = nn.Parameter(weight / self.weight_scale)
        # tanh has no second-order term at zero, so the initial bias is nonzero.
        self.bias = nn.Parameter(torch.full((len(weight),), 0.5))

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.tanh(torch.addmm(self.bias, inputs, self.weight.T, alpha=self.weight_scale))


def _sample_local_averages(grid: Grid, unit_count: int, width: float) -> Tensor:
    """Return initial weights (units, inputs), each row a Gaussian average of one field around a random position."""
    samples = SobolEngine(len(grid.axes) + 2, scramble=True).draw(unit_count, dtype=torch.float64)
    squared_distances = torch.zeros(unit_count, 1)
    for axis, fractions in zip(grid.axes, samples.T, strict=False):
        offsets = axis.offsets(axis.low + axis.length * fractions) / width
        squared_distances = (squared_distances[:, :, None] + offsets[:, None].square()).flatten(1)
    averages = (-2 * squared_distances).softmax(1) * 4 ** samples[:, -2:-1]
    fields = nn.functional.one_hot((len(grid.fields) * samples[:, -1]).long(), len(grid.fields))
    return (fields[:, :, None] * averages[:, None]).flatten(1).float()
