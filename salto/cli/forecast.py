"""`salto forecast`."""

from pathlib import Path
from typing import Any

import click

from salto.cli.library import build_format, load_model, select_keywords
from salto.cli.options import build_format_options, build_list_option, device_option, model_parameters
from salto.cli.parameter_types import FILE_PATH, DirectoryPath
from salto.cli.sections import SectionCommand


class _ForecastCommand(SectionCommand):
    """Reads `--time 1 2` as `--time 1 --time 2`, since a click option has a fixed number of values."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        expanded: list[str] = []
        for argument in args:
            follows_time = expanded[-2:-1] == ["--time"] or "".join(expanded[-1:]).startswith("--time=")
            expanded += ["--time", argument] if follows_time and _is_number(argument) else [argument]
        return super().parse_args(ctx, expanded)


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


@click.command("forecast", cls=_ForecastCommand)
@model_parameters
@click.option("--posterior", type=DirectoryPath(), required=True, metavar="DIR", help="the results of `salto sample`")
@click.option("--sensors", type=FILE_PATH, metavar="FILE", help="one row per reading to forecast")
@build_list_option("--time", "times", type=float, metavar="T...", help="forecast whole fields at these times")
@click.option(
    "--out", "output_path", type=FILE_PATH, required=True, metavar="FILE", help="CSV for --sensors, NetCDF for --time"
)
@click.option("--solver-runs", type=int, metavar="N", help="maximum number of runs for each case (default: 64)")
@build_format_options(exclude=("missing", "holds"))
@device_option
def command(model_path: Path, posterior: Path, output_path: Path, **options: Any) -> None:
    """Forecast readings or fields from a posterior, with 95% bands.

    MODEL is the file that `salto sample` was given.
    """
    if (options["sensors"] is None) == (options["times"] is None):
        raise click.UsageError("Give either --sensors or --time.", click.get_current_context())

    import pandas as pd

    from salto.api.forecast import forecast
    from salto.io.writing import POSTERIOR_FILE, check_output_file, write_csv
    from salto.runtime.atomic import write_atomically
    from salto.runtime.progress import print_note

    results = (posterior / name for name in (POSTERIOR_FILE, "summary.json", "sources.csv", "modes.csv", "report.html"))
    check_output_file(output_path, model_path, options["sensors"], *results)
    keywords = select_keywords(options, "sensors", "times", "solver_runs")
    result = forecast(load_model(model_path, options), posterior, format=build_format(options), **keywords)
    with write_atomically(output_path) as temporary_path:
        if isinstance(result, pd.DataFrame):
            write_csv(result, temporary_path)
        else:  # through memory, since HDF5 crashes the process if it writes to a full disk
            temporary_path.write_bytes(result.to_netcdf(engine="h5netcdf"))
    print_note(f"Wrote {output_path}. The solver gave {result['uses_solver'].to_numpy().mean():.0%} of its values.")
