"""Censored readings: a limit with a sign such as `<`, in the number's cell or in a column of its own."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from salto.errors import SaltoError, format_option
from salto.io.reading.messages import format_list, quote_text
from salto.io.reading.numbers import CENSORING_SIGN, MISSING_WORDS, is_numeric
from salto.io.reading.table import Table

CENSORED = "censored"  # the column of a frame of readings that has "<", ">" or ""
_NO_LIMIT = re.compile(r"n[./]?d\.?|b[dq]l|blo?[dq]|lo[dq]|non[- ]?detect|not detected")


def _get_side(sign: str) -> str:
    return "<" if set(sign) & set("<≤⩽＜") else ">"


def read_censored_numbers(
    table: Table, index: int, codes: Collection[str]
) -> tuple[NDArray[np.float64], NDArray[np.object_]]:
    """Read a column of readings and limits, and each cell's side: "<", ">" or ""."""
    sides = np.full(len(table.origins), "", dtype=object)
    if table.columns[index].dtype.kind in "fiu":
        return table.read_numbers(index, codes), sides
    cells, missing, limits = table.get_cells(index), MISSING_WORDS.union(codes), dict[str, tuple[str, str]]()
    for cell in dict.fromkeys(cells):
        if cell[:1].isdigit() or (word := cell.strip().casefold()) in missing:
            continue
        if (sign := CENSORING_SIGN.match(cell)) and is_numeric(cell[sign.end() :]):
            limits[cell] = _get_side(sign[0]), cell[sign.end() :]
        elif sign or _NO_LIMIT.fullmatch(word):
            raise SaltoError(
                f"{table.locate_cell(index, cells.index(cell))}: {quote_text(cell.strip())} does not give its limit. "
                f"Write it as in <0.02 or, to leave such readings out, set {format_option('missing')}."
            )
    if limits:
        sides[:], numbers = zip(*(limits.get(cell, ("", cell)) for cell in cells), strict=True)
        table.columns[index] = pd.Series(numbers, dtype=object)
    return table.read_numbers(index, codes), sides


def find_sign_columns(table: Table) -> dict[int, NDArray[np.object_]]:
    """The sides in each unread column that has a cell with only a sign, such as a laboratory's qualifiers."""
    found = {}
    for index, column in enumerate(table.columns):
        if index not in table.used_indices and column.dtype.kind == "O":
            cells = table.get_cells(index)
            if sides := {cell: _get_side(cell) for cell in set(cells) if CENSORING_SIGN.fullmatch(cell)}:
                found[index] = np.array([sides.get(cell, "") for cell in cells], dtype=object)
    return found


def apply_sign_column(table: Table, sides: NDArray[np.object_], *, has_one_series: bool) -> NDArray[np.object_]:
    """Add the signs of a separate column to `sides`. With several series or such columns, they are ambiguous."""
    if not (columns := find_sign_columns(table)):
        return sides
    headings = format_list(table.headings[index] for index in columns)
    if len(columns) > 1 or not has_one_series:
        raise SaltoError(
            f"{table.name}: cannot tell which readings the signs < or > in {headings} belong to. "
            "Write each sign before its number, as in <0.02, and remove the columns of signs."
        )
    ((index, signs),) = columns.items()
    table.used_indices.add(index)
    table.notes += (
        [] if table.headings[index] == CENSORED else [f"{table.name}: took the signs < and > from {headings}."]
    )
    return np.where(sides == "", signs, sides)
