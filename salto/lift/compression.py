"""Rounding tensors to the precision that they need, and the lossless compression that then shrinks a model file."""

import zlib

import torch
from torch import Tensor

_MAX_ORDER = 4


def quantize(values: Tensor, tolerance: Tensor | float) -> Tensor:
    """Round values to multiples of a power of two. A model file stores the result in fewer bits.

    Args:
        values: A real floating-point tensor.
        tolerance: The largest root-mean-square error of an entry. It broadcasts with `values`.
    """
    # The error of rounding to a spacing h is h / sqrt(12).
    spacing = (12**0.5 * torch.as_tensor(tolerance).to(values)).nan_to_num(0).clamp(1e-30, 1e30).log2().floor().exp2()
    return (values / spacing).round_().mul_(spacing).add_(0)  # adding zero clears the sign of a negative zero


def compress_tensor(values: Tensor) -> tuple[Tensor, float, int]:
    """Deflate a CPU tensor's bytes, grouped by their significance. Also return a spacing and an order.

    Unless the spacing is zero, all values are multiples of it. The bytes are then those of the integer factors, after
    `order` differences along the last axis, which are small for a smooth field.
    """
    spacing = _find_spacing(values) if values.is_floating_point() else 0.0
    factors, order = (values / (spacing or 1)).clamp(-(2**24), 2**24).int(), 0
    if spacing and torch.equal(factors.to(values) * spacing, values):
        while order < _MAX_ORDER:
            differences = factors.diff(prepend=torch.zeros_like(factors[..., :1]))
            if _estimate_size(differences) >= _estimate_size(factors):
                break
            factors, order = differences, order + 1
        values = (factors << 1) ^ (factors >> 31)  # interleaving the signs keeps the high bytes zero
    else:
        spacing = 0.0
    planes = values.contiguous().view(-1, 1).view(torch.uint8).T.contiguous()
    compressor = zlib.compressobj(strategy=zlib.Z_RLE)
    content = bytearray(compressor.compress(planes.numpy().data) + compressor.flush())
    return torch.frombuffer(content, dtype=torch.uint8), spacing, order


def decompress_tensor(content: Tensor, spacing: float, order: int, dtype: torch.dtype, shape: list[int]) -> Tensor:
    planes = torch.frombuffer(bytearray(zlib.decompress(content.numpy().data)), dtype=torch.uint8)
    stored_dtype = torch.int32 if spacing else dtype
    values = planes.view(stored_dtype.itemsize, -1).T.flatten().view(stored_dtype).view(shape)
    if not spacing:
        return values
    factors = (values >> 1) ^ -(values & 1)
    for _ in range(order):
        factors.cumsum_(-1)
    return factors.to(dtype) * spacing


def _find_spacing(values: Tensor) -> float:
    """The lowest bit that is set in any value, as far as float32 has it, or zero if all values are zero."""
    mantissas, exponents = torch.frexp(values[values != 0].float())
    integers = (mantissas * 2**24).int()
    return float(torch.ldexp((integers & -integers).float(), exponents - 24).min()) if len(integers) else 0.0


def _estimate_size(factors: Tensor) -> float:
    return float(factors.flatten()[::7].abs().float().log1p().sum())
