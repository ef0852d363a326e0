"""Filling a table by shift symmetry: moving a source one way is the same as moving the sensors the other."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from salto.domain.grid import require_grid
from salto.domain.interpolation import along
from salto.dynamics.system import System
from salto.lift.trained import TrainedLift
from salto.lift.wavenumbers import shift_folds
from salto.observation.points import PointSensors
from salto.runtime.batching import apply_in_batches
from salto.sources.perturbation import Perturbation

type FieldSolver = Callable[[Perturbation, Sequence[float]], Iterator[Tensor]]


def find_shifted_parameters(system: System) -> dict[int, tuple[int, int | None]]:
    """By index, the periodic source parameters that a declared shift moves: each one's axis and the shift's fold."""
    family, names = system.source, system.grid.coordinates
    return {
        family.names.index(names[dim]): (dim, fold)
        for dim, fold in shift_folds(system.grid, system.symmetries).items()
        if names[dim] in family.names and family.parameters[family.names.index(names[dim])].periodic
    }


@dataclass(frozen=True)
class ShiftedEvaluator:
    """Computes the anomalies of a lattice of sources from the fields of those in one cell of the symmetry."""

    model: TrainedLift
    solve_fields: FieldSolver
    sensors: PointSensors

    def __call__(self, sources: Tensor) -> Tensor:
        """The anomalies (*counts, readings) of sources (*counts, parameters)."""
        system, sensors, counts = self.model.system, self.sensors, sources.shape[:-1]
        grid, shifted = require_grid(system.grid, "A Shift"), find_shifted_parameters(system)
        shift_counts = [shifted[index][1] or count if index in shifted else 1 for index, count in enumerate(counts)]
        cell = sources[tuple(slice(count // shifts) for count, shifts in zip(counts, shift_counts, strict=True))]
        offsets = [sources.new_zeros(1) for _ in grid.axes]
        for index, (dim, _) in shifted.items():
            offsets[dim] = grid.axes[dim].length * torch.arange(shift_counts[index]).to(sources) / shift_counts[index]
        times = self.model.lift.time_grid.build_timeline(sensors.sample_times)
        row_times, row_fields = sensors.times.tolist(), sensors.field_index.tolist()

        def read_shifted_sensors(batch: Tensor) -> Tensor:
            values = batch.new_empty(len(batch), *map(len, offsets), len(sensors))
            history = self.solve_fields(system.source.build_perturbation(batch[:, None]), times)
            for time, states in zip(times, history, strict=True):
                for row in (row for row, row_time in enumerate(row_times) if row_time == time):
                    field = states[:, row_fields[row]]
                    for dim, axis in enumerate(grid.axes):
                        matrix = axis.interpolation(sensors.positions[row, dim] - offsets[dim])
                        field = along(matrix, field, dim + 1)
                    values[..., row] = field
            return values

        values = apply_in_batches(read_shifted_sensors, cell.flatten(0, -2), self.model.lift.batch_size)
        # A node's index is its shift times the cell's size, plus its index within the cell.
        nodes = torch.meshgrid(*(torch.arange(count, device=sources.device) for count in counts), indexing="ij")
        shifts = [torch.zeros_like(nodes[0]) for _ in grid.axes]
        for index, (dim, _) in shifted.items():
            shifts[dim] = nodes[index] // cell.shape[index]
        cell_indices = (each % size for each, size in zip(nodes, cell.shape, strict=False))
        return values.unflatten(0, cell.shape[:-1])[(*cell_indices, *shifts)]
