"""Extraction of a table from rows of cells, without its titles, units rows, comments and totals."""

import re
from collections.abc import Sequence
from itertools import chain, zip_longest

import numpy as np
import pandas as pd

from salto.errors import SaltoError, format_option
from salto.io.format import Format
from salto.io.reading.messages import check_size, format_count
from salto.io.reading.numbers import MISSING_WORDS, is_numeric
from salto.io.reading.table import ALIASES, Table, normalize_heading

type Row = tuple[str, ...]  # unlike lists, tuples of strings are not traversed by the garbage collector

HEADER_SEARCH_ROWS = 500
_TOTAL_LABELS = ("total", "totals", "grand total", "sum")
_RDB_COLUMN_TYPE = re.compile(r"\d*[sdnSDN]")


def _is_comment(row: Row) -> bool:
    """A row that starts with `#1` and continues with numbers belongs to a sensor of that name."""
    first = row[0].strip()
    return first.startswith("#") and (first[1:2] in ("", " ", "#") or not any(map(is_numeric, row[1:])))


def score_header(row: Sequence[str], expected_keys: set[str]) -> int:
    return len(expected_keys.intersection(map(normalize_heading, row)))


def _is_units_row(row: Row, header: Row, expected_keys: set[str]) -> bool:
    cells = [cell.strip() for cell in row]
    is_all_missing = all(cell.casefold() in MISSING_WORDS - {"-"} for cell in cells[1:])
    pairs = zip(map(normalize_heading, header), map(normalize_heading, cells), strict=False)
    has_sensor = any(heading in ("sensor", *ALIASES["sensor"]) and key in expected_keys for heading, key in pairs)
    is_data = is_all_missing or has_sensor or any(map(is_numeric, cells))
    return not is_data or (len(cells) > 1 and all(map(_RDB_COLUMN_TYPE.fullmatch, cells)))


def _find_header(name: str, rows: list[Row], expected_keys: set[str]) -> tuple[int, int]:
    """Return the indices of the row with the most `expected_keys`, and of the first data row."""
    scores = [(score_header(row, expected_keys), not _is_comment(row)) for row in rows]
    index = scores.index(max(scores))
    if not scores[index][0]:
        index = next((i for i, row in enumerate(rows) if len(row) > 1 and any(map(is_numeric, row))), 0) - 1
    if index < 0:
        hint = f"Name the columns in order, such as {format_option('columns', 't,value')}"
        raise SaltoError(f"{name}: found no header. {hint}, or set {format_option('separator')}.")
    start = index + 1
    while start < min(len(rows), index + 4) and _is_units_row(rows[start], rows[index], expected_keys):
        start += 1
    return index, start


def _find_first_data_row(rows: list[Row]) -> int:
    """Return the first row with a number in the column where most rows have their first number."""
    numeric = [[] if _is_comment(row) else [i for i, cell in enumerate(row) if is_numeric(cell)] for row in rows]
    first_columns = [columns[0] for columns in numeric if columns]
    column = max(reversed(first_columns), key=first_columns.count, default=0)
    return next((index for index, columns in enumerate(numeric) if column in columns), len(rows))


def _clean_header_row(row: Row, is_space_separated: bool) -> list[str]:
    """Strip the cells and any comment mark. With spaces as the separator, join `time` and `(s)` again."""
    cells = [row[0].strip().removeprefix("# "), *map(str.strip, row[1:])]
    if is_space_separated:
        text = "\n".join(cell for cell in cells if cell not in ("#", "%"))
        return re.sub(r"^([^(\[\n].*)\n(\([^()]*\)|\[[^\[\]]*\])$", r"\1 \2", text, flags=re.MULTILINE).split("\n")
    return cells


