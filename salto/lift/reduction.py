"""Building the reduced tangent of a black box, after which its derivatives cost no solver runs."""

from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from salto.dynamics.integrator import Integrator
from salto.dynamics.linearization import Linearization
from salto.dynamics.reduced import ReducedLinearization
from salto.dynamics.system import MAX_HORIZON_RATIO
from salto.errors import SaltoError
from salto.lift.budget import TangentCost
from salto.lift.cache import SimulationCache
from salto.lift.compression import quantize
from salto.lift.time_grid import TimeGrid
from salto.runtime.progress import print_note, track

# The fraction of the sources that the basis may omit. What an approximate map omits is fitted with its other errors.
_EXACT_TRUNCATION, _APPROXIMATE_TRUNCATION = 1e-4, 1e-3
_MAX_TRUNCATION = 0.02  # above this, a model is not worth training
_SAMPLE_COUNT = 1500
_VALIDATION_COUNT = 100
_MIN_RANK, _MAX_RANK = 256, 1200  # a few source modes can evolve into many, as waves do
_SNAPSHOT_WEIGHT = 0.3
_RESERVED_RANK_FRACTION = 0.15  # for the directions into which the tangent later maps the sources
_ROUNDING_SHARE = 0.1  # of the target truncation
_RUNS_PER_REGRESSOR = 5  # a fitted map with more freedom would hide its error from the propagator's fit
_REGRESSION_PENALTY = 1e-3  # relative to the mean eigenvalue


