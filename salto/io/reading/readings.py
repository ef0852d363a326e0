"""Readings from long or wide tables, as one validated frame."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from salto.errors import SaltoError, format_option
from salto.io.cells import unescape_text
from salto.io.format import Format
from salto.io.reading.censoring import CENSORED, apply_sign_column, read_censored_numbers
from salto.io.reading.frames import (
    assign_sensor_names,
    finalize_frame,
    list_location_names,
    list_position_columns,
    read_locations,
    require_columns,
    validate_averages,
)
from salto.io.reading.load import TableLike, load_table
from salto.io.reading.messages import check_size, format_count, format_list, format_rename, raise_for_invalid_rows
from salto.io.reading.openfoam import assign_probe_fields
from salto.io.reading.sensors import SENSOR_NAMES, fill_from_sensors, read_positions
from salto.io.reading.table import AXES, BAD_FLAG, DEGREE_UNIT, Table, normalize_heading
from salto.io.reading.times import read_start_times, read_times

_MEASURES = ("value", "anomaly", "sigma")
_TIME_HEADING = re.compile(r"(t|[Tt]ime|TIME)([ _.]?\d+|[ _].+)?")
_MAGNITUDES = np.array([999, 999.9, 999.99, 6999, 7999, 9999, 9999.9, 9999.99, 32767, 99999, 99999.9, 999999, 9999999])
_COMMON_CODES = np.array([*_MAGNITUDES, *-_MAGNITUDES, -99, -99.9, -99.99, -999.25, -8888, -32768, 1e20, 9.96921e36])
_MAGNITUDE_RATIO = 20  # a code is an outlier at this multiple of the largest other reading,
_RANGE_RATIO = 2  # or at this many widths outside the range of the others


def _match_sensor_columns(table: Table, names: Sequence[str]) -> dict[int, str]:
    """Return the sensor of each column that has one. Exact headings come first, so `a` and `A` can both exist."""
    renamed = table.format.renamed
    name_by_heading = {name: name for name in names if name not in renamed}
    name_by_heading |= {renamed[name]: name for name in names if name in renamed}
    headings = enumerate(map(unescape_text, table.headings))
    sensors = {index: name_by_heading[heading] for index, heading in headings if heading in name_by_heading}
    exact_names = set(sensors.values())
    table.used_indices.update(sensors)
    for name in names:
        for index in [] if name in exact_names else table.match_columns(name):
            # Brackets in a name are not a unit: `Gauge (1)` is not `Gauge (2)`.
            heading = table.headings[index]
            if heading != "t" and (name[-1] not in ")]" or name.casefold() in heading.casefold()):
                sensors[index] = name
                table.used_indices.add(index)
    if repeated := [name for name, count in Counter(sensors.values()).items() if count > 1]:
        raise SaltoError(f"{table.name}: several columns belong to sensor {repeated[0]!r:.60}. Rename them.")
    index_by_name = {name: index for index, name in sensors.items()}
    if absent := [name for name in names if name not in index_by_name]:
        table.notes.append(f"{table.name}: no column for the sensor{'s' * (len(absent) > 1)} {format_list(absent)}.")
    return {index_by_name[name]: name for name in names if name in index_by_name}


def _read_wide_table(table: Table, names: Sequence[str]) -> pd.DataFrame:
    if not (sensors := _match_sensor_columns(table, names)):
        layout = f"use the headings {format_list(names)}" if names else f"set {format_option('sensors')}"
        raise table.build_missing_error("value", f"Set {format_rename('value')} or, for a column per sensor, {layout}")
    check_size(table.name, len(table.origins) * len(sensors), "readings")
    codes = table.format.missing_codes
    shared = {"case": table.read_names("case", "0"), "field": table.read_names("field", table.format.field)}
    columns = (shared | table.read_columns(["sigma"], codes)).items()
    frame = pd.DataFrame({name: np.tile(column, len(sensors)) for name, column in columns if column is not None})
    frame["sensor"] = np.repeat(np.array(list(sensors.values()), dtype=object), len(table.origins))
    numbers, sides = zip(*(read_censored_numbers(table, index, codes) for index in sensors), strict=True)
    frame[table.format.holds or "value"] = np.concatenate(numbers)
    frame[CENSORED] = apply_sign_column(table, np.concatenate(sides), has_one_series=len(sensors) == 1)

    # Loggers with several sampling rates put a time column before each group of sensors.
    start_index = table.start_time_index
    clocks = [i for i, heading in enumerate(table.headings) if _TIME_HEADING.fullmatch(heading) and i != start_index]
    clocks = [i for i in clocks if i + 1 in sensors or (i + 1 == start_index and i + 2 in sensors)]
    clocks = [i for i in clocks if i not in sensors and not DEGREE_UNIT.search(table.get_annotation(i))]
    if len(clocks) > 1 and clocks[0] < min(sensors) and "t" not in table.format.renamed:
        keys = [normalize_heading(table.headings[index]) for index in clocks]
        if len({(key == "t", key.startswith("time")) for key in keys}) > 1:  # t_air beside t or time is a temperature
            raise table.build_ambiguity_error("t", clocks)
        if start_index is not None:
            raise SaltoError(f"{table.name} has t_start and several time columns. Give each group its own table.")
        times = [read_times(table, index) for index in clocks]
        frame["t"] = np.ravel([times[np.searchsorted(clocks, index) - 1] for index in sensors])
    elif (time := read_times(table)) is not None:
        frame["t"] = np.tile(time, len(sensors))
    if (start_times := read_start_times(table)) is not None:
        frame["t_start"] = np.tile(start_times, len(sensors))
    return frame.assign(origin=table.origins * len(sensors))


def _mask_common_codes(table: Table, frame: pd.DataFrame, name: str) -> None:
    """Replace a common missing-value code with NaN where it is an outlier among the readings of its field."""
    values = frame[name]
    if not (is_code := values.isin([*_COMMON_CODES, *_COMMON_CODES.astype(np.float32).tolist()])).any():
        return
    is_code &= frame[CENSORED] == ""
    others = values.mask(is_code).groupby(frame["field"] if "field" in frame else np.zeros(len(frame)))
    low, high = others.transform("min").fillna(0), others.transform("max").fillna(0)
    is_distant = (high > low) & (np.maximum(low - values, values - high) > _RANGE_RATIO * (high - low))
    is_missing = is_code & (is_distant | (values.abs() > _MAGNITUDE_RATIO * np.maximum(-low, high)))
    for row in frame.assign(code=values, kept=~is_missing)[is_code].drop_duplicates(["code", "kept"]).itertuples():
        role = f"a reading. If it is not, set {format_option('missing', f'{row.code:.7g}')}" if row.kept else "missing"
        table.notes.append(f"{row.origin}: took {row.code:.7g} as {role}.")
    frame[name] = values.mask(is_missing)


def _build_long_frame(table: Table, sensors: Sequence[str], coordinates: Sequence[str] | None) -> pd.DataFrame:
    """A table is long if it has a column of values or anomalies, and otherwise has a column per sensor."""
    if table.match_columns("value") or table.match_columns("anomaly"):
        codes, measures, sides = table.format.missing_codes, {}, np.full(len(table.origins), "", dtype=object)
        for name in ("anomaly", "value"):  # a value, with its side, takes precedence
            if (index := table.find_column(name)) is not None:
                measures[name], own_sides = read_censored_numbers(table, index, codes)
                sides = np.where(np.isnan(measures[name]), sides, own_sides)
        measures |= table.read_columns(["sigma"], codes)
        if table.format.holds == "anomaly" and "anomaly" not in measures:
            measures["anomaly"] = measures.pop("value")
        cases = table.read_names("case", "0")
        frame = pd.DataFrame({"case": cases, **read_locations(table, coordinates), **measures, "origin": table.origins})
        quality_indices = table.match_columns("quality")
        frame[CENSORED] = apply_sign_column(table, sides, has_one_series=True)
        for index in quality_indices:
            if (is_bad := np.array([bool(BAD_FLAG.match(cell)) for cell in table.get_cells(index)])).any():
                frame.loc[is_bad, list(measures)] = np.nan
                table.used_indices.add(index)
    else:
        frame = _read_wide_table(table, sensors)
    for name in frame.columns.intersection(["value", "anomaly"]):
        _mask_common_codes(table, frame, name)
    return frame.assign(**{name: np.nan for name in _MEASURES if name not in frame})


def _is_table(item: Any) -> bool:
    """Distinguish an item of a list of tables from a row of one table."""
    if isinstance(item, Mapping):
        return not all(map(np.isscalar, item.values()))
    if isinstance(item, list | tuple):
        return bool(item) and isinstance(item[0], list | tuple | Mapping)
    is_structured = isinstance(item, np.ndarray) and bool(item.dtype.names)
    return is_structured or isinstance(item, str | os.PathLike) or getattr(item, "ndim", 0) > 1


def _get_array_columns(axes: Sequence[str] | None, width: int) -> Sequence[str]:
    if not axes and width in (4, 5):
        raise SaltoError(f"An array of {width} columns may end with sigma. Set coordinates, such as ('x', 'y').")
    axes = axes or (AXES if width > 5 else AXES[:1])
    return (*axes, "t", "value", "sigma")[: len(axes) + (3 if width > len(axes) + 2 else 2)]


def _complete_rows(table: Table, frame: pd.DataFrame, sensors: pd.DataFrame | None, axes: Sequence[str] | None) -> None:
    """Ensure that each reading of `table` has a case, a position, a time and a valid sigma."""
    axes = axes or [axis for axis in AXES if axis in frame or (sensors is not None and axis in sensors)] or ["x"]
    if "t" not in frame and "sensor" in frame:  # only a sensor's single reading can take t from the sensors table
        distinct = frame.drop(columns="origin").drop_duplicates()
        if distinct.duplicated([name for name in ("case", "sensor", "field") if name in frame]).any():
            raise table.build_missing_error("t")
    if sensors is not None:
        fill_from_sensors(frame, sensors, axes, table.notes)
    require_columns(table, frame, ["case", "t"])
    if absent := [axis for axis in axes if axis not in frame]:
        hint = f"Give positions with {format_option('sensors')}, or name the column with {format_rename(absent[0])}"
        raise table.build_missing_error(absent[0], hint)
    require_columns(table, frame, axes, optional=("sensor", "field"))
    validate_averages(frame, axes)
    raise_for_invalid_rows(frame[frame["sigma"] <= 0], "sigma is {sigma:g}", "Give a positive standard error")


def _drop_duplicates(frame: pd.DataFrame, axes: Sequence[str], notes: list[str]) -> pd.DataFrame:
    """Drop exact copies. Different readings with one time stamp are all measurements, and are kept."""
    keys = [name for name in ("case", "sensor", "field", "t", "t_start") if name in frame]
    rows = frame[:0] if (np.diff(frame["t"]) > 0).all() else frame[frame.duplicated(keys, keep=False)]
    if (is_copy := rows.duplicated([*keys, *axes, *_MEASURES, CENSORED])).any():
        count, first = format_count(is_copy.sum(), "exact repeat"), rows["origin"][is_copy].iloc[0]
        notes.append(f"Left out {count} of earlier readings (the first is {first}).")
        frame, rows = frame.drop(rows.index[is_copy]), rows[~is_copy]
    if (is_repeat := rows.duplicated(keys)).any():
        problem = "sensor {sensor!r:.60} has a second position at t = {t:g}"
        raise_for_invalid_rows(rows[is_repeat & ~rows.duplicated([*keys, *axes])], problem, "Give each its own name")
        count, first = format_count(is_repeat.sum(), "reading"), rows["origin"][is_repeat].iloc[0]
        notes.append(f"Kept {count} with an earlier one's sensor and time but other numbers (the first is {first}).")
    return frame


def _check_merged_frame(frame: pd.DataFrame, missing: pd.DataFrame, axes: Sequence[str], notes: list[str]) -> None:
    if len(missing):
        rows = missing[missing["case"].notna() & ~missing["case"].isin(frame["case"].unique())]
        raise_for_invalid_rows(rows, "every reading of case {case!r:.60} is missing", "Fill some in, or remove it")
        if "sensor" in frame and "sensor" in missing:
            names = missing["sensor"][~missing["sensor"].isin(frame["sensor"].unique())].dropna().unique()
            notes += [f"Every reading of {format_list(names)} is missing."] if len(names) else []
    for name in frame.columns.intersection([*axes, "field"]):
        hint = "Add the column" + f", or set {format_option('field')}" * (name == "field")
        raise_for_invalid_rows(frame[frame[name].isna()], f"no {name}, though other tables have one", hint)
    if not (has_sigma := frame["sigma"].notna()).all():
        rows = frame[~has_sigma & frame["case"].isin(frame["case"][has_sigma].unique())]
        problem = "no sigma, though other readings of case {case!r:.60} have one"
        raise_for_invalid_rows(rows, problem, "Give it for all of them, or for none")


def read_readings(
    source: TableLike | Sequence[TableLike],
    sensors: TableLike | None = None,
    format: Format = Format(),
    *,
    coordinates: Sequence[str] | None = None,
) -> pd.DataFrame:
    """Read a frame with `case`, `sensor`, coordinates, `t`, `field` if given, `value`, `anomaly`, `sigma` and `origin`.

    Absent numbers are NaN. `attrs["notes"]` describes what was read, and `attrs["left_out"]` counts missing readings.
    The frame also has `x_end`, `y_end`, `z_end` and `t_start` if they are given. If some readings are only limits,
    `censored` has `<` or `>` for those.

    Args:
        source: A path, a data frame, a dictionary of columns, an array with the columns (*coordinates, t, value) and
            optionally sigma, or a list of these.
        sensors: A table that supplies, by sensor name, the positions, fields, times and sigmas that readings lack.
        format: The properties of the input that it does not state.
        coordinates: The coordinates to require and read. The default is those of x, y and z that the tables have.
    """
    items: Any = source if isinstance(source, list | tuple) and source and all(map(_is_table, source)) else [source]
    positions = None if sensors is None else read_positions(sensors, format, coordinates)
    names = [] if positions is None else positions["sensor"].unique().tolist()
    array_axes = coordinates or (None if positions is None else [axis for axis in AXES if axis in positions])
    headings = ("case", *list_location_names(coordinates or AXES), *_MEASURES, *names)
    tables = []
    for index, item in enumerate(items):
        suffix = f" {index}" if len(items) > 1 else ""
        tables.append(load_table(item, format, "readings", headings, partial(_get_array_columns, array_axes), suffix))
        check_size(tables[-1].name, sum(len(table.origins) for table in tables), "readings")
    assign_probe_fields(tables, format.field)
    # A rename may describe the sensors table, and that of a sensor may describe another table of readings.
    satisfied_renames = set() if positions is None else SENSOR_NAMES - positions.attrs.get("absent_renames", set())
    all_headings = {heading for table in tables for heading in table.headings}
    satisfied_renames |= {name for name, heading in format.renamed.items() if name in names and heading in all_headings}

    frames, missing_frames, notes = [], [], []
    for table in tables:
        table.drop_absent_renames(satisfied_renames)
        frame = _build_long_frame(table, names, coordinates)
        if (is_missing := frame["value"].isna() & frame["anomaly"].isna()).all():
            raise SaltoError(f"{table.name}: every reading is missing. Check the file and {format_option('missing')}.")
        missing_frames.append(frame[is_missing])
        frames.append(frame[~is_missing].copy(deep=False))
        check_size(table.name, sum(map(len, frames)), "readings")
        _complete_rows(table, frames[-1], positions, coordinates)
        notes += table.build_notes(format_count(len(frames[-1]), "reading"))
        if len(origins := missing_frames[-1]["origin"]):
            notes.append(f"Left out {format_count(len(origins), 'missing reading')} (the first is {origins.iloc[0]}).")

    frame = pd.concat(frames, ignore_index=True)
    missing = pd.concat(missing_frames, ignore_index=True).drop_duplicates()  # a file may be given twice
    axes = list(coordinates or [axis for axis in AXES if axis in frame])
    _check_merged_frame(frame, missing, axes, notes)
    assign_sensor_names(frame, axes)
    frame = _drop_duplicates(frame, list_position_columns(frame, axes), notes)
    missing_count = len(missing) + sum(table.attrs.get("left_out", 0) for table in tables)
    if censored_count := int((frame[CENSORED] != "").sum()):
        notes.append(f"Took {format_count(censored_count, 'reading')} as censored: only a limit is known.")
    order = ("case", *list_location_names(axes), *_MEASURES, *[CENSORED] * bool(censored_count), "origin")
    return finalize_frame(frame, order, notes, missing_count)
