"""The steps that the readers share: positions, required cells and the final frame."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from salto.errors import SaltoError, format_option
from salto.io.geography import build_projection
from salto.io.reading.messages import raise_for_invalid_rows
from salto.io.reading.table import AVERAGE_NAMES, AXES, DEGREE_UNIT, END_AXES, Table
from salto.io.reading.times import read_start_times, read_times

POSITION_NAMES = (*AXES, "latitude", "longitude")


def read_coordinates(table: Table, names: Sequence[str], suffix: str = "") -> dict[str, NDArray[np.float64]]:
    """Read the numeric columns `names`, each followed by `suffix`. Latitude and longitude supply an absent x and y."""
    columns, renamed = table.read_columns([name + suffix for name in names]), table.format.renamed
    if not table.format.is_georeferenced or not {"x", "y"} <= set(names):
        return columns
    x, y, latitude, longitude = (name + suffix for name in ("x", "y", "latitude", "longitude"))
    for index, heading in enumerate(table.headings):
        is_degrees = re.match(r"(?i)(lat|lo?ng?)(\b|_)", heading) or DEGREE_UNIT.search(table.get_annotation(index))
        if is_degrees and heading in (renamed.get(x), renamed.get(y)):
            raise SaltoError(
                f"{table.locate_cell(index)} is in degrees. Rename it to {latitude} or {longitude} instead."
            )
    if {x, y} <= columns.keys() and not renamed.keys() & {latitude, longitude}:
        return columns
    for index in table.match_columns(latitude) + table.match_columns(longitude):
        if re.search(r"(?i:west|south)|(\b|_|deg)[WS]\b", table.get_annotation(index)):
            raise SaltoError(f"{table.locate_cell(index)}: give signed degrees north and east, not south or west.")
    degrees = table.read_columns((latitude, longitude))
    rows = pd.DataFrame({latitude: np.nan, longitude: np.nan, **degrees, "origin": table.origins})
    if suffix:  # an empty end means a point reading, which half an end must not become
        for name, other in ((latitude, longitude), (longitude, latitude)):
            raise_for_invalid_rows(rows[rows[name].isna() & rows[other].notna()], f"{name} is missing", "Fill it in")
    if len(degrees) < 2:
        return columns
    projected = build_projection(table.format).project(degrees[latitude], degrees[longitude])
    rows = rows[np.isinf(projected[0]) | (abs(degrees[longitude]) > 360)].dropna()
    problem = f"cannot project {latitude} {{{latitude}:g}}, {longitude} {{{longitude}:g}}"
    raise_for_invalid_rows(rows, problem, "Correct them")
    return columns | {x: projected[0], y: projected[1]}


def read_locations(table: Table, coordinates: Sequence[str] | None, needs_t: bool = True) -> dict[str, NDArray[Any]]:
    """Read whichever of sensor, field, coordinates, their ends, t and t_start the table has."""
    if table.format.is_georeferenced and "y" not in (coordinates or AXES):
        options = f"{format_option('geographic_origin')} and {format_option('crs')}"
        raise SaltoError(f"{options} need a system with the coordinates x and y. Remove them, and give positions as x.")
    columns: dict[str, NDArray[Any] | None]
    columns = {"sensor": table.read_names("sensor"), "field": table.read_names("field", table.format.field)}
    columns |= read_coordinates(table, coordinates or AXES) | read_coordinates(table, coordinates or AXES, "_end")
    columns |= {"t": read_times(table, is_required=needs_t), "t_start": read_start_times(table, is_required=needs_t)}
    return {name: column for name, column in columns.items() if column is not None}


def validate_averages(frame: pd.DataFrame, axes: Sequence[str]) -> None:
    """Require that a segment's end has every coordinate, and that a window does not start after its end."""
    if len(given := frame.columns.intersection([*END_AXES])):
        has_end, hint = (
            frame[given].notna().any(axis=1),
            "Give every coordinate of the end, or none for a point reading",
        )
        for name in (f"{axis}_end" for axis in axes):
            frame[name] = frame.get(name, np.nan)
            raise_for_invalid_rows(frame[has_end & frame[name].isna()], f"{name} is missing", hint)
    if "t_start" in frame and "t" in frame:
        problem, hint = (
            "t_start = {t_start:g} is after t = {t:g}",
            "Give the start of the window as t_start, its end as t",
        )
        raise_for_invalid_rows(frame[frame["t_start"] > frame["t"]], problem, hint)


def list_position_columns(frame: pd.DataFrame, axes: Sequence[str]) -> list[str]:
    """The columns that locate a reading in space."""
    return [*axes, *frame.columns.intersection([*END_AXES])]


def list_location_names(axes: Sequence[str]) -> tuple[str, ...]:
    """The columns that may say which reading a row is, in the order of output."""
    return ("sensor", *axes, "t", *AVERAGE_NAMES, "field")


def require_columns(table: Table, frame: pd.DataFrame, names: Iterable[str], optional: Iterable[str] = ()) -> None:
    """Require the columns `names`, and no empty cell in them or in those of `optional` that are present."""
    for name in (*names, *(name for name in optional if name in frame)):
        if name not in frame:
            raise table.build_missing_error(name)
        raise_for_invalid_rows(frame[frame[name].isna()], f"{name} is missing", "Fill it in, or remove the row")


def assign_sensor_names(frame: pd.DataFrame, axes: Sequence[str]) -> None:
    """Give the sensors without a name one name for each position or segment."""
    if "sensor" not in frame:
        frame["sensor"] = None
    if (is_unnamed := frame["sensor"].isna()).any():
        prefix = "s"
        while frame["sensor"][~is_unnamed].astype(str).str.fullmatch(prefix + r"\d+").any():
            prefix += "_"
        groups = frame[is_unnamed].groupby(list_position_columns(frame, axes), sort=False, dropna=False).ngroup()
        names = frame["sensor"].to_numpy(dtype=object, copy=True)
        names[is_unnamed] = np.array([f"{prefix}{number}" for number in range(groups.max() + 1)], dtype=object)[groups]
        frame["sensor"] = names


def finalize_frame(frame: pd.DataFrame, order: Iterable[str], notes: list[str], missing_count: int = 0) -> pd.DataFrame:
    frame = frame[[name for name in order if name in frame]].reset_index(drop=True)
    frame = frame.astype({name: str for name in ("case", "sensor", "field", "origin") if name in frame})
    frame.attrs = {"notes": list(dict.fromkeys(notes)), "left_out": missing_count}
    return frame
