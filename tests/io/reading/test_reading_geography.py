"""Positions in latitude and longitude, in inputs and in results."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from salto.errors import SaltoError
from salto.io.format import Format
from salto.io.geography import append_geographic_coordinates
from salto.io.reading import read_readings, read_sensors, read_sources
from salto.io.reading.sensors import read_positions

LOCAL = Format(geographic_origin="45,9")
# The lengths of 0.001 degrees of longitude and of latitude at 45 degrees north on the WGS 84 ellipsoid.
EAST, NORTH = 78.847, 111.132
EXPECTED = np.array([[EAST, 0], [0, -NORTH]])
TEXT = "sensor,Lat (°N),Lon (°E),t,value\na,45,9.001,1,5\nb,44.999,9,1,6\n"


def test_all_readers_project_degrees_to_metres_from_the_origin(write_file):
    name = write_file(TEXT)
    frames = [
        read_readings(name, format=LOCAL),
        read_readings({"t": [1], "a": [5], "b": [6]}, name, LOCAL, coordinates=["x", "y"]),
        read_sensors(name, Format(geographic_origin=(45, 9))),
        read_positions(name, LOCAL, ["x", "y"]),
        read_sources(name, ["x", "y", "value"], LOCAL),
    ]
    for frame in frames:
        np.testing.assert_allclose(frame[["x", "y"]], EXPECTED, atol=0.01)


def test_crs_with_and_without_an_origin():
    table = {"latitude": [0, 0.001], "longitude": [9, 9], "t": [1, 2]}  # 9 degrees east is the zone's central meridian
    northing = 0.9996 * 110.574
    absolute = read_sensors(table, Format(crs="EPSG:32632"))
    np.testing.assert_allclose(absolute[["x", "y"]], [[500_000, 0], [500_000, northing]], atol=0.01)
    relative = read_sensors(table, Format(crs="EPSG:32632", geographic_origin="0.001,9"))
    np.testing.assert_allclose(relative[["x", "y"]], [[0, -northing], [0, 0]], atol=0.01)


def test_netcdf_degrees_are_identified_by_their_units(tmp_path):
    variables = {
        "x": ("station", [9.001, 9], {"units": "degrees_east", "axis": "X"}),
        "y": ("station", [45, 44.999], {"units": "degrees_north", "axis": "Y"}),
        "level": (("station", "time"), [[5.0], [6.0]]),
    }
    xr.Dataset(variables, {"time": [1]}).to_netcdf(tmp_path / "log.nc", engine="scipy")
    np.testing.assert_allclose(read_readings(tmp_path / "log.nc", format=LOCAL)[["x", "y"]], EXPECTED, atol=0.01)
    with pytest.raises(SaltoError, match="--geographic-origin"):
        read_readings(tmp_path / "log.nc")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (TEXT, {}, "no column 'x'.*--geographic-origin or --crs"),
        ("x (deg),y (deg),t,value\n9,45,1,5\n", {}, "no column 'x'"),
        ("x,y,t,value\ndegrees_east,degrees_north,s,m\n9,45,1,5\n", {}, "no column 'x'"),
        ("lon,lat,t,value\n9,45,1,5\n", {"crs": "EPSG:32632", "rename": ["x=lon", "y=lat"]}, "'lon' is in degrees"),
        ("lat,lon,t,value\n105,45,1,5\n", {"geographic_origin": "45,9"}, "row 2: cannot project latitude 105"),
        ("lat,lon,t,value\n45,500,1,5\n", {"geographic_origin": "45,9"}, "row 2: cannot project"),
        ("lat,lon,t,value\n45,9,1,5\n45,,2,5\n", {"geographic_origin": "45,9"}, "row 3: x is missing"),
        ("lat,lon (°W),t,value\n45,9,1,5\n", {"geographic_origin": "45,-9"}, "signed degrees north and east"),
        (TEXT, {"crs": "EPSG:4326"}, "--crs EPSG:4326: give the projected system"),
        (TEXT, {"crs": "unknown"}, "--crs unknown"),
        (TEXT, {"geographic_origin": "-105,40"}, "--geographic-origin -105,40: give the latitude"),
        (TEXT, {"geographic_origin": "45"}, "--geographic-origin 45"),
    ],
)
def test_degrees_are_never_read_as_metres(write_file, text, options, message):
    with pytest.raises(SaltoError, match=message):
        read_readings(write_file(text), format=Format(**options))


def test_one_dimensional_system_cannot_be_georeferenced(write_file):
    with pytest.raises(SaltoError, match="need a system with the coordinates x and y"):
        read_sensors(write_file(TEXT), LOCAL, coordinates=["x"])


def test_results_get_degrees_and_enclosing_bounds():
    table = pd.DataFrame({"x": [EAST], "y": 0.0, "x_low": 0.0, "x_high": 2 * EAST, "y_low": -NORTH, "y_high": NORTH})
    assert append_geographic_coordinates(table, Format()) is table
    result = append_geographic_coordinates(table, LOCAL)
    expected = {"latitude": 45, "longitude": 9.001, "latitude_low": 44.999, "latitude_high": 45.001}
    expected |= {"longitude_low": 9, "longitude_high": 9.002}
    assert result.drop(columns=table.columns).iloc[0].to_dict() == pytest.approx(expected, abs=1e-7)
    assert list(append_geographic_coordinates(table[:0], LOCAL)) == list(result)
    bounds = append_geographic_coordinates(table, Format(geographic_origin="45,179.9985")).iloc[0]
    assert [bounds["longitude_low"], bounds["longitude_high"]] == pytest.approx([179.9985, 180.0005], abs=1e-7)


@pytest.mark.parametrize("format", [LOCAL, Format(crs="EPSG:32632", geographic_origin="45,9")])
@pytest.mark.parametrize("row_count", [1, 2])
def test_results_round_trip(write_file, format, row_count):
    table = pd.DataFrame({"x": [1234.5, -3], "y": [-678.9, 4], "t": 1.0, "value": 2.0})[:row_count]
    table = append_geographic_coordinates(table.assign(x_low=-5, x_high=2000, y_low=-700, y_high=5), format)
    name = write_file(table.to_csv(index=False))
    for each in (format, Format()):
        for frame in (read_readings(name, format=each), read_sensors(name, each), read_sources(name, ["x", "y"], each)):
            np.testing.assert_array_equal(frame[["x", "y"]], table[["x", "y"]])
    frame = read_sensors(write_file(table.drop(columns=["x", "y"]).to_csv(index=False)), format)
    np.testing.assert_allclose(frame[["x", "y"]], table[["x", "y"]], atol=1e-6)
