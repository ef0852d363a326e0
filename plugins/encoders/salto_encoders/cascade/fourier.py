"""The reduced basis for a system that is shift-invariant along every axis."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from salto import Context, Grid, Lattice, Wavenumbers, shift_folds
from salto_encoders.cascade.basis import LinearMap, ReducedBasis

_RESOLUTIONS = (1.0, 1.3, 1.6, 1.9, 2.55, 3.2, 3.8)  # lattice points per source width


class FourierBasis(ReducedBasis):
    """Fourier modes of a coarse lattice, in which the tangent is block-diagonal and the filters are multipliers."""

    grid: Grid
    tangents: Tensor
    multipliers: Tensor

    def __init__(self, context: Context, tolerance: float) -> None:
        super().__init__()
        self.context = context
        self.tolerance = tolerance
        self._set_lattice(Lattice(context.grid, context.grid.state_shape[1:]))
        self.register_buffer("tangents", torch.zeros(0))
        self.register_buffer("multipliers", torch.zeros(0))

    @staticmethod
    def is_applicable(context: Context) -> bool:
        return len(shift_folds(context.grid, context.symmetries)) == len(context.grid.coordinates)

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.lattice.shape)

    def set_extra_state(self, state: Tensor) -> None:
        self._set_lattice(Lattice(self.context.grid, state.tolist()))

    def _set_lattice(self, lattice: Lattice) -> None:
        self.lattice, self.grid = lattice, lattice.grid
        self.wavenumbers = Wavenumbers(self.grid, self.context.symmetries, lattice.shape, lattice.shape)

    def fit(self, snapshots: Tensor, step_count: int) -> None:
        subset = snapshots[:256]
        for resolution in _RESOLUTIONS:
            self._set_lattice(Lattice.following_source(self.context, resolution))
            error = (self.reconstruct(self.project(self.resample(subset))) - subset).norm()
            if error < 3 * self.tolerance * subset.norm():
                break
        # Random fields excite every block at once, so a few tangent evaluations determine all blocks.
        block_size = self.wavenumbers.members * len(self.grid.fields)
        probes = self.lattice.refine(torch.randn(2 * block_size + 4, *self.grid.state_shape).to(snapshots))
        inputs = self.wavenumbers.split(self.resample(probes))
        inverse = torch.linalg.pinv(inputs)
        outputs = [self.resample(self.context.tangent(probes, step)) for step in range(step_count)]
        blocks = [inverse @ self.wavenumbers.split(output) for output in outputs]
        self.tangents = torch.view_as_real(torch.stack(blocks))

    def resample(self, fields: Tensor) -> Tensor:
        return self.lattice(fields)

    def project(self, fields: Tensor) -> Tensor:
        return self.wavenumbers.transform(fields)

    def reconstruct(self, coordinates: Tensor) -> Tensor:
        return self.lattice.refine(self.wavenumbers.invert(coordinates))

    def apply_tangent(self, coordinates: Tensor, step: int) -> Tensor:
        return self.wavenumbers.apply(
            torch.view_as_complex(self.tangents[min(step, len(self.tangents) - 1)]), coordinates
        )

    def precompute_operators(self, apply_filters: LinearMap, sample_term: Callable[[], Tensor]) -> Tensor:
        field_count, point_count = len(self.grid.fields), math.prod(self.grid.shape)
        impulses = self.tangents.new_zeros(field_count, field_count, point_count)
        impulses[:, :, 0] = math.sqrt(point_count) * torch.eye(field_count)
        responses = apply_filters(impulses.unflatten(2, self.grid.shape)).unflatten(2, self.grid.shape)
        self.multipliers = torch.view_as_real(self.project(responses)).contiguous()
        return torch.arange(point_count, device=impulses.device)

    def compute_factors(self, coordinates: Tensor) -> Tensor:
        products = [
            spectrum[:, None] * multiplier
            for spectrum, multiplier in zip(coordinates.unbind(1), torch.view_as_complex(self.multipliers), strict=True)
        ]
        return self.wavenumbers.invert(sum(products[1:], products[0])).flatten(2)

    def project_term(self, values: Tensor) -> Tensor:
        return self.project(values.unflatten(2, self.grid.shape))

    def encode_term(self, values: Tensor, coordinates: Tensor) -> Tensor:
        return values.unflatten(2, self.grid.shape)

    def encode_coordinates(self, coordinates: Tensor) -> Tensor:
        return self.wavenumbers.invert(coordinates)

    def decode_term(self, observables: Tensor) -> Tensor:
        return self.project(observables)
