"""`salto place`."""

import math
from pathlib import Path
from typing import Any

import click

from salto.cli.library import build_format, load_model, select_keywords
from salto.cli.options import (
    build_format_options,
    build_list_option,
    build_mapping_option,
    common_options,
    method_option,
    model_parameters,
    prior_option,
)
from salto.cli.output import print_json, print_table
from salto.cli.parameter_types import FILE_PATH, parse_named_interval
from salto.cli.sections import SectionCommand


@click.command("place", cls=SectionCommand)
@model_parameters
@click.option("--count", type=int, required=True, metavar="N", help="sensors to add; 0 assesses --sensors")
@click.option(
    "--out",
    "output_path",
    type=FILE_PATH,
    required=True,
    metavar="FILE",
    help="the sensors table; the map is written beside it",
)
@click.option("--sensors", type=FILE_PATH, metavar="FILE", help="the existing sensors")
@build_mapping_option(
    "--region", type=parse_named_interval, metavar="NAME=LOW:HIGH", help="bounds on the new sensors' coordinates"
)
@build_list_option(
    "--time", "times", type=float, metavar="T", help="their reading time; may be repeated (default: the horizon)"
)
@click.option("--duration", type=float, metavar="T", help="how long they average before each time (default: 0)")
@click.option("--field", metavar="NAME", help="the field that they read (default: every field)")
@click.option("--noise", metavar="SIGMA", help="their standard error (default: 1% of the typical anomaly)")
@prior_option
@method_option
@build_format_options(exclude=("missing", "holds", "field"))
@common_options
def command(model_path: Path, count: int, output_path: Path, as_json: bool, **options: Any) -> None:
    """Choose sensor positions, and map a layout's blind zones.

    MODEL is a file from `salto train`.
    """
    from salto.api.placement import place
    from salto.io.writing import check_output_file, write_csv
    from salto.report.plotting import encode_png, mark_segments, use_style
    from salto.report.position_plots import plot_blind_zones
    from salto.report.tables import format_parameter
    from salto.runtime.atomic import write_atomically
    from salto.runtime.progress import print_note

    check_output_file(output_path, model_path, options["sensors"])
    map_path = output_path.with_name(f"{output_path.stem}-blind-zones.png")
    check_output_file(map_path, model_path, options["sensors"])
    model = load_model(model_path, options)
    keywords = select_keywords(
        options, "sensors", "region", "prior", "times", "duration", "field", "noise", "method", "seed"
    )
    # Here --field describes the new sensors, not the file of existing ones.
    placement = place(model, count, format=build_format(options | {"field": None}), **keywords)
    coordinates = model.system.grid.coordinates
    with write_atomically(output_path) as temporary_table, write_atomically(map_path) as temporary_map, use_style():
        write_csv(placement.sensors, temporary_table)
        figure = plot_blind_zones(placement.blind_zones, placement.sensors, coordinates, model.system.grid)
        plotted = [name for name in coordinates if name in placement.blind_zones][:2]
        ends = placement.sensors.reindex(columns=[f"{name}_end" for name in plotted])
        mark_segments(figure.axes[0], placement.sensors[plotted].to_numpy(), ends.to_numpy())
        temporary_map.write_bytes(encode_png(figure))
    print_note(f"Wrote {output_path} and {map_path}.")
    if as_json:
        records = placement.sensors.replace({math.nan: None}).to_dict("records")
        return print_json({"position_error": placement.position_error, "sensors": records})
    names = [*coordinates, *placement.sensors.columns.intersection(["latitude", "longitude"])]
    positions = placement.sensors[["sensor", *names]].drop_duplicates()
    rows = [[row["sensor"], *(format_parameter(row, name) for name in names)] for row in positions.to_dict("records")]
    print_table([list(positions), *rows])
    print(f"Standard error of a source's position, averaged over the prior: {placement.position_error:.3g}")
