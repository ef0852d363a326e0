"""Kernel ridge regression over the events of each case, with an estimate of its own error."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from salto.parameters.label_switching import separate_categories
from salto.parameters.space import ParameterSpace
from salto.runtime.masking import pack_mask
from salto.runtime.seeding import create_sobol_engine
from salto.runtime.tensor_record import SlottedRecord, gather_rows

_CONSTANT_TERM, _QUADRATIC_TERM = 100.0, 0.02  # of the kernel, relative to its linear term


class RandomFourierFeatures:
    """A sketch of an event's perturbation: the sum over sources of intensity times waves in the other parameters.

    The anomalies depend only on that perturbation. The sketch is invariant to the sources' order, is periodic where
    they are, and changes little along the curved ridges where close sources trade position for intensity.
    """

    def __init__(self, space: ParameterSpace, feature_count: int = 40, length_scale: float = 1.5) -> None:
        self._space, single = space, space.with_count(1)
        indices = torch.arange(space.dimension_count, device=space.device)
        self._columns = space.layout.pack_events(*space.layout.unpack(indices))
        uniform = create_sobol_engine(single.dimension_count + 1, 0).draw(feature_count, dtype=torch.float64)
        uniform = uniform.T.to(space.device)
        cycles = torch.special.ndtri(uniform[1:]) / (2 * math.pi * length_scale * single.scale[:, None])
        cycles = torch.where(single.is_periodic[:, None], cycles.round(), cycles) * ~single.is_intensity[:, None]
        self._frequencies, self._phases = 2 * math.pi * cycles, 2 * math.pi * uniform[0]

    def __len__(self) -> int:
        return len(self._phases)

    def __call__(self, points: Tensor) -> Tensor:
        angles = separate_categories(self._space, points)[..., self._columns] @ self._frequencies
        return angles.add_(self._phases).cos_().mul_(self._space.compute_intensities(points)[..., None]).sum(-2)


@dataclass(frozen=True)
class Examples(SlottedRecord):
    """Points (cases, slots, dimensions) and values (cases, slots, readings). Each case's used slots come first."""

    points: Tensor
    values: Tensor
    is_used: Tensor

    @property
    def counts(self) -> Tensor:
        return self.is_used.sum(1)

    def append_used_slots(self, other: "Examples", max_count: int | None = None) -> "Examples":
        joined = self.append_slots(other)
        return joined.gather_slots(pack_mask(joined.is_used)[0][:, :max_count])


class KernelRidgeRegression:
    """For each case, its examples' values as a quadratic in their features.

    Errors are norms over the readings, with `weights` (cases, readings). The ridge minimises the leave-one-out error,
    whose size calibrates the predicted errors. With one example, the prediction is its value, with no error.
    """

    def __init__(self, features: RandomFourierFeatures, examples: Examples, weights: Tensor) -> None:
        mask, counts = examples.is_used[..., None], examples.counts.clamp(min=1)[:, None, None]
        inputs = features(examples.points)
        self._centre, self._mean = ((each * mask).sum(1, keepdim=True) / counts for each in (inputs, examples.values))
        inputs, values = (inputs - self._centre) * mask, (examples.values - self._mean) * mask
        self._unit = (inputs.square().sum((1, 2), keepdim=True) / counts).clamp(min=1e-100)
        self._basis = inputs.mT / self._unit
        energies, vectors = torch.linalg.eigh(_apply_kernel(inputs @ self._basis) * (mask & mask.mT))
        vectors = vectors * mask
        ridges = torch.logspace(-10, 2, 13, dtype=values.dtype, device=values.device)
        gains, rotated = 1 / (energies.clamp(min=0)[:, None] + ridges[:, None]), vectors.mT @ values
        compact = rotated * weights[:, None]
        if compact.shape[2] > compact.shape[1]:  # the same row norms, from fewer columns
            compact = torch.linalg.qr(compact.mT, mode="r")[1].mT
        diagonals = (gains @ vectors.square().mT).masked_fill(~mask.mT, 1)
        squares = (vectors[:, None] @ (gains[..., None] * compact[:, None])).square_().sum(3) / diagonals.square()
        best = squares.sum(2).argmin(1, keepdim=True)
        gains, diagonals, squares = (gather_rows(each, best) for each in (gains, diagonals, squares))
        self._root, self._ridge, self._solution = vectors * gains.sqrt(), ridges[best], gains.mT.sqrt() * rotated
        self._diagonals, self._variance = diagonals, (squares * diagonals).sum(2) / counts[:, 0]

    def compute_leave_one_out_errors(self) -> Tensor:
        """The error (cases, slots, readings) of each example's prediction from the others."""
        return self._root @ self._solution / self._diagonals.mT

    def predict(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The values (cases, count, readings) at features (cases, count, features), and their expected errors."""
        features = features - self._centre
        coordinates = _apply_kernel(features @ self._basis) @ self._root
        prior = _apply_kernel(torch.linalg.vector_norm(features, dim=2).square() / self._unit[:, 0])
        unexplained = (prior - torch.linalg.vector_norm(coordinates, dim=2).square()).clamp(min=0) + self._ridge
        return torch.baddbmm(self._mean, coordinates, self._solution), (self._variance * unexplained).sqrt()


def _apply_kernel(products: Tensor) -> Tensor:
    return products.addcmul(products, products, value=_QUADRATIC_TERM).add_(_CONSTANT_TERM)