def _find_annotation_rows(rows: list[Row], start: int, header_rows: list[Row], column_count: int) -> list[int]:
    """Return the rows from `start` on that are comments, repeated header rows, a footer or a final total."""
    first_cells = {row[0] for row in header_rows}
    candidates = [i for i, row in enumerate(rows) if ("#" in row[0] or row[0] in first_cells) and i >= start]
    found = {i for i in candidates if _is_comment(rows[i]) or any(rows[i][: len(row)] == row for row in header_rows)}
    for index in range(len(rows) - 1, start, -1):
        first, *others = (cell for cell in rows[index] if cell.strip())
        is_footer = column_count > 2 and not others and not is_numeric(first)
        is_total = index > start + 1 and first.strip(" :").casefold() in _TOTAL_LABELS
        if not (index in found or is_footer or (is_total and not any(first in row for row in rows[start:index]))):
            break
        found.add(index)
    return list(found)


def extract_table(
    name: str, rows_by_number: dict[int, Row], format: Format, expected_keys: set[str], is_space_separated: bool = False
) -> Table:
    """Extract the table from the non-empty rows of a file or worksheet."""
    rows, numbers = list(rows_by_number.values()), np.fromiter(rows_by_number, int)
    if not rows:
        raise SaltoError(f"{name} is empty. Give a table with a header and at least one row.")
    widths = np.fromiter(map(len, rows), int)
    check_size(name, max_width := int(widths.max()), "columns")
    if format.columns:
        header_index, start = -1, _find_first_data_row(rows[:HEADER_SEARCH_ROWS])
    else:
        header_index, start = _find_header(name, rows[:HEADER_SEARCH_ROWS], expected_keys)
    header_rows = rows[max(start - 3, 0) if format.columns else header_index : start]
    labels = [_clean_header_row(row, is_space_separated) for row in header_rows]
    if format.columns:  # a replaced header may still state units and a time zone
        labels = [format.column_names, *(row for row in labels if len(row) == len(format.column_names))]
    column_count, labels_by_column = len(labels[0]), list(zip_longest(*labels, fillvalue=""))
    check_size(name, max(max_width, column_count) * len(rows), "cells")

    cells = np.full((len(rows), max(max_width, column_count)), "", dtype=object)
    cells[np.arange(cells.shape[1]) < widths[:, None]] = np.fromiter(chain.from_iterable(rows), object, widths.sum())
    is_data = np.arange(len(rows)) >= start
    is_data[_find_annotation_rows(rows, start, header_rows, column_count)] = False
    skipped = numbers[~is_data & (np.arange(len(rows)) != header_index)].tolist()
    cells, widths, numbers = cells[is_data], widths[is_data], numbers[is_data]
    if not len(cells):
        raise SaltoError(f"{name} has no rows of data. Add them under the header, or set {format_option('separator')}.")

    requires_full_rows = is_space_separated or bool(format.columns and widths.max() < column_count)
    is_malformed = (widths != column_count) & requires_full_rows
    for extra_column in cells[:, column_count:].T:
        is_malformed |= np.array([bool(cell.strip()) for cell in extra_column])
    if is_malformed.any():
        counts = f"{format_count(widths[is_malformed][0], 'cell')} for {format_count(column_count, 'column')}"
        raise SaltoError(
            f"{name}, row {numbers[is_malformed][0]}: {counts}. Write NaN for missing values and quote cells that "
            f"hold the separator, or set {format_option('separator')} or {format_option('columns')}."
        )

    # A units row may be the only one that names a column. Empty columns without a name are spreadsheet margins.
    headings = [next(filter(None, texts), "") for texts in labels_by_column[:column_count]]
    indices = [i for i, heading in enumerate(headings) if heading or "".join(cells[:, i]).strip()]
    notes = []
    if skipped:
        listing = ", ".join(map(str, skipped[:10])) + ", ..." * (len(skipped) > 10)
        count = format_count(len(skipped), "row")
        notes.append(f"{name}: skipped {count} of titles, units, comments or totals ({listing}).")
    if indices and len(short := numbers[widths <= indices[-1]]):
        notes.append(f"{name}: {format_count(len(short), 'row')} ended early (the first is row {short[0]}).")
    headings = [headings[i] or f"column {i + 1}" for i in indices]
    columns = [pd.Series(cells[:, i], dtype=object, copy=False) for i in indices]
    origins = [f"{name}, row {number}" for number in numbers.tolist()]
    units = dict(enumerate(" ".join(labels_by_column[i][1:]) for i in indices))
    return Table(name, headings, columns, origins, format, notes, units, is_text=True)
