"""Conversion of a table's calendar or clock times, with their time zones, to the model's t."""

import datetime
import re
import warnings
import zoneinfo
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.tseries.api import guess_datetime_format

from salto.errors import SaltoError, build_option_error, format_option
from salto.io.reading.messages import format_rename, quote_text
from salto.io.reading.numbers import MISSING_WORDS, is_numeric
from salto.io.reading.table import Table, normalize_heading

TIME_NAMES = ("t", "datetime", "date", "time", "year", "month", "day", "hour", "minute", "second")
_SECONDS = {"us": 1e-6, "microsecond": 1e-6, "ms": 1e-3, "millisecond": 1e-3, "s": 1, "sec": 1, "second": 1}
_SECONDS |= {"min": 60, "minute": 60, "h": 3600, "hr": 3600, "hour": 3600, "d": 86400, "day": 86400}
_CLOCK = re.compile(r"(-?)(\d{1,6}):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))?")
_DATE = re.compile(r"\d{1,4}([-/.])\w{1,9}\1\d|[a-zA-Z]{3}\.? \d{1,2},? \d{4}|\d [a-zA-Z]{3,9},? \d{4}")
_GROUPED_NUMBER = re.compile(r"\d{1,3}(\.\d{3})+(,\d*)?")
_HOUR_24 = re.compile(r"(?<=[ T])24(?=(:00?)+([.,]0+)?$)")
_YEAR = re.compile(r"\d{4}")
# Abbreviations with several meanings, such as CST, IST and BST, are absent.
_OFFSET_HOURS = {"UTC": 0, "GMT": 0, "Z": 0, "WET": 0, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9, "HST": -10}
_OFFSET_HOURS |= {"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "AKST": -9, "AKDT": -8}
_OFFSET = re.compile(r"(?:UTC|GMT)?([-+]?)(0?\d|1[0-4])(?:(?::|(?<=\d\d))([0-5]\d))?")
_ZONE = (
    r"(?:Africa|America|Antarctica|Asia|Atlantic|Australia|Europe|Indian|Pacific|Etc|US)/[\w/+-]+"
    rf"|(?i:(?:UTC|GMT) ?[-+−–] ?[\d:.]*\d|{'|'.join(_OFFSET_HOURS)})|[ECMPU]T|(?!START)[A-Z]{{2,4}}T|MES?Z|MSK"
)
_ZONE_SUFFIX = re.compile(rf"(?::\d\d|T\d{{4}})[\d:.,]*+(?!$)(?: ?[AP]M)? ?(Z|[-+]\d[\d:]*|{_ZONE})$")
_ZONE_IN_HEADING = re.compile(rf"(?<![^\W\d_])(?:{_ZONE}|[-+]\d\d?:?\d\d)(?![^\W\d_])")
_ZONE_COLUMN = re.compile(r"(.*_)?(tz|tz_cd|tz_?name|.*time_?zone(_?code)?|(utc|gmt|tz|zone)_?offset)")


def _parse_zone(label: str, location: str, default: str | None) -> datetime.tzinfo:
    """Parse an offset, an abbreviation or an IANA name. `default` replaces a `label` that is none of these."""
    text = re.sub("[−–]", "-", label.upper().replace(" ", ""))
    if text in _OFFSET_HOURS:
        return datetime.timezone(datetime.timedelta(hours=_OFFSET_HOURS[text]))
    if match := _OFFSET.fullmatch(text):
        offset = datetime.timedelta(hours=int(match[2]), minutes=int(match[3] or 0))
        return datetime.timezone(-offset if match[1] == "-" else offset)
    if "/" in label and label in zoneinfo.available_timezones():
        return zoneinfo.ZoneInfo(label)
    if default:
        return _parse_zone(default, format_option("time_zone"), None)
    hint = f"Set {format_option('time_zone')} to an offset such as +05:30 or a name such as Europe/Berlin"
    raise SaltoError(f"{location}: the time zone {quote_text(label)} is unknown or ambiguous. {hint}.")


def _find_zone_labels(table: Table, indices: list[int]) -> list[str]:
    """Return the zone in the headings of the columns `indices`, or else each row's from a zone column, if any."""
    labels = {label for index in indices for label in _ZONE_IN_HEADING.findall(table.get_annotation(index))}
    if labels or table.time_zone:
        return [table.time_zone or " and ".join(sorted(labels))]
    for index, key in enumerate(map(normalize_heading, table.headings)):
        is_zone = _ZONE_COLUMN.fullmatch(key) or (key == "zone" and _ZONE_IN_HEADING.match(table.get_first_cell(index)))
        if is_zone and table.get_first_cell(index):
            table.used_indices.add(index)
            cells = [cell.strip() for cell in table.get_cells(index)]
            is_north_american = key == "tz_cd" or "CDT" in cells  # tz_cd is the US Geological Survey's column
            return ["-06:00" if is_north_american and cell == "CST" else cell for cell in cells]
    return []


def _convert_to_utc(times: pd.DatetimeIndex, labels: list[str], location: str, default: str | None) -> pd.DatetimeIndex:
    """Convert local `times`, given one zone label for all or one for each."""
    codes, distinct = pd.factorize(np.array(labels if len(set(labels)) > 1 else labels[:1], dtype=object))
    result, zone_labels = times.to_numpy(copy=True), dict[datetime.tzinfo, str]()
    for code, label in enumerate(distinct):
        if (rows := (codes == code) & times.notna()).any():
            zone = _parse_zone(label, location, default)
            for date in (datetime.datetime(times[rows][0].year, month, 1, tzinfo=zone) for month in (1, 7)):
                zone = datetime.timezone(date.utcoffset() or datetime.timedelta()) if date.tzname() == label else zone
            if default and label.isalpha() and (other := zone_labels.setdefault(zone, label)) != label:
                raise build_option_error("time_zone", default, f"{location} has {other} and {label}. Name its region.")
            if (zoned := times[rows].tz_localize(zone, ambiguous="NaT", nonexistent="NaT")).hasnans:
                raise SaltoError(f"{location}: {label} skips or repeats {times[rows][zoned.isna()][0]}. Add offsets.")
            result[rows] = zoned.tz_convert(None)
    return pd.DatetimeIndex(result, tz="UTC")


def _find_time_columns(table: Table, is_required: bool) -> tuple[list[int], list[int]]:
    """Return the columns of the date or the whole time, and those of the time of day that completes the date."""
    if "t" in table.format.renamed:
        return table.find_columns("t"), []
    short, whole, dates, clocks = map(table.find_columns, TIME_NAMES[:4])
    if table.format.renamed.keys() & TIME_NAMES[2:]:
        short, whole = [], []
    if is_required and not whole and not dates and all(map(table.match_columns, ("year", "month", "day"))):
        dates = table.find_columns("year", "month", "day")
    if dates and clocks:
        cell = table.get_first_cell(clocks[0])
        if _DATE.search(cell) or not (":" in cell or table.format.date_format):  # a whole time, or an elapsed time
            whole, dates, clocks = whole + clocks, [], []
    elif dates and not any(":" in cell.removesuffix(" 00:00:00") for cell in table.get_cells(dates[0])):
        clocks = table.find_columns("hour", "minute", "second")
    if short and (whole or clocks) and _YEAR.match(str(table.format.origin)):  # a dated origin excludes plain numbers
        short = [index for index in short if ":" in table.get_first_cell(index)]
    candidates = short + whole + (dates or clocks)[:1]
    used_indices = {table.start_time_index, *table.used_indices}
    unread = {i: table.get_first_cell(i) for i in range(len(table.headings)) if i not in used_indices}
    if is_required and short and table.headings[short[0]].startswith("T"):  # it may be a temperature
        candidates += [index for index, cell in unread.items() if is_numeric(cell) and index not in candidates]
    if is_required and dates and ":" not in unread[dates[0]]:
        for index in [i for i, cell in unread.items() if re.match("[AP]M$" if clocks else r"\d\d?:\d\d", cell)]:
            hint = f"Name the time of day with {format_rename('time')}, or the whole time with {format_rename('t')}"
            raise SaltoError(f"{table.locate_cell(index)} may be part of the time. {hint}.")
    if len(candidates) > 1:
        raise table.build_ambiguity_error("t", candidates)
    return (dates, clocks) if dates else (candidates, [])


def _join_cells(table: Table, dates: list[int], clocks: list[int]) -> list[str]:
    """Return each row's time as one string, which is empty if any part is missing."""
    columns = [list(map(str.strip, table.get_cells(index))) for index in dates + clocks]
    if len(columns) == 1:
        return ["" if cell.casefold() in MISSING_WORDS else cell for cell in columns[0]]
    template = " ".join(mark.join(["%s"] * len(part)) for mark, part in (("-", dates), (":", clocks)) if part)
    if len(clocks) == 1 and not table.format.date_format and ":" not in table.get_first_cell(clocks[0]):
        template += ":00"
    rows = zip([cell.removesuffix(" 00:00:00") for cell in columns[0]], *columns[1:], strict=True)
    return [template % row if MISSING_WORDS.isdisjoint(row) else "" for row in rows]


def _parse_time_unit(text: str) -> float:
    match = re.fullmatch(r"(\d*\.?\d+(?:e[-+]?\d+)?)? *([a-z]+)", text.strip().lower())
    seconds = float(match[1] or 1) * _SECONDS.get(match[2], _SECONDS.get(match[2].removesuffix("s"), 0)) if match else 0
    if not 0 < seconds < np.inf:
        raise build_option_error("time_unit", text, "give us, ms, s, min, h or d, or a multiple such as 0.25s.")
    return seconds


def _parse_clock(cell: str) -> float:
    if not (match := _CLOCK.fullmatch(cell)):
        return np.nan
    seconds = int(match[2]) * 3600 + int(match[3]) * 60 + float((match[4] or "0").replace(",", "."))
    return -seconds if match[1] else seconds


def _guess_patterns(cell: str) -> list[str]:
    """Return the month-first and the day-first pattern of `cell`, where they exist and differ."""
    if is_12_hour := cell.upper().endswith((" AM", " PM")):  # pandas guesses these wrongly
        cell = cell[:-3]
    elif re.match(r"\d{4}[-/.]\d", cell):
        return ["ISO8601"]
    with warnings.catch_warnings(action="ignore"):  # pandas warns when only one order fits
        guesses = [guess_datetime_format(cell[:80], dayfirst=order) for order in (False, not _YEAR.match(cell))]
    patterns = [guess for guess in dict.fromkeys(guesses) if guess and "%d" in guess]
    return [pattern.replace("%H", "%I") + " %p" if is_12_hour else pattern for pattern in patterns] or ["ISO8601"]


def _check_cells(table: Table, index: int, cells: list[str], is_invalid: NDArray[np.bool_], problem: str = "") -> None:
    for row in filter(cells.__getitem__, np.flatnonzero(is_invalid).tolist()):
        problem = problem or f"is not a time. Correct it, or set {format_option('date_format')} to its strptime pattern"
        raise SaltoError(f"{table.locate_cell(index, row)}: {cells[row][:60]!r} {problem}.")


def _parse_timestamps(table: Table, index: int, cells: list[str]) -> tuple[pd.DatetimeIndex, list[str]]:
    """Return the local times, and the zone label at the end of each cell if they have one."""
    check_cells, pattern = partial(_check_cells, table, index, cells), table.format.date_format
    labels = [match[1] if (match := _ZONE_SUFFIX.search(cell)) else "" for cell in cells]
    if label := next(filter(None, labels), ""):
        check_cells(~np.fromiter(map(bool, labels), bool), "has no time zone. Give one to all times, or to none")
        cells = list(map(str.rstrip, map(str.removesuffix, cells, labels)))
        pattern = pattern and re.sub(rf" ?((UTC|GMT)?%:?[zZ]|{re.escape(label)})$", "", pattern)
    if pattern and not re.search("%[yYcxG]|ISO|mixed", pattern) and not str(table.format.origin).startswith("1900"):
        raise build_option_error("date_format", pattern, "the times need a year, unless the origin is in 1900.")
    texts = [_HOUR_24.sub("00", cell) if "24:0" in cell else cell for cell in cells]
    patterns = [pattern] if pattern else _guess_patterns(next(filter(None, texts), ""))
    try:
        parses = [pd.to_datetime(texts, format=each, errors="coerce", utc="%z" in each.lower()) for each in patterns]
    except (ValueError, re.error) as error:
        raise SaltoError(f"{table.locate_cell(index, 0)}: {error}. Check {format_option('date_format')}.") from None
    times, *others = sorted(parses, key=lambda each: np.sum(each.isna()))
    check_cells(np.isnat(times.values))
    if others and others[0].isna().tolist() == times.isna().tolist():
        options = " or ".join(format_option("date_format", each) for each in reversed(patterns))
        check_cells(times != others[0], f"may have the day or the month first. Set {options}")
    if texts != cells:  # 24:00 is midnight of the next day
        times += np.array([text != cell for text, cell in zip(texts, cells, strict=True)]).astype("timedelta64[D]")
    return times, labels if label else []


def _subtract_origin(table: Table, indices: list[int], times: pd.DatetimeIndex, labels: list[str]) -> pd.Index:
    """Return the seconds from the origin to the calendar `times`, whose cells ended with the zone `labels`."""
    format, location = table.format, table.locate_cell(indices[-1])
    origin = pd.to_datetime([str(format.origin)], format="ISO8601", errors="coerce")
    if not _YEAR.match(str(format.origin)) or origin.hasnans:  # pandas would also take "now"
        raise build_option_error("origin", format.origin, "write the year first, such as 2024-03-01T12:00.")
    if origin.tz is None and format.time_zone:
        origin = _convert_to_utc(origin, [format.time_zone], format_option("time_zone"), None)
    zones = labels or _find_zone_labels(table, indices)
    if indices != [table.start_time_index]:
        table.zone_labels = zones if times.tz is None else [str(times.tz)]
    zones = zones or table.zone_labels or [format.time_zone or ""]
    if times.tz is None and any(zones):
        local_times, times = times, _convert_to_utc(times, zones, location, format.time_zone)
        if origin.tz is None and not labels and times.tz_localize(None).equals(local_times):
            table.notes.append(f"{location} is in UTC, so the origin, which has no time zone, was taken as UTC.")
            origin = origin.tz_localize("UTC")
    if times.tz is None and origin.tz is not None:
        table.notes.append(f"{location} states no time zone, so it was taken to be that of the origin, {origin.tz}.")
        origin = origin.tz_localize(None)
    elif times.tz is not None and origin.tz is None:
        raise SaltoError(f"{location} has a time zone. Add one to {format_option('origin')} too, such as Z or +01:00.")
    if np.any(np.abs(times.year - origin[0].year) > 290):  # the range of a difference in nanoseconds
        raise SaltoError(f"{location} holds times centuries away from {format_option('origin')}. Check both.")
    return (times - origin[0]) / pd.Timedelta(seconds=1)


def read_times(table: Table, index: int | None = None, *, is_required: bool = True) -> NDArray[np.float64] | None:
    """Read t from the column `index`, or else from the time columns. Call it after reading all other columns."""
    dates, clocks = _find_time_columns(table, is_required) if index is None else ([index], [])
    if not (indices := dates + clocks):
        return None
    table.used_indices.update(indices)
    format, index, origin, time_unit = table.format, indices[-1], format_option("origin"), format_option("time_unit")
    first, location = table.get_first_cell(index), table.locate_cell(index)
    is_calendar = re.search(r"\d:\d\d", first) or (_DATE.search(first) and not _GROUPED_NUMBER.fullmatch(first))
    if not first or not (len(indices) > 1 or is_calendar or (format.date_format and format.origin)):
        if first and is_required and _YEAR.match(str(format.origin)):
            hint = f"Remove {origin} to read them as t, or set {format_option('date_format')} or {format_rename('t')}"
            raise SaltoError(f"{location} holds plain numbers, but the origin is a date. {hint}.")
        if format.origin or format.time_unit:
            table.notes.append(f"{location} holds plain numbers, taken as t without {origin} or {time_unit}.")
        return table.read_numbers(index)
    kind = table.columns[index].dtype.kind if len(indices) == 1 else "O"
    if format.time_unit is None or (format.origin is None and kind != "m"):
        raise SaltoError(
            f"{location} holds dates, clock times or durations. Set {origin} to the time of t = 0 (such as "
            f"2024-03-01T12:00, or 00:00:00 for clock times) and {time_unit} to the unit of t (such as s, min or h)."
        )
    unit = _parse_time_unit(format.time_unit)
    if kind == "m":
        return table.columns[index].to_numpy() / np.timedelta64(1, "s") / unit
    if kind == "M":
        return np.asarray(_subtract_origin(table, indices, pd.DatetimeIndex(table.columns[index]), [])) / unit
    cells = _join_cells(table, dates, clocks)
    if len(indices) > 1 or format.date_format or not _CLOCK.fullmatch(first):
        return np.asarray(_subtract_origin(table, indices, *_parse_timestamps(table, index, cells))) / unit
    if np.isnan(start := _parse_clock(str(format.origin))):
        raise SaltoError(f"{location} holds times without dates. Give {origin} as one too, such as 12:00:00.")
    if len(set(filter(None, _find_zone_labels(table, indices)))) > 1:
        raise SaltoError(f"{location} holds times without dates in several time zones. Add a date column.")
    seconds = np.array([_parse_clock(cell) for cell in cells])
    _check_cells(table, index, cells, np.isnan(seconds))
    is_rollover = pd.Series(seconds).ffill().diff().to_numpy() < -20 * 3600
    _check_cells(table, index, cells, is_rollover, "seems to follow midnight. Add a date column")
    return (seconds - start) / unit


def read_start_times(table: Table, *, is_required: bool = True) -> NDArray[np.float64] | None:
    """Read `t_start`, if the table has it. Call it after reading t, whose time zone it inherits."""
    if (index := table.start_time_index) is None:
        return None
    if not table.get_first_cell(index):
        table.used_indices.add(index)
        return np.full(len(table.origins), np.nan)
    return read_times(table, index, is_required=is_required)
