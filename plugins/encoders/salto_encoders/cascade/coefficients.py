"""The variation of the pointwise term's coefficients in space and time."""

import torch
from torch import Tensor, nn


class Coefficients(nn.Module):
    """A factor on each channel of the term: `spatial` (channels, points) times `temporal` (steps + 1, channels, 1).

    Both are empty if the term is the same everywhere and always.
    """

    spatial: Tensor
    temporal: Tensor

    def __init__(self, spatial: Tensor | None = None, temporal: Tensor | None = None) -> None:
        super().__init__()
        self.register_buffer("spatial", torch.zeros(0) if spatial is None else spatial)
        self.register_buffer("temporal", torch.zeros(0) if temporal is None else temporal)

    def forward(self, steps: Tensor | int) -> Tensor | None:
        return self.spatial * self.temporal[steps] if len(self.spatial) else None

    def select_points(self, indices: Tensor) -> None:
        if len(self.spatial):
            self.spatial = self.spatial[:, indices]
