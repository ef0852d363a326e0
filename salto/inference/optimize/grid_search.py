"""Grid search for the single sources that best explain given anomalies."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from salto.errors import SaltoError, format_option
from salto.inference.observations import Observations
from salto.inference.optimize.modes import Modes, suppress_duplicate_modes
from salto.inference.problem import Problem, predict_anomalies
from salto.parameters.lattice import build_lattice_axes
from salto.runtime.batching import compute_batch_size

_SCAN_STEP_COUNT = 4  # in each cell of intensity


@dataclass(frozen=True)
class GridSearchConfig:
    """The lattice of a grid search.

    Attributes:
        cells_per_scale: The lattice's resolution. It and `max_node_count` are for a map with no table.
        table_refinement: The factor on that resolution, and its square on that count, for a map with a table.
        max_value_count: A limit on nodes times readings.
        shortlist_factor: How many nodes are examined for each source returned.
        min_distance: The least distance, in scales, between the sources returned.
    """

    cells_per_scale: int = 2
    max_node_count: int = 5000
    table_refinement: int = 2
    max_value_count: int = 2**25
    shortlist_factor: int = 24
    min_distance: float = 0.7


class GridSearch:
    """The responses of single sources on a lattice, computed once for all the cases of one observation operator."""

    def __init__(self, problem: Problem, config: GridSearchConfig) -> None:
        self._space = space = problem.space.with_count(1)
        self._config = config
        self._pool_index: Tensor | None
        forward, self._pool_index = problem.maps.pooled or (problem.maps.forward, None)
        self._operator = forward.operator
        refinement = 1 if problem.maps.additive is None else config.table_refinement
        max_node_count = min(refinement**2 * config.max_node_count, config.max_value_count // len(self._operator))
        axes = build_lattice_axes(space, refinement * config.cells_per_scale, max_node_count)
        centres = axes[space.intensity_index]
        nodes = torch.stack(torch.meshgrid(*axes, indexing="ij"), dim=-1).movedim(space.intensity_index, -2)
        nodes = nodes.reshape(-1, len(centres), space.dimension_count)
        self._nodes = nodes[space.contains(nodes[:, 0])]
        if not len(self._nodes):
            raise SaltoError(f"All of the prior's region lies in obstacles. Widen {format_option('prior')}.", "prior")
        responses = predict_anomalies(forward, space, self._nodes.transpose(0, 1).flatten(0, 1))
        # Single precision is enough to choose starts, once each sensor's unit is divided out.
        sensor_index, peaks = self._operator.sensor_index, responses.abs().amax(0)
        self._unit = torch.full_like(peaks, 1e-100).scatter_reduce_(0, sensor_index, peaks, "amax")[sensor_index]
        self._responses = (responses / self._unit).float()
        self._squares = self._responses.square()
        # Within its cell a response is nearly proportional to intensity, so a factor on it spans the cell.
        self._levels = space.intensity_prior.transform(centres)
        edges = torch.stack([centres - centres[0], centres + centres[0]]).clamp(0, 1)
        factors = (space.intensity_prior.transform(edges) / self._levels).nan_to_num(1).clamp(-1e9, 1e9)
        self._factor_bounds = factors.amin(0).float()[:, None], factors.amax(0).float()[:, None]

    def find_sources(self, observations: Observations, count: int) -> Tensor:
        """For each case, `count` separate sources (cases, count, dimensions) that fit its anomalies well."""
        return self._map_chunks(lambda cases: self._find_in_chunk(observations[cases], count), len(observations))

    def find_source_at_each_intensity(self, observations: Observations) -> Tensor:
        """For each case, the node (cases, levels, dimensions) that fits best at each of the lattice's intensities."""

        def find_nodes(cases: slice) -> Tensor:
            cross_products, energies, _ = self._compute_products(observations[cases])
            return energies.sub_(cross_products, alpha=2).argmin(2)

        levels = torch.arange(len(self._levels), device=self._levels.device)
        return self._nodes[self._map_chunks(find_nodes, len(observations)), levels]

    def compute_intensity_limits(self, observations: Observations, margins: Tensor) -> Tensor:
        """At each node, the largest absolute intensity (cases, nodes) that fits within `margins` of the best there."""
        if observations.censoring is not None:
            cases = range(len(observations))
            return torch.stack([self._scan_intensities(observations[i : i + 1], margins[i]) for i in cases])

        def compute_limits(cases: slice) -> Tensor:
            cross_products, energies, units = (each.double() for each in self._compute_products(observations[cases]))
            low, high = (each.double() for each in self._factor_bounds)
            centres = cross_products / energies.clamp_(min=1e-30)
            factors = centres.clamp(low, high)
            misfits = factors * (energies * factors - 2 * cross_products)
            ceilings = misfits.amin(1, keepdim=True).clamp(max=0) + (margins[cases] / units.square())[:, None, None]
            radii = (centres.square() + ceilings / energies).clamp(min=0).sqrt()
            extremes = (centres + radii).clamp(low, high).abs().maximum((centres - radii).clamp(low, high).abs())
            return (extremes * self._levels.abs()[:, None] * (misfits <= ceilings)).amax(1)

        return self._map_chunks(compute_limits, len(observations))

    def compute_added_gains(self, observations: Observations, residuals: Tensor, basis: Tensor) -> Tensor:
        """The greatest fall in misfit (cases,) from adding any multiple of one node's response to a linearized fit.

        `basis` (cases, dimensions, readings) spans the weighted Jacobian, and `residuals` are orthogonal to it.
        """
        norms = residuals.norm(dim=1, keepdim=True).clamp(min=1e-150)
        vectors = torch.cat([(residuals / norms)[:, None], basis], dim=1)
        vectors = vectors / observations.weights.masked_fill(observations.weights == 0, 1)[:, None]
        level = int(self._levels.abs().argsort()[len(self._levels) // 4])

        def compute_shares(cases: slice) -> Tensor:
            repeated = observations[cases].map_tensors(lambda each: each.repeat_interleave(vectors.shape[1], 0))
            products = self._compute_products(replace(repeated, anomalies=vectors[cases].flatten(0, 1)), level)
            cross_products, energies, units = (each.unflatten(0, (-1, vectors.shape[1])) for each in products)
            squares, energies = (cross_products[:, :, 0] * units[..., None]).square(), energies[:, 0, 0].double()
            # The floors keep single-precision rounding from being taken for a new direction.
            remainders = (energies - squares[:, 1:].sum(1)).maximum(1e-3 * energies)
            return (squares[:, 0] / (remainders + 1e-6 * energies.amax(1, keepdim=True) + 1e-300)).amax(1)

        return self._map_chunks(compute_shares, len(observations)) * norms[:, 0].square()

    def count_independent_nodes(self) -> float:
        """About how many sources differ by a scale or more in a parameter other than intensity."""
        scales = [
            each.scale for index, each in enumerate(self._space.coordinates) if index != self._space.intensity_index
        ]
        return math.prod(max(1, 1 / scale) for scale in scales)

    def _scan_intensities(self, observations: Observations, margin: Tensor) -> Tensor:
        """The limits (nodes,) of one case whose misfit is not quadratic, rounded up to a step of the scan."""
        low, high = (each[:, 0].double() for each in self._factor_bounds)
        factors = list(torch.lerp(low[:, None], high[:, None], torch.linspace(0, 1, _SCAN_STEP_COUNT + 1).to(low)))
        weakest = int(self._levels.abs().argmin())  # its cell may reach zero, so its steps are geometric too
        small = (2 ** torch.linspace(-10, 0, 21).to(low)).clamp(low[weakest], high[weakest])
        factors[weakest] = torch.cat([factors[weakest], small])
        columns = slice(None) if self._pool_index is None else self._pool_index
        size = compute_batch_size(len(observations.operator), low.device)

        def compute_misfits(responses: Tensor, factor: Tensor) -> Tensor:
            chunks = ((factor * self._unit * chunk)[None, :, columns] for chunk in responses.split(size))
            return torch.cat([observations.compute_misfits(chunk)[0] for chunk in chunks])

        levels = zip(self._responses.split(len(self._nodes)), factors, strict=True)
        misfits = torch.stack([compute_misfits(responses, factor) for responses, row in levels for factor in row])
        sizes = torch.cat([row * level for row, level in zip(factors, self._levels, strict=True)]).abs()
        steps = sizes.unique()
        rounded = steps[torch.searchsorted(steps, 1.001 * sizes, right=True).clamp(max=len(steps) - 1)]
        ceilings = misfits.amin(0).minimum(observations.null_misfits) + margin
        return (rounded[:, None] * (misfits <= ceilings)).amax(0)

    def _map_chunks(self, function: Callable[[slice], Tensor], case_count: int) -> Tensor:
        size = 4 * compute_batch_size(len(self._responses), self._responses.device)
        return torch.cat([function(slice(first, first + size)) for first in range(0, case_count, size)])

    def _compute_products(self, observations: Observations, level: int | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """`Observations.compute_inner_products` (cases, levels, nodes), in units of each case's largest weight."""
        observations = observations.approximate_censored()
        if self._pool_index is not None:
            observations = observations.pool_readings(self._operator, self._pool_index)
        weights = observations.weights * self._unit
        units = weights.amax(1)
        scaled = replace(observations, anomalies=observations.anomalies / self._unit, weights=weights / units[:, None])
        rows = slice(None) if level is None else slice(level * len(self._nodes), (level + 1) * len(self._nodes))
        products = scaled.compute_inner_products(self._responses[rows], self._squares[rows])
        cross_products, energies = (each.unflatten(1, (-1, len(self._nodes))) for each in products)
        return cross_products, energies, units

    def _find_in_chunk(self, observations: Observations, count: int) -> Tensor:
        cross_products, energies, _ = self._compute_products(observations)
        factors = (cross_products / energies.clamp_(min=1e-30)).clamp_(*self._factor_bounds)
        misfits = energies.mul_(factors).sub_(cross_products, alpha=2).mul_(factors)
        shortlist_size = min(self._config.shortlist_factor * count, len(self._nodes))
        nodes = misfits.amin(1).topk(shortlist_size, largest=False).indices
        cases = torch.arange(len(observations), device=nodes.device)[:, None]
        misfits, levels = misfits[cases, :, nodes].min(2)
        points, intensities = self._nodes[nodes, levels], factors[cases, levels, nodes] * self._levels[levels]
        points[..., self._space.intensity_index] = self._space.locate_intensities(intensities)
        shortlist = Modes.from_starts(points, misfits)
        return suppress_duplicate_modes(self._space, shortlist, count, self._config.min_distance).points
