"""`salto predict`."""

import io
import math
import sys
from pathlib import Path
from typing import Any

import click

from salto.cli.library import build_format, load_model
from salto.cli.options import build_format_options, device_option, json_option, method_option, model_parameters
from salto.cli.output import print_json
from salto.cli.parameter_types import FILE_PATH
from salto.cli.sections import SectionCommand


@click.command("predict", cls=SectionCommand)
@model_parameters
@click.option("--sensors", type=FILE_PATH, required=True, metavar="FILE", help="one row per reading")
@click.option("--sources", type=FILE_PATH, required=True, metavar="FILE", help="one row per source")
@click.option("--out", "output_path", type=FILE_PATH, metavar="FILE", help="a CSV file (default: standard output)")
@method_option
@build_format_options(exclude=("missing", "holds"))
@device_option
@json_option
def command(
    model_path: Path, sensors: Path, sources: Path, output_path: Path | None, method: str, as_json: bool, **options: Any
) -> None:
    """Predict the sensors' readings for given sources.

    MODEL is a file from `salto train`.
    """
    from salto.io.writing import check_output_file, write_csv
    from salto.runtime.atomic import write_atomically

    if output_path:
        check_output_file(output_path, model_path, sensors, sources)
    table = load_model(model_path, options).predict(sensors, sources, method, build_format(options))
    if output_path:
        with write_atomically(output_path) as temporary_path:
            write_csv(table, temporary_path)
    if as_json:
        print_json(table.replace({math.nan: None}).to_dict("records"))
    elif not output_path:
        if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
            sys.stdout.reconfigure(encoding="utf-8")  # a redirected table is a file, and those are UTF-8 in any locale
        write_csv(table, sys.stdout)
