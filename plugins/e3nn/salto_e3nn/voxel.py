"""A voxel CNN whose kernels are spherical harmonics times learned radial profiles."""

import math

import torch
from e3nn.nn.models.v2104.voxel_convolution import Convolution
from torch import Tensor, nn

from salto import Context, Encoder, Grid, Lattice, Padding, SaltoError

_POINTS_PER_WIDTH = 2.0
_KERNEL_RADIUS = 2.9  # in units of the lattice's smallest spacing
_RADIAL_BASIS_COUNT = 3
_KERNEL_GAIN = 2.0
_LEARNING_RATE_SCALE = 4.0


class Voxel(Encoder):
    """A residual voxel CNN that is equivariant to rotations and reflections, in one to three dimensions.

    Each layer adds `(tanh(a) b + M (u·v)) sigmoid(g)` to the hidden scalar fields. The scalars `a`, `b` and `g` and
    the vectors `u` and `v` are convolutions of the perturbation and of the hidden fields, and the matrix `M` mixes
    the dot products. A grid of one or two dimensions is treated as a volume that is one voxel thick.

    Args:
        context: The problem that the model is trained for.
        channels: The number of hidden scalar fields, which are the observables.
        vectors: The number of vector pairs `u`, `v` per layer.
        depth: The number of layers.
    """

    centered = True
    spatial = True

    def __init__(self, context: Context, channels: int = 8, vectors: int = 2, depth: int = 3) -> None:
        super().__init__()
        if not all(isinstance(value, int) and value > 0 for value in (channels, vectors, depth)):
            raise SaltoError(
                "The settings encoder.channels, encoder.vectors and encoder.depth must be positive integers, "
                f"not {channels}, {vectors} and {depth}."
            )
        self.lattice = Lattice.following_source(context, _POINTS_PER_WIDTH)
        grid, field_count = self.lattice.grid, len(context.grid.fields)
        element_count = context.trajectories * math.prod(grid.shape)
        element_count += channels * math.ceil(2 * _KERNEL_RADIUS) ** len(grid.axes)
        required_bytes = 64 * element_count * (channels + 3 * vectors) * depth
        context.require_memory(
            required_bytes, "The voxel encoder", "Reduce encoder.channels, encoder.depth or the number of trajectories."
        )
        self.equivariance = context.symmetries
        self.split_sizes = [channels] * 3 + [3 * vectors] * 2
        self.layers = nn.ModuleList(
            _VoxelConvolution(grid, input_channels, f"{3 * channels}x0e + {2 * vectors}x1o")
            for input_channels in [field_count] + [field_count + channels] * (depth - 1)
        )
        self.mixing = nn.Parameter(torch.randn(depth, channels, vectors) / math.sqrt(channels))
        self.gates = nn.Parameter(0.5 * torch.randn(depth, channels, *[1] * len(grid.axes)))

    def forward(self, perturbations: Tensor) -> Tensor:
        inputs = fields = self.lattice(perturbations)
        hidden = fields.new_zeros(())
        for layer, mixing, gate in zip(self.layers, self.mixing, self.gates, strict=True):
            a, b, g, u, v = layer(inputs).split(self.split_sizes, dim=1)
            dot_products = (mixing @ (u * v).unflatten(1, (-1, 3)).sum(2).flatten(2)).view_as(a)
            hidden = hidden + (torch.tanh(a) * b + dot_products) * torch.sigmoid(g + gate)
            inputs = torch.cat([fields, hidden], dim=1)
        return hidden


class _VoxelConvolution(nn.Module):
    """e3nn's kernel with the grid's boundary conditions, since e3nn's own convolution pads only with zeros."""

    def __init__(self, grid: Grid, input_channels: int, output_irreps: str) -> None:
        super().__init__()
        spacings = [float(axis.points[1] - axis.points[0]) for axis in grid.axes]
        voxel_sizes = [spacing / min(spacings) for spacing in spacings]
        if max(voxel_sizes) > 0.7 * _KERNEL_RADIUS:
            raise SaltoError(
                f"The voxel encoder's lattice has cells {max(voxel_sizes):.2g} times longer than wide, so its kernels "
                "would not reach neighbouring cells. Refine the grid's coarsest axis, or use the encoder 'cnn'."
            )
        voxel_sizes += [2 * _KERNEL_RADIUS] * (3 - len(voxel_sizes))  # so that the kernel is one voxel thick
        self.basis = Convolution(
            f"{input_channels}x0e", output_irreps, "0e + 1o", 2 * _KERNEL_RADIUS, _RADIAL_BASIS_COUNT, voxel_sizes
        )
        self.shape = self.basis.lattice.shape[: len(grid.axes)]
        self.padding = Padding(grid, [size // 2 for size in self.shape])
        # e3nn initializes weights to order one, which a few training iterations would barely change.
        for weight in self.basis.parameters():
            weight.data /= _LEARNING_RATE_SCALE

    def forward(self, fields: Tensor) -> Tensor:
        kernel = _KERNEL_GAIN * self.basis.kernel().flatten(2)
        # The radial basis functions vanish at the centre, where the self-connection supplies the weight.
        self_connection = self.basis.sc(torch.eye(fields.shape[1]).to(fields)).T
        kernel[..., kernel.shape[2] // 2] += self_connection
        return self.padding.convolve(fields, _LEARNING_RATE_SCALE * kernel.unflatten(2, self.shape))
