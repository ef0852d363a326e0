"""`salto reproduce`."""

from pathlib import Path
from typing import Any

import click

from salto.cli.library import select_keywords
from salto.cli.options import common_options, settings_option
from salto.cli.output import print_json, print_table
from salto.cli.parameter_types import ComponentName, DirectoryPath

_TRAINING_HELP = "for the lifted model, as in `salto train`"


@click.command("reproduce")
@click.option(
    "--out",
    "output_directory",
    type=DirectoryPath(),
    required=True,
    metavar="DIR",
    help="the results directory; an earlier run there is resumed",
)
@click.option("--system", type=ComponentName("system"), help="or FILE.py:NAME (default: the paper's three)")
@click.option("--encoder", type=ComponentName("encoder"), help=_TRAINING_HELP)
@click.option("--propagator", type=ComponentName("propagator"), help=_TRAINING_HELP)
@click.option("--iterations", type=int, metavar="N", help=_TRAINING_HELP)
@settings_option
@click.option("--quick", is_flag=True, help="run every part, with little training and few cases")
@common_options
def command(output_directory: Path, system: str | None, quick: bool, as_json: bool, **options: Any) -> None:
    """Measure the paper's comparisons, beside its published values."""
    from salto.io.writing import require_directory_writable
    from salto.reproduction.config import QUICK_WORKLOAD, ExperimentConfig, Workload
    from salto.reproduction.output import PAGE_FILE
    from salto.reproduction.paper import SYSTEMS
    from salto.reproduction.run import run_experiments
    from salto.runtime.progress import print_note

    require_directory_writable(output_directory)
    training_keywords = select_keywords(options, "encoder", "propagator", "iterations")
    workload = QUICK_WORKLOAD if quick else Workload()
    configs = [
        ExperimentConfig(
            name, dict(options["settings"]), training_keywords, options["seed"], options["device"], workload
        )
        for name in ([system] if system else SYSTEMS)
    ]
    metrics = run_experiments(configs, output_directory)
    print_note(f"Wrote {output_directory / PAGE_FILE}, and the tables and figures beside it.")
    if as_json:
        return print_json(metrics)
    rows = [
        [row["system"], row["model"], f"{row['value']:.3g}", "" if row["paper"] is None else f"{row['paper']:g}"]
        for row in metrics
        if (row["table"], row["column"]) == ("bands", "top")
    ]
    print_table([["system", "model", "top-band error, %", "in the paper"], *rows])
