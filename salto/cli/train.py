"""`salto train`."""

from pathlib import Path
from typing import Any

import click

from salto.cli.library import train_model
from salto.cli.options import common_options, scheduler_option, training_options
from salto.cli.output import print_json, print_table
from salto.cli.parameter_types import FILE_PATH
from salto.cli.sections import SectionCommand


@click.command("train", cls=SectionCommand)
@click.option("--out", "model_path", type=FILE_PATH, required=True, metavar="MODEL", help="the model file to write")
@training_options
@scheduler_option
@common_options
def command(model_path: Path, as_json: bool, **options: Any) -> None:
    """Simulate a system, then fit, validate and save its model."""
    from salto.io.writing import check_output_file
    from salto.report.tables import build_validation_rows

    check_output_file(model_path, options["system"].rpartition(":")[0])
    model = train_model(options)
    model.save(model_path)
    if as_json:
        return print_json(model.description)
    print_table(build_validation_rows(model.description["validation"]))
