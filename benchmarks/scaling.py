"""How run time scales with the number of cases, readings and trajectories, in Python and as whole commands."""

import tempfile

import numpy as np
import pandas as pd
import torch
from cases import add_noise, build_layout, build_sensor_table, build_source_table, sample_events, sample_positions
from harness import build_parser, load_or_train_model, print_row
from timing import time_call, time_command

import salto


def time_inversion(model: salto.Model, sensors: pd.DataFrame, case_count: int) -> tuple[float, ...]:
    """Return the seconds of `salto.invert` with and without solver runs, and the command's seconds and gigabytes."""
    sources = build_source_table(model.system, sample_events(model.system, "top", case_count))
    readings = add_noise(model.predict(sensors, sources))
    with tempfile.TemporaryDirectory() as directory:
        model.save(f"{directory}/model")
        readings.to_csv(f"{directory}/readings.csv", index=False)
        command_cost = time_command(
            "invert", "model", "--readings", "readings.csv", "--out", "out", working_directory=directory
        )
    seconds = [time_call(salto.invert, model, readings, solver_runs=runs, progress=False)[1] for runs in (64, 0)]
    return *seconds, *command_cost


def time_training(system_name: str, trajectory_count: int) -> tuple[float, float]:
    """Return the seconds and peak gigabytes of `salto train`."""
    options = ("--system", system_name, "--trajectories", trajectory_count, "--out", "model")
    with tempfile.TemporaryDirectory() as directory:
        return time_command("train", *options, working_directory=directory)


def main() -> None:
    arguments = build_parser(__doc__, ["reaction-diffusion"]).parse_args()
    torch.set_grad_enabled(False)
    print_row("job", "`salto.invert`, s", "with `solver_runs=0`", "command, s", "GB", header=True)
    for argument in ("--help", "plugins"):
        print_row(f"`salto {argument}`", "", "", min(time_command(argument)[0] for _ in range(3)), "")
    for system_name in arguments.systems:
        model = load_or_train_model(arguments.models, system_name)
        system, series = model.system, build_layout(model.system, "series")
        for case_count in (1, 80, 800, 8000):
            label = f"{system_name}: {case_count:,} cases of {len(series)} readings"
            print_row(label, *time_inversion(model, series, case_count))
        positions = sample_positions(system, 60, np.random.default_rng(0))
        sensors = build_sensor_table(system, positions, series["t"].unique())
        print_row(f"80 cases of {len(sensors)} readings", *time_inversion(model, sensors, 80))
        for trajectory_count in (400, 4000):
            label = f"training on {trajectory_count:,} trajectories"
            print_row(label, "", "", *time_training(system_name, trajectory_count))


if __name__ == "__main__":
    main()
