"""Forecasts as a table of readings, or as a dataset of whole fields."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from salto.domain.domain import Domain
from salto.domain.grid import Grid
from salto.domain.mesh import Mesh
from salto.io.format import Format
from salto.io.geography import append_geographic_coordinates, build_projection

BAND_NAMES = {
    "value": "posterior median",
    "value_low": "lower end of the 95% band",
    "value_high": "upper end of the 95% band",
}


def build_forecast_table(
    sensors: pd.DataFrame,
    cases: Sequence[Mapping[str, Any]],
    values: np.ndarray,
    uses_solver: np.ndarray,
    format: Format,
) -> pd.DataFrame:
    """One row for each case and sensor row, from `values` (3, cases, readings) and `uses_solver` (cases, readings)."""
    labels = pd.DataFrame(list(cases), columns=["case", "verdict"])
    table = labels.merge(append_geographic_coordinates(sensors.drop(columns="origin"), format), how="cross")
    table.attrs, verdicts = {}, table.pop("verdict")
    bands = dict(zip(BAND_NAMES, values.reshape(3, -1), strict=True))
    return table.assign(**bands, uses_solver=uses_solver.ravel(), verdict=verdicts)


def build_forecast_dataset(
    domain: Domain,
    times: Sequence[float],
    cases: Sequence[Mapping[str, Any]],
    values: np.ndarray,
    uses_solver: np.ndarray,
    format: Format,
) -> xr.Dataset:
    """The same for the readings of `NodalValues`, over (case, t, [field,] *points). Obstacles are NaN."""
    point_dimensions, coordinates = _describe_points(domain, format)
    dimensions, shape = ("case", "t", "field", *point_dimensions), (len(cases), len(times), *domain.state_shape)

    def expand_to_domain(readings: np.ndarray, fill_value: float) -> np.ndarray:
        expanded = np.full(shape, fill_value, dtype=readings.dtype)
        expanded[..., domain.inside.numpy()] = readings.reshape(*shape[:3], -1)
        return expanded

    variables = {
        name: (dimensions, expand_to_domain(part, np.nan), {"long_name": description})
        for (name, description), part in zip(BAND_NAMES.items(), values, strict=True)
    }
    coordinates |= {
        "case": [case["case"] for case in cases],
        "verdict": ("case", [case["verdict"] for case in cases]),
        "t": list(times),
        "field": list(domain.fields),
    }
    dataset = xr.Dataset(variables | {"uses_solver": (dimensions, expand_to_domain(uses_solver, False))}, coordinates)
    if isinstance(domain, Mesh):
        dataset["vertices"] = (("node", "coordinate"), domain.points.numpy())
        dataset["cell_nodes"] = (("cell", "corner"), domain.cells.numpy(), {"start_index": 0})
    return dataset.squeeze("field") if len(domain.fields) == 1 else dataset


def _describe_points(domain: Domain, format: Format) -> tuple[tuple[str, ...], dict[str, Any]]:
    """The dimensions of one field, and the coordinates of its points."""
    positions = [each.numpy() for each in domain.mesh()]
    coordinates: dict[str, Any]
    if isinstance(domain, Grid):
        dimensions = domain.coordinates
        coordinates = {name: axis.points.numpy() for name, axis in zip(dimensions, domain.axes, strict=True)}
    else:
        dimensions = tuple(f"axis_{index}" for index in range(domain.inside.ndim))
        dimensions = (domain.location.removesuffix("s"),) if isinstance(domain, Mesh) else dimensions
        coordinates = {name: (dimensions, each) for name, each in zip(domain.coordinates, positions, strict=True)}
    if format.is_georeferenced and len(positions) > 1:
        latitude, longitude = build_projection(format).unproject(positions[0], positions[1])
        coordinates["latitude"] = (dimensions, latitude, {"units": "degrees_north"})
        coordinates["longitude"] = (dimensions, longitude, {"units": "degrees_east"})
    return dimensions, coordinates
