"""Columns from any kind of input: lookup by heading, and conversion to names and numbers."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from salto.errors import SaltoError, format_option
from salto.io.cells import unescape_text
from salto.io.format import Format
from salto.io.reading.messages import format_list, format_rename, quote_text
from salto.io.reading.numbers import MISSING_WORDS, PLAIN_NUMBER, find_decimal_marks, is_numeric, parse_numbers

AXES = ("x", "y", "z")
END_AXES = ("x_end", "y_end", "z_end")
AVERAGE_NAMES = (*END_AXES, "t_start")  # optional columns, whose empty cells mean a point reading
ALIASES = {
    "sensor": ("sensor_id", "sensor_name", "station", "station_id", "station_name", "gauge", "probe"),
    "case": ("case_id",),
    "quality": ("flag", "qc", "qc_flag", "quality_flag"),
    "latitude": ("lat",),
    "longitude": ("lon", "long", "lng"),
    "latitude_end": ("lat_end",),
    "longitude_end": ("lon_end", "long_end", "lng_end"),
    "datetime": ("timestamp", "time_stamp", "date_time", "date/time"),
    "year": ("yyyy", "yy", "yr"),
    "month": ("mo", "mon"),
    "day": ("dd", "dy"),
    "hour": ("hh", "hr", "hours"),
    "minute": ("min", "mn", "mi", "minutes"),
    "second": ("ss", "sec", "seconds"),
}
DEGREE_UNIT = re.compile(r"[°º℃℉]|(?i:deg|celsius|fahrenheit|kelvin|temperature|latitude|longitude)|\bo?[CFK]\b")
BAD_FLAG = re.compile(r"(?i)(?!\s*not?[_ ]).*(bad|fail|invalid|missing|erroneous|reject|nonfunctional|out.*range)")
_UNIT_SUFFIX = re.compile(r"(?<=.)(\([^()]*\)|\[[^\[\]]*\])$")


def normalize_heading(heading: str) -> str:
    """Remove the letter case, unit and spacing: `Half width (m)` becomes `half_width`."""
    key = _UNIT_SUFFIX.sub("", unescape_text(heading.strip()).lstrip("#")).casefold()
    return "_".join(re.split(r"[\s_-]+", key.strip())) if key[:1].isalpha() else key.strip()


@dataclass
class Table:
    """Columns are addressed by index, because headings may repeat."""

    name: str
    headings: list[str]
    columns: list["pd.Series[Any]"]
    origins: list[str]  # the location of each row in the input
    format: Format
    notes: list[str] = field(default_factory=list)
    units: dict[int, str] = field(default_factory=dict)  # the header rows' text for each column
    is_text: bool = False  # cells are strings from a file, so they may be padded or escaped
    time_zone: str = ""  # from the file's metadata
    zone_labels: list[str] = field(default_factory=list)  # those of t, which t_start inherits
    probe_field: str = ""  # the field that names an OpenFOAM file
    attrs: dict[Any, Any] = field(default_factory=dict)  # those of a frame that a reader returned
    used_indices: set[int] = field(default_factory=set)

    @cached_property
    def _indices_by_key(self) -> dict[str, list[int]]:
        indices, key = defaultdict(list), ""
        for index, heading in enumerate(self.headings):
            follows_hour, key = key in ("hour", *ALIASES["hour"]), normalize_heading(heading)
            indices[key].append(index)
            if key == "mm":
                indices["minute" if follows_hour else "month"].append(index)
        return indices

    @cached_property
    def start_time_index(self) -> int | None:
        return self.find_column("t_start")

    def drop_absent_renames(self, names: Collection[str]) -> set[str]:
        """Drop and return the renames among `names` that describe another table, as their headings are absent."""
        renamed, headings = self.format.renamed, set(map(unescape_text, self.headings))
        absent = {name for name in renamed if name in names and renamed[name] not in headings}
        self.format = replace(self.format, rename={name: renamed[name] for name in renamed if name not in absent})
        return absent

    def match_columns(self, name: str) -> list[int]:
        """Return the unread columns that may be `name`. An exact heading takes precedence over an alias."""
        heading = self.format.renamed.get(name)
        keys = map(normalize_heading, [heading] if heading else [name, *ALIASES.get(name, ())])
        indices = sorted({index for key in keys for index in self._indices_by_key.get(key, ())} - self.used_indices)
        if heading:
            if exact := [index for index in indices if unescape_text(self.headings[index]) == heading]:
                return exact
            raise self.build_missing_error(heading, f"Give the exact heading in {format_rename(name)}")
        if name in ("t", "x", "y", "x_end", "y_end"):
            indices = [index for index in indices if not DEGREE_UNIT.search(self.get_annotation(index))]
        return [index for index in indices if unescape_text(self.headings[index]).split(" (")[0] == name] or indices

    def find_column(self, name: str) -> int | None:
        if len(indices := self.match_columns(name)) > 1:
            raise self.build_ambiguity_error(name, indices)
        return indices[0] if indices else None

    def find_columns(self, *names: str) -> list[int]:
        """Find the columns `names` in order, up to the first that is absent."""
        return [] if not names or (i := self.find_column(names[0])) is None else [i, *self.find_columns(*names[1:])]

    def build_ambiguity_error(self, name: str, indices: list[int]) -> SaltoError:
        headings = format_list(self.headings[index] for index in indices)
        hint = f"Choose one with {format_rename(name)}, or name them all with {format_option('columns')}"
        return SaltoError(f"{self.name}: the columns {headings} could each be {quote_text(name)}. {hint}.")

    def build_missing_error(self, name: str, hint: str = "") -> SaltoError:
        key = {"x": "longitude", "y": "latitude"}.get(name, name) if self.format.is_georeferenced else name
        hint = hint or f"Add it, or name the column that holds it with {format_rename(key)}"
        if name in ("x", "y") and not self.format.is_georeferenced:
            hint += f". For latitude and longitude, set {format_option('geographic_origin')} or {format_option('crs')}"
        if self.is_text and any(map(is_numeric, self.headings)):
            hint += f". If the file has no header, name its columns with {format_option('columns')}"
        return SaltoError(f"{self.name}: no column {quote_text(name)} among {format_list(self.headings)}. {hint}.")

    def locate_cell(self, index: int, row: int | None = None) -> str:
        return f"{self.name if row is None else self.origins[row]}, column {quote_text(self.headings[index])}"

    def build_notes(self, summary: str) -> list[str]:
        unused = [heading for index, heading in enumerate(self.headings) if index not in self.used_indices]
        notes = [f"{self.name}: left out the column{'s' * (len(unused) > 1)} {format_list(unused)}."] if unused else []
        return [*(self.attrs.get("notes") or [f"{self.name}: read {summary}.", *notes]), *self.notes]

    def get_annotation(self, index: int) -> str:
        return f"{self.headings[index]} {self.units.get(index, '')}"

    def get_first_cell(self, index: int) -> str:
        cells = (str(cell).strip() for cell in self.columns[index])
        return next((cell for cell in cells if cell.casefold() not in MISSING_WORDS), "")

    def get_cells(self, index: int) -> list[str]:
        column = self.columns[index]
        if self.is_text:
            return column.tolist()
        cells = column.astype(object).where(column.notna(), "").tolist()
        return [cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell) for cell in cells]

    @cached_property
    def _decimal_marks(self) -> str:
        indices = [index for index, column in enumerate(self.columns) if column.dtype.kind == "O"]
        return find_decimal_marks("\n".join("\n".join(self.get_cells(index)) for index in indices))

    def read_names(self, name: str, default: str | None = None) -> NDArray[np.object_] | None:
        """Read the column `name` as text, with None for empty cells. `default` replaces an absent or empty column."""
        index = self.find_column(name)
        codes, cells = pd.factorize(np.fromiter([] if index is None else self.get_cells(index), object))
        names = [(unescape_text(cell.strip()) if self.is_text else cell) or None for cell in cells]
        if index is None or not any(names):
            return np.full(len(self.origins), default, dtype=object) if default else None
        self.used_indices.add(index)
        if len(spellings := set(filter(None, names))) > len({text.casefold() for text in spellings}):
            self.notes.append(f"{self.name}: some {name} names differ only in letter case.")
        return np.array(names, dtype=object)[codes]

    def read_numbers(self, index: int, codes: Collection[str] = ()) -> NDArray[np.float64]:
        """Read a column of finite numbers, with NaN for missing values and for `codes`."""
        self.used_indices.add(index)
        column, locate = self.columns[index], partial(self.locate_cell, index)
        if column.dtype.kind in "fiu":
            numbers = column.to_numpy(dtype=np.float64, na_value=np.nan)
        else:
            cells, words = self.get_cells(index), MISSING_WORDS.union(codes)
            numbers = parse_numbers(cells, self.format.decimal, words, lambda: self._decimal_marks, locate)
        if numeric_codes := [code.replace(",", ".") for code in codes if PLAIN_NUMBER.fullmatch(code)]:
            dtype = np.float32 if column.dtype == np.float32 else np.float64
            numbers = np.where(np.isin(numbers, np.array(numeric_codes, dtype=dtype)), np.nan, numbers)
        if (is_infinite := np.isinf(numbers)).any():
            raise SaltoError(f"{locate(int(is_infinite.argmax()))}: the number is infinite. Correct it.")
        return numbers

    def read_columns(self, names: Collection[str], codes: Collection[str] = ()) -> dict[str, NDArray[np.float64]]:
        """Read those of the numeric columns `names` that the table has."""
        return {name: self.read_numbers(i, codes) for name in names if (i := self.find_column(name)) is not None}
