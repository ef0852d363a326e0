"""Writing tables, and protecting users' files from being overwritten."""

import os
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TextIO

import pandas as pd

from salto.errors import SaltoError
from salto.io.cells import escape_text
from salto.runtime.atomic import require_writable

POSTERIOR_FILE = "posterior.nc"
_RESULT_FILES = ("sources.csv", "modes.csv", "summary.json", "report.html", POSTERIOR_FILE)


def write_csv(frame: pd.DataFrame, target: Path | TextIO) -> None:
    """Write a table whose names no spreadsheet will evaluate."""
    escaped = {}
    for column in frame.columns.intersection(["case", "sensor", "field"]):
        escaped[column] = frame[column].map({name: escape_text(name) for name in frame[column].unique()})
    frame.assign(**escaped).to_csv(target, index=False, lineterminator="\n")


def check_output_file(output: str | os.PathLike[str], *inputs: object) -> None:
    """Refuse, before any work, an output file that is unwritable, a directory or one of the inputs."""
    path = Path(output)
    require_writable(path)
    if path.is_dir():
        raise SaltoError(f"Cannot write the file {path}: it is a directory. Name a file.")
    input_paths = [Path(each) for each in inputs if isinstance(each, str | os.PathLike)]
    if path.exists() and any(each.exists() and path.samefile(each) for each in input_paths):
        raise SaltoError(f"Cannot overwrite {path}: it is one of the inputs. Choose another output path.")


def require_directory_writable(directory: Path) -> None:
    """Refuse, before any work, a results directory that cannot be created or written to."""
    with suppress(OSError):  # `require_writable` reports it
        if not stat.S_ISDIR(directory.stat().st_mode):
            raise SaltoError(f"Cannot write results to {directory}: it is a file. Name a directory.")
    require_writable(directory / "summary.json")


def check_output_directory(directory: Path, *inputs: object, extra_files: Sequence[str] = ()) -> None:
    """Refuse a directory that is unwritable, or in which writing would destroy anything but earlier results."""
    require_directory_writable(directory)
    summary = directory / "summary.json"
    has_results = summary.is_file() and b'"salto-pde"' in summary.read_bytes()
    for path in (directory / name for name in (*_RESULT_FILES, *extra_files)):
        check_output_file(path, *inputs)
        if path.exists() and not has_results:
            raise SaltoError(
                f"Cannot overwrite {path}: the output directory has no summary.json from SALTO. Choose another."
            )
