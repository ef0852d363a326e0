"""Jacobian-vector products and transposes by automatic differentiation."""

import warnings
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor


def compute_jvp(function: Callable[[Tensor], Tensor], point: Tensor, direction: Tensor) -> tuple[Tensor, Tensor]:
    """Return `function(point)` and its derivative along `direction`, in forward mode."""
    _initialize_forward_mode()
    return torch.func.jvp(function, (point,), (direction,))[:2]


@cache
def _initialize_forward_mode() -> None:
    """The first use of forward mode makes torch call its own deprecated `torch.jit.script`, which warns."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=r"`torch\.jit\.script` is ")
        torch.func.jvp(torch.neg, (torch.zeros(()),), (torch.zeros(()),))


def apply_transpose(linear_map: Callable[[Tensor], Tensor], zeros: Tensor, cotangent: Tensor) -> Tensor:
    """Apply the transpose of a linear map whose inputs have the shape and dtype of `zeros`."""
    with torch.enable_grad():
        inputs = zeros.detach().requires_grad_()
        # Passing the cotangent as `grad_outputs` would import sympy, which takes a second.
        return torch.autograd.grad((linear_map(inputs) * cotangent).sum(), inputs)[0]
