"""One source's response, as a table in its parameters."""

import math

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from salto.dynamics.system import System
from salto.forward.base import ForwardMap
from salto.forward.tables.nodes import (
    Nodes,
    SourceSpline,
    build_node_sources,
    compute_rms_norm,
    sample_sources,
)
from salto.forward.tables.refinement import RefinementTarget, refine_nodes
from salto.forward.tables.symmetry import ShiftedEvaluator, find_shifted_parameters
from salto.runtime.batching import apply_in_batches, compute_batch_size
from salto.runtime.seeding import seed_global_generators

_MAX_EVALUATION_COUNT = 40_000
_MAX_VALUE_COUNT = 2**26
_MAX_OUTPUT_COUNT = 192  # more readings than this are stored as principal components
_DEFAULT_MAX_ERROR = 4e-3
_SPLINE_DEGREE = 3
_CELLS_PER_WIDTH = 5


class SingleTable:
    """Sources (batch, parameters) to anomalies, in float32, from values per unit intensity (*counts, readings).

    It is a polynomial in intensity, which keeps it exact as that vanishes, and a spline in the other parameters.
    """

    def __init__(
        self, axes: list[Nodes], intensity_index: int, values: Tensor, cell_counts: list[int], tolerance: float
    ) -> None:
        self._intensity_index, self._basis = intensity_index, None
        other_indices = [index for index in range(len(axes)) if index != intensity_index]
        self._other_indices = torch.tensor(other_indices, device=values.device)
        if values.shape[-1] > _MAX_OUTPUT_COUNT:
            flat = values.flatten(0, -2)
            with seed_global_generators(0):
                directions = torch.svd_lowrank(flat, q=min(_MAX_OUTPUT_COUNT, len(flat)))[2]
            values, self._basis = values @ directions, directions.T.float().contiguous()
        intensity_axis = axes[intensity_index]
        polynomials = intensity_axis.chebyshev_matrix.to(values) @ values.movedim(intensity_index, -2)
        # A few combinations of the polynomials serve every position, which shortens each lookup.
        flat = polynomials.mT.flatten(0, -2)
        energies, combinations = torch.linalg.eigh(flat.T @ flat)
        combinations = combinations[:, energies.cumsum(0) >= (tolerance / 4) ** 2 * energies.sum()]
        self._bounds, self._combinations = intensity_axis.parameter.bounds, combinations.float()
        coefficients = (combinations.T @ polynomials).flatten(-2)
        self._spline = SourceSpline([axes[index] for index in other_indices], coefficients, cell_counts, _SPLINE_DEGREE)

    def __call__(self, sources: Tensor) -> Tensor:
        values = apply_in_batches(self._look_up, sources, compute_batch_size(16, sources.device))
        return values if self._basis is None else values @ self._basis

    def _look_up(self, sources: Tensor) -> Tensor:
        parameters, (low, high) = sources.T.contiguous(), self._bounds
        intensities = parameters[self._intensity_index]
        coefficients = self._spline(parameters[self._other_indices])
        argument = ((low + high - 2 * intensities) / (high - low)).float()
        doubled, terms = 2 * argument, [intensities.float(), intensities.float() * argument]
        while len(terms) < len(self._combinations):
            terms.append((doubled * terms[-1]).sub_(terms[-2]))
        weights = torch.stack(terms).T @ self._combinations
        # A weighted sum over each source's own rows: `embedding_bag` is faster than a batched product.
        rows = torch.arange(weights.numel(), dtype=torch.int32, device=sources.device).view_as(weights)
        return embedding_bag(rows, coefficients.view(rows.numel(), -1), per_sample_weights=weights, mode="sum")


def build_single_table(
    system: System,
    forward: ForwardMap,
    tolerance: float,
    max_error: float = _DEFAULT_MAX_ERROR,
    evaluate_shifted: ShiftedEvaluator | None = None,
) -> SingleTable | None:
    """Build a table of `forward` that aims at the relative error `tolerance`, unless `max_error` is out of reach."""
    family, like, intensity_index = system.source, forward.operator.times, system.source.intensity_index
    position_indices = family.get_position_indices(system.grid)
    shifted = find_shifted_parameters(system) if evaluate_shifted and system.grid.fills_bounds else {}
    widths, initial_axes = [], []
    for index, parameter in enumerate(family.parameters):
        widths.append((parameter.bounds[1] - parameter.bounds[0]) / family.width * (index in position_indices))
        nodes = Nodes(parameter, 0, index == intensity_index, shifted.get(index, (0, 1))[1] or 1)
        initial_axes.append(nodes.with_min_count(max(5, 2.2 * widths[-1] if parameter.periodic else 4 + widths[-1])))

    def compute_unit_responses(sources: Tensor) -> Tensor:
        return forward(sources[:, None]) / sources[:, intensity_index, None]

    shift_count = math.prod(fold or initial_axes[index].count for index, (_, fold) in shifted.items())
    max_node_count = min(_MAX_EVALUATION_COUNT * shift_count, _MAX_VALUE_COUNT // len(like))
    norm = compute_rms_norm(compute_unit_responses(sample_sources(initial_axes, 32, like)))
    axes = refine_nodes(
        compute_unit_responses, initial_axes, RefinementTarget(norm, tolerance, max_error, max_node_count)
    )
    cell_counts = axes and _choose_cell_counts(axes, widths, intensity_index, min(len(like), _MAX_OUTPUT_COUNT))
    if not axes or not cell_counts:
        return None
    sources = build_node_sources(axes, like)
    if evaluate_shifted and shifted:
        values = evaluate_shifted(sources) / sources[..., intensity_index, None]
    else:
        values = compute_unit_responses(sources.flatten(0, -2)).unflatten(0, sources.shape[:-1])
    return SingleTable(axes, intensity_index, values, cell_counts, tolerance)


def _choose_cell_counts(
    axes: list[Nodes], widths: list[float], intensity_index: int, output_count: int
) -> list[int] | None:
    """The finest useful spline lattice that fits in memory, if that still has a cell for each node."""
    others = [(axis.count, widths[index]) for index, axis in enumerate(axes) if index != intensity_index]
    counts = [max(2 * count, _CELLS_PER_WIDTH * width) if width else 3 * count for count, width in others]
    values_per_cell = output_count * axes[intensity_index].count
    while values_per_cell * math.prod(count + _SPLINE_DEGREE for count in counts) > _MAX_VALUE_COUNT:
        counts = [0.95 * count for count in counts]
        if any(count < node_count for count, (node_count, _) in zip(counts, others, strict=True)):
            return None
    return list(map(math.ceil, counts))
