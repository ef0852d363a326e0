"""The files of OpenFOAM's `probes` function object, whose header gives the positions."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from salto.errors import SaltoError, format_option
from salto.io.format import Format
from salto.io.reading.messages import check_size, format_count, format_list, format_rename
from salto.io.reading.table import AXES, Table

PROBE_LINE = re.compile(r"(?im)^# *Probe +(\S+) +\(" + r" *([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)(?=[ )])" * 3)
_COLUMNS_LINE = re.compile(r"^#[ \t]*(?:Time|Probe)((?:[ \t]+\d+)+)[ \t]*$", re.MULTILINE)
_NOT_FOUND_THRESHOLD = -1e36  # outside the mesh, a probe reads -1e37 in single precision and -1e300 in double


def read_probes(name: str, text: str, format: Format) -> Table:
    """Read a long table. The components of a vector in the file `U` are the fields `Ux`, `Uy` and `Uz`."""
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    header = "\n".join(line for line in lines if line.startswith("#"))
    declared = set(PROBE_LINE.findall(header))  # a restarted run repeats its header
    probes = {probe[0]: probe for probe in PROBE_LINE.findall(header)}
    labels, *other_labels = {tuple(line.split()) for line in _COLUMNS_LINE.findall(header)} or {tuple(probes)}
    if len(probes) < len(declared) or other_labels or not labels or not probes.keys() >= set(labels):
        raise SaltoError(f"{name}: the header must give each probe one position. Split the file where it changes.")
    numbers = [number for number, line in enumerate(lines, start=1) if line.lstrip()[:1] not in ("", "#")]
    if not numbers:
        raise SaltoError(f"{name} has no rows of data. Give the file of a run that has written some.")
    components = AXES if "(" in lines[numbers[0] - 1] else ("",)
    check_size(name, len(numbers) * len(labels) * len(components), "readings")
    data = np.empty((len(numbers), 1 + len(components) * len(labels)))
    for index, number in enumerate(numbers):
        cells = lines[number - 1].replace("(", " ").replace(")", " ").split()
        try:
            data[index] = np.array(cells, dtype=np.float64).reshape(data.shape[1])
        except ValueError:
            expected = f"a time and a scalar or a vector for each of {format_count(len(labels), 'probe')}"
            raise SaltoError(f"{name}, row {number}: expected {expected}. Correct or remove the row.") from None
    values = data[:, 1:].reshape(len(data), len(labels), -1).transpose(2, 1, 0)
    stem = re.sub(r"(?i)\.(txt|dat|csv|out|log|xy)$", "", Path(name).name)  # any other suffix is a phase: U.air
    new_names = {old_name: new_name for new_name, old_name in format.renamed.items()}
    fields = [new_names.get(stem + component, stem + component) for component in components]
    if len(fields) > 1 and format.field:
        if format.field not in fields:
            hint = f"Give one as {format_option('field')}, or add {format_rename(format.field, 'FIELD')}"
            raise SaltoError(f"{name} holds the fields {format_list(fields)}. {hint}.")
        values, fields = values[[fields.index(format.field)]], [format.field]

    component, probe, row = np.indices(values.shape).reshape(3, -1)
    positions = np.array([probes[label][1:] for label in labels], dtype=np.float64)
    columns = {"sensor": np.array(labels, dtype=object)[probe], **dict(zip(AXES, positions[probe].T, strict=True))}
    columns |= {"t": data[row, 0], "value": np.where(values < _NOT_FOUND_THRESHOLD, np.nan, values).ravel()}
    if len(components) > 1:
        columns["field"] = np.array(fields, dtype=object)[component]
    origins = [f"{name}, row {number}" for number in numbers] * (len(fields) * len(labels))
    omitted = [label for label in probes if label not in labels]
    notes = [f"{name}: no column for the probes {format_list(omitted)}."] if omitted else []
    series = [pd.Series(column) for column in columns.values()]
    return Table(name, list(columns), series, origins, format, notes, probe_field=new_names.get(stem, stem))


def assign_probe_fields(tables: list[Table], field: str | None) -> None:
    """Make scalar files with different names different fields, unless `field` is a new name for all of them."""
    probe_tables = [table for table in tables if table.probe_field]
    names = {table.probe_field for table in probe_tables}
    if len(names) > 1 and (field in (None, *names) or any("field" in table.headings for table in probe_tables)):
        for table in probe_tables:
            table.format = replace(table.format, field=table.probe_field)
