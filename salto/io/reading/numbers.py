"""Numbers in text: either decimal mark, thousands separators, and words for missing values."""

import contextlib
import re
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from salto.errors import SaltoError, format_option
from salto.io.reading.messages import quote_text

MISSING_WORDS = {"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "none", "missing", "-", "--", "–", "—"}
PLAIN_NUMBER = re.compile(r"[-+]?((\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|inf|infinity|nan)")

CENSORING_SIGN = re.compile(r"\s*(=?[<>]|[≤≥⩽⩾＜＞])=?\s*")

_LIMIT = re.compile(rf"{CENSORING_SIGN.pattern}[-+−]?[.,]?\d[\d.,]*([eE][-+]?\d+)?\s*")
_OTHER_MARK = {".": ",", ",": "."}
_AMBIGUOUS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")  # a fraction, or a thousand times as much
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([., '’])\d{3}(\1\d{3})*((?!\1)[.,]\d*)?")
_UNAMBIGUOUS = {
    mark: re.compile(rf"^ *(?!{_AMBIGUOUS.pattern} *$)[-+−]?[\d{other}]*[{mark}]\d+([eE][-+]?\d+)? *$", re.MULTILINE)
    for mark, other in _OTHER_MARK.items()
}
_TO_ASCII = str.maketrans({"−": "-", "–": "-", "\xa0": " ", "\u202f": " ", "\u2009": " ", "d": "e"})  # Fortran's 1d0
_NUMERIC_PREFIX = re.compile(r"\s*(?!1/[^\W\d])[-+−]?[.,]?\d")


def is_numeric(cell: str) -> bool:
    """Return whether `cell` starts like a number or a date, or is a limit such as <0.02. The unit 1/s does not."""
    return (_NUMERIC_PREFIX.match(cell) or _LIMIT.fullmatch(cell)) is not None


def find_decimal_marks(text: str) -> str:
    """Return the marks that some line of `text` can only be using as its decimal mark."""
    return "".join(mark for mark, pattern in _UNAMBIGUOUS.items() if mark in text and pattern.search(text))


def _parse_number(cell: str, mark: str | None, is_mark_explicit: bool) -> float:
    text = cell.translate(_TO_ASCII)
    if _AMBIGUOUS.fullmatch(text) and not is_mark_explicit and (mark is None or mark not in text):
        raise ValueError(f"may hold a decimal mark or a thousands mark. Set {format_option('decimal')} point or comma")
    if (grouped := _GROUPED.fullmatch(text)) and grouped[1] != mark:
        text = text.replace(grouped[1], "")
    if not PLAIN_NUMBER.fullmatch(text):
        raise ValueError(f"is not a number. Correct it or, if it marks a missing value, set {format_option('missing')}")
    if is_mark_explicit and mark and _OTHER_MARK[mark] in text:
        raise ValueError(f"does not have the decimal mark {mark!r}. Correct it, or change {format_option('decimal')}")
    return float(text.replace(",", "."))


def parse_numbers(
    cells: list[str], decimal: str | None, missing: set[str], get_marks: Callable[[], str], locate: Callable[[int], str]
) -> NDArray[np.float64]:
    """Parse a column. Without `decimal`, its other cells disambiguate `1,234`, or else the table's `get_marks`."""
    text, mark = "\n".join(cells), decimal
    if mark is None and ("." in text or "," in text):
        marks = find_decimal_marks(text) or get_marks() or "."
        mark = marks if len(marks) == 1 else None
    if "_" not in text and not any(other in text for other in _OTHER_MARK if other != mark):
        with contextlib.suppress(ValueError):
            is_plain = mark != "," and "\n\n" not in f"\n{text}\n"
            return np.array(cells if is_plain else [cell.replace(",", ".") or "nan" for cell in cells], np.float64)

    numbers: dict[str, float] = {}
    for cell in dict.fromkeys(cells):
        word = cell.strip().casefold()
        try:
            numbers[cell] = np.nan if word in missing else _parse_number(word, mark, decimal is not None)
        except ValueError as error:
            raise SaltoError(f"{locate(cells.index(cell))}: {quote_text(cell.strip())} {error}.") from None
    return np.array([numbers[cell] for cell in cells], dtype=np.float64)
