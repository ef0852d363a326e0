"""Options for reading users' tables. Light to import, because the command line is built from them."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from salto.errors import build_option_error

_SEPARATOR_NAMES = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "space": " "}
_DECIMAL_NAMES = {"point": ".", "comma": ","}


def _define_option(metavar: str, help: str, default: tuple[()] | None = None) -> Any:
    return dataclasses.field(default=default, metadata={"help": help, "metavar": metavar})


@dataclasses.dataclass(frozen=True)
class Format:
    """The properties of an input file that the file does not state. Each keyword is also a command-line option.

    Args:
        encoding: The text encoding, such as `cp1252` or `utf-16`. The default is UTF-8.
        separator: The cell separator: `comma`, `semicolon`, `tab`, `space` or one character. The default is to
            detect it.
        decimal: The decimal mark, `point` or `comma`. It is needed if no other cell disambiguates `1,234`.
        columns: The column names of a file without a header, as a sequence or as `"t,value"`.
        rename: The exact heading to read under each name, as `NAME=COLUMN` items or as `{NAME: COLUMN}`.
        missing: The codes that mark a missing value, anomaly or sigma, such as `-999` or `"ERR"`.
        origin: The calendar time (`2024-03-01T12:00+01:00`) or clock time (`12:00:00`) of t = 0.
        time_unit: The duration of one unit of t: `us`, `ms`, `s`, `min`, `h`, `d`, or a multiple such as `0.25s`.
        date_format: The `strptime` pattern of times that are not ISO 8601, such as `%d/%m/%Y %H:%M`.
        sheet: The name of the worksheet to read from a workbook.
        field: The measured field, for a file without a `field` column.
        holds: Whether the readings are each a `value` (the default) or an `anomaly`.
        time_zone: The zone of an `origin` or of times that state none, or an ambiguous one such as `IST`: an offset
            (`+05:30`) or an IANA name (`Europe/Berlin`).
        geographic_origin: The WGS 84 latitude and longitude of x = y = 0 in degrees, as a pair or as `"LAT,LON"`.
            Without `crs`, x is metres east of that point and y is metres north of it.
        crs: The projected coordinate reference system of x and y, such as `EPSG:32613`, in any form that pyproj
            accepts. With `geographic_origin`, x and y are offsets from that point along the axes of this system.
    """

    encoding: str | None = _define_option("NAME", "text encoding, such as cp1252 or utf-16 (default: UTF-8)")
    separator: str | None = _define_option("CHAR", "cell separator: comma, semicolon, tab, space or any character")
    decimal: str | None = _define_option("MARK", "decimal mark: point or comma")
    columns: str | Sequence[str] | None = _define_option("NAMES", "columns of a file without a header, such as t,value")
    rename: str | Sequence[str] | Mapping[str, str] = _define_option(
        "NAME=COLUMN", "read the column with exactly this heading under another name, such as t=Elapsed", ()
    )
    missing: str | float | Sequence[str | float] = _define_option(
        "CODE", "a code that marks a missing reading, such as -999", ()
    )
    origin: str | None = _define_option("TIME", "the calendar or clock time of t = 0, such as 2024-03-01T12:00")
    time_unit: str | None = _define_option("UNIT", "the duration of one unit of t, such as s, min, h, d or 0.25s")
    date_format: str | None = _define_option("FORMAT", "strptime pattern of times that are not ISO 8601")
    sheet: str | None = _define_option("NAME", "the sheet to read from a workbook")
    field: str | None = _define_option("NAME", "the field that was measured, for a file without a field column")
    holds: str | None = _define_option("KIND", "what the readings are: value (default) or anomaly")
    time_zone: str | None = _define_option("ZONE", "zone of times that state none, such as +05:30 or Europe/Berlin")
    geographic_origin: str | tuple[float, float] | None = _define_option(
        "LAT,LON", "latitude and longitude of x = y = 0, for positions in degrees; x is metres east, y metres north"
    )
    crs: str | None = _define_option("CRS", "projected system of x and y, such as EPSG:32613, for positions in degrees")

    def __post_init__(self) -> None:
        def set_field(name: str, value: object) -> None:
            object.__setattr__(self, name, value)

        for name in ("rename", "missing"):
            items = getattr(self, name)
            if isinstance(items, Mapping):
                items = [f"{new_name}={heading}" for new_name, heading in items.items()]
            set_field(name, tuple(map(str, [items] if isinstance(items, str | int | float) else items or ())))
        for name in ("columns", "geographic_origin"):
            if not isinstance(items := getattr(self, name), str | None):
                set_field(name, ",".join(map(str, items)))
        set_field("separator", _SEPARATOR_NAMES.get(self.separator or "", self.separator))
        set_field("decimal", _DECIMAL_NAMES.get(self.decimal or "", self.decimal))

        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise build_option_error("separator", self.separator, "give comma, semicolon, tab, space or one character.")
        if self.decimal not in (None, ".", ","):
            raise build_option_error("decimal", self.decimal, "give point or comma.")
        if self.holds not in (None, "value", "anomaly"):
            raise build_option_error("holds", self.holds, "give value or anomaly.")
        for item in self.rename:
            if not all(part.strip() for part in item.partition("=")):
                raise build_option_error("rename", item, "write NAME=COLUMN, such as t=Elapsed.")
        if self.is_georeferenced:
            from salto.io.geography import build_projection

            build_projection(self)  # Fail before any work, also if only the results are converted.

    @property
    def column_names(self) -> list[str]:
        """`columns` as a list."""
        return [name.strip() for name in str(self.columns).split(",")] if self.columns else []

    @property
    def missing_codes(self) -> list[str]:
        """`missing` as a list, in lower case."""
        codes = self.missing if isinstance(self.missing, tuple) else ()
        return [str(code).strip().casefold() for code in codes]

    @property
    def renamed(self) -> dict[str, str]:
        """The heading for each name in `rename`."""
        return {name.strip(): heading.strip() for name, _, heading in (item.partition("=") for item in self.rename)}

    @property
    def is_georeferenced(self) -> bool:
        """Whether x and y can be converted to and from latitude and longitude."""
        return self.geographic_origin is not None or self.crs is not None
