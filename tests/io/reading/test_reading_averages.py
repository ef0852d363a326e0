"""The columns of segments and time windows, in every kind of input."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import salto
from salto import Format, SaltoError
from salto.io.geography import append_geographic_coordinates

NAN = np.nan
CALENDAR = Format(origin="2024-03-01T12:00Z", time_unit="min")


@pytest.fixture
def write_text(tmp_path):
    def write(text, name="table.csv"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


def assert_columns(frame, **expected):
    np.testing.assert_allclose(frame[list(expected)].to_numpy().T, list(expected.values()))


def test_empty_cells_are_point_readings(write_text, tmp_path):
    path = write_text("X (m);Y;X end (m);Y-End;T start (s);t;value\n1;2;;;;3;0,5\n1;2;4,5;2;;3;0,6\n1;2;;;0,5;3;0,7\n")
    frame = salto.read_readings(path)
    assert_columns(frame, x_end=[NAN, 4.5, NAN], y_end=[NAN, 2, NAN], t_start=[NAN, NAN, 0.5])
    assert frame["sensor"].tolist() == ["s0", "s1", "s0"] and len(frame.attrs["notes"]) == 1
    frame.drop(columns="origin").to_excel(tmp_path / "table.xlsx", index=False)
    for source in (frame, tmp_path / "table.xlsx"):
        assert salto.read_readings(source).drop(columns="origin").equals(frame.drop(columns="origin"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y,x_end,t,value\n1,2,3,1,0\n", "row 2: y_end is missing"),
        ("x,y,x_end,y_end,t,value\n1,2,,,1,0\n1,2,,3,1,0\n", "row 3: x_end is missing"),
        ("x,t_start,t,value\n1,2,1,0\n", "row 2: t_start = 2 is after t = 1"),
        ("sensor,x,x_end,t,value\na,1,2,1,0\na,1,3,1,0\n", "row 3: sensor 'a' has a second position"),
    ],
)
def test_an_incomplete_average_is_refused(write_text, text, message):
    with pytest.raises(SaltoError, match=message):
        salto.read_readings(write_text(text))


@pytest.mark.parametrize(
    "text",
    [
        "x,t_start,t,value\n1,,2024-03-01T12:05Z,0\n1,2024-03-01T13:10+01:00,2024-03-01T12:20Z,0\n",
        "x,T_START,time (UTC+2),value\n1,,2024-03-01 14:05,0\n1,2024-03-01 14:10,2024-03-01 14:20,0\n",
        "x,t_start,time,tz,value\n1,,2024-03-01 07:05,EST,0\n1,2024-03-01 13:10,2024-03-01 13:20,CET,0\n",
        "x,t_start,Date,Time,value\n1,NA,2024-03-01,12:05,0\n1,1 Mar 2024 12:10,2024-03-01,12:20,0\n",
    ],
)
def test_start_times_have_the_spellings_and_zones_of_times(write_text, text):
    assert_columns(salto.read_readings(write_text(text), format=CALENDAR), t=[5, 20], t_start=[NAN, 10])


def test_start_times_in_a_data_frame_may_be_renamed_and_mostly_empty():
    times = pd.Series(pd.date_range("2024-03-01 13:01", periods=10_002, freq="min", tz="Europe/Berlin"))
    frame = pd.DataFrame({"x": 1, "to": times, "from": times.shift().where(times.index > 10_000), "value": 0})
    format = Format(origin=CALENDAR.origin, time_unit="min", rename={"t": "to", "t_start": "from"})
    assert_columns(salto.read_readings(frame, format=format)[-2:], t=[10_001, 10_002], t_start=[NAN, 10_001])


def test_a_wide_table_takes_segments_from_its_sensors(write_text):
    sensors = write_text("sensor,x,x_end\nbeam,1,2\npoint,3,\n", "sensors.csv")
    frame = salto.read_readings(write_text("t,t_start,beam,point\n1,0,5,6\n2,,7,8\n"), sensors)
    assert_columns(frame, x_end=[2, 2, NAN, NAN], t=[1, 2, 1, 2], t_start=[0, NAN, 0, NAN], value=[5, 7, 6, 8])


def test_windows_come_from_the_sensors_only_at_their_own_times():
    sensors = {"sensor": ["a", "a", "b"], "x": [1, 2, 3], "t": [1, 2, 2], "t_start": [None, 1.5, 1]}
    frame = salto.read_readings({"sensor": ["a", "a", "b"], "t": [2, 1, 2], "value": [0, 0, 0]}, sensors)
    assert_columns(frame, x=[2, 1, 3], t_start=[1.5, NAN, 1])
    with pytest.raises(SaltoError, match="sensor 'b' has no single t_start for this reading"):
        salto.read_readings({"sensor": "b", "t": 3, "value": 0}, sensors)


def test_ends_in_degrees_are_projected_and_written_back():
    format = Format(geographic_origin=(40.0, -105.0))
    table = {"lat": [40.0] * 2, "lon": [-105.0] * 2, "lat_end": [40.001, None], "lon_end": [-105.0, None], "t": [1, 1]}
    frame = salto.read_sensors(table, format)
    np.testing.assert_allclose(frame[["x_end", "y_end"]], [[0, 111.035], [NAN, NAN]], atol=1e-3)
    assert_columns(append_geographic_coordinates(frame, format), latitude_end=[40.001, NAN], longitude_end=[-105, NAN])
    with pytest.raises(SaltoError, match="row 0: longitude_end is missing"):
        salto.read_sensors(table | {"lon_end": [None, None]}, format)


@pytest.mark.parametrize("layout", ["variable", "mean over bounds", "instant within bounds"])
def test_netcdf_windows_and_segments(tmp_path, layout):
    units = {"units": "minutes since 2024-03-01 13:00 +01:00"}
    dataset = xr.Dataset({"station": ["a", "b"], "x": ("station", [1.0, 2.0]), "x_end": ("station", [3.0, NAN])})
    methods = "time: mean" if layout == "mean over bounds" else "time: point"
    dataset["methane"] = ("station", "time"), np.ones((2, 2)), {"cell_methods": methods}
    if layout == "variable":
        dataset = dataset.assign(time=("time", [10.0, 20.0], units), t_start=("time", [0.0, 10.0], units))
    else:
        dataset["time"] = "time", [5.0, 15.0], units | {"bounds": "time_bounds"}
        dataset["time_bounds"] = ("time", "vertex"), [[0.0, 10.0], [10.0, 20.0]]
    dataset.to_netcdf(tmp_path / "record.nc", engine="h5netcdf")
    frame = salto.read_readings(tmp_path / "record.nc", format=CALENDAR)
    assert_columns(frame, x_end=[3, 3, NAN, NAN])
    if layout == "instant within bounds":
        assert "t_start" not in frame and frame["t"].tolist() == [5, 15, 5, 15]
    else:
        assert_columns(frame, t=[10, 20, 10, 20], t_start=[0, 10, 0, 10])
