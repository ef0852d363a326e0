"""Two sources' interaction, which for each reading has low rank: `I₁ I₂ Σ weight a(p₁) a(p₂)`.

The factors come from the interaction of every node with a few hundred skeleton sources. Where the system has shift
symmetry, moving the sensors replaces moving both sources, so one encoder pass serves many skeleton sources.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
from torch import Tensor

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
from salto.forward.tables.symmetry import find_shifted_parameters
from salto.lift.adjoint import Adjoint
from salto.lift.trained import TrainedLift
from salto.observation.points import PointSensors
from salto.runtime.batching import apply_in_batches, compute_batch_size
from salto.runtime.seeding import create_sobol_engine
from salto.sources.family import Parameter

_MAX_NODE_COUNT = 10_000
_MAX_VALUE_COUNT = 2**26
_MAX_COLUMN_VALUE_COUNT = 2**29
_SKELETON_SIZES = (64, 128, 256, 384, 576)
_OVERSAMPLING = 2.5  # skeleton sources for each rank
_SPLINE_DEGREE = 2
_CELLS_PER_NODE = 1.5
_WIDTHS_PER_SHIFT = 1.6


class PairTable:
    """Pairs (batch, 2, parameters) to their anomalies less the sum of the two separate responses, in float32."""

    def __init__(
        self, axes: list[Nodes], intensity_index: int, factors: Tensor, weights: Tensor, tolerance: float
    ) -> None:
        # Lookups are memory-bound. The factors are per unit intensity, so rounding them is a relative error.
        dtype = torch.float16 if tolerance > 2 * torch.finfo(torch.float16).eps else torch.float32
        peaks = factors.abs().amax(1).clamp(min=1e-15)
        values = (factors / peaks[:, None]).transpose(0, 1).flatten(1).unflatten(0, [axis.count for axis in axes])
        self._spline = SourceSpline(axes, values, _choose_cell_counts(axes), _SPLINE_DEGREE, dtype)
        self._weights, self._intensity_index = weights * peaks.square(), intensity_index

    def __call__(self, pairs: Tensor) -> Tensor:
        sums = apply_in_batches(self._look_up, pairs, 4 * compute_batch_size(self._weights.numel(), pairs.device))
        return sums * pairs[..., self._intensity_index].prod(1, keepdim=True).float()

    def _look_up(self, pairs: Tensor) -> Tensor:
        first, second = self._spline(pairs.permute(2, 1, 0).flatten(1)).view(2, -1, *self._weights.shape)
        return (first * second).float().mul_(self._weights).sum(-1)


def get_trained_parameters(system: System) -> list[Parameter]:
    """The range that a table of pairs covers. Beyond it, the lift of two overlapping sources need not be smooth."""
    return [replace(each, bounds=each.training or each.bounds) for each in system.source.parameters]


def generate_pair_tables(
    model: TrainedLift, forward: ForwardMap, sensors: PointSensors, tolerance: float, max_error: float
) -> Iterator[PairTable]:
    """Yield tables of the lift of increasing accuracy, for the caller to check, while they fit in memory."""
    initial_axes, index = _choose_initial_nodes(model.system), model.system.source.intensity_index
    examples = sample_sources(initial_axes, 32, sensors.times)
    partner = examples[examples[:, index].abs().argsort()[24]]
    norm = compute_rms_norm(forward(examples[:, None]) / examples[:, index, None]) / partner[index].abs()
    axes = refine_nodes(
        lambda sources: _compute_interaction(forward, sources, forward(sources[:, None]), partner, index),
        initial_axes,
        # Most of the test lines pass far from the partner, where there is nothing to resolve.
        RefinementTarget(norm, tolerance / 3, max_error, _MAX_NODE_COUNT),
    )
    if axes is None:
        return
    coefficient_count = math.prod(count + _SPLINE_DEGREE for count in _choose_cell_counts(axes))
    max_rank = _MAX_VALUE_COUNT // (len(sensors) * coefficient_count)
    for columns, skeleton in _generate_skeletons(model, sensors, axes) if max_rank >= 8 else ():
        factors, weights = _factorize_columns(columns, skeleton, min(max_rank, round(len(skeleton) / _OVERSAMPLING)))
        truncation_errors = weights.square().sum(0).flip(0).cumsum(0).flip(0).sqrt()
        required_rank = int((truncation_errors > tolerance * truncation_errors[0]).sum())
        rank = min(weights.shape[1], 4 * math.ceil(max(required_rank, 1) / 4))
        yield PairTable(axes, index, factors[..., :rank], weights[:, :rank], tolerance)


def _choose_cell_counts(axes: list[Nodes]) -> list[int]:
    return [round(_CELLS_PER_NODE * axis.count) for axis in axes]


def _choose_initial_nodes(system: System) -> list[Nodes]:
    family, shifted, axes = system.source, find_shifted_parameters(system), []
    for index, parameter in enumerate(get_trained_parameters(system)):
        widths = (parameter.bounds[1] - parameter.bounds[0]) / family.width
        shift_count = shifted[index][1] or max(1, round(widths / _WIDTHS_PER_SHIFT)) if index in shifted else 1
        count = 1.6 * widths if index in family.get_position_indices(system.grid) else 4
        axes.append(Nodes(parameter, 0, count_multiple=shift_count).with_min_count(count))
    return axes


def _compute_interaction(
    forward: Callable[[Tensor], Tensor], sources: Tensor, responses: Tensor, partner: Tensor, intensity_index: int
) -> Tensor:
    """The interaction of each of `sources` with `partner`, per unit of both intensities."""
    joint = forward(torch.stack([sources, partner.expand_as(sources)], dim=1))
    intensities = sources[:, intensity_index, None] * partner[intensity_index]
    return (joint - responses - forward(partner[None, None])) / intensities


def _generate_skeletons(
    model: TrainedLift, sensors: PointSensors, axes: list[Nodes]
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the interactions (readings, nodes, skeleton) with a growing skeleton, and its indices among the nodes."""
    family, counts = model.system.source, [axis.count for axis in axes]
    sources = build_node_sources(axes, sensors.times).flatten(0, -2)
    cell_shape = [axis.count // axis.count_multiple for axis in axes]
    shifts = list(itertools.product(*map(range, [0] * len(axes), counts, cell_shape)))
    low, high = family.get_bounds(sources)
    distances = dict(
        zip(family.names, (sources.new_tensor(shifts) * (high - low) / low.new_tensor(counts)).T, strict=True)
    )
    offsets = torch.stack([distances.get(name, low.new_zeros(len(shifts))) for name in sensors.domain.coordinates], 1)
    max_size = _MAX_COLUMN_VALUE_COUNT // (len(sensors) * len(sources)) - len(shifts)  # it grows by whole shift groups
    if max_size < _SKELETON_SIZES[0]:
        return
    copies = sensors[torch.arange(len(sensors), device=sources.device).repeat(len(shifts))]
    adjoint = Adjoint(
        model.lift, replace(copies, positions=copies.positions - offsets.repeat_interleave(len(sensors), 0))
    )

    def compute_corrections(events: Tensor) -> Tensor:
        return apply_in_batches(
            lambda batch: adjoint.apply_correction(family.build_perturbation(batch.float())),
            events,
            model.lift.batch_size,
        )

    node_index, dims = torch.arange(len(sources), device=sources.device).view(counts), list(range(len(axes)))
    # Sobol points spread the skeleton over the cell that the shifts repeat.
    spread = (create_sobol_engine(len(axes), 0).draw(4 * _SKELETON_SIZES[-1]) * torch.tensor(cell_shape)).long()
    origins, responses = list(dict.fromkeys(map(tuple, spread.tolist()))), compute_corrections(sources[:, None])
    columns, skeleton = list[Tensor](), list[Tensor]()
    for size in _SKELETON_SIZES:
        previous_size = len(skeleton)
        while origins and len(skeleton) < min(size, max_size):
            origin = origins.pop(0)
            partner = sources[node_index[origin]]
            values = _compute_interaction(compute_corrections, sources, responses, partner, family.intensity_index)
            for shift, part in zip(shifts, values.float().view(*counts, len(shifts), -1).unbind(-2), strict=True):
                columns.append(part.roll(shift, dims).flatten(0, -2).T)
                skeleton.append(node_index[tuple(start + step for start, step in zip(origin, shift, strict=True))])
        if len(skeleton) > previous_size:
            yield torch.stack(columns, dim=2), torch.stack(skeleton)


def _factorize_columns(columns: Tensor, skeleton: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """Orthonormal factors (readings, nodes, rank) and their signed weights, largest first."""
    factors, weights = [], []
    for matrix in columns:
        energies, directions = torch.linalg.eigh(matrix.double().T @ matrix.double())
        basis = matrix @ (directions / (energies.abs() + 1e-12 * energies[-1] + 1e-300).sqrt())[:, -rank:].float()
        inverse = torch.linalg.pinv(basis[skeleton].double(), rtol=1e-3)
        values, vectors = torch.linalg.eigh(inverse @ (matrix[skeleton] + matrix[skeleton].T).double() / 2 @ inverse.T)
        order = values.abs().argsort(descending=True)
        factors.append(basis @ vectors[:, order].float())
        weights.append(values[order].float())
    return torch.stack(factors), torch.stack(weights)
