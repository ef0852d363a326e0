"""Readings that are means along a segment, over a time window, or both."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import torch
from torch import Tensor

from salto.observation.operator import ObservationOperator, index_distinct_rows, select_representatives
from salto.observation.points import LocatedSensors, PointSensors
from salto.observation.quadrature import build_mean_rule
from salto.observation.segments import Segments


@dataclass(frozen=True, eq=False)
class AveragingSensors(LocatedSensors):
    """Each reading is a field's mean along a segment that starts at its position, over a window that ends at its time.

    Attributes:
        durations: The length of each reading's window, or zero if it is instantaneous.
        segment_index: The index of each reading's segment.
        segments: The distinct segments, which all selections of rows share. None if every reading is at a point.
        panel_duration: The longest time that four samples must resolve.
    """

    _non_spatial_fields: ClassVar[tuple[str, ...]] = (*LocatedSensors._non_spatial_fields, "durations")
    durations: Tensor
    segment_index: Tensor
    segments: Segments | None
    panel_duration: float

    @property
    def end_positions(self) -> Tensor:
        if self.segments is None:
            return self.positions
        return self.segments.ends.to(self.positions)[self.segment_index]

    def build_weights(self) -> Tensor:
        if self.segments is None:
            return self.remove_windows().build_weights()
        return self._assign_to_fields(self.segments.weights.get_like(self.positions)[self.segment_index])

    def remove_windows(self) -> LocatedSensors:
        """Return the instantaneous readings at the end of each window."""
        if self.segments is None:
            return PointSensors(self.domain, self.positions, self.times, self.field_index)
        return replace(self, durations=torch.zeros_like(self.durations))

    def expand_samples(self) -> ObservationOperator:
        return self._quadrature[0] if self._has_windows else self

    def reduce_samples(self, values: Tensor) -> Tensor:
        if not self._has_windows:
            return values
        _, readings, weights = self._quadrature
        return values.new_zeros(*values.shape[:-1], len(self)).index_add(-1, readings, values * weights.to(values))

    @cached_property
    def _has_windows(self) -> bool:
        return bool(self.durations.any())

    @cached_property
    @torch.inference_mode(False)  # autograd must be able to save the weights
    def _quadrature(self) -> tuple[ObservationOperator, Tensor, Tensor]:
        """The samples, and the reading and weight of each."""
        readings, nodes, weights = build_mean_rule(
            (self.times - self.durations) / self.panel_duration, self.times / self.panel_duration
        )
        times = torch.where(self.durations[readings] > 0, nodes * self.panel_duration, self.times[readings])
        return replace(self.remove_windows()[readings], times=times.clamp(min=0)), readings, weights


def build_averaging_sensors(
    points: PointSensors, end_positions: Tensor, durations: Tensor, panel_duration: float
) -> LocatedSensors:
    """Extend readings at `points` to `end_positions`, and back in time by `durations`. All are on the CPU."""
    segments, segment_index = None, torch.zeros_like(points.field_index)
    if not torch.equal(points.positions, end_positions):
        segment_index = index_distinct_rows(torch.cat([points.positions, end_positions], dim=1))
        rows = select_representatives(segment_index)
        segments = Segments(points.domain, points.positions[rows], end_positions[rows])
    elif not durations.any():
        return points
    located = (points.domain, points.positions, points.times, points.field_index)
    return AveragingSensors(*located, durations, segment_index, segments, panel_duration)


def get_durations(operator: ObservationOperator) -> Tensor:
    """Return the length of each reading's window, which is zero unless `operator` is an `AveragingSensors`."""
    return operator.durations if isinstance(operator, AveragingSensors) else torch.zeros_like(operator.times)
