"""`salto run`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from salto.cli.library import build_inference_keywords, train_model, validate_output_directory
from salto.cli.options import (
    build_inference_options,
    common_options,
    scheduler_option,
    source_count_option,
    training_options,
)
from salto.cli.output import print_result, print_table
from salto.cli.parameter_types import DirectoryPath
from salto.cli.sections import SectionCommand
from salto.errors import SaltoError

_MODEL_FILE_NAME = "model.salto"
_SIMULATED_FILE_NAMES = ("simulated-sources.csv", "simulated-readings.csv")


@click.command("run", cls=SectionCommand)
@click.option(
    "--out",
    "output_directory",
    type=DirectoryPath(),
    default="salto-results",
    show_default=True,
    metavar="DIR",
    help="the results directory",
)
@source_count_option
@training_options
@build_inference_options(require_readings=False)
@scheduler_option
@common_options
def command(output_directory: Path, count: int, figure_count: int, as_json: bool, **options: Any) -> None:
    """Train, validate, infer and report in one command.

    Without --readings, it simulates an event and infers that event's sources.
    """
    from salto.api.comparison import compare_methods, simulate_case
    from salto.api.inference import invert
    from salto.api.request import InferenceRequest
    from salto.io.writing import write_csv
    from salto.lift.components import build_system, select_settings
    from salto.report.tables import build_validation_rows
    from salto.runtime.atomic import write_atomically
    from salto.runtime.progress import print_note

    readings, true_sources = options["readings"], None
    simulated_file_names = () if readings else _SIMULATED_FILE_NAMES
    validate_output_directory(output_directory, options, [_MODEL_FILE_NAME, *simulated_file_names])
    keywords = build_inference_keywords(options)
    if options["sensors"] and not readings:
        raise SaltoError("--sensors gives positions for --readings. To simulate your own layout, use `salto predict`.")
    # Validate before training, which is slow.
    system = build_system(options["system"], select_settings("system", options["settings"]))[0]
    if not (readings or system.has_solver):
        raise SaltoError("The system has no solver to simulate an event with. Give --readings.")
    request = InferenceRequest(count=count, **keywords)
    request.validate_inputs(system, readings)
    model = train_model(options)
    if not readings:
        true_sources, readings = simulate_case(model, request)
    estimate = invert(model, readings, count, **keywords)
    print_note("Comparing with the other methods")
    estimate = compare_methods(estimate, request, true_sources)
    if not as_json:
        print_table(build_validation_rows(model.description["validation"]))
    # These files are committed after the results: without summary.json, a rerun would take them for the user's.
    with ExitStack() as stack:
        model.save(stack.enter_context(write_atomically(output_directory / _MODEL_FILE_NAME)))
        if true_sources is not None:
            for file_name, table in zip(simulated_file_names, (true_sources, readings), strict=True):
                write_csv(table, stack.enter_context(write_atomically(output_directory / file_name)))
        estimate.save(output_directory, figures=max(figure_count, 0))
    print_result(estimate, output_directory, as_json=as_json)
