"""Workbooks, NetCDF and OpenFOAM probes."""

import datetime

import numpy as np
import openpyxl
import pytest
import xarray as xr

from salto.errors import SaltoError
from salto.io.format import Format
from salto.io.reading import read_readings, read_sensors

NOON = Format(origin="2024-03-01T12:00", time_unit="min")
ROWS = [["a", 1, 0, 5], ["a", 1, 1, 6], ["bb", 2, 0, 7]]


def get_rows(frame, names="sensor x t value"):
    return frame[names.split()].to_numpy().tolist()


def write_workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, cells in sheets.items():
        sheet = book.create_sheet(title)
        for row in cells:
            sheet.append(row)
    book.save(path)
    return path


def test_workbook_with_readings_and_sensors_sheets(tmp_path):
    noon = datetime.datetime(2024, 3, 1, 12)
    log = [["Run 3"], [], [None, "Time", "a", 7], [None, noon, 1.234, "0,5"], [None, noon.replace(day=2, hour=0), 6]]
    path = write_workbook(tmp_path / "run.xlsx", Readings=log, Sensors=[["sensor", "x"], ["a", 1], [7, 2]])
    frame = read_readings(path, path, Format(origin=NOON.origin, time_unit="h", decimal=","))
    assert get_rows(frame) == [["a", 1, 0, 1.234], ["a", 1, 12, 6], ["7", 2, 0, 0.5]]
    assert frame["origin"][1].endswith("run.xlsx, sheet 'Readings', row 5")


def test_workbook_numbers_are_independent_of_decimal_option(tmp_path):
    path = write_workbook(tmp_path / "run.xlsx", log=[["x", "t", "value"], [1, 1, 1.234], [2, 1, 2]])
    for decimal in (None, "point", "comma"):
        assert read_readings(path, format=Format(decimal=decimal))["value"].tolist() == [1.234, 2]


def test_sheet_selection_requires_a_unique_match(tmp_path):
    table = [["x", "t", "value"], [1, 2, 3]]
    assert read_readings(write_workbook(tmp_path / "a.xlsx", About=[["Notes"]], Day=table))["value"][0] == 3
    path = write_workbook(tmp_path / "b.xlsx", One=table, Two=[table[0], [1, 2, 4]])
    assert read_readings(path, format=Format(sheet="two"))["value"][0] == 4
    with pytest.raises(SaltoError, match=r"'One', 'Two'.*--sheet"):
        read_readings(path)


def build_stations(**variables):
    names = ("station", ["a", "bb"], {"cf_role": "timeseries_id"})
    return xr.Dataset({"label": names, "east": ("station", [1.0, 2.0], {"axis": "X"}), **variables})


LEVEL = np.array([[5, 6], [7, np.nan]])
LAYOUTS = {
    "orthogonal": build_stations(time=("time", [0, 1]), level=(("station", "time"), LEVEL)),
    "transposed": build_stations(time=("time", [0, 1]), level=(("time", "station"), LEVEL.T)),
    "incomplete": build_stations(time=(("station", "obs"), [[0, 1], [0, np.nan]]), level=(("station", "obs"), LEVEL)),
    "contiguous": build_stations(
        size=("station", [2, 1], {"sample_dimension": "obs"}), time=("obs", [0, 1, 0]), level=("obs", [5, 6, 7])
    ),
    "indexed": build_stations(
        index=("obs", [0, 0, 1], {"instance_dimension": "station"}), time=("obs", [0, 1, 0]), level=("obs", [5, 6, 7])
    ),
}


