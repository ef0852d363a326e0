"""Delimited text files."""

import csv
import io
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from salto.errors import SaltoError, build_option_error, format_option
from salto.io.format import Format
from salto.io.reading.header import HEADER_SEARCH_ROWS, Row, extract_table, score_header
from salto.io.reading.messages import check_size
from salto.io.reading.numbers import is_numeric
from salto.io.reading.table import Table

_SEPARATORS = ";\t|, "  # the later ones also occur inside cells
_SENTINEL = ["\0"]  # a last line that no file can hold


def decode_text(name: str, content: bytes, format: Format) -> str:
    hint = f"Set {format_option('encoding')} (such as cp1252 or utf-16), or save it as UTF-8 CSV."
    try:
        text = content.decode(format.encoding or "utf-8-sig")
    except LookupError:
        raise build_option_error("encoding", format.encoding, "unknown encoding. Try cp1252 or utf-16.") from None
    except ValueError:
        raise SaltoError(f"{name} is not {format.encoding or 'UTF-8'} text. {hint}") from None
    if "\0" in text:
        raise SaltoError(f"{name} is not {format.encoding or 'UTF-8'} text: it holds zero bytes. {hint}")
    check_size(name, max(text.count("\n"), text.count("\r")), "rows")
    return text.replace("\ufeff", "").removesuffix("\x1a")  # concatenated files have a byte-order mark each


def _create_reader(lines: Iterable[str], separator: str) -> Any:
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _detect_separator(text: str, expected_keys: set[str]) -> str:
    """Return the separator that reveals the most headings, or else splits off numbers in most rows."""
    lines = list(islice(filter(str.strip, io.StringIO(text[:2_000_000], newline="")), HEADER_SEARCH_ROWS))
    row_counts, scores = {}, {}
    for separator in _SEPARATORS:
        rows = [row for line in lines for row in _create_reader([line[:100_000]], separator) if len(row) > 1]
        row_counts[separator] = sum(any(map(is_numeric, row)) and row[0][:1] != "#" for row in rows)
        scores[separator] = max((score_header(row, expected_keys) for row in rows), default=0)
    most = max(row_counts.values())
    # Two headings are better evidence than any number of titles with dates in them.
    scores = {key: score if score > 1 and row_counts[key] >= min(most, 1) else 0 for key, score in scores.items()}
    return max(_SEPARATORS, key=lambda separator: (scores[separator], 2 * row_counts[separator] > most))


def read_text(name: str, text: str, format: Format, expected_keys: set[str]) -> Table:
    separator = format.separator or _detect_separator(text, expected_keys)
    check_size(name, text.count(separator) if separator != " " else 0, "cells")
    reader = _create_reader(chain(io.StringIO(text, newline=""), _SENTINEL), separator)
    rows: dict[int, Row] = {}
    number = 1
    with suppress(csv.Error):
        for row in reader:
            if row == _SENTINEL:
                return extract_table(name, rows, format, expected_keys, is_space_separated=separator == " ")
            if "".join(row).strip():
                rows[number] = tuple(row)
            number = reader.line_num + 1
        number = max(rows)  # an unclosed quote consumed the sentinel
    raise SaltoError(f"{name}, row {number}: a cell never ends. Close its quote, or set {format_option('separator')}.")
