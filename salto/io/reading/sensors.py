"""Tables of sensors: the positions and times of readings, or the positions of named sensors."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from salto.errors import SaltoError, format_option
from salto.io.format import Format
from salto.io.reading.frames import (
    POSITION_NAMES,
    assign_sensor_names,
    finalize_frame,
    list_location_names,
    read_locations,
    require_columns,
    validate_averages,
)
from salto.io.reading.load import TableLike, load_table
from salto.io.reading.messages import format_count, format_list, raise_for_invalid_rows
from salto.io.reading.table import AVERAGE_NAMES, AXES
from salto.io.reading.times import TIME_NAMES

SENSOR_NAMES = {"sensor", "field", *POSITION_NAMES, *TIME_NAMES, *AVERAGE_NAMES, "latitude_end", "longitude_end"}


def _load_sensors(source: TableLike, format: Format, coordinates: Sequence[str] | None, needs_t: bool) -> pd.DataFrame:
    def get_array_columns(width: int) -> Sequence[str]:
        axes = coordinates or AXES[: max(width - 1, 1)]
        return axes if not needs_t and width == len(axes) else (*axes, "t")

    table = load_table(source, format, "sensors", list_location_names(coordinates or AXES), get_array_columns)
    absent_renames = table.drop_absent_renames(() if needs_t else SENSOR_NAMES)
    frame = pd.DataFrame({**read_locations(table, coordinates, needs_t), "origin": table.origins})
    frame = frame.assign(**table.read_columns([] if needs_t else ["sigma"], format.missing_codes))
    axes = list(coordinates or [axis for axis in AXES if axis in frame] or ["x"])
    require_columns(table, frame, [*axes, "t"] if needs_t else axes, optional=("sensor", "field"))
    validate_averages(frame, axes)
    assign_sensor_names(frame, axes)
    summary = f"{format_count(frame['sensor'].nunique(), 'sensor')} in {format_count(len(frame), 'row')}"
    frame = finalize_frame(frame, (*list_location_names(axes), "sigma", "origin"), table.build_notes(summary))
    frame.attrs |= {"absent_renames": absent_renames} if absent_renames else {}  # the readings must satisfy these
    return frame


def read_sensors(
    source: TableLike, format: Format = Format(), *, coordinates: Sequence[str] | None = None
) -> pd.DataFrame:
    """Read a frame with one row per reading to take: `sensor`, coordinates, `t`, `field` if given, and `origin`.

    It also has `x_end`, `y_end`, `z_end` and `t_start` if they are given, with NaN for a point reading.

    Args:
        source: A path, a data frame, a dictionary of columns, or an array with the columns (*coordinates, t).
        format: The properties of the input that it does not state.
        coordinates: The coordinates to require and read. The default is those of x, y and z that the table has.
    """
    return _load_sensors(source, format, coordinates, needs_t=True)


def read_positions(source: TableLike, format: Format, coordinates: Sequence[str] | None) -> pd.DataFrame:
    """Read a table of sensors or sites that accompanies the readings that `format` describes. It needs no times."""
    format = replace(format, columns=None, sheet=None, separator=None, field=None)
    try:  # it is often typed by hand, with another decimal mark than the logger's
        return _load_sensors(source, replace(format, decimal=None), coordinates, needs_t=False)
    except SaltoError:
        if format.decimal is None:
            raise
        return _load_sensors(source, format, coordinates, needs_t=False)


def _look_up_column(readings: pd.DataFrame, sensors: pd.DataFrame, column: str) -> "pd.Series[Any]":
    """Return each reading's `column` where it is unique for the sensor, or for the sensor and its field or time."""
    known = [name for name in ("field", "t") if name != column and name in readings and name in sensors]
    found = pd.Series(np.nan, index=range(len(readings)), dtype=object if column == "field" else float)
    key_sets = (["sensor"], *(["sensor", name] for name in known), ["sensor", *known])
    for keys in (keys for keys in key_sets if column != "t_start" or "t" in keys):  # a window belongs to one time
        unique = sensors[[*keys, column]].dropna().drop_duplicates().drop_duplicates(keys, keep=False)
        dtypes = dict.fromkeys({"sensor", "field"}.intersection(keys), object)
        merged = readings[keys].astype(dtypes).merge(unique.astype(dtypes), on=keys, how="left")[column]
        if (found := found.where(found.notna(), merged)).notna().all():
            break
    return found.set_axis(readings.index)


def _fill_averages(readings: pd.DataFrame, sensors: pd.DataFrame) -> None:
    """Fill in the segments and windows that `readings` lack, for the sensors that have some."""
    for column in sensors.columns.intersection([*AVERAGE_NAMES]):
        given = readings.get(column, pd.Series(np.nan, index=readings.index))
        is_lacking = given.isna() & readings["sensor"].isin(sensors["sensor"][sensors[column].notna()])
        # Infinity stands for a point reading, since NaN means that the lookup failed.
        found = _look_up_column(readings, sensors.fillna({column: np.inf}), column)
        if column not in readings:  # otherwise an empty cell is a point reading, unless the lookup says more
            problem = f"sensor {{sensor!r:.60}} has no single {column} for this reading in the sensors table"
            raise_for_invalid_rows(readings[is_lacking & found.isna()], problem, f"Give the readings a {column} column")
        readings[column] = given.mask(is_lacking, found.replace(np.inf, np.nan))


def fill_from_sensors(readings: pd.DataFrame, sensors: pd.DataFrame, axes: Sequence[str], notes: list[str]) -> None:
    """Fill in the positions, times, fields, segments, windows and sigmas that `readings` lack."""
    names = sensors["sensor"].unique()
    if "sensor" not in readings:
        if all(axis in readings for axis in axes):
            return
        if len(names) > 1:
            hint = f"Add a sensor column, or head the values with one of {format_list(names)}"
            raise_for_invalid_rows(readings, "the sensor is not named", f"{hint} (see {format_option('columns')})")
        readings["sensor"] = names[0]
    folded = {name.casefold(): name for name in names}
    if len(folded) == len(names):  # no two sensors differ only in letter case
        spellings = {name: folded.get(name.casefold(), name) for name in readings["sensor"].dropna().unique()}
        readings["sensor"] = readings["sensor"].map(spellings)
    for column in ("field", "t", *axes):
        if column not in sensors or (column == "t" and column in readings):
            continue
        found = _look_up_column(readings, sensors, column)
        if column in readings:
            if column in axes and (differs := (readings[column] - found).abs() > 1e-6 * found.abs()).any():
                differing = format_list(readings["sensor"][differs].unique())
                notes.append(f"The sensors table gives another {column} for {differing}; kept that of the readings.")
            found = readings[column].where(readings[column].notna(), found)
        if len(rows := readings[found.isna()]):
            raise_for_invalid_rows(rows[rows["sensor"].isna()], "sensor is missing", "Fill it in, or remove the row")
            problem, hint = "sensor {sensor!r:.60} is not in the sensors table", f"Add it to {format_list(names)}"
            raise_for_invalid_rows(rows[~rows["sensor"].isin(names)], problem, f"{hint}, or correct the name")
            problem = f"sensor {{sensor!r:.60}} has no single {column} in the sensors table"
            raise_for_invalid_rows(rows, problem, f"Give the readings a {column} column")
        readings[column] = found
    _fill_averages(readings, sensors)
    if "sigma" in sensors:
        readings["sigma"] = readings["sigma"].fillna(_look_up_column(readings, sensors, "sigma"))
