"""An encoder that makes the propagator a kernel regression on the initial perturbation."""

import math

import torch
from torch import Tensor

from salto import Context, Encoder, Trajectories, quantize

_TRUNCATION = 3e-4  # of the initial perturbations, which their principal components may omit
_MAX_RANK = 400
_MAX_TUNING_COUNT = 500  # trajectories on which the kernel's parameters are fitted
_TUNING_ITERATIONS = 40
_SKETCH_SIZE = 64
_JITTER = 1e-9  # relative to the kernel's diagonal
_MIN_CROSSOVER = 0.05  # of the typical norm; below the crossover, observables are of second order
_SATURATION_LEVELS = (0.1, 1.0)  # of the pointwise features, in units of each field's scale
# The logarithms of the direction's and the norm's length scales, the crossover norm, the weights of the rough and the
# pointwise kernels and the noise, and then the exponent of the principal components' weights.
_INITIAL_PARAMETERS = (0.7, 0.7, 0.0, -4.0, -1.0, -12.0, 0.0)


class Kernel(Encoder):
    """Features whose ridge regression is a Gaussian process on the direction and the norm of the perturbation.

    It assumes nothing about the equation and cannot diverge, so it suits shocks, limiters and degenerate diffusion.
    It is accurate only near the training perturbations, which in practice means single sources. A kernel on pointwise
    features is added, so that the responses of separate sources add. The kernel's parameters minimize the
    leave-one-out error. It has no settings.

    Args:
        context: The problem that the model is trained for.
    """

    centered = True
    interpolates = True
    modes: Tensor
    spreads: Tensor  # the relative size of each principal component
    centers: Tensor  # the coordinates of the training perturbations
    kernel_parameters: Tensor

    def __init__(self, context: Context) -> None:
        super().__init__()
        context.require_memory(64 * context.trajectories**2, "The kernel", "Reduce the number of trajectories.")
        self._is_smooth = context.is_smooth
        for name in ("modes", "spreads", "centers", "kernel_parameters"):
            self.register_buffer(name, torch.zeros(0))
        self._cache: dict[torch.device, tuple[tuple[Tensor, Tensor], Tensor]] = {}

    def prepare(self, trajectories: Trajectories) -> None:
        initial = trajectories.states[:, 0].flatten(1).double()
        directions = initial / initial.norm(dim=1, keepdim=True)
        energies, vectors = torch.linalg.eigh(directions @ directions.T)
        rank = min(_MAX_RANK, int((energies.cumsum(0) > _TRUNCATION**2 * len(initial)).sum()))
        spreads = energies.flip(0)[:rank].sqrt()
        modes = vectors.flip(1)[:, :rank].T @ directions / spreads[:, None]
        self.modes = quantize(modes, _TRUNCATION / modes.shape[1] ** 0.5).float()
        self.spreads, self.centers = (spreads / spreads[0]).float(), (initial @ self.modes.double().T).float()
        rows = torch.randperm(len(initial))[:_MAX_TUNING_COUNT].to(initial.device)
        targets = trajectories.residuals[rows].flatten(1)
        sketch = (targets @ torch.randn(targets.shape[1], _SKETCH_SIZE).to(targets)).double()
        self.kernel_parameters = self._tune_parameters(rows, sketch, trajectories.weights[rows].double()).float()
        self._cache.clear()

    def forward(self, perturbations: Tensor) -> Tensor:
        parameters, device = self.kernel_parameters.double(), perturbations.device
        if device not in self._cache:
            with torch.inference_mode(False), torch.no_grad():
                centers = self._describe_fields(self.centers.double())
                gram = self._evaluate_kernel(centers, centers, parameters)
                factor = torch.linalg.cholesky_ex(gram + _JITTER * gram.diagonal().diag_embed())[0]
                self._cache[device] = centers, factor
        centers, factor = self._cache[device]
        inputs = self._describe_fields(perturbations.flatten(1).double() @ self.modes.double().T)
        # Whitening makes the features' inner products equal to the kernel.
        values = self._evaluate_kernel(inputs, centers, parameters)
        return torch.linalg.solve_triangular(factor.T, values, upper=True, left=False).to(perturbations)

    def _describe_fields(self, coordinates: Tensor) -> tuple[Tensor, Tensor]:
        """The coordinates in units of the typical norm, and those of pointwise functions of the field."""
        modes, unit = self.modes.double(), self.centers.double().square().sum(1).mean().sqrt()
        fields = coordinates @ modes
        features = [fields.square() / (fields.abs() + level) @ modes.T for level in _SATURATION_LEVELS]
        return coordinates / unit, torch.cat(features if self._is_smooth else [*features, coordinates], dim=1) / unit

    def _evaluate_kernel(
        self, first: tuple[Tensor, Tensor], second: tuple[Tensor, Tensor], parameters: Tensor
    ) -> Tensor:
        direction_scale, norm_scale, crossover, rough_weight, pointwise_weight, _ = parameters[:-1].exp()

        def embed(coordinates: Tensor) -> tuple[Tensor, Tensor]:
            squares = coordinates.square().sum(1, keepdim=True)
            norms, weighted = (squares + 1e-200).sqrt(), coordinates * self.spreads.double() ** parameters[-1]
            directions = weighted * (weighted.square().sum(1, keepdim=True) + 1e-200).rsqrt()
            points = torch.cat([directions / direction_scale, (norms + 0.2).log() / norm_scale], dim=1)
            return points, squares / (norms + (_MIN_CROSSOVER + crossover) * self._is_smooth)

        (points, amplitudes), (others, other_amplitudes) = embed(first[0]), embed(second[0])
        squares = points.square().sum(1, keepdim=True) + others.square().sum(1) - 2 * points @ others.T
        distances = (squares.clamp(min=0) + 1e-14).sqrt() * math.sqrt(5)
        # Matérn kernels of smoothness 5/2 and 3/2.
        matern = ((1 + rough_weight) * (1 + distances) + distances.square() / 3) * (-distances).exp()
        return amplitudes * matern * other_amplitudes.T + pointwise_weight * first[1] @ second[1].T

    @torch.enable_grad()
    def _tune_parameters(self, rows: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        centers, targets = self._describe_fields(self.centers[rows].double()), targets * weights[:, None]
        initial = targets.new_tensor(_INITIAL_PARAMETERS)
        parameters = initial.clone().requires_grad_()
        optimizer = torch.optim.Adam([parameters], lr=0.25, betas=(0.7, 0.9))
        for _ in range(_TUNING_ITERATIONS):
            gram = self._evaluate_kernel(centers, centers, parameters) * weights * weights[:, None]
            noise = (parameters[-2].exp() + _JITTER) * gram.diagonal().mean()
            inverse = torch.linalg.inv(gram + noise * torch.eye(len(gram)).to(gram))
            errors = (inverse @ targets / inverse.diagonal()[:, None]).square().sum(1)
            optimizer.zero_grad()
            (errors + 1e-200).log().mean().backward()
            optimizer.step()
            optimizer.param_groups[0]["lr"] *= 0.97
            with torch.no_grad():
                parameters[-1].clamp_(-0.3, 1.5)
        return parameters.detach()
