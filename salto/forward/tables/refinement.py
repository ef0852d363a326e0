"""Choosing how many nodes each axis of a table has, within fixed limits on evaluations and memory."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from salto.forward.tables.nodes import Nodes, compute_rms_norm, sample_sources
from salto.runtime.seeding import create_sobol_engine

_TEST_LINE_COUNT, _HELD_OUT_POINT_COUNT = 8, 16
_NOISE_TAIL = 5e-4  # a tail below this that stops shrinking is noise or a slight kink
_MAX_AXIS_NODE_COUNT = 2048  # an axis has dense matrices of this size
_MAX_GROWTH, _MIN_NODE_LIMIT = 8, 96  # an axis may grow by that factor, or to that count


@dataclass(frozen=True)
class RefinementTarget:
    """Errors are relative to `norm`.

    Attributes:
        norm: The typical norm of the function's values.
        tolerance: The spectral tail to aim at on each axis, which estimates the error of a smooth function.
        max_error: The error above which the table will be dropped.
        max_node_count: The limit on the product of the axes' counts.
    """

    norm: Tensor
    tolerance: float
    max_error: float
    max_node_count: int


class _AxisRefiner:
    """One axis's nodes, and the error of interpolating between them on the lines through `origins`."""

    def __init__(
        self, function: Callable[[Tensor], Tensor], origins: Tensor, dim: int, nodes: Nodes, target: RefinementTarget
    ) -> None:
        self._function, self._origins, self._dim, self._target = function, origins, dim, target
        self._initial_count, self._tail = nodes.count, math.inf
        points = create_sobol_engine(1, dim).draw(len(origins) * _HELD_OUT_POINT_COUNT, dtype=torch.float64)
        self._held_out_points = points.view(len(origins), -1)
        self._held_out_values = self._evaluate_lines(nodes, self._held_out_points)
        self._measure_error(nodes)

    def add_nodes(self, max_count: int) -> bool:
        """Refine the axis one step, and return whether `max_count` and the axis's own limit allowed that."""
        count = self.nodes.count
        growth = 1.2 if count < max(2 * self._initial_count, 24) else 1.5  # slow convergence needs longer steps
        limit = min(max_count, _MAX_AXIS_NODE_COUNT, max(_MAX_GROWTH * self._initial_count, _MIN_NODE_LIMIT))
        nodes = self.nodes.with_min_count(min(growth * count, limit - limit % self.nodes.count_multiple))
        if nodes.count <= 1.05 * count:
            return False
        self._measure_error(nodes)
        return True

    def _measure_error(self, nodes: Nodes) -> None:
        values, target = self._evaluate_lines(nodes, nodes.points.expand(len(self._origins), -1)), self._target
        previous_tail, tail = self._tail, float(compute_rms_norm(nodes.build_tail_matrix().to(values) @ values))
        tail /= float(target.norm) or 1
        has_stalled = previous_tail / 2 < tail < max(_NOISE_TAIL, target.max_error / 4)
        # The tail underestimates the error at a kink or a jump, so that is measured between the nodes as well.
        matrix = nodes.build_interpolation_matrix(self._held_out_points.flatten()).to(values)
        residuals = matrix.unflatten(0, self._held_out_points.shape) @ values - self._held_out_values
        self.nodes, self._tail = nodes, tail
        self.error = float(residuals.norm(dim=-1).mean()) / (float(target.norm) or 1)
        self.has_converged = self.error <= target.max_error / 2 and (tail <= target.tolerance or has_stalled)

    def _evaluate_lines(self, nodes: Nodes, points: Tensor) -> Tensor:
        """The values (lines, points, outputs) at each line's own `points` of the unit interval."""
        lines, (low, high) = self._origins[:, None].repeat(1, points.shape[1], 1), nodes.parameter.bounds
        lines[..., self._dim] = (low + points * (high - low)).to(lines)
        return self._function(lines.flatten(0, 1)).unflatten(0, points.shape)


def refine_nodes(
    function: Callable[[Tensor], Tensor], axes: Sequence[Nodes], target: RefinementTarget
) -> list[Nodes] | None:
    """Add nodes to the least accurate axis until all converge or reach a limit. None means that no table will do."""
    counts = [axis.count for axis in axes]
    if math.prod(counts) > target.max_node_count or max(counts) > _MAX_AXIS_NODE_COUNT:
        return None
    origins = sample_sources(axes, _TEST_LINE_COUNT, target.norm)
    refiners = [_AxisRefiner(function, origins, dim, axis, target) for dim, axis in enumerate(axes)]
    pending = list(refiners)
    while pending := [refiner for refiner in pending if not refiner.has_converged]:
        worst = max(pending, key=lambda refiner: refiner.error)
        other_count = math.prod(refiner.nodes.count for refiner in refiners if refiner is not worst)
        if not (math.isfinite(worst.error) and worst.add_nodes(target.max_node_count // other_count)):
            if not worst.error < 1.5 * target.max_error:  # the margin allows for the few test lines
                return None
            pending.remove(worst)
    return [refiner.nodes for refiner in refiners]
