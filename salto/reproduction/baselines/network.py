"""The small convolutional encoder that the ablations and the direct CNN share: fixed filters, then learned products."""

import torch
from torch import Tensor, nn

from salto.domain.interpolation import along
from salto.lift.context import Context
from salto.lift.encoder import Encoder
from salto.lift.lattice import Lattice
from salto.lift.trajectories import Trajectories

LEARNING_RATE = 0.05
_POINTS_PER_WIDTH = 2.0
_RADII = (0.5, 1.0, 2.0, 4.0)  # source widths
_HIDDEN_WIDTH = 12
_CHANNEL_COUNT = 6


class FilterBank:
    """Perturbations to features (batch, *lattice, count): the fields, then Gaussian smoothings and their derivatives.

    They are linear, so centering the products centers the complete encoder, and fixed, so training computes them once.
    """

    def __init__(self, context: Context, trajectories: Trajectories) -> None:
        self._lattice = Lattice.following_source(context, _POINTS_PER_WIDTH)
        self._matrices = []
        for radius in _RADII:
            offsets = [axis.offsets(axis.points) / (radius * context.source.width) for axis in self._lattice.grid.axes]
            offsets = [each.to(trajectories.states) for each in offsets]
            kernels = [(-0.5 * each.square()).softmax(1) for each in offsets]
            self._matrices.append([(kernel, kernel * each) for kernel, each in zip(kernels, offsets, strict=True)])
        self._trajectories = trajectories
        features = self._compute_features(trajectories.states[:, 0])
        self._peaks = features.flatten(1, -2).abs().amax(1).mean(0).clamp(min=1e-3)
        self.feature_count = len(self._peaks)

    def __call__(self, perturbations: Tensor) -> Tensor:
        return self._compute_features(perturbations.float()) / self._peaks

    def filter_trajectories(self, targets: Tensor, stride: int = 1) -> Trajectories:
        """Every `stride`-th trajectory, with its initial state replaced by features and its residuals by `targets`."""
        full = self._trajectories
        result = Trajectories(self(full.states[::stride, 0])[:, None], targets[::stride])
        result.weights = full.weights[::stride]
        return result

    def _compute_features(self, perturbations: Tensor) -> Tensor:
        fields = self._lattice(perturbations)
        features = [fields]
        for matrices in self._matrices:
            smooth, gradients = fields, list[Tensor]()
            for dim, (kernel, derivative) in enumerate(matrices, start=-len(matrices)):
                gradients = [*(along(kernel, each, dim) for each in gradients), along(derivative, smooth, dim)]
                smooth = along(kernel, smooth, dim)
            features += [smooth, *gradients]
        return torch.cat(features, dim=1).movedim(1, -1).contiguous()


class GatedProductEncoder(Encoder):
    """Pointwise gated products of features. It has biases, so it is not centered."""

    spatial = True

    def __init__(self, feature_count: int) -> None:
        super().__init__()
        self.gates, self.factors = nn.Linear(feature_count, _HIDDEN_WIDTH), nn.Linear(feature_count, _HIDDEN_WIDTH)
        self.mixing = nn.Linear(_HIDDEN_WIDTH, _CHANNEL_COUNT)

    def forward(self, features: Tensor) -> Tensor:
        return self.mixing(torch.tanh(self.gates(features)) * self.factors(features)).movedim(-1, 1)
