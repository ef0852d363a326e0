"""A steerable CNN on scalar and vector fields."""

import math

import torch
from escnn import gspaces
from escnn.nn import FieldType, GeometricTensor, R2Conv
from torch import Tensor, nn

from salto import Context, Encoder, Lattice, Padding, Reflection, SaltoError

_POINTS_PER_WIDTH = 2.0
_KERNEL_RADIUS = 2  # in lattice points
_MAX_ASPECT_RATIO = 1.5  # of a lattice cell, which escnn treats as square
_INITIAL_WEIGHT_SCALE = 0.15  # escnn's initialization suits ReLU and would saturate tanh


class Steerable(Encoder):
    """A residual steerable CNN that is equivariant to rotations of the plane.

    Each layer adds `(tanh(a) b + u·v) sigmoid(g)` to the hidden scalar fields and `tanh(a) v` to the hidden vector
    fields. The scalars `a`, `b` and `g` and the vectors `u` and `v` are steerable convolutions of the perturbation
    and of the hidden fields. The network is also equivariant to reflections if the system declares the reflection
    of a single axis. Otherwise it is chiral, as the advection of vorticity requires.

    Args:
        context: The problem that the model is trained for.
        channels: The number of hidden scalar fields, which are the observables.
        vectors: The number of hidden vector fields, at most `channels`.
        depth: The number of layers.
    """

    centered = True
    spatial = True

    def __init__(self, context: Context, channels: int = 8, vectors: int = 2, depth: int = 3) -> None:
        super().__init__()
        if not all(isinstance(value, int) and value > 0 for value in (channels, vectors, depth)) or vectors > channels:
            raise SaltoError(
                "The settings encoder.channels, encoder.vectors and encoder.depth must be positive integers, with no "
                f"more vectors than channels, not {channels}, {vectors} and {depth}."
            )
        if len(context.grid.coordinates) != 2:
            raise SaltoError("The steerable encoder needs a two-dimensional grid. Use the encoder 'cnn' or 'voxel'.")
        self.lattice = Lattice.following_source(context, _POINTS_PER_WIDTH)
        grid = self.lattice.grid
        min_spacing, max_spacing = sorted(float(axis.points[1] - axis.points[0]) for axis in grid.axes)
        if max_spacing > _MAX_ASPECT_RATIO * min_spacing:
            raise SaltoError(
                f"The steerable encoder needs nearly square cells, and those of its lattice measure {min_spacing:.3g} "
                f"by {max_spacing:.3g}. Refine the grid's coarser axis, or use the encoder 'cnn'."
            )
        element_count = context.trajectories * math.prod(grid.shape) + channels * (2 * _KERNEL_RADIUS + 1) ** 2
        required_bytes = 64 * element_count * (channels + 2 * vectors) * depth
        context.require_memory(
            required_bytes, "The steerable encoder", "Reduce the setting encoder.channels or encoder.depth."
        )
        self.equivariance = context.symmetries
        self.channels, self.vectors = channels, vectors
        self.padding = Padding(grid, (_KERNEL_RADIUS, _KERNEL_RADIUS))

        has_reflection = any(
            isinstance(symmetry, Reflection) and len(symmetry.axes) == 1 for symmetry in context.symmetries
        )
        gspace = (gspaces.flipRot2dOnR2 if has_reflection else gspaces.rot2dOnR2)(N=-1, maximum_frequency=2)
        scalar, vector = gspace.trivial_repr, gspace.irrep(1, 1) if has_reflection else gspace.irrep(1)
        fields = [scalar] * len(grid.fields)
        hidden = fields + [scalar] * channels + [vector] * vectors
        factors = FieldType(gspace, [scalar] * 3 * channels + [vector] * 2 * vectors)
        self.layers = nn.ModuleList(
            # Without `recompute`, all models share one basis, and changing one's dtype would change the others'.
            R2Conv(
                FieldType(gspace, inputs),
                factors,
                2 * _KERNEL_RADIUS + 1,
                self.padding.zeros,
                bias=False,
                recompute=True,
            )
            for inputs in [fields] + [hidden] * (depth - 1)
        )
        for weights in self.layers.parameters():
            weights.data *= _INITIAL_WEIGHT_SCALE
        self.gates = nn.Parameter(0.5 * torch.randn(depth, channels, 1, 1))

    def forward(self, perturbations: Tensor) -> Tensor:
        inputs = fields = self.lattice(perturbations)
        hidden = fields.new_zeros(())
        for layer, gate in zip(self.layers, self.gates, strict=True):
            padded = GeometricTensor(self.padding.wrap(inputs), layer.in_type)
            hidden = hidden + self._compute_gated_products(layer(padded).tensor, gate)
            inputs = torch.cat([fields, hidden], dim=1)
        return hidden[:, : self.channels]

    def _compute_gated_products(self, factors: Tensor, gate: Tensor) -> Tensor:
        """Return scalar and vector fields that are of second order in `factors`."""
        a, b, g, u, v = factors.split([self.channels] * 3 + [2 * self.vectors] * 2, dim=1)
        a, g = torch.tanh(a), torch.sigmoid(g + gate)
        dot_products = (u * v).unflatten(1, (-1, 2)).sum(2)
        scalars = g * (a * b + nn.functional.pad(dot_products, (0, 0, 0, 0, 0, self.channels - self.vectors)))
        return torch.cat([scalars, a[:, -self.vectors :].repeat_interleave(2, dim=1) * v], dim=1)
