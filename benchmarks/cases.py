"""Sensor layouts, events and synthetic readings. All are generated from fixed seeds."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

import salto
from salto.inference.evaluation import EVENT_FAMILIES, EventFamily

LAYOUTS = ("standard", "dense", "scattered", "early", "series", "late")
PAIR_FAMILIES = ("overlapping", "separated")
RELATIVE_NOISE = 0.01  # of the root-mean-square anomaly

_EVENT_FAMILIES = EVENT_FAMILIES | {"prior": EventFamily((0.0, 1.0))}


def build_lattice_positions(system: salto.System, shape: Sequence[int]) -> np.ndarray:
    axes = [
        axis.low + axis.length * (np.arange(count) + 0.5) / count
        for axis, count in zip(system.grid.axes, shape, strict=True)
    ]
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))


def sample_positions(system: salto.System, count: int, rng: np.random.Generator) -> np.ndarray:
    return np.column_stack([rng.uniform(axis.low, axis.high, count) for axis in system.grid.axes])


def build_sensor_table(
    system: salto.System, positions: np.ndarray, times: Iterable[float], prefix: str = "s"
) -> pd.DataFrame:
    rows = [(f"{prefix}-{index}", *position, time) for time in times for index, position in enumerate(positions)]
    return pd.DataFrame(rows, columns=["sensor", *system.grid.coordinates, "t"])


def build_layout(system: salto.System, name: str) -> pd.DataFrame:
    """Build the sensor table of one of `LAYOUTS`."""
    horizon, rng = system.horizon, np.random.default_rng(7)
    shapes = ([8], [16]) if len(system.grid.axes) == 1 else ([3, 3], [4, 4])
    standard, dense = (build_lattice_positions(system, shape) for shape in shapes)
    layouts: dict[str, tuple[np.ndarray, Iterable[float]]] = {
        "standard": (standard, [horizon]),
        "dense": (dense, [horizon]),
        "scattered": (sample_positions(system, 25, rng), [horizon]),
        "early": (standard, [horizon / 2]),
        "series": (sample_positions(system, 6, rng), np.sort(rng.uniform(0.3, 1, 7)) * horizon),
        "late": (standard, [1.5 * horizon]),
    }
    return build_sensor_table(system, *layouts[name], name)


def sample_events(system: salto.System, family: str, count: int, seed: int = 1000) -> Tensor:
    """Sample one of `EVENT_FAMILIES`, or `prior`, which is uniform over the bounds."""
    return _EVENT_FAMILIES[family].sample_events(system, count, seed + len(family))


def build_source_table(system: salto.System, events: Tensor, prefix: str = "case") -> pd.DataFrame:
    table = pd.DataFrame(events.flatten(0, 1).numpy(), columns=system.source.names)
    return table.assign(case=np.repeat([f"{prefix}-{index}" for index in range(len(events))], events.shape[1]))


def extract_parameters(system: salto.System, table: pd.DataFrame, suffix: str = "") -> Tensor:
    """Return the columns NAME + `suffix` of a source table, as (sources, parameters)."""
    return torch.tensor(table[[name + suffix for name in system.source.names]].to_numpy().copy())


def add_noise(predictions: pd.DataFrame, sigma: float | None = None, seed: int = 0) -> pd.DataFrame:
    """Turn predictions into readings. By default, `sigma` is 1% of each case's root-mean-square anomaly."""
    case_rms = predictions["anomaly"].pow(2).groupby(predictions["case"]).transform("mean") ** 0.5
    sigmas = RELATIVE_NOISE * case_rms if sigma is None else np.full(len(predictions), sigma)
    anomalies = predictions["anomaly"] + sigmas * np.random.default_rng(seed).standard_normal(len(predictions))
    return predictions.drop(columns=["value", "model_error"]).assign(anomaly=anomalies, sigma=sigmas)


def load_or_simulate_cases(
    model: salto.Model, family: str, layout: str, count: int | None, data_directory: Path | None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return sources and their readings with 1% noise, from `data_directory` if that is given."""
    if data_directory:
        directory = data_directory / model.description["system"]["name"]
        readings = pd.read_csv(directory / f"readings-{family}-{layout}.csv")
        sources, names = pd.read_csv(directory / "sources.csv"), readings["case"].unique()[:count]
        return sources[sources["case"].isin(names)], readings[readings["case"].isin(names)]
    sources = build_source_table(model.system, sample_events(model.system, family, count or 40), family)
    return sources, add_noise(model.predict(build_layout(model.system, layout), sources, "solver"))
