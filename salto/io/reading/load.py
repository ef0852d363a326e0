"""Conversion of any input to a `Table`. A file's type is detected from its content, never from its name."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from salto.errors import SaltoError
from salto.io.format import Format
from salto.io.reading.messages import LIMITS, check_size
from salto.io.reading.openfoam import PROBE_LINE, read_probes
from salto.io.reading.table import ALIASES, Table, normalize_heading
from salto.io.reading.text import decode_text, read_text
from salto.io.reading.workbook import read_workbook

type TableLike = str | os.PathLike[str] | pd.DataFrame | Mapping[str, Any] | ArrayLike
type ArrayColumns = Callable[[int], Sequence[str]]  # the column names of a plain array, given its width

_UNSUPPORTED_SIGNATURES = {
    b"\xd0\xcf\x11\xe0": "an old or encrypted Excel workbook. Save it as .xlsx or CSV",
    b"\x1f\x8b": "compressed. Decompress it first",
    b"CDF\x05": "a CDF-5 file. Convert it to NetCDF-4, for instance with nccopy -k nc4",
}


def _read_bytes(name: str) -> bytes:
    try:
        path = Path(name).expanduser()
        check_size(name, path.stat().st_size, "bytes")
        with path.open("rb") as file:
            content = file.read(LIMITS["bytes"] + 1)  # a pipe has no size
        check_size(name, len(content), "bytes")
        return content
    except (OSError, ValueError, RuntimeError) as error:
        raise SaltoError(f"Cannot open {name}: {getattr(error, 'strerror', None) or error}. Check the path.") from None


def _load_file(name: str, format: Format, kind: str, expected_keys: set[str]) -> Table:
    content = _read_bytes(name)
    for signature, description in _UNSUPPORTED_SIGNATURES.items():
        if content.startswith(signature):
            raise SaltoError(f"{name} is {description}.")
    is_workbook = content.startswith(b"PK\x03\x04")
    if not is_workbook and not content.startswith((b"CDF\x01", b"CDF\x02", b"\x89HDF")):
        text = decode_text(name, content, format)
        is_probe_file = PROBE_LINE.search(text, 0, 2000)
        return read_probes(name, text, format) if is_probe_file else read_text(name, text, format, expected_keys)
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and conventions, which do not change the data
            if is_workbook:
                return read_workbook(name, content, format, kind, expected_keys)
            from salto.io.reading.netcdf import read_netcdf  # xarray is slow to import

            return read_netcdf(name, content, format, kind)
    except SaltoError:
        raise
    except Exception as error:  # a damaged file can fail anywhere in the zip, XML, HDF and NetCDF libraries
        description = "Excel workbook" if is_workbook else "CF time series"
        raise SaltoError(f"{name} is not a readable {description} ({error}). Save it again, or as CSV.") from None


def _convert_to_frame(source: Any) -> pd.DataFrame:
    if isinstance(source, Mapping):
        columns = {name: column if isinstance(column, list) else np.asarray(column) for name, column in source.items()}
        return pd.DataFrame(columns, index=None if any(map(np.ndim, columns.values())) else [0])
    if isinstance(source, list) and source and isinstance(source[0], Mapping):
        return pd.DataFrame(source)
    array = source if isinstance(source, np.ma.MaskedArray) else np.asarray(source)
    if array.dtype.names:
        return pd.DataFrame({name: pd.Series(array[name].ravel()) for name in array.dtype.names})
    return pd.DataFrame(array.reshape(1, -1) if array.ndim == 1 else array)


def load_table(
    source: TableLike, format: Format, kind: str, names: Iterable[str], array_columns: ArrayColumns, suffix: str = ""
) -> Table:
    """Load a table of `kind` (sensors, sources or readings), whose header may hold any of `names`."""
    if isinstance(source, str | os.PathLike):
        names = [*names, "latitude", "longitude", *(("time", "date", "datetime") if kind != "sources" else ())]
        headings = [*names, *(alias for name in names for alias in ALIASES.get(name, ())), *format.renamed.values()]
        return _load_file(os.fsdecode(source), format, kind, set(map(normalize_heading, headings)) - {""})
    name = ("data frame" if isinstance(source, pd.DataFrame | Mapping) else "array") + suffix
    try:
        frame = source if isinstance(source, pd.DataFrame) else _convert_to_frame(source)
    except (TypeError, ValueError, RuntimeError) as error:
        hint = "Give a path, a data frame or a 2-D array"
        raise SaltoError(f"Cannot read the {type(source).__name__} as a table ({error}). {hint}.") from None
    if frame.empty:
        raise SaltoError(f"The {name} is empty. Give at least one row.")
    check_size(name, len(frame), "rows")
    headings, columns = list(map(str, frame.columns)), [column for _, column in frame.items()]
    if "origin" in frame and isinstance(frame.attrs.get("notes"), list):  # a reader returned it
        origins = columns.pop(headings.index("origin")).astype(str).tolist()
        headings.remove("origin")
        return Table(name, headings, columns, origins, Format(field=format.field), attrs=frame.attrs)

    if frame.columns.equals(pd.RangeIndex(len(columns))):
        headings = format.column_names or list(array_columns(len(columns)))
        if len(headings) != len(columns):
            raise SaltoError(f"The {name} has {len(columns)} columns. Give it {len(headings)}: {', '.join(headings)}.")
    for index in map(frame.index.get_level_values, range(frame.index.nlevels)):
        if (heading := str(index.name or ("time" if index.dtype.kind in "mM" else ""))) not in ("", *headings):
            headings.append(heading)
            columns.append(index.to_series())
    rows = frame.index if frame.index.dtype.kind in "iu" and frame.index.is_unique else range(len(frame))
    return Table(name, headings, columns, [f"{name}, row {row}" for row in rows], format)
