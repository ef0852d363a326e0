"""Conversion between the model's x and y and WGS 84 latitude and longitude."""

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from salto.errors import build_option_error
from salto.io.format import Format

if TYPE_CHECKING:
    import pyproj

type FloatArray = NDArray[np.float64]


@dataclass(frozen=True)
class Projection:
    """A map projection with the model's origin at (`x_offset`, `y_offset`). Points outside it map to infinity."""

    transformer: "pyproj.Transformer"
    x_offset: float = 0.0
    y_offset: float = 0.0

    def project(self, latitude: FloatArray, longitude: FloatArray) -> FloatArray:
        """Return x and y, stacked along the first axis."""
        x, y = self._transform(longitude, latitude, "FORWARD")
        return np.stack([x - self.x_offset, y - self.y_offset])

    def unproject(self, x: FloatArray, y: FloatArray) -> FloatArray:
        """Return latitude and longitude, stacked along the first axis."""
        return self._transform(x + self.x_offset, y + self.y_offset, "INVERSE")[::-1]

    def _transform(self, east: FloatArray, north: FloatArray, direction: str) -> FloatArray:
        # Lists, because pyproj converts an array of one element to a scalar, which NumPy deprecates.
        result = self.transformer.transform(east.ravel().tolist(), north.ravel().tolist(), direction=direction)
        return np.reshape(result, (2, *east.shape))


def _parse_origin(text: object) -> tuple[float, float]:
    try:
        latitude, longitude = map(float, str(text).split(","))
    except ValueError:
        latitude = longitude = np.nan
    if not (abs(latitude) <= 90 and abs(longitude) <= 360):
        problem = "give the latitude (-90 to 90), then the longitude, in decimal degrees, such as 40.596,-105.14."
        raise build_option_error("geographic_origin", text, problem)
    return latitude, longitude


@functools.lru_cache(maxsize=8)
def build_projection(format: Format) -> Projection:
    """Build the projection that `format.crs` and `format.geographic_origin` define. One of them must be set."""
    import pyproj  # slow to import, and most inputs do not need it

    origin = None if format.geographic_origin is None else _parse_origin(format.geographic_origin)
    try:
        if format.crs is None and origin:
            crs = pyproj.CRS(proj="aeqd", lat_0=origin[0], lon_0=origin[1], datum="WGS84")
        else:
            crs = pyproj.CRS(format.crs)
        transformer = pyproj.Transformer.from_crs("EPSG:4326", crs, always_xy=True)
    except pyproj.exceptions.ProjError:
        raise build_option_error("crs", format.crs, "unknown system. Give a code such as EPSG:32613.") from None
    if not crs.is_projected:
        raise build_option_error("crs", format.crs, "give the projected system of x and y, such as EPSG:32613.")
    if origin is None or format.crs is None:
        return Projection(transformer)
    x_offset, y_offset = transformer.transform(origin[1], origin[0])
    if not np.isfinite([x_offset, y_offset]).all():
        raise build_option_error("geographic_origin", format.geographic_origin, f"it is outside {crs.name}.")
    return Projection(transformer, x_offset, y_offset)


def append_geographic_coordinates(table: pd.DataFrame, format: Format) -> pd.DataFrame:
    """Return `table` with `latitude` and `longitude` columns, or unchanged if it cannot be georeferenced.

    Args:
        table: Positions in the columns `x` and `y`. If it also has `x_low`, `x_high`, `y_low` and `y_high`, the result
            has `_low` and `_high` bounds in degrees that enclose that rectangle. Bounds that span the antimeridian
            continue past 180 degrees, so that low <= longitude <= high. `x_end` and `y_end` give `latitude_end` and
            `longitude_end`.
        format: The `geographic_origin` or `crs` of x and y. With neither, `table` is returned unchanged.
    """
    if not format.is_georeferenced or not {"x", "y"} <= set(table.columns):
        return table
    projection = build_projection(format)
    latitude, longitude = projection.unproject(table["x"].to_numpy(float), table["y"].to_numpy(float))
    table = table.assign(latitude=latitude, longitude=longitude)
    if {"x_end", "y_end"} <= set(table.columns):
        ends = projection.unproject(table["x_end"].to_numpy(float), table["y_end"].to_numpy(float))
        table["latitude_end"], table["longitude_end"] = np.where(table["x_end"].isna(), np.nan, ends)
    if not {"x_low", "x_high", "y_low", "y_high"} <= set(table.columns):
        return table
    # Parallels are curved in x and y, so an extreme can lie between two corners.
    x = np.linspace(table["x_low"].to_numpy(float), table["x_high"].to_numpy(float), 9)
    y = np.linspace(table["y_low"].to_numpy(float), table["y_high"].to_numpy(float), 9)
    latitudes, longitudes = projection.unproject(np.repeat(x, len(y), axis=0), np.tile(y, (len(x), 1)))
    longitudes -= 360 * np.round((longitudes - longitude) / 360)
    return table.assign(
        latitude_low=latitudes.min(axis=0),
        latitude_high=latitudes.max(axis=0),
        longitude_low=longitudes.min(axis=0),
        longitude_high=longitudes.max(axis=0),
    )
