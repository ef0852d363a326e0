"""Variants of the `solver` method, so that `salto.sample` can run on a baseline."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from unittest import mock

from torch import Tensor

from salto.forward.base import FunctionMap
from salto.forward.methods import METHODS, Method

type Scorer = Callable[[Tensor], Tensor]

SOLVER = METHODS["solver"]
# The solver with the same one-source table and emulator as the lift. Its field solver fills the table.
EMULATED_SOLVER = replace(SOLVER, allows_surrogates=True)


def replace_scorer(method: Method, scorer: Scorer) -> Method:
    """Return `method` with `scorer` as its forward map. It is valid only for the sensors that `scorer` reads."""
    return replace(method, build_map=lambda _, operator: FunctionMap(operator, scorer))


def register_method(name: str, method: Method) -> AbstractContextManager[object]:
    """Within this block, `method=name` selects `method`."""
    return mock.patch.dict(METHODS, {name: method})
