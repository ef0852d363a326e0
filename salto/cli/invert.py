"""`salto invert`."""

from pathlib import Path
from typing import Any

import click

from salto.cli.library import build_inference_keywords, load_model, validate_output_directory
from salto.cli.options import (
    build_inference_options,
    common_options,
    model_parameters,
    output_directory_option,
    scheduler_option,
    source_count_option,
)
from salto.cli.output import save_and_print_result
from salto.cli.sections import SectionCommand


@click.command("invert", cls=SectionCommand)
@model_parameters
@output_directory_option
@source_count_option
@build_inference_options()
@scheduler_option
@common_options
def command(
    model_path: Path, output_directory: Path, count: int, figure_count: int, as_json: bool, **options: Any
) -> None:
    """Estimate the sources from readings.

    MODEL is a file from `salto train`.
    """
    from salto.api.inference import invert

    validate_output_directory(output_directory, options)
    keywords = build_inference_keywords(options)
    estimate = invert(load_model(model_path, options), options["readings"], count, **keywords)
    save_and_print_result(estimate, output_directory, figure_count=figure_count, as_json=as_json)
