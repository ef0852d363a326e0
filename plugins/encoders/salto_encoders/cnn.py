"""A convolutional encoder that is equivariant to the system's declared symmetries."""

import math

import torch
from torch import Tensor, nn

from salto import Context, Encoder, Grid, Lattice, Padding, Reflection, SaltoError, Shift, Trajectories

_POINTS_PER_WIDTH = 2.0
_INPUT_KERNEL_RADIUS = 3  # in lattice points, of the convolutions of the perturbation
_LEARNING_RATE_SCALE = 6.0  # for the kernels, since training takes only tens to hundreds of iterations


class CNN(Encoder):
    """A residual network of gated convolutions, in one to three dimensions.

    Each layer adds `tanh(a) b sigmoid(g)` to the hidden fields, where `a`, `b` and `g` are bias-free convolutions of
    the perturbation and of the hidden fields. The output and its derivative therefore vanish at zero. `g` also
    depends on the reference and on the position, symmetrized so that the network is equivariant to the declared
    shifts and reflections.

    Args:
        context: The problem that the model is trained for.
        channels: The number of hidden fields, which are the observables.
        depth: The number of layers.
    """

    centered = True
    spatial = True
    landmarks: Tensor  # static input features: the reference, the obstacle mask and a positional encoding

    def __init__(self, context: Context, channels: int = 8, depth: int = 3) -> None:
        super().__init__()
        if not all(isinstance(value, int) and value > 0 for value in (channels, depth)):
            raise SaltoError(
                f"The settings encoder.channels and encoder.depth must be positive integers, not {channels} and "
                f"{depth}."
            )
        self.context = context
        self.equivariance = context.symmetries
        self.lattice = Lattice.following_source(context, _POINTS_PER_WIDTH)
        grid, field_count = self.lattice.grid, len(context.grid.fields)
        element_count = context.trajectories * math.prod(grid.shape) + channels * 3 ** len(grid.axes)
        context.require_memory(
            64 * element_count * channels * depth, "The CNN", "Reduce the setting encoder.channels or encoder.depth."
        )
        reflections = [symmetry for symmetry in context.symmetries if isinstance(symmetry, Reflection)]
        self.wide = nn.ModuleList(
            _SymmetricConvolution(grid, reflections, field_count, channels, _INPUT_KERNEL_RADIUS) for _ in range(depth)
        )
        self.narrow = nn.ModuleList(
            _SymmetricConvolution(grid, reflections, channels, channels, 1) for _ in range(depth - 1)
        )
        feature_count = 3 * field_count + 2 * len(grid.axes) + 1
        self.gates = nn.Parameter(0.5 * torch.randn(depth, channels, feature_count))
        self.register_buffer("landmarks", torch.zeros(feature_count, *grid.shape))

    def prepare(self, trajectories: Trajectories) -> None:
        context = self.context
        reference = context.reference[[0, context.steps // 2, -1]].flatten(0, 1)
        reference = reference / reference.abs().max().clamp(min=1)
        sampled = self.lattice(torch.cat([reference, context.grid.inside[None].to(reference)]))
        features = torch.cat([sampled, _build_positional_encoding(self.lattice.grid, context).to(sampled)])
        for symmetry in context.symmetries:
            if isinstance(symmetry, Reflection):
                features = (features + symmetry.apply(features, context.grid)) / 2
        self.landmarks = features

    def forward(self, perturbations: Tensor) -> Tensor:
        fields = self.lattice(perturbations)
        gates = torch.tensordot(self.gates, self.landmarks, 1)
        hidden = _compute_gated_product(self.wide[0](fields), gates[0])
        for input_layer, hidden_layer, gate in zip(self.wide[1:], self.narrow, gates[1:], strict=True):
            hidden = hidden + _compute_gated_product(input_layer(fields) + hidden_layer(hidden), gate)
        return hidden


def _compute_gated_product(factors: Tensor, gate: Tensor) -> Tensor:
    a, b, g = factors.chunk(3, dim=1)
    return torch.tanh(a) * b * torch.sigmoid(g + gate)


class _SymmetricConvolution(nn.Module):
    """A convolution that outputs `a`, `b` and `g`. Under a reflection, `g` is even and `a` and `b` share a parity."""

    signs: Tensor

    def __init__(
        self, grid: Grid, reflections: list[Reflection], input_channels: int, channels: int, radius: int
    ) -> None:
        super().__init__()
        dimensions = len(grid.axes)
        kernel_radii = [min(radius, count // 2) for count in grid.shape]
        self.padding = Padding(grid, kernel_radii)
        # Parities cycle over the channels: two are even (negative entries), then one is odd along each axis.
        odd_axes = (torch.arange(channels) % (dimensions + 2) - 2).repeat(3)
        odd_axes[2 * channels :] = -1
        self.flips = [[grid.coordinates.index(name) for name in reflection.axes] for reflection in reflections]
        signs = torch.ones(len(reflections), 3 * channels, *[1] * (dimensions + 1))
        for sign, flip in zip(signs, self.flips, strict=True):
            sign[torch.isin(odd_axes, torch.tensor(flip))] = -1
        self.register_buffer("signs", signs)
        kernels = _sample_smooth_kernels(odd_axes, input_channels, kernel_radii)
        self.weight_scale = _LEARNING_RATE_SCALE / math.sqrt(kernels[0].numel())
        self.weight = nn.Parameter(kernels / self.weight_scale)

    def forward(self, fields: Tensor) -> Tensor:
        kernel = self.weight_scale * self.weight
        for sign, flip in zip(self.signs, self.flips, strict=True):
            kernel = (kernel + sign * kernel.flip([2 + dim for dim in flip])) / 2
        return self.padding.convolve(fields, kernel)


def _sample_smooth_kernels(odd_axes: Tensor, input_channels: int, kernel_radii: list[int]) -> Tensor:
    """Sample Gaussians of random width and amplitude, or their derivatives. Rough kernels would cause aliasing."""
    offsets = torch.meshgrid(*(torch.arange(-radius, radius + 1.0) for radius in kernel_radii), indexing="ij")
    widths = max(kernel_radii) * (0.2 + 0.4 * torch.rand(len(odd_axes), input_channels, 1))
    scaled = torch.stack(offsets).flatten(1)[:, None, None] / widths
    kernels = (-0.5 * scaled.square().sum(0)).softmax(2)
    for dim, distance in enumerate(scaled):
        kernels[odd_axes == dim] *= distance[odd_axes == dim]
    return (kernels * torch.randn_like(widths) * 2 / math.sqrt(input_channels)).unflatten(2, offsets[0].shape)


def _build_positional_encoding(grid: Grid, context: Context) -> Tensor:
    """Return a cosine and a sine per axis that are invariant under its shift: constants, for a continuous shift."""
    folds = {shift.axis: shift.fold or 0 for shift in context.symmetries if isinstance(shift, Shift)}
    encodings = []
    for name, axis, values in zip(grid.coordinates, grid.axes, grid.mesh(), strict=True):
        period_count = folds.get(name, 1) if axis.periodic else 0.5
        angle = 2 * math.pi * period_count * (values - axis.low) / axis.length
        encodings += [angle.cos(), angle.sin()]
    return torch.stack(encodings)
