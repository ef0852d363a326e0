"""`salto sample`."""

from pathlib import Path
from typing import Any

import click

from salto.cli.library import build_inference_keywords, load_model, select_keywords, validate_output_directory
from salto.cli.options import (
    build_inference_options,
    common_options,
    model_parameters,
    output_directory_option,
    scheduler_option,
)
from salto.cli.output import save_and_print_result
from salto.cli.sections import SectionCommand


@click.command("sample", cls=SectionCommand)
@model_parameters
@output_directory_option
@click.option(
    "--count",
    type=click.Choice([1, 2, 3, 4, "auto"]),
    default=1,
    show_default=True,
    help="sources in each case; auto compares 0 to 3",
)
@click.option("--samples", type=int, metavar="N", help="target effective sample size (default: 1000)")
@build_inference_options()
@scheduler_option
@common_options
def command(model_path: Path, output_directory: Path, figure_count: int, as_json: bool, **options: Any) -> None:
    """Sample the posterior of the sources and of their count.

    MODEL is a file from `salto train`.
    """
    from salto.api.inference import sample

    validate_output_directory(output_directory, options)
    keywords = build_inference_keywords(options) | select_keywords(options, "count", "samples")
    posterior = sample(load_model(model_path, options), options["readings"], **keywords)
    save_and_print_result(posterior, output_directory, figure_count=figure_count, as_json=as_json)
