"""The outputs of an experiment's parts, and the statistics that they share."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from matplotlib.figure import Figure
from torch import Tensor

from salto.runtime.seeding import create_generator

_BOOTSTRAP_COUNT = 10_000


@dataclass(frozen=True)
class Measurement:
    """One value in a table. `low` and `high` bound a median's 95% bootstrap interval."""

    table: str
    model: str
    column: str
    value: float
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Plot:
    name: str
    caption: str
    figure: Figure


# A string is a note, such as the reason why a method was omitted.
type Outputs = Iterator[Measurement | Plot | str]


def measure_median(table: str, model: str, column: str, values: Tensor) -> Measurement:
    """The median of `values` (cases, ...). The bootstrap resamples whole cases, and NaN counts as the largest value."""
    values = values.cpu().double().reshape(len(values), -1).nan_to_num(1e300, posinf=1e300)
    rows = torch.randint(len(values), (_BOOTSTRAP_COUNT, len(values)), generator=create_generator(0))
    low, high = values[rows].flatten(1).quantile(0.5, dim=1).quantile(values.new_tensor([0.025, 0.975])).tolist()
    return Measurement(table, model, column, float(values.quantile(0.5)), low, high)


def compute_percent_error(predicted: Tensor, exact: Tensor) -> Tensor:
    """The relative error of each case, along the first axis."""
    return 100 * (predicted - exact).flatten(1).norm(dim=1) / exact.flatten(1).norm(dim=1).clamp(min=1e-300)


class CpuTimer:
    """The process's CPU time, which hardly depends on the machine's load. It includes busy-waiting for a GPU."""

    def __init__(self) -> None:
        self._start = time.process_time()

    @property
    def seconds(self) -> float:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return max(time.process_time() - self._start, 1e-9)