class TangentReducer:
    """Finds a basis that spans the source family and its trajectories, and builds a linear map on it.

    `scales` are the sizes of the fields, shaped to divide states. `is_exact` says whether the solver has a tangent.
    The constructor runs nothing.
    """

    def __init__(self, integrator: Integrator, time_grid: TimeGrid, scales: Tensor, *, is_exact: bool) -> None:
        self._integrator, self._time_grid, self._scales, family = (
            integrator,
            time_grid,
            scales,
            integrator.system.source,
        )
        sources = family.sample_examples(_SAMPLE_COUNT + _VALIDATION_COUNT, integrator.system.grid).to(
            integrator.device
        )
        fields = self._normalize_fields(family.build_perturbation(sources[:, None]).require_initial_state())
        self._sources, self._validation_sources = fields[:_SAMPLE_COUNT], fields[_SAMPLE_COUNT:]
        self._is_exact, self._truncation = is_exact, _EXACT_TRUNCATION if is_exact else _APPROXIMATE_TRUNCATION
        self._tolerance = self._truncation * self._sources.norm()
        self._source_modes = modes = _compute_principal_modes(self._sources, _MAX_RANK, self._tolerance)
        self._rank = min(max(4 * len(modes), _MIN_RANK), _MAX_RANK, fields.shape[1])
        self._min_rank = min(self._rank, round(1.5 * self._count_required_modes(modes)))
        self._steady = False

    def estimate_cost(self, tangent: Linearization) -> TangentCost:
        """Test whether `tangent` is steady, in a few runs, and return the cost of `measure_linearization`."""
        usage, step_count = self._integrator.usage, self._time_grid.step_count
        domain, noise, times = self._integrator.system.grid, self._integrator.noise, self._time_grid.extended_times
        self._integrator.compute_reference(times)
        vector, cost = (torch.randn(domain.state_shape) * domain.inside).flatten()[None].to(self._sources), usage.cost
        first = self._apply_tangent(tangent, vector, 0)
        runs_per_call = max(0, (usage.cost - cost) * step_count - tangent.evaluation_count)
        tolerance = (1e-6 + 10 * noise.level / noise.step_size) * first.norm()
        images = (self._apply_tangent(tangent, vector, step) for step in range(1, len(times) - 1))
        self._steady = all((image - first).norm() <= tolerance for image in images)
        runs_per_vector = tangent.evaluation_count * (1 / step_count if self._steady else MAX_HORIZON_RATIO)
        return TangentCost(self._rank, self._min_rank, runs_per_vector, MAX_HORIZON_RATIO * runs_per_call)

    def measure_linearization(
        self, tangent: Linearization, states: Tensor, rank: int, cache: SimulationCache
    ) -> ReducedLinearization:
        """Project `tangent`. `states` are the anomalies (trajectories, steps + 1, *state_shape) of some events."""
        times = self._time_grid.extended_times
        is_complete = rank == self._sources.shape[1]
        basis = self._compute_basis(states, rank if is_complete else round((1 - _RESERVED_RANK_FRACTION) * rank))
        coordinates, images = self._sources @ basis.T, basis[:0]
        matrices: list[Tensor] = []
        for step in track(range(len(times) - 1), "Measuring the tangent"):
            images = images if self._steady else basis[:0]
            if len(vectors := basis[len(images) :]):
                key = (vectors, self._scales, repr(times[: step + 2]))
                new_images = cache.get_or_compute(partial(self._apply_tangent, tangent, vectors, step), *key)
                images = torch.cat([images, new_images.to(vectors)])
            # Only the samples' covariance matters, and its triangular factor has fewer rows.
            propagated = torch.linalg.qr(coordinates, mode="r").R @ images
            if step == self._time_grid.step_count:  # past the horizon, the tangent also propagates nonlinear states
                final = _SNAPSHOT_WEIGHT * self._normalize_fields(states[:, -1])
                propagated = torch.cat([propagated, final @ basis.T @ images])
            remainder, tolerance = propagated - propagated @ basis.T @ basis, 3 * self._truncation * propagated.norm()
            basis = torch.cat([basis, _compute_principal_modes(remainder, rank - len(basis), tolerance)])
            coordinates = propagated @ basis.T
            matrices = [*([] if self._steady else matrices), images @ basis.T]
        padded = [pad(matrix, (0, len(basis) - matrix.shape[1], 0, len(basis) - len(matrix))) for matrix in matrices]
        return self._assemble_linearization(basis, torch.stack(padded), is_exact=self._is_exact)

    def fit_linearization(self, states: Tensor) -> ReducedLinearization:
        """Fit the best linear map from the sources to these anomalies. It is constant past the horizon.

        Each step maps the previous step's prediction to the true state, so errors cannot accumulate.
        """
        basis = self._compute_basis(states, self._rank)
        norms = (states[:, 0] / self._scales).flatten(1).norm(dim=1, keepdim=True)
        leading = self._source_modes[: max(1, len(states) // _RUNS_PER_REGRESSOR)] @ basis.T
        identity, matrices = torch.eye(len(basis)).to(basis), []
        coordinates = ((step / self._scales).flatten(1) @ basis.T / norms for step in states.unbind(1))
        projection = leading.T @ leading
        predicted = next(coordinates) @ projection
        for targets in coordinates:
            gram = predicted.T @ predicted
            penalty = _REGRESSION_PENALTY * gram.trace() / len(leading) + 1e-300
            # Regressing the change shrinks the map towards the identity, which does not damp the weaker directions.
            matrix = identity + torch.linalg.solve(gram + penalty * identity, predicted.T @ (targets - predicted))
            matrices.append(matrix)
            predicted = predicted @ matrix
        late = [identity] * self._time_grid.extension.step_count
        return self._assemble_linearization(basis, torch.stack([*matrices, *late]), is_exact=False)

    def _compute_basis(self, states: Tensor, max_rank: int) -> Tensor:
        rows, steps = (torch.randint(size, (_SAMPLE_COUNT,)) for size in (len(states), states.shape[1] - 1))
        samples = torch.cat([self._sources, _SNAPSHOT_WEIGHT * self._normalize_fields(states[rows, steps + 1])])
        return _compute_principal_modes(samples, max_rank, self._tolerance)

    def _assemble_linearization(self, basis: Tensor, matrices: Tensor, *, is_exact: bool) -> ReducedLinearization:
        truncation = (self._validation_sources - self._validation_sources @ basis.T @ basis).norm(dim=1).max()
        print_note(f"The tangent's basis has {len(basis)} vectors, and omits at most {truncation:.1e} of a source.")
        # The rounding of an approximate map only changes the residuals, which are fitted afterwards.
        tolerance = _ROUNDING_SHARE * self._truncation * (1 if is_exact else 5)
        tensors = {
            "scales": self._scales,
            "basis": quantize(basis, _ROUNDING_SHARE * self._truncation / basis.shape[1] ** 0.5).float(),
            "matrices": quantize(matrices, tolerance / (len(basis) * self._time_grid.step_count) ** 0.5).float(),
            "truncation": truncation,
        }
        tensors |= {} if is_exact else {"is_approximate": torch.tensor(True)}
        return ReducedLinearization(self._integrator, self._time_grid.extended_times, tensors)

    def _normalize_fields(self, fields: Tensor) -> Tensor:
        return normalize((fields / self._scales).flatten(1), eps=1e-300)

    def _count_required_modes(self, modes: Tensor) -> int:
        captured = (self._validation_sources @ modes.T).square().cumsum(1)
        is_enough = (self._validation_sources.square().sum(1, keepdim=True) - captured).amax(0) < _MAX_TRUNCATION**2
        if not is_enough.any():
            raise SaltoError(
                f"A black box needs a basis that spans the source family, and {len(modes)} vectors do not. "
                "Widen the sources, narrow their region, or give the system derivatives."
            )
        return int(is_enough.nonzero().min()) + 1

    def _apply_tangent(self, tangent: Linearization, vectors: Tensor, step: int) -> Tensor:
        fields = vectors.unflatten(1, self._integrator.system.grid.state_shape) * self._scales
        return (tangent.apply_tangent(fields, self._time_grid.extended_times, step) / self._scales).flatten(1)


def _compute_principal_modes(samples: Tensor, max_count: int, tolerance: Tensor) -> Tensor:
    """Compute the fewest orthonormal rows, up to `max_count`, that omit at most a norm `tolerance` of the samples."""
    if not max_count or samples.norm() <= tolerance:
        return samples[:0]
    is_wide = samples.shape[1] > len(samples)
    energies, vectors = torch.linalg.eigh(samples @ samples.T if is_wide else samples.T @ samples)
    count = min(max_count, int((energies.clamp(min=0).cumsum(0) > tolerance**2).sum()))
    leading = vectors.flip(1)[:, :count].T
    return normalize(leading @ samples) if is_wide else leading
