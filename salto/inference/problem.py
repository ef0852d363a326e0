"""An inverse problem: forward maps, observations and a parameter space."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from salto.forward.base import ForwardMap
from salto.forward.methods import ForwardMaps
from salto.inference.observations import Observations
from salto.parameters.space import ParameterSpace
from salto.runtime.tensor_record import TensorRecord

_DIFFERENCE_STEP = 1e-3  # of a coordinate's scale: well above the float32 rounding of a forward map


@dataclass(frozen=True)
class Problem(TensorRecord):
    """A batch of cases to fit. Indexing selects cases, and may repeat one for each of its starts.

    With `penalty_weights` (cases,), an optimizer adds that multiple of the prior's penalty to each misfit.
    """

    maps: ForwardMaps
    observations: Observations
    space: ParameterSpace
    penalty_weights: Tensor | None = None

    def __len__(self) -> int:
        return len(self.observations)

    def with_count(self, source_count: int) -> "Problem":
        return replace(self, space=self.space.with_count(source_count))

    def with_anomalies(self, anomalies: Tensor) -> "Problem":
        return replace(self, observations=replace(self.observations, anomalies=anomalies))

    def exclude_readings(self, mask: Tensor) -> "Problem":
        return replace(self, observations=replace(self.observations, weights=self.observations.weights * ~mask))

    def repeat_cases(self, count: int) -> "Problem":
        return self.map_tensors(lambda tensor: tensor.repeat_interleave(count, 0))

    @property
    def is_tabulated(self) -> bool:
        """Whether every prediction is a table lookup."""
        return self.maps.additive is not None and self.space.source_count <= 1

    @property
    def additive_map(self) -> ForwardMap | None:
        """A much cheaper approximation that ignores the interaction between sources, if there is one."""
        return self.maps.additive if self.space.source_count > 1 else None

    def predict(self, points: Tensor, mask: Tensor | None = None) -> Tensor:
        """Anomalies (..., readings) at points (..., dimensions). Those where `mask` is false are arbitrary."""
        if mask is None or (self.is_tabulated and not points.is_cpu):
            return predict_anomalies(self.maps.forward, self.space, points)
        rows = mask.flatten().nonzero()[:, 0]
        anomalies = predict_anomalies(self.maps.forward, self.space, points.flatten(0, -2)[rows])
        padded = anomalies.new_zeros(mask.numel(), anomalies.shape[1]).index_copy_(0, rows, anomalies)
        return padded.unflatten(0, mask.shape)

    def linearize(self, points: Tensor) -> tuple[Tensor, Tensor]:
        return linearize_anomalies(self.maps.forward, self.space, points)

    def compute_error_misfits(self, points: Tensor) -> Tensor:
        """The misfit (cases, count) that the forward map's own error is expected to add at each point."""
        events = self.space.build_events(points).flatten(0, 1)
        variances = self.maps.forward.compute_error_covariance(events, diagonal_only=True).diagonal
        return (variances.unflatten(0, points.shape[:2]) * self.observations.weights[:, None].square()).sum(2)

    def compute_covariances(self, jacobian: Tensor, variance: Tensor) -> Tensor:
        """The coordinates' covariance in the linear approximation, from a weighted Jacobian and the noise variance."""
        return torch.linalg.inv_ex(jacobian @ jacobian.mT / variance[:, None, None] + self.space.prior_precision)[0]

    def count_degrees_of_freedom(self) -> Tensor:
        return (self.observations.reading_counts - self.space.unknown_count).clamp(min=1)

    def estimate_noise_variance(self, misfits: Tensor) -> Tensor:
        """The divisor that turns a misfit into a chi-square: one where sigma is known, otherwise from the best fit."""
        floor = 1e-10 * self.observations.null_misfits / (self.observations.weights > 0).sum(1) + 1e-300
        return torch.where(self.observations.has_sigma, 1, (misfits / self.count_degrees_of_freedom()).maximum(floor))


def predict_anomalies(forward: ForwardMap, space: ParameterSpace, points: Tensor) -> Tensor:
    """Anomalies (..., readings) at points (..., dimensions)."""
    if not points.numel():
        return points.new_zeros(*points.shape[:-1], len(forward.operator))
    return forward(space.build_events(points.flatten(0, -2))).unflatten(0, points.shape[:-1])


def linearize_anomalies(
    forward: ForwardMap, space: ParameterSpace, points: Tensor, anomalies: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The anomalies at points (batch, dimensions), unless given, and their Jacobian (batch, dimensions, readings)."""
    if not space.source_count:
        anomalies = predict_anomalies(forward, space, points)
        return anomalies, anomalies[:, None][:, :0]
    # Steps towards the centre of the cube stay within the bounds.
    steps = _DIFFERENCE_STEP * space.scale.clamp(max=1) * torch.where(points > 0.5, -1, 1)
    displaced = points[:, None] + torch.diag_embed(steps * ~space.is_discrete)
    events = space.build_events(torch.cat([points[:, None], displaced], dim=1), wrap=False)
    tangents = events[:, 1:] - events[:, :1]
    anomalies, changes = forward.compute_jacobian(space.wrap_events(events[:, 0]), tangents, anomalies)
    return anomalies, changes * (~space.is_discrete / steps)[..., None]
