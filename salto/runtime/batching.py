"""Batch sizes that suit the device."""

from collections.abc import Callable

import torch
from torch import Tensor

_CPU_BATCH_VALUES = 2**17  # a batch of about this many values fits in a CPU's cache
_GPU_BATCH_VALUES = 2**24


def compute_batch_size(values_per_item: int, device: torch.device) -> int:
    """Return the number of items to process in one batch."""
    return max(1, (_CPU_BATCH_VALUES if device.type == "cpu" else _GPU_BATCH_VALUES) // values_per_item)


def apply_in_batches(function: Callable[[Tensor], Tensor], inputs: Tensor, batch_size: int) -> Tensor:
    """Apply `function` to `batch_size` rows of `inputs` at a time, and concatenate the results."""
    return torch.cat([function(batch) for batch in inputs.split(batch_size)])
