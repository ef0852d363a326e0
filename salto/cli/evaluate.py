"""`salto evaluate`."""

from pathlib import Path
from typing import Any

import click

from salto.cli.library import load_model
from salto.cli.options import common_options, model_system_option
from salto.cli.output import print_json, print_table
from salto.cli.parameter_types import FILE_PATH
from salto.errors import build_option_error

_MAX_CASE_COUNT = 5000


@click.command("evaluate")
@click.argument("model_paths", type=FILE_PATH, nargs=-1, required=True, metavar="MODEL...")
@model_system_option
@click.option("--cases", "case_count", default=40, show_default=True, metavar="N", help="events of each family")
@common_options
def command(model_paths: tuple[Path, ...], case_count: int, seed: int, as_json: bool, **options: Any) -> None:
    """Compare models with the solver on new sources.

    Each MODEL is a file from `salto train`.
    """
    from salto.inference.evaluation import evaluate_model
    from salto.report.tables import format_duration, format_percent

    if not 1 <= case_count <= _MAX_CASE_COUNT:
        raise build_option_error("cases", case_count, f"must be from 1 to {_MAX_CASE_COUNT:,}.")
    models = {str(path): load_model(path, options) for path in model_paths}
    rows: list[dict[str, Any]] = [
        {"model": name} | row for name, model in models.items() for row in evaluate_model(model, case_count, seed)
    ]
    if as_json:
        return print_json(rows)
    header = ["model", "family", "lifted error", "linear error", "within 2 model_error", "encoder pass", "solver run"]
    body = [
        [
            row["model"],
            row["family"],
            *(format_percent(row[key]) for key in ("lifted_error", "linear_error", "within_twice_model_error")),
            *(format_duration(row[key]) for key in ("lifted_seconds", "solver_seconds")),
        ]
        for row in rows
    ]
    print_table([header, *body])
