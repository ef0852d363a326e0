"""Default training on ordinary NumPy solvers: accuracy, the calibration of `model_error`, and coverage.

    python benchmarks/ordinary_solvers.py [FILE.py:NAME]... [--models DIR]

By default, it runs every solver in benchmarks/solvers. It exits with status 1 if one misses a target.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from cases import build_source_table, sample_events
from harness import print_row

import salto
from salto.io.binding import build_sensor_table
from salto.observation.layouts import build_scattered_sensors

PREDICTED_COUNT, SAMPLED_COUNT, SENSOR_COUNT = 60, 40, 12
TIME_FRACTIONS = (0.21, 0.4, 0.63, 0.8, 1)
MAX_MEDIAN_ERROR, MAX_ERROR_RATIO, MIN_COVERAGE = 0.01, 10, 0.88
HEADER = ("solver", "encoder", "runs", "file, MB", "linear, %", "lifted, %", "worst, %", "ratio", "coverage")


def build_problem(system: salto.System) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Scattered sensors that read the first field, and strong single sources."""
    sensors = build_scattered_sensors(system.grid, SENSOR_COUNT, [each * system.horizon for each in TIME_FRACTIONS], 0)
    table = build_sensor_table(sensors[sensors.field_index == 0], [f"s{index}" for index in range(SENSOR_COUNT)])
    return table, build_source_table(system, sample_events(system, "top", PREDICTED_COUNT))


def get_matrix(table: pd.DataFrame, column: str = "anomaly") -> np.ndarray:
    return table[column].to_numpy().reshape(PREDICTED_COUNT, -1)


def compute_relative_norms(values: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Each row's norm, relative to its anomaly or to a tenth of a typical one."""
    norms = np.linalg.norm(expected, axis=1)
    return np.linalg.norm(values, axis=1) / np.maximum(norms, 0.1 * np.median(norms))


def add_noise(exact: pd.DataFrame, case_count: int) -> pd.DataFrame:
    """Readings of the first cases, with a sigma of 2% of the typical anomaly."""
    sigma = 0.02 * np.median(np.sqrt(np.mean(get_matrix(exact) ** 2, axis=1)))
    readings = exact[: case_count * len(exact) // PREDICTED_COUNT].drop(columns=["value", "model_error"])
    return readings.assign(anomaly=np.random.default_rng(0).normal(readings["anomaly"], sigma), sigma=sigma)


def score_model(model: salto.Model) -> tuple[list[float], bool]:
    """The figures of the table's last five columns, and whether they meet their targets."""
    sensors, sources = build_problem(model.system)
    exact, lifted, linear = (model.predict(sensors, sources, method) for method in ("solver", "lifted", "linear"))
    expected = get_matrix(exact)
    errors, linear_errors = (compute_relative_norms(get_matrix(each) - expected, expected) for each in (lifted, linear))
    ratio = (errors / compute_relative_norms(get_matrix(lifted, "model_error"), expected)).max()
    truth = sources[:SAMPLED_COUNT].set_index("case")
    estimates = salto.sample(model, add_noise(exact, SAMPLED_COUNT), progress=False).sources
    estimates = estimates.set_index("case").reindex(truth.index)
    coverage = np.mean([truth[name].between(estimates[f"{name}_low"], estimates[f"{name}_high"]) for name in truth])
    is_calibrated = ratio <= MAX_ERROR_RATIO or errors.max() <= MAX_MEDIAN_ERROR
    has_passed = np.median(errors) <= MAX_MEDIAN_ERROR and is_calibrated and coverage >= MIN_COVERAGE
    return [100 * np.median(linear_errors), 100 * np.median(errors), 100 * errors.max(), ratio, coverage], has_passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    default_systems = [f"{path}:system" for path in sorted(Path(__file__).with_name("solvers").glob("*.py"))]
    parser.add_argument("systems", nargs="*", default=default_systems)
    parser.add_argument("--models", type=Path, default=Path("models"), help="the directory that caches trained models")
    arguments, miss_count = parser.parse_args(), 0
    print_row(*HEADER, header=True)
    for system in arguments.systems:
        file, name = system.rsplit(":", 1)
        label = Path(file).stem + ("" if name == "system" else f"-{name}")
        if not (path := arguments.models / f"{label}.salto").exists():
            start_time = time.process_time()
            salto.train(system, progress=False).save(path)
            print(f"Trained {label} in {time.process_time() - start_time:.0f} CPU s.", file=sys.stderr)
        model = salto.load(path, system=system)
        (figures, has_passed), description = score_model(model), model.description
        encoder, runs = next(iter(description["candidates"])), description["training"]["trajectories"]
        print_row(label, encoder, runs, path.stat().st_size / 1e6, *map(float, figures))
        miss_count += not has_passed
    return int(miss_count > 0)


if __name__ == "__main__":
    sys.exit(main())
