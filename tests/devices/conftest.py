"""A simulated accelerator, for machines without a GPU.

Plain meta tensors hold no values, so they cannot steer a fit or a search. The simulated tensors report the meta device
but keep their values, and, like a GPU's, refuse to be mixed with the CPU's.
"""

import contextlib
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

META, aten = torch.device("meta"), torch.ops.aten
INDEXING = (aten.index.Tensor, aten.index_put_.default, aten.index_put.default, aten._index_put_impl_.default)
SYNCHRONIZING = (
    aten._local_scalar_dense.default,
    aten.nonzero.default,
    aten.equal.default,
    aten._linalg_check_errors.default,
)
transfers = []  # the operations that would synchronise a GPU with its host
operations = []  # every operation on the device, each of which would launch a kernel


class SimulatedTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, storage_tensor):
        layout = {
            "strides": storage_tensor.stride(),
            "storage_offset": storage_tensor.storage_offset(),
            "dtype": storage_tensor.dtype,
        }
        tensor = torch.Tensor._make_wrapper_subclass(cls, storage_tensor.shape, device=META, **layout)
        tensor.storage_tensor = storage_tensor
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return dispatch_operation(operation, args, kwargs or {})

    def tolist(self):
        transfers.append("tolist")
        return self.storage_tensor.tolist()

    def __repr__(self):
        return f"SimulatedTensor({self.storage_tensor})"


def dispatch_operation(operation, args, kwargs):
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    is_on_device = any(isinstance(each, SimulatedTensor) for each in tensors)
    indices = [each for each in args[1] if each is not None] if operation in INDEXING else []
    if operation in INDEXING and isinstance(args[0], SimulatedTensor):  # indices alone may come from the CPU
        tensors = [each for each in args[2:] if isinstance(each, torch.Tensor)]
    if (
        is_on_device
        and operation != aten.copy_.default
        and any(not isinstance(t, SimulatedTensor) and t.ndim for t in tensors)
    ):
        raise RuntimeError(f"{operation} mixes devices")
    is_copy = tensors and kwargs.get("device") is not None and is_on_device != (kwargs["device"] == META)
    has_host_index = any(each.dtype == torch.bool or not isinstance(each, SimulatedTensor) for each in indices)
    if is_copy or (is_on_device and (has_host_index or operation in SYNCHRONIZING)):
        transfers.append(operation)
    if is_on_device:
        operations.append(operation)
    if kwargs.get("device") is not None:
        is_on_device, kwargs = kwargs["device"] == META, kwargs | {"device": torch.device("cpu")}
    inner, inner_kwargs = tree_map_only(SimulatedTensor, lambda each: each.storage_tensor, (args, kwargs))
    # Python dispatch disables lazy conjugation, which kernels such as the complex `pinv` use internally.
    with torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.Conjugate, False):
        result = operation(*inner, **inner_kwargs)
    if args and isinstance(args[0], torch.Tensor) and result is inner[0] and operation._schema.is_mutable:
        return args[0]
    return (
        tree_map_only(torch.Tensor, lambda each: SimulatedTensor(each.resolve_conj().resolve_neg()), result)
        if is_on_device
        else result
    )


class DispatchMode(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return dispatch_operation(operation, args, kwargs or {})


class ConstructorMode(TorchFunctionMode):
    """Tensors made from Python values skip dispatch, so they are made on the CPU and then is_copy."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if function is torch.Tensor.new_tensor:
            function, args, kwargs = torch.tensor, args[1:], {"dtype": args[0].dtype, "device": args[0].device} | kwargs
        if (
            function in (torch.tensor, torch.as_tensor)
            and kwargs.get("device") == META
            and not torch.is_tensor(args[0])
        ):
            return function(*args, **kwargs | {"device": "cpu"}).to(META)
        if function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__) and isinstance(args[0], SimulatedTensor):
            is_list = lambda each: isinstance(each, list | np.ndarray)  # noqa: E731
            index = tree_map(
                lambda each: torch.as_tensor(np.array(each, int)) if is_list(each) else each, args[1], is_leaf=is_list
            )
            values = [
                each if torch.is_tensor(each) else torch.tensor(each, dtype=args[0].dtype).to(META) for each in args[2:]
            ]
            args = (args[0], index, *values)
        return function(*args, **kwargs)


@pytest.fixture
def simulated_device(monkeypatch):
    """The device, a context manager to use it in, and the lists that record what runs there."""

    @contextlib.contextmanager
    def activate():
        with ConstructorMode(), DispatchMode():
            yield

    monkeypatch.setattr("salto.api.training.choose_device", torch.device)
    transfers.clear()
    operations.clear()
    return SimpleNamespace(device=META, activate=activate, transfers=transfers, operations=operations)


@pytest.fixture(params=["simulated", "cuda"])
def accelerator(request):
    if request.param == "simulated":
        return request.getfixturevalue("simulated_device")
    if not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    return SimpleNamespace(device=torch.device("cuda"), activate=contextlib.nullcontext)
