"""Interval coverage on realistic time series, the accuracy of optimized sensor layouts, and the cost of long series."""

from argparse import Namespace

import numpy as np
import pandas as pd
from cases import (
    RELATIVE_NOISE,
    add_noise,
    build_layout,
    build_sensor_table,
    build_source_table,
    extract_parameters,
    sample_events,
    sample_positions,
)
from harness import build_parser, print_row, run_checks
from metrics import compute_rms
from scipy.signal import lfilter
from timing import get_peak_gigabytes, time_call

import salto
from salto.parameters.layout import RELEASE_TIME


def check_intervals(model: salto.Model, arguments: Namespace) -> None:
    """Coverage, and median half-width over RMS error, with correlated noise, offsets and an unknown release time."""
    system, rng, case_count = model.system, np.random.default_rng(0), arguments.cases or 200
    positions = build_layout(system, "standard")[list(system.grid.coordinates)].to_numpy()
    sensors = build_sensor_table(system, positions, np.linspace(0.2, 0.9, 100) * system.horizon)
    release = (-0.1 * system.horizon, 0.1 * system.horizon)
    truth = build_source_table(system, sample_events(system, "top", case_count))
    truth[RELEASE_TIME] = rng.uniform(*release, case_count)
    predictions = model.predict(sensors, truth, "solver")
    # AR(1) noise with unit variance and a lag-one correlation of 0.8, plus offsets with a standard deviation of 5.
    noise = lfilter([0.6], [1, -0.8], rng.standard_normal((case_count, 150, len(positions))), axis=1)[:, 50:]
    noise += 5 * rng.standard_normal((case_count, 1, len(positions)))
    sigma = RELATIVE_NOISE * compute_rms(predictions["anomaly"])
    readings = predictions.assign(value=predictions["value"] + sigma * noise.flatten()).drop(columns="anomaly")
    table = salto.sample(model, readings, offsets=True, release=release, samples=400, progress=False).sources
    truth = truth.set_index("case").loc[table["case"]]
    differences = system.source.compute_difference(extract_parameters(system, table), extract_parameters(system, truth))
    errors = np.column_stack([differences.numpy(), table[RELEASE_TIME].to_numpy() - truth[RELEASE_TIME].to_numpy()])
    for name, error in zip([*system.source.names, RELEASE_TIME], errors.T, strict=True):
        is_covered = (table[name] - error).between(table[f"{name}_low"], table[f"{name}_high"])
        half_width = (table[f"{name}_high"] - table[f"{name}_low"]).median() / 2
        print_row(name, f"{is_covered.sum()} of {case_count}", float(half_width / compute_rms(pd.Series(error))))


def check_placement(model: salto.Model, arguments: Namespace) -> None:
    """Median and 90th-percentile position error with nine sensors, and noise of 1% of the RMS anomaly."""
    system, rng = model.system, np.random.default_rng(0)
    layouts = {"placed": salto.place(model, 9, progress=False).sensors, "lattice": build_layout(system, "standard")}
    layouts |= {
        f"random {index}": build_sensor_table(system, sample_positions(system, 9, rng), [system.horizon])
        for index in range(20)
    }
    events = sample_events(system, "prior", arguments.cases or 400)
    all_sensors = pd.concat(
        [table.assign(layout=name, sensor=name + table["sensor"]) for name, table in layouts.items()]
    )
    predictions = model.predict(all_sensors, build_source_table(system, events), "solver")
    readings, quantiles = add_noise(predictions, RELATIVE_NOISE * compute_rms(predictions["anomaly"])), {}
    for name, sensors in all_sensors.groupby("layout"):
        layout_readings = readings[readings["sensor"].isin(sensors["sensor"])]
        estimate = salto.invert(model, layout_readings, solver_runs=0, progress=False)
        differences = system.source.compute_difference(extract_parameters(system, estimate.sources), events[:, 0])
        quantiles[str(name)] = np.quantile(differences[:, :-1].norm(dim=1), (0.5, 0.9))
    print_row("placed", *quantiles["placed"])
    print_row("lattice", *quantiles["lattice"])
    print_row("best of 20 random", *np.min([row for name, row in quantiles.items() if name.startswith("random")], 0))


def check_record_length(model: salto.Model, arguments: Namespace) -> None:
    """Reading count, seconds, peak GB and verdict for the inversion of long time series from ten sensors."""
    system = model.system
    positions, events = sample_positions(system, 10, np.random.default_rng(0)), sample_events(system, "top", 1)
    for time_count in (1000, 10_000, 100_000):
        sensors = build_sensor_table(system, positions, np.linspace(0, system.horizon, time_count))
        readings = add_noise(model.predict(sensors, build_source_table(system, events)))
        estimate, seconds = time_call(salto.invert, model, readings, progress=False)
        print_row(len(readings), seconds, get_peak_gigabytes(), *estimate.verdicts.values())
        del estimate  # its forward maps would add to the next inversion's peak memory


CHECKS = {"intervals": check_intervals, "placement": check_placement, "length": check_record_length}

if __name__ == "__main__":
    run_checks(build_parser(__doc__, ("reaction-diffusion", "kolmogorov")), CHECKS)
