"""The second-order forward map: the classical adjoint, plus a truncated eigen-expansion of each reading's Hessian."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import normalize

from salto.errors import SaltoError, build_option_error, format_option
from salto.forward.lifted import LinearMap
from salto.lift.trained import TrainedLift
from salto.observation.operator import ObservationOperator
from salto.runtime.devices import require_memory
from salto.runtime.progress import track
from salto.runtime.seeding import create_generator
from salto.sources.perturbation import Perturbation

_BLOCK_SIZE = 8  # Krylov vectors in each product: a single one would miss the repeated eigenvalues of a symmetry
_SOURCE_SAMPLE_COUNT = 400  # sources from which their covariance is estimated
_MIN_DIRECTION_WEIGHT = 1e-3  # relative to the leading direction of that covariance
_DIFFERENCE_STEP = 0.03  # share of a strong source, for checking the second derivative


class QuadraticMap(LinearMap):
    """`linear + ½ Σ λ (v·q)²`, over `rank` eigenpairs for each reading. At full rank the expansion is exact.

    The Hessian is weighted by the source family's covariance, so that the eigenpairs span the directions of sources.
    """

    def __init__(self, model: TrainedLift, operator: ObservationOperator, rank: int = 48) -> None:
        super().__init__(model, operator)
        system, reading_count = model.system, len(operator)
        if not (system.has_tangent and system.has_adjoint):
            raise _build_derivative_error("it is a black box")
        state_size = math.prod(system.grid.state_shape)
        self.rank = min(rank, state_size)
        subject = format_option("method", "quadratic")
        require_memory(16 * reading_count * self.rank * state_size, model.device, subject, "Use fewer readings.")
        sources = system.source.sample_examples(_SOURCE_SAMPLE_COUNT, system.grid).to(model.device)
        fields = system.source.field(sources).flatten(1)
        self._check_second_derivative(fields)
        _, singular_values, self._modes = torch.linalg.svd(normalize(fields, eps=1e-300), full_matrices=False)
        self._weights = (singular_values / singular_values[0]).clamp(min=_MIN_DIRECTION_WEIGHT)
        # Autograd keeps the graph of a whole run, so each group has few readings.
        groups = self.operator.times.argsort().split(max(1, model.lift.integrator.batch_size // (8 * _BLOCK_SIZE)))
        self.eigenvalues = fields.new_empty(reading_count, self.rank)
        self.directions = fields.new_empty(reading_count, self.rank, state_size)
        for rows in track(groups, "Expanding each reading's Hessian"):
            self.eigenvalues[rows], self.directions[rows] = self._run_block_lanczos(self.operator[rows])

    def compute_anomalies(self, perturbation: Perturbation) -> Tensor:
        fields = perturbation.require_initial_state().flatten(1)
        projections = (fields @ self.directions.flatten(0, 1).T).unflatten(1, self.eigenvalues.shape)
        return super().compute_anomalies(perturbation) + 0.5 * (self.eigenvalues * projections.square()).sum(2)

    def _apply_weighting(self, vectors: Tensor, power: int) -> Tensor:
        """Apply a power of the square root of the sources' covariance."""
        gains = self._weights**power
        return gains[-1] * vectors + (vectors @ self._modes.T * (gains - gains[-1])) @ self._modes

    def _run_block_lanczos(self, operator: ObservationOperator) -> tuple[Tensor, Tensor]:
        """The eigenpairs of several readings at once, with full reorthogonalization."""
        apply_hessian = self._build_hessian_product(operator)
        shape = (len(operator), _BLOCK_SIZE, self._modes.shape[1])
        start = torch.randn(shape[1:], generator=create_generator(0), dtype=torch.float64)
        block = self._apply_weighting(start.to(self._modes), 1).expand(shape)
        basis = images = block[:, :0]
        while (size := basis.shape[1]) < self.rank:
            # Householder QR gives new directions even where the Krylov space is exhausted.
            new = torch.linalg.qr(torch.cat([basis, block], dim=1).mT).Q.mT[:, size : self.rank]
            padded = torch.nn.functional.pad(new, (0, 0, 0, _BLOCK_SIZE - new.shape[1]))
            block = self._apply_weighting(apply_hessian(self._apply_weighting(padded, 1)), 1)[:, : new.shape[1]]
            basis, images = torch.cat([basis, new], dim=1), torch.cat([images, block], dim=1)
        values, vectors = torch.linalg.eigh(basis @ images.mT)
        return values, self._apply_weighting(vectors.mT @ basis, -1)

    def _solve_readings(self, fields: Tensor, operator: ObservationOperator) -> Tensor:
        lift, perturbation = self.model.lift, Perturbation(fields.unflatten(1, operator.domain.state_shape))
        times = lift.time_grid.build_timeline(operator.sample_times)
        return operator.apply_to_history(lift.integrator.solve(perturbation, times), times)

    @torch.enable_grad()
    def _build_hessian_product(self, operator: ObservationOperator) -> Callable[[Tensor], Tensor]:
        """The product of each reading's Hessian with its own block of vectors (readings, block, values)."""
        shape = (len(operator), _BLOCK_SIZE, math.prod(operator.domain.state_shape))
        zeros = operator.times.new_zeros(shape).requires_grad_()
        try:
            readings = self._solve_readings(zeros.flatten(0, 1), operator).unflatten(0, shape[:2])
            (gradients,) = torch.autograd.grad(readings.diagonal(dim1=0, dim2=2).sum(), zeros, create_graph=True)
        except (RuntimeError, SaltoError) as error:
            raise _build_derivative_error(f"torch failed on its `advance` ({error})") from error

        def apply_hessian(vectors: Tensor) -> Tensor:
            if not gradients.requires_grad:  # the readings are linear
                return torch.zeros_like(vectors)
            try:
                return torch.autograd.grad(gradients, zeros, vectors, retain_graph=True, materialize_grads=True)[0]
            except RuntimeError as error:
                raise _build_derivative_error(f"torch failed on its second derivative ({error})") from error

        return apply_hessian

    def _check_second_derivative(self, fields: Tensor) -> None:
        """A hand-written derivative can hide a solver's curvature from torch without raising an error."""
        latest = self.operator.times.argmax(0, keepdim=True)
        operator, responses = self.operator[latest], fields @ self.adjoint.state[latest].flatten()
        largest = responses.abs().topk(_BLOCK_SIZE).indices
        steps = _DIFFERENCE_STEP * fields[largest]
        automatic = (self._build_hessian_product(operator)(steps[None])[0] * steps).sum(1)
        differenced = (self._solve_readings(steps, operator) + self._solve_readings(-steps, operator))[:, 0]
        rounding = 1e-12 * self.model.probe_outputs.abs().max().item()
        tolerance = 0.2 * differenced.norm() + 3e-4 * _DIFFERENCE_STEP * responses[largest].norm() + rounding
        if (automatic - differenced).norm() > tolerance:
            raise _build_derivative_error("torch's second derivative of it disagrees with differences of its runs")


def _build_derivative_error(reason: str) -> SaltoError:
    problem = f"needs a solver that torch can differentiate twice, and {reason}. Use lifted, linear or solver."
    return build_option_error("method", "quadratic", problem)
