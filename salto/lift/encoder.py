"""The encoder contract, and centering."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from salto.domain.symmetry import Symmetry
from salto.lift.trajectories import Trajectories
from salto.runtime.autodiff import compute_jvp


class Encoder(nn.Module):
    """A module whose `forward` maps scaled perturbations (batch, fields, *shape) to observables (batch, channels, ...).

    It must be deterministic, and twice differentiable at zero. The core trains its parameters.

    Attributes:
        centered: Whether its value and its derivative vanish at zero by construction. If not, the core subtracts them.
        spatial: Whether the observables are fields on a uniform lattice with the grid's bounds.
        equivariance: The symmetries under which spatial observables transform as the input does.
        interpolates: Whether it applies only to perturbations like those that start the training trajectories.
    """

    centered = False
    spatial = False
    interpolates = False
    equivariance: Sequence[Symmetry] = ()

    def prepare(self, trajectories: Trajectories) -> None:
        """Fit any buffers that gradient descent does not learn. It is called once, before training.

        Args:
            trajectories: The scaled training data.
        """

    def decode(self, observables: Tensor) -> Tensor | None:
        """Return a linear estimate of the residuals (batch, steps, fields, *shape), or None, which is the default.

        The propagator is fitted to the remainder.

        Args:
            observables: The output of `forward`, centered.
        """
        return None

    def extrapolate(self, perturbations: Tensor) -> Tensor | None:
        """Return further observables for the times past the horizon, or None, which is the default.

        Args:
            perturbations: As for `forward`.
        """
        return None

    def decode_extrapolation(self, observables: Tensor) -> Tensor:
        """Return a linear estimate of the residuals (batch, steps / 2, fields, *shape) past the horizon.

        They are those of a tangent that restarts from the state at the horizon.

        Args:
            observables: The output of `extrapolate`, which must be centered.
        """
        raise NotImplementedError("An encoder that defines extrapolate must define decode_extrapolation.")


def compute_observables(encoder: Encoder, perturbations: Tensor) -> Tensor:
    """Compute centered observables: `N(q) - N(0) - DN(0) q` for an encoder `N` that is not `centered`."""
    if encoder.centered:
        return encoder(perturbations)
    # At small amplitudes the subtraction needs float64. Training uses none, and is twice as fast in float32.
    dtype = perturbations.dtype if encoder.training else torch.float64
    tensors = (*encoder.named_parameters(), *encoder.named_buffers())
    weights = {name: tensor.to(dtype) for name, tensor in tensors if tensor.is_floating_point()}

    def call_encoder(fields: Tensor) -> Tensor:
        return torch.func.functional_call(encoder, weights, (fields,))

    fields = perturbations.to(dtype)
    constant, linear = compute_jvp(call_encoder, torch.zeros_like(fields), fields)
    return (call_encoder(fields) - constant - linear).to(perturbations.dtype)
