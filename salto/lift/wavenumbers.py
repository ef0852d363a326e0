"""The blocks into which shift symmetry splits a linear map."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from salto.domain.domain import Domain
from salto.domain.grid import require_grid
from salto.domain.symmetry import Shift, Symmetry
from salto.runtime.devices import DeviceTensorCache


def shift_folds(grid: Domain, symmetries: Sequence[Symmetry]) -> dict[int, int | None]:
    """Map the index of each uniform periodic axis that has a declared shift to the fold of that shift.

    Args:
        grid: The grid.
        symmetries: The declared symmetries.
    """
    shifts = {grid.coordinates.index(shift.axis): shift.fold for shift in symmetries if isinstance(shift, Shift)}
    return {dim: shifts[dim] for dim in sorted(shifts) if require_grid(grid, "A Shift").axes[dim].is_spectral}


class Wavenumbers:
    """Groups Fourier modes into the blocks that a linear map with the declared shift symmetries cannot couple.

    A continuous shift gives one block for each wavenumber, and a shift of fold `f` one for each wavenumber modulo `f`.

    Args:
        grid: The grid that names the axes.
        symmetries: The declared symmetries.
        shape: The spatial shape of the fields.
        band: The shape of the lattice whose wavenumbers are kept. Instances with equal `band` have matching blocks.

    Attributes:
        block_count: The number of blocks.
        members: The number of modes in each block, for one channel.
    """

    def __init__(self, grid: Domain, symmetries: Sequence[Symmetry], shape: Sequence[int], band: Sequence[int]) -> None:
        folds = shift_folds(grid, symmetries)
        continuous = [dim for dim, fold in folds.items() if fold is None]
        # Real fields need only half the wavenumbers of one axis, which a real transform takes last.
        order = sorted(folds, key=lambda dim: dim in continuous)
        self._real = bool(continuous)
        self._dims = [dim - len(shape) for dim in order]
        self._sizes = [shape[dim] for dim in order]
        self._spectrum_shape = list(shape)
        tables = []
        for dim, count in enumerate(shape):
            one_sided = self._real and dim == order[-1]
            self._spectrum_shape[dim] = count // 2 + 1 if one_sided else count
            classes = _build_mode_classes(count, band[dim], folds[dim], one_sided) if dim in folds else None
            tables.append(torch.arange(count)[None] if classes is None else classes)
        index, is_used = torch.zeros(1, 1, dtype=torch.long), torch.ones(1, 1, dtype=torch.bool)
        for table, count in zip(tables, self._spectrum_shape, strict=True):
            index = (count * index[:, None, :, None] + table[:, None, :]).flatten(2).flatten(0, 1)
            is_used = (is_used[:, None, :, None] & (table >= 0)[:, None, :]).flatten(2).flatten(0, 1)
        self.block_count, self.members = index.shape
        modes = math.prod(self._spectrum_shape)
        # Unused slots point one past the end, where `_gather_padded` keeps a zero.
        slot_of_mode = torch.full((modes,), index.numel())
        slot_of_mode[index[is_used]] = is_used.flatten().nonzero().flatten()
        self._mode_of_slot = DeviceTensorCache(index.masked_fill(~is_used, modes).flatten())
        self._slot_of_mode = DeviceTensorCache(slot_of_mode)

    def transform(self, fields: Tensor) -> Tensor:
        """Return the orthonormal spectrum along the symmetric axes.

        Args:
            fields: A (batch, channels, *shape) tensor.
        """
        return (torch.fft.rfftn if self._real else torch.fft.fftn)(fields, dim=self._dims, norm="ortho")

    def invert(self, spectrum: Tensor) -> Tensor:
        """Return the fields of a spectrum.

        Args:
            spectrum: A spectrum in the layout of `transform`.
        """
        inverse = torch.fft.irfftn if self._real else torch.fft.ifftn
        return inverse(spectrum, s=self._sizes, dim=self._dims, norm="ortho").real

    def split(self, fields: Tensor) -> Tensor:
        """Return the complex coefficients (blocks, batch, channels * members) of fields.

        Args:
            fields: A (batch, channels, *shape) tensor.
        """
        return self._group_modes(self.transform(fields))

    def merge(self, blocks: Tensor) -> Tensor:
        """Invert `split`, for fields within the band.

        Args:
            blocks: Coefficients in the layout of `split`.
        """
        return self.invert(self._ungroup_modes(blocks))

    def apply(self, matrices: Tensor, spectrum: Tensor) -> Tensor:
        """Multiply each block of a spectrum by its matrix, on the right.

        Args:
            matrices: A (blocks, input channels * members, output channels * members) tensor.
            spectrum: A spectrum in the layout of `transform`.
        """
        if matrices.shape[1:] == (1, 1):
            return spectrum * self._ungroup_modes(matrices)
        return self._ungroup_modes(self._group_modes(spectrum) @ matrices)

    def _group_modes(self, spectrum: Tensor) -> Tensor:
        slots = _gather_padded(spectrum.flatten(2), self._mode_of_slot).unflatten(2, (self.block_count, self.members))
        return slots.permute(2, 0, 1, 3).flatten(2)

    def _ungroup_modes(self, blocks: Tensor) -> Tensor:
        slots = blocks.unflatten(2, (-1, self.members)).permute(1, 2, 0, 3).flatten(2)
        return _gather_padded(slots, self._slot_of_mode).unflatten(2, self._spectrum_shape)


def _gather_padded(values: Tensor, index: DeviceTensorCache) -> Tensor:
    return torch.nn.functional.pad(values, (0, 1)).index_select(2, index.get(values.device))


def _build_mode_classes(count: int, band: int, fold: int | None, one_sided: bool) -> Tensor:
    """Build indices (classes, members) into one axis of a spectrum, padded with -1."""
    if fold is None:
        max_mode = (band - 1) // 2
        return (torch.arange(0 if one_sided else -max_mode, max_mode + 1) % count)[:, None]
    max_mode = (count - 1) // 2
    modes = torch.arange(-max_mode, max_mode + 1)
    members = [modes[modes % fold == residue] % count for residue in range(fold)]
    return torch.nn.utils.rnn.pad_sequence(members, batch_first=True, padding_value=-1)
