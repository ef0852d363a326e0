"""The serialized function and shared data that an executor sends to its workers."""

import pickle
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import cloudpickle
import torch

from salto.errors import SaltoError, is_command_line_syntax, use_command_line_syntax
from salto.runtime.progress import enable_progress

type ErrorBuilder = Callable[[str], SaltoError]


def dump_payload(function: Callable[..., Any], shared: object, build_error: ErrorBuilder) -> bytes:
    """Serialize the task `function(shared, item)`. `build_error` prefixes a message with the executor's option."""
    try:
        return cloudpickle.dumps(partial(_run_task, function, shared, is_command_line_syntax()))
    except Exception as error:  # `__reduce__` and `__getstate__` may raise any type
        raise build_error(
            f"cannot pickle the system ({error}). Open files, locks and native handles when the solver is called, "
            "and exclude them in `__getstate__`."
        ) from None


def load_payload(payload: bytes) -> Callable[[Any], Any]:
    """Return the function of one item that `payload` holds."""
    try:
        return pickle.loads(payload)
    except ImportError as error:
        raise SaltoError(
            f"A worker cannot import a module that the system needs ({error}). Install it on every worker."
        ) from None
    except Exception as error:
        raise SaltoError(
            f"A worker cannot unpickle the system ({type(error).__name__}: {error}). Install the same package "
            "versions on every worker, and check the system's `__setstate__`."
        ) from None


def find_module_files() -> dict[str, str]:
    """Return the file of each top-level module that this process has loaded, by name."""
    specs = {name: getattr(module, "__spec__", None) for name, module in sys.modules.copy().items()}
    return {
        name: spec.origin
        for name, spec in specs.items()
        if spec and spec.has_location and spec.name == name and "." not in name
    }


def _run_task(function: Callable[..., Any], shared: object, command_line_syntax: bool, item: object) -> object:
    with torch.no_grad(), enable_progress(False), use_command_line_syntax(command_line_syntax):
        return function(shared, item)
