"""Executing padded, masked batches without paying for the padding."""

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

_MAX_CHUNK_VALUES = {"cpu": 2**19, "accelerator": 2**27}  # a CPU's chunk has to stay in its cache
_CPU_BUCKET_RATIO = 1.5  # largest size over smallest within one group


def get_chunk_capacity(values_per_item: int, device: torch.device) -> int:
    """How many items of that size one chunk holds."""
    return max(1, _MAX_CHUNK_VALUES["cpu" if device.type == "cpu" else "accelerator"] // max(1, values_per_item))


def group_cases(
    sizes: Tensor, count_values: Callable[[int], int], *, capacity: int | None = None, exact: bool = False
) -> Iterator[tuple[Tensor, int]]:
    """Yield the indices of each group of cases, and a size to pad that group to.

    A CPU groups cases of similar size and skips those of size zero. An accelerator pads all cases to one size, since
    a kernel launch costs more there than padding does.

    Args:
        sizes: How many slots of a padded axis each case uses.
        count_values: The number of values that one case of a given size has in the largest temporary tensor.
        capacity: The padded axis's length. Given this, an accelerator does not synchronise to read `sizes`.
        exact: Whether the cases of one group must have equal sizes.
    """
    if capacity is not None and not sizes.is_cpu:
        groups = [(torch.arange(len(sizes), device=sizes.device), capacity)]
    else:
        host_sizes = sizes.cpu()
        keys = host_sizes
        if not exact:
            keys = (host_sizes.log() / math.log(_CPU_BUCKET_RATIO)).ceil() if sizes.is_cpu else host_sizes.sign()
        members = [(keys == key).nonzero()[:, 0] for key in keys[host_sizes > 0].unique()]
        groups = [(cases.to(sizes.device), int(host_sizes[cases].max())) for cases in members]
    for cases, size in groups:
        for chunk in cases.split(get_chunk_capacity(count_values(size), sizes.device)):
            yield chunk, size


def map_columns(function: Callable[..., Tensor], values_per_item: int, *tensors: Tensor) -> Tensor:
    """Apply `function` to tensors (cases, items, ...) in chunks of items, and join its results along that axis."""
    size = max(16, get_chunk_capacity(len(tensors[0]) * values_per_item, tensors[0].device))
    parts = [function(*chunk) for chunk in zip(*(tensor.split(size, 1) for tensor in tensors), strict=True)]
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)


def pack_mask(mask: Tensor) -> tuple[Tensor, Tensor]:
    """The column indices of each case's true entries, in order and padded to one length, and the mask there."""
    indices = (~mask).byte().argsort(dim=1, stable=True)[:, : int(mask.sum(1).max())]
    return indices, mask.gather(1, indices)