@pytest.mark.parametrize("engine", ["scipy", "h5netcdf"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_cf_layouts(tmp_path, layout, engine):
    LAYOUTS[layout].to_netcdf(tmp_path / "log.nc", engine=engine)
    assert get_rows(read_readings(tmp_path / "log.nc")) == ROWS


def test_cf_calendars_packing_and_variables(tmp_path):
    path = tmp_path / "log.nc"
    data = build_stations(
        time=("time", [43200, 43260], {"units": "seconds since 2024-03-01"}),
        level=(("time", "station"), LEVEL.T),
        salt=(("time", "station"), LEVEL.T * 2),
    )
    data.to_netcdf(path, engine="h5netcdf", encoding={"level": {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -1}})
    frame = read_readings(path, format=Format(origin="2024-03-01T13:00+01:00", time_unit="min", rename="value=level"))
    assert (get_rows(frame), frame.attrs["left_out"]) == (ROWS, 1)
    assert frame["origin"][2].endswith("log.nc, station 1, time 0")
    frame = read_readings(path, format=Format(origin=NOON.origin, time_unit="min", field="salt"))
    assert get_rows(frame, "field t value")[1] == ["salt", 1, 12]
    assert get_rows(read_sensors(path, NOON), "sensor x t") == [["a", 1, 0], ["a", 1, 1], ["bb", 2, 0], ["bb", 2, 1]]
    with pytest.raises(SaltoError, match=r"'level', 'salt'.*--rename value="):
        read_readings(path, format=NOON)
    with pytest.raises(SaltoError, match="--origin 2024-03-01 --time-unit seconds"):
        read_readings(path, format=Format(field="salt"))


def test_degrees_and_unlabelled_dimensions_are_rejected(tmp_path):
    path = tmp_path / "log.nc"
    data = LAYOUTS["orthogonal"].copy(deep=True)
    data["east"].attrs["units"] = "degrees_east"
    data.to_netcdf(path, engine="scipy")
    with pytest.raises(SaltoError, match="no column 'x'"):
        read_readings(path)
    assert get_rows(read_readings(path, format=Format(rename="x=east"))) == ROWS
    assert get_rows(read_readings(path, {"sensor": ["bb", "a"], "x": [2, 1]})) == ROWS
    data.assign(level=data["level"].expand_dims(depth=2)).to_netcdf(path, engine="scipy")
    with pytest.raises(SaltoError, match="dimension 'depth'"):
        read_readings(path)


def read_series(tmp_path, level, time=None, format=None, engine="scipy", **variables):
    """Write one station's three raw values of `level`, with no encoding added, and read them."""
    dataset = xr.Dataset({"x": 1.0, "time": ("obs", *(time or ([0, 1, 2],))), "level": ("obs", *level), **variables})
    encoding = {name: {"_FillValue": None} for name in dataset.variables if "_FillValue" not in dataset[name].attrs}
    dataset.to_netcdf(tmp_path / "series.nc", engine=engine, encoding=encoding)
    return read_readings(tmp_path / "series.nc", format=format or Format())


@pytest.mark.parametrize("engine", ["scipy", "h5netcdf"])
@pytest.mark.parametrize(
    ("dtype", "raw", "attrs", "expected"),
    [
        ("f8", [1, -1, 2], {"valid_min": 0.0}, [1, 2]),
        ("f8", [1, 9, 2], {"valid_range": "1, 2"}, [1, 2]),
        ("f4", [0.05, 9, 0.1], {"valid_max": 0.1}, [0.05, 0.1]),
        ("f4", [1, 9.969209968386869e36, 2], {}, [1, 2]),
        ("f4", [1, -5, 2], {"missing_value": np.float32(-5)}, [1, 2]),
        ("i4", [1, -2147483647, 2], {}, [1, 2]),
        ("i2", [10, -32767, 20], {"scale_factor": 0.1, "add_offset": 100.0}, [101, 102]),
        ("i2", [-32767, 0, 20], {"scale_factor": 0.001, "_FillValue": np.int16(0)}, [-32.767, 0.02]),
        ("i2", [100, 900, 200], {"scale_factor": 0.01, "valid_range": np.array([0, 500], "i2")}, [1, 2]),
        ("i2", [100, 900, 200], {"scale_factor": 0.01, "valid_range": np.array([0.0, 5.0])}, [1, 2]),
        ("i1", [1, -1, -56], {"_Unsigned": "true", "valid_range": np.array([0, -6], "i1")}, [1, 200]),
    ],
)
def test_invalid_netcdf_values_are_left_out_and_counted(tmp_path, engine, dtype, raw, attrs, expected):
    frame = read_series(tmp_path, (np.array(raw, dtype), attrs), engine=engine)
    assert (frame["t"].tolist(), frame.attrs["left_out"]) == ([0, 2], 1)
    assert frame["value"].tolist() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("flags", "attrs"),
    [
        ([1, 4, 3], {"flag_values": [1, 2, 3, 4, 9], "flag_meanings": "PASS NOT_EVALUATED SUSPECT FAIL MISSING"}),
        ([0, 3, 1], {"flag_values": "0, 1, 3", "flag_meanings": "no_qc_performed good_data probably_bad_data"}),
        ([0, 3, 1], {"flag_masks": [1, 2], "flag_meanings": "low_battery sensor_failure"}),
        ([5, 9, 12], {"flag_masks": [1, 12, 12], "flag_values": [1, 4, 8], "flag_meanings": "wet good bad"}),
        ([0, 2, -1], {"flag_masks": [2], "flag_meanings": "invalid", "_FillValue": np.int8(-1)}),
    ],
)
def test_netcdf_values_flagged_as_bad_are_left_out(tmp_path, flags, attrs):
    level = ([5.0, 6.0, 7.0], {"ancillary_variables": "qc absent"})
    frame = read_series(tmp_path, level, qc=("obs", np.array(flags, "i1"), attrs))
    assert (frame["value"].tolist(), frame.attrs["left_out"]) == ([5, 7], 1)


@pytest.mark.parametrize(
    ("units", "start"),
    [
        ("hours since 2024-03-01 12:00:00", 0),
        ("hours since 2024-03-01T12:00:00Z", 0),
        ("hours since 2024-3-1 12:00 UTC", 0),
        ("hours since 2024-03-01 06:00:00.0 -6:00", 0),
        ("hours since 2024-03-01 06:00:00 -6", 0),
        ("hours since 2024-03-01T17:30:00+0530", 0),
        ("hours since 2024-03-01 13:00:00 1:00", 0),
        ("hours since 2024-03-01 07:00:00 EST", 0),
        ("hours since 2024-03-01", 12),
        ("hours since 1-1-1 00:00:0.0", 17_734_740),  # the standard calendar is Julian before 1582
    ],
)
def test_netcdf_time_units(tmp_path, units, start):
    format = Format(origin="2024-03-01T14:00+02:00", time_unit="h")
    frame = read_series(tmp_path, ([5.0, 6.0, np.nan],), ([start, start + 1, np.nan], {"units": units}), format)
    assert frame["t"].tolist() == [0, 1]


@pytest.mark.parametrize("attrs", [{"units": "K"}, {"standard_name": "air_temperature"}])
def test_netcdf_time_is_not_a_temperature_or_its_bounds(tmp_path, attrs):
    units = {"units": "minutes since 2024-03-01 12:00"}
    dataset = build_stations(
        t=("obs", [18.0, 19.0], attrs),
        edges=(("obs", "side"), [[-1, 0], [0, 1]], units),
        sampled=("obs", [0, 1], units | {"bounds": "edges"}),
        deployed=((), -50, units),
        value=(("station", "obs"), LEVEL),
    )
    dataset.to_netcdf(tmp_path / "log.nc", engine="scipy")
    assert get_rows(read_readings(tmp_path / "log.nc", format=NOON)) == ROWS
    with pytest.raises(SaltoError, match="no column 'Sampled'"):
        read_readings(tmp_path / "log.nc", format=Format(origin=NOON.origin, time_unit="min", rename="t=Sampled"))
    dataset.drop_vars(["sampled", "edges", "deployed"]).to_netcdf(tmp_path / "log.nc", engine="scipy")
    with pytest.raises(SaltoError, match=r"no time among.*--rename t="):
        read_readings(tmp_path / "log.nc")


@pytest.mark.parametrize("unused", [-1, -2147483647])
def test_ragged_arrays_with_unused_slots(tmp_path, unused):
    fill = {"_FillValue": np.int32(-1)} if unused == -1 else {}
    series = {"time": ("obs", [0, 1, 0, 9]), "level": ("obs", [5, 6, 7, 9])}
    indices = ("obs", np.array([0, 0, 1, unused], "i4"), {"instance_dimension": "station", **fill})
    build_stations(index=indices, **series).to_netcdf(tmp_path / "indexed.nc", engine="h5netcdf")
    assert get_rows(read_readings(tmp_path / "indexed.nc")) == ROWS
    counts = ("station", np.array([2, unused], "i4"), {"sample_dimension": "obs", **fill})
    build_stations(size=counts, **series).to_netcdf(tmp_path / "contiguous.nc", engine="h5netcdf")
    assert get_rows(read_readings(tmp_path / "contiguous.nc")) == ROWS[:2]


PROBES = "# Probe 0 (0.5 1 0)\n# Probe 1 (2 3 0)\n#  Probe  0  1\n#  Time\n"


def test_scalar_probes(write_file):
    frame = read_readings(write_file(PROBES + " 0.1  5  6\n 0.2  7  -1e+300\n", "p"), coordinates=["x", "y"])
    assert get_rows(frame, "sensor x y t value") == [["0", 0.5, 1, 0.1, 5], ["0", 0.5, 1, 0.2, 7], ["1", 2, 3, 0.1, 6]]
    assert (frame["origin"][1], frame.attrs["left_out"], "field" in frame) == ("p, row 6", 1, False)
    with pytest.raises(SaltoError, match="p, row 6: expected a time"):
        read_readings(write_file(PROBES + "0.1 5 6\n0.2 7", "p"))


def test_vector_probes(write_file):
    name = write_file(PROBES + "0.1 (1 2 3) (4 5 6)\n", "U")
    assert get_rows(read_readings(name), "sensor field value")[:3] == [["0", "Ux", 1], ["1", "Ux", 4], ["0", "Uy", 2]]
    assert get_rows(read_readings(name, format=Format(field="v", rename="v=Uy")), "field value") == [["v", 2], ["v", 5]]


def test_vector_probes_with_a_probe_outside_the_mesh(write_file):
    header = "# Probe 0 (9 9 9)  # Not Found\n# Probe 1 (2 3 0)\n"
    omitted = read_readings(write_file(header + "#  Probe  1\n#  Time\n0.1 (4 5 6)\n", "U"))
    filled = read_readings(write_file(header + "#  Time  0  1\n0.1 (-1e+37 -1e+37 -1e+37) (4 5 6)\n", "U"))
    assert get_rows(omitted) == get_rows(filled) == [["1", 2, 0.1, 4], ["1", 2, 0.1, 5], ["1", 2, 0.1, 6]]
    assert ("U: no column for the probes '0'." in omitted.attrs["notes"], filled.attrs["left_out"]) == (True, 3)


@pytest.mark.parametrize(
    ("names", "options", "expected"),
    [
        (["U.air", "U.water"], {}, ["U.airx", "U.airy", "U.airz", "U.waterx", "U.watery", "U.waterz"]),
        (["alpha.air", "alpha.water"], {}, ["alpha.air", "alpha.water"]),
        (["p.txt", "U.txt"], {}, ["p", "Ux", "Uy", "Uz"]),
        (["p", "U"], {"field": "Uy"}, ["p", "Uy"]),
        (["p", "T"], {"field": "p"}, ["p", "T"]),
        (["p", "T"], {"rename": "heat=T"}, ["p", "heat"]),
        (["p_first", "p_second"], {"field": "p"}, ["p"]),
        (["0/p", "5/p"], {}, None),
    ],
)
def test_fields_of_several_probe_files(write_file, names, options, expected):
    rows = [f"{t} (1 2 3) (4 5 6)\n" if name[0] == "U" else f"{t} 1 2\n" for t, name in enumerate(names)]
    paths = [write_file(PROBES + row, name) for row, name in zip(rows, names, strict=True)]
    frame = read_readings(paths, format=Format(**options))
    assert (frame["field"].unique().tolist() if "field" in frame else None) == expected
    assert set(frame["t"]) == {0, 1}
