"""The linear features from which the pointwise term is built."""

import torch
from torch import Tensor

from salto import Domain

# In source widths. Together they span nonlocal kernels such as 1/k².
_SMOOTHING_WIDTHS = (0.0, 0.25, 0.5, 1.0, 2.0, 4.0)


def apply_filter_bank(fields: Tensor, domain: Domain, width: float) -> Tensor:
    """Return `fields` (batch, fields, *shape) smoothed at several multiples of `width`, and their gradients.

    The result has shape (batch, features, points). Its first features are the unsmoothed fields.
    """
    features = []
    for multiple in _SMOOTHING_WIDTHS:
        smoothed = domain.smooth_values(fields, multiple * width)
        features += [smoothed, *(width * domain.compute_gradient(smoothed)).unbind(2)]
    return torch.cat(features, dim=1).flatten(2)
