import subprocess
import sys

import torch

from salto.runtime.autodiff import apply_transpose

FIRST_USE = """
import warnings, torch
from salto.runtime.autodiff import compute_jvp

value, derivative = compute_jvp(torch.square, torch.tensor(3.0), torch.tensor(2.0))
print(value.item(), derivative.item())
compute_jvp(lambda x: warnings.warn("from the solver", FutureWarning) or x, value, value)
"""


def test_forward_mode_suppresses_only_the_warnings_of_its_initialization():
    result = subprocess.run([sys.executable, "-W", "error", "-c", FIRST_USE], capture_output=True, text=True)
    assert result.stdout == "9.0 12.0\n"
    assert result.stderr.endswith("FutureWarning: from the solver\n")


@torch.no_grad()
def test_the_transpose_of_a_matrix_product_is_exact():
    matrix, cotangent = torch.arange(6.0).view(2, 3), torch.tensor([1.0, -2.0])
    assert torch.equal(apply_transpose(lambda vector: matrix @ vector, torch.zeros(3), cotangent), matrix.T @ cotangent)
