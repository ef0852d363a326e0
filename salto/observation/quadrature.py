"""Composite Gauss-Legendre rules for means over many intervals at once."""

import numpy as np
import torch
from torch import Tensor

from salto.runtime.devices import DeviceTensorCache

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(4)
_UNIT_RULE = DeviceTensorCache(torch.tensor(np.stack([(_NODES + 1) / 2, _WEIGHTS / 2])))  # nodes and weights on [0, 1]
_MIN_PANEL_FRACTION = 1e-6  # a shorter panel results from rounding, and is merged with its neighbor


def enumerate_groups(sizes: Tensor) -> tuple[Tensor, Tensor]:
    """For consecutive groups of these sizes, return each member's group and its index within that group."""
    groups = torch.repeat_interleave(sizes)
    return groups, torch.arange(len(groups), device=sizes.device) - (sizes.cumsum(0) - sizes)[groups]


def build_mean_rule(starts: Tensor, ends: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the interval, coordinate and weight of every node. The weights of one interval are positive and sum to 1.

    Panels end at the integers, so overlapping intervals share their nodes. An interval of zero length has one node.
    """
    first = (starts + _MIN_PANEL_FRACTION).floor()
    panel_counts = ((ends - _MIN_PANEL_FRACTION).ceil() - first).clamp(min=1).long()
    intervals, panels = enumerate_groups(panel_counts)
    low = torch.where(panels == 0, starts[intervals], first[intervals] + panels)
    high = torch.where(panels == panel_counts[intervals] - 1, ends[intervals], first[intervals] + panels + 1)
    unit_nodes, unit_weights = _UNIT_RULE.get_like(starts)
    lengths = (ends - starts)[intervals, None]
    nodes = low[:, None] + (high - low)[:, None] * unit_nodes
    weights = torch.where(lengths > 0, (high - low)[:, None] / lengths * unit_weights, 1)
    is_used = (lengths > 0) | (unit_nodes == unit_nodes[0])
    return intervals[:, None].expand_as(nodes)[is_used], nodes[is_used], weights[is_used]
