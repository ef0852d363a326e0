"""A trained model, as users call it."""

import os
from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from salto.errors import SaltoError, build_option_error
from salto.forward.base import ForwardMap, compute_standard_error
from salto.forward.bounds import BoundedMap
from salto.forward.methods import METHODS, build_forward_maps, compute_reference_readings, get_method
from salto.forward.tables.tabulated import TableConfig
from salto.forward.time_interpolation import choose_knots, resolve_windows
from salto.io.binding import bind_events, bind_sensors
from salto.io.format import Format
from salto.io.geography import append_geographic_coordinates
from salto.io.reading import TableLike, read_sensors, read_sources
from salto.lift.adjoint import Adjoint
from salto.lift.model_file import save_model
from salto.lift.trained import TrainedLift
from salto.observation.averages import AveragingSensors
from salto.observation.operator import ObservationOperator
from salto.parameters.layout import RELEASE_TIME
from salto.runtime.devices import require_memory
from salto.sources.perturbation import Perturbation

_MIN_TABULATED_EVENTS = 10_000  # single sources from which a table repays its set-up


class FieldAdjoint(Adjoint):
    """The lifted adjoint, for perturbations in the forms that users hold them."""

    def __call__(self, perturbations: Perturbation | Tensor | ArrayLike) -> Tensor:
        """Compute the anomalies (batch, readings) of initial perturbations (batch, [fields,] *shape)."""
        return super().__call__(_convert_perturbation(perturbations, self.state.shape[1:], self.state.device))


class Model(TrainedLift):
    """A trained model, as `train` and `load` return it. A table may be a path, a data frame or an array.

    Attributes:
        description: JSON metadata: the names and settings of the components, and the statistics of training.
    """

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, which replaces an earlier one only when it is complete.

        Args:
            path: The file.
        """
        save_model(self, path)

    def adjoint(self, sensors: TableLike | ObservationOperator) -> FieldAdjoint:
        """Solve the lifted adjoint once for these readings.

        Args:
            sensors: A table with one row for each reading, or an `ObservationOperator`.

        Returns:
            A differentiable function from initial perturbations (batch, [fields,] *shape) to anomalies
            (batch, readings). Its attribute `state` is the classical adjoint.
        """
        operator = self._bind_operator(sensors)
        if isinstance(operator, AveragingSensors) and operator.durations.any():
            operator = resolve_windows(operator, choose_knots(self))
        return FieldAdjoint(self.lift, operator)

    def forward_map(
        self, sensors: TableLike | ObservationOperator, method: str = "lifted", *, pairs: bool = False
    ) -> ForwardMap:
        """Build the fastest function that scores events, for use in another optimizer or sampler.

        Args:
            sensors: A table with one row for each reading, or an `ObservationOperator`.
            method: `lifted`, `linear`, `quadratic` or `solver`. All but the last tabulate single sources.
            pairs: Whether to tabulate two sources as well, which takes from seconds to minutes.

        Returns:
            A function from float64 events (batch, sources, parameters) to anomalies (batch, readings), on the model's
            device. Except with `solver`, it raises `SaltoError` for a source outside the bounds or an event of more
            than four. A source of zero intensity is absent, and a periodic parameter may be half a period outside.
        """
        forward = build_forward_maps(self, self._bind_operator(sensors), get_method(method), TableConfig(pairs)).forward
        return forward if method == "solver" else BoundedMap(forward, self.system.source)

    def rollout(self, perturbations: Tensor | ArrayLike, times: Sequence[float]) -> Tensor:
        """Advance initial perturbations with the lift.

        Args:
            perturbations: The initial perturbations, (batch, [fields,] *shape).
            times: The output times, from zero to 1.5 horizons.

        Returns:
            The perturbations (batch, times, fields, *shape).
        """
        requested_times, max_time = [float(time) for time in times], self.system.max_time
        if not requested_times or min(requested_times) < 0 or max(requested_times) > max_time:
            raise build_option_error(
                "times", times, f"give times from 0 to {max_time:g}, or train with a longer horizon."
            )
        perturbation = _convert_perturbation(perturbations, self.system.grid.state_shape, self.device)
        timeline = self.lift.time_grid.build_timeline(requested_times)
        history = zip(timeline, self.lift.solve(perturbation, timeline), strict=True)
        states = {time: state for time, state in history if time in requested_times}
        return torch.stack([states[time] for time in requested_times], dim=1).to(
            perturbation.require_initial_state().dtype
        )

    @torch.no_grad()
    def predict(
        self, sensors: TableLike, sources: TableLike, method: str = "lifted", format: Format = Format()
    ) -> pd.DataFrame:
        """Predict what each sensor reads in each case.

        Args:
            sensors: A table with one row for each reading.
            sources: A table with one row for each source. The rows of one case are released together.
            method: `lifted`, `linear`, `quadratic` or `solver`.
            format: How to read the files.

        Returns:
            A table with each reading's `value`, `anomaly` and `model_error`, which can be read back as readings.
        """
        system, chosen = self.system, get_method(method)
        sensor_table = read_sensors(sensors, format, coordinates=system.grid.coordinates)
        source_table = read_sources(sources, system.source.names, format, optional=[RELEASE_TIME])
        names, events = bind_events(source_table, system, within_model=chosen is not METHODS["solver"])
        release = (
            (source_table[RELEASE_TIME].min(), source_table[RELEASE_TIME].max())
            if RELEASE_TIME in source_table
            else None
        )
        operator, events = bind_sensors(sensor_table, system, release), events.to(self.device)
        require_memory(
            300 * len(names) * len(operator), torch.device("cpu"), "This table", "Predict fewer cases at once."
        )
        tables = TableConfig() if events.shape[1] == 1 and len(events) > _MIN_TABULATED_EVENTS else None
        forward = build_forward_maps(self, operator, chosen, tables, release).forward
        anomalies, rows = forward(events), append_geographic_coordinates(sensor_table.drop(columns="origin"), format)
        table = rows.iloc[np.tile(np.arange(len(rows)), len(names))].reset_index(drop=True)
        table.insert(0, "case", np.repeat(np.array(names, dtype=object), len(rows)))
        table.attrs = {}
        columns = (
            anomalies + compute_reference_readings(self, operator),
            anomalies,
            compute_standard_error(forward, events),
        )
        table[["value", "anomaly", "model_error"]] = torch.stack(columns, dim=-1).flatten(0, 1).cpu().numpy()
        return table

    def _bind_operator(self, sensors: TableLike | ObservationOperator) -> ObservationOperator:
        if isinstance(sensors, ObservationOperator):
            return sensors
        return bind_sensors(read_sensors(sensors, coordinates=self.system.grid.coordinates), self.system)


def _convert_perturbation(
    given: Perturbation | Tensor | ArrayLike, shape: Sequence[int], device: torch.device
) -> Perturbation:
    if isinstance(given, Perturbation):
        return given
    fields = torch.as_tensor(given if isinstance(given, Tensor) else np.asarray(given), device=device)
    fields = fields if fields.is_floating_point() else fields.double()
    if fields.shape[1:] == tuple(shape[1:]) and shape[0] == 1:
        fields = fields[:, None]
    if fields.shape[1:] != tuple(shape):
        expected = ", ".join(map(str, shape))
        raise SaltoError(
            f"Perturbations must have shape (batch, {expected}), not {tuple(fields.shape)}.", "perturbations"
        )
    return Perturbation(fields)
