"""Accuracy and inversion with walls, a black-box solver and three dimensions: the figures in docs/your-solver.md.

    python benchmarks/own_solver.py [plume] [py-pde] [3-d] [--models DIR]

Exits with status 1 if a median error exceeds 1%, or if an inversion error of the lift exceeds 1.2 times the solver's.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from cases import RELATIVE_NOISE
from scipy.optimize import least_squares

import salto

PY_PDE_SYSTEM = f"{Path(__file__).parents[1] / 'examples' / 'py_pde_channel.py'}:bloom"
PROBLEMS: dict[str, tuple[str, dict[str, int]]] = {
    "plume": ("plume", {}),
    "py-pde": (PY_PDE_SYSTEM, {}),
    "3-d": ("reaction-diffusion", {"dimensions": 3, "n": 32}),
}
SOURCE_COUNT, INVERSION_COUNT, SENSOR_COUNT = 50, 20, 20


def load_or_train_problem(name: str, model_directory: Path | None) -> salto.Model:
    system, settings = PROBLEMS[name]
    path = model_directory / f"{name}.salto" if model_directory else None
    if path and path.exists():
        return salto.load(path, system=system)
    model = salto.train(system, settings=settings)
    if path:
        model.save(path)
    return model


def sample_interior_positions(
    grid: salto.Grid, bounds: list[tuple[float, float]], count: int, rng: np.random.Generator
) -> np.ndarray:
    """Uniform positions within `bounds` and outside the obstacles."""
    low, high = np.transpose(bounds)
    positions = rng.uniform(low, high, (4 * count, len(bounds)))
    return positions[grid.contains(torch.tensor(positions)).numpy()][:count]


def build_sensors(system: salto.System, positions: np.ndarray, horizon_fractions: tuple[float, ...]) -> pd.DataFrame:
    """One reading of the first field for each position and time, in that order of nesting."""
    table = pd.DataFrame(positions, columns=list(system.grid.coordinates)).assign(field=system.grid.fields[0])
    table["sensor"] = [f"s{index}" for index in table.index]
    return table.merge(pd.DataFrame({"t": system.horizon * np.array(horizon_fractions)}), how="cross")


def predict_anomalies(model: salto.Model, sensors: pd.DataFrame, sources: np.ndarray, method: str) -> np.ndarray:
    table = pd.DataFrame(sources, columns=model.system.source.names).assign(case=np.arange(len(sources)))
    return model.predict(sensors, table, method)["anomaly"].to_numpy().reshape(len(sources), -1)


def compute_median_percent(actual: np.ndarray, expected: np.ndarray) -> float:
    return float(100 * np.median(np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)))


def fit_with_solver(model: salto.Model, sensors: pd.DataFrame, observed: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """SciPy's least squares through the solver. It starts at `truth` and needs no global search, which favours it."""
    forward, family = model.forward_map(sensors, "solver"), model.system.source
    bounds = np.transpose([(-np.inf, np.inf) if each.periodic else each.bounds for each in family.parameters])

    def compute_residuals(source: np.ndarray) -> np.ndarray:
        return (forward(torch.tensor(source)[None, None])[0].cpu().numpy() - observed) / np.linalg.norm(observed)

    return least_squares(compute_residuals, truth, bounds=bounds, ftol=1e-4).x


def measure_inversion_errors(
    model: salto.Model, sensors: pd.DataFrame, observed: np.ndarray, truths: np.ndarray
) -> dict[str, float]:
    """Each method's errors in recovering `truths` (cases, parameters) from `observed` (cases, readings)."""
    family, errors = model.system.source, {}
    readings = pd.concat([sensors.assign(case=f"{index:02}", anomaly=row) for index, row in enumerate(observed)])
    estimates = {
        method: salto.invert(model, readings, method=method, solver_runs=0).sources[family.names].to_numpy()
        for method in ("lifted", "linear")
    }
    estimates["solver"] = np.array(
        [fit_with_solver(model, sensors, *case) for case in zip(observed, truths, strict=True)]
    )
    for method, sources in estimates.items():
        differences = family.compute_difference(torch.tensor(sources), torch.tensor(truths)).numpy()
        distances = np.linalg.norm(differences[:, :-1], axis=1) / family.width
        errors[f"{method}: median position error (widths)"] = np.median(distances)
        errors[f"{method}: maximum position error (widths)"] = distances.max()
        errors[f"{method}: median intensity error (%)"] = 100 * np.median(np.abs(differences[:, -1]) / truths[:, -1])
    return errors


def measure_model(model: salto.Model) -> dict[str, float]:
    system, rng = model.system, np.random.default_rng(0)
    grid, family = system.grid, system.source
    max_intensity = family.strongest / 1.5
    positions = sample_interior_positions(grid, [each.bounds for each in family.parameters[:-1]], SOURCE_COUNT, rng)
    sources = np.column_stack([positions, rng.uniform(max_intensity / 2, max_intensity, SOURCE_COUNT)])
    sensor_positions = sample_interior_positions(
        grid, [(axis.low, axis.high) for axis in grid.axes], SENSOR_COUNT * (len(grid.axes) - 1), rng
    )
    sensors, late_sensors = (build_sensors(system, sensor_positions, times) for times in ((0.35, 0.7, 1.0), (1.4,)))
    expected, late_expected = (predict_anomalies(model, each, sources, "solver") for each in (sensors, late_sensors))
    metrics = {
        "training (s)": model.description["training"]["seconds"],
        "lifted error (%)": compute_median_percent(predict_anomalies(model, sensors, sources, "lifted"), expected),
        "linear error (%)": compute_median_percent(predict_anomalies(model, sensors, sources, "linear"), expected),
        "lifted error at 1.4 horizons (%)": compute_median_percent(
            predict_anomalies(model, late_sensors, sources, "lifted"), late_expected
        ),
    }
    noiseless = expected[:INVERSION_COUNT]
    sigmas = RELATIVE_NOISE * np.sqrt(np.mean(noiseless**2, axis=1, keepdims=True))
    observed = noiseless + sigmas * rng.normal(size=noiseless.shape)
    return metrics | measure_inversion_errors(model, sensors, observed, sources[:INVERSION_COUNT])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("problems", nargs="*", default=list(PROBLEMS), metavar="|".join(PROBLEMS))
    parser.add_argument("--models", type=Path, metavar="DIR", help="the directory that caches trained models")
    arguments = parser.parse_args()
    if unknown := set(arguments.problems) - set(PROBLEMS):
        parser.error(f"unknown problem: {', '.join(sorted(unknown))}")
    table = pd.DataFrame(
        {name: measure_model(load_or_train_problem(name, arguments.models)) for name in arguments.problems}
    )
    print(table.to_string(float_format="{:.3g}".format))
    lifted, solver = (table.filter(like=f"{method}: ", axis=0).to_numpy() for method in ("lifted", "solver"))
    return int((table.loc["lifted error (%)"].to_numpy() > 1).any() or (lifted > 1.2 * solver).any())


if __name__ == "__main__":
    sys.exit(main())
