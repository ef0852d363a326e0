"""Excel workbooks, read as the cells of their CSV export."""

import datetime
import io
import zipfile
from typing import Any

from salto.errors import SaltoError, format_option
from salto.io.format import Format
from salto.io.reading.header import Row, extract_table, score_header
from salto.io.reading.messages import check_size, format_list, quote_text
from salto.io.reading.table import Table


def _format_cell(cell: object, decimal: str) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal)
    if isinstance(cell, datetime.datetime):  # a date has no time of day, so that the next column can supply one
        return cell.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(cell, datetime.timedelta):
        minutes, seconds = divmod(abs(cell.total_seconds()), 60)
        return f"{'-' * (cell.days < 0)}{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
    return "" if cell is None else str(cell)


def _read_rows(name: str, sheet: Any, format: Format, max_row: int | None = None) -> dict[int, Row]:
    sheet.reset_dimensions()  # some writers state them wrongly
    rows, width = {}, 0
    for number, row in enumerate(sheet.iter_rows(max_row=max_row, values_only=True), start=1):
        width = max(width, len(row))  # a workbook does not store the empty cells that end a row
        cells = tuple(_format_cell(cell, format.decimal or ".") for cell in row) + ("",) * (width - len(row))
        if "".join(cells).strip():
            rows[number] = cells
        check_size(name, number, "rows")
        check_size(name, len(rows) * width, "cells")
    return rows


def read_workbook(name: str, content: bytes, format: Format, kind: str, expected_keys: set[str]) -> Table:
    """Read the sheet `format.sheet`, or else the one called `kind`, or else the only one with a matching header."""
    import openpyxl

    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        check_size(name, sum(member.file_size for member in archive.infolist()), "bytes")
    sheets = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True).worksheets
    title = str(format.sheet or kind).strip().casefold()
    matches = [sheet for sheet in sheets if sheet.title.strip().casefold() == title]
    if not matches and format.sheet is None:
        previews = {sheet: rows.values() for sheet in sheets if (rows := _read_rows(name, sheet, format, 100))}
        matches = [sheet for sheet in previews if any(score_header(row, expected_keys) > 1 for row in previews[sheet])]
        matches = matches or list(previews) or sheets[:1]
    if len(matches) != 1:
        hint = f"Choose the {kind} with {format_option('sheet')}, or call their sheet {kind}"
        raise SaltoError(f"{name} has the sheets {format_list(sheet.title for sheet in sheets)}. {hint}.")
    name = f"{name}, sheet {quote_text(matches[0].title)}"
    return extract_table(name, _read_rows(name, matches[0], format), format, expected_keys)
