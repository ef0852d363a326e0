import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import salto
from salto.lift.compression import compress_tensor, decompress_tensor


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(-20, 20), st.floats(1e-5, 0.3), st.integers(0, 100))
def test_rounding_stays_within_its_tolerance(exponent, relative_tolerance, seed):
    values = 10.0**exponent * torch.randn(4000, generator=torch.Generator().manual_seed(seed))
    tolerance = relative_tolerance * 10.0**exponent
    errors = (salto.quantize(values, tolerance).double() - values) / tolerance
    assert 0.4 < errors.square().mean().sqrt() < 1.05


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int8, torch.int64, torch.bool])
@pytest.mark.parametrize("tolerance", [0, 1e-12, 0.3, 1e9])
def test_compression_is_lossless(dtype, tolerance):
    values = salto.quantize(50 * torch.randn(7, 3, 11, generator=torch.Generator().manual_seed(0)), tolerance)
    values = values.to(dtype).transpose(0, 2)
    assert torch.equal(decompress_tensor(*compress_tensor(values), dtype, list(values.shape)), values)


def test_a_smooth_field_is_stored_as_differences_without_loss():
    values = salto.quantize(torch.arange(6000.0).view(3, -1).div(40).sin(), 1e-5)
    content, spacing, order = compress_tensor(values)
    assert order > 1 and len(content) < values.numel()
    assert torch.equal(decompress_tensor(content, spacing, order, values.dtype, [3, 2000]), values)


def test_rounded_values_compress():
    values = torch.randn(20_000, generator=torch.Generator().manual_seed(0))
    assert len(compress_tensor(salto.quantize(values, 0.1))[0]) < 0.17 * len(compress_tensor(values)[0])
