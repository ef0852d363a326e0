"""Two encoders used together."""

import torch
from torch import Tensor

from salto.lift.encoder import Encoder, compute_observables


class StackedEncoder(Encoder):
    """The observables of `base`, followed by those of `stacked` times `weight`, as one vector.

    Only `base` decodes and extrapolates. `base_shape` is the shape of its observables for one perturbation.
    """

    centered = True
    weight: Tensor

    def __init__(self, base: Encoder, stacked: Encoder) -> None:
        super().__init__()
        self.base, self.stacked = base, stacked
        self.base_shape = torch.Size()
        self.register_buffer("weight", torch.ones(()))

    def forward(self, perturbations: Tensor) -> Tensor:
        first, second = (compute_observables(each, perturbations) for each in (self.base, self.stacked))
        return torch.cat([first.flatten(1), self.weight * second.flatten(1)], dim=1)

    def decode(self, observables: Tensor) -> Tensor | None:
        return self.base.decode(observables[:, : self.base_shape.numel()].unflatten(1, self.base_shape))

    def extrapolate(self, perturbations: Tensor) -> Tensor | None:
        return self.base.extrapolate(perturbations)

    def decode_extrapolation(self, observables: Tensor) -> Tensor:
        return self.base.decode_extrapolation(observables)

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.base_shape)

    def set_extra_state(self, state: Tensor) -> None:
        self.base_shape = torch.Size(state.tolist())
