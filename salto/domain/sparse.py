"""Constant sparse matrices that apply to batches of fields on any device."""

from functools import cached_property
from typing import Any

import torch
from scipy.sparse import csr_array, sparray
from torch import Tensor
from torch.nn.functional import embedding_bag

from salto.runtime.devices import DeviceTensorCache

_MIN_DENSE_FRACTION = 0.1  # of nonzero entries, above which a dense product is faster


class SparseOperator:
    """A SciPy matrix that multiplies the last dimension of a tensor, with support for automatic differentiation."""

    def __init__(self, matrix: sparray) -> None:
        self.matrix = matrix = csr_array(matrix)
        self._is_dense = matrix.nnz >= _MIN_DENSE_FRACTION * matrix.shape[0] * matrix.shape[1]
        self._entries = DeviceTensorCache(torch.from_numpy(matrix.toarray() if self._is_dense else matrix.data))
        self._columns = DeviceTensorCache(torch.from_numpy(matrix.indices))
        self._row_starts = DeviceTensorCache(torch.from_numpy(matrix.indptr))

    def __call__(self, values: Tensor) -> Tensor:
        """Map (..., columns) to (..., rows)."""
        return _SparseProduct.apply(values, self)

    @cached_property
    def transposed(self) -> "SparseOperator":
        return SparseOperator(self.matrix.T)

    def multiply(self, values: Tensor) -> Tensor:
        """Compute the product outside autograd."""
        entries, (row_count, column_count) = self._entries.get_like(values), self.matrix.shape
        if self._is_dense:
            return values @ entries.T
        if not values.numel():
            return values.new_zeros(*values.shape[:-1], row_count)
        # `embedding_bag` is a CSR product that, unlike torch's sparse tensors, is stable on every device.
        columns, row_starts = self._columns.get(values.device), self._row_starts.get(values.device)
        table = values.detach().reshape(-1, column_count).T.contiguous()
        product = embedding_bag(columns, table, row_starts[:-1], mode="sum", per_sample_weights=entries)
        return product.T.contiguous().view(*values.shape[:-1], row_count).detach()


class _SparseProduct(torch.autograd.Function):
    @staticmethod
    def forward(values: Tensor, operator: SparseOperator) -> Tensor:
        return operator.multiply(values)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, SparseOperator], output: Tensor) -> None:
        ctx.operator = inputs[1]

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor, None]:
        return ctx.operator.transposed(cotangents[0]), None

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> Tensor:
        return ctx.operator(tangents[0])

    @staticmethod
    def vmap(info: Any, in_dims: tuple[int, None], *inputs: Any) -> tuple[Tensor, int]:
        values, operator = inputs
        return operator(values.movedim(in_dims[0], 0)), 0
