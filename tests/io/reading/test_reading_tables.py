"""The semantics of sensors, sources and readings, independent of the file type."""

import numpy as np
import pandas as pd
import pytest

from salto.errors import SaltoError
from salto.io.format import Format
from salto.io.reading import read_readings, read_sensors, read_sources

SENSORS = {"sensor": ["a", "b"], "x": [1.0, 2.0]}


def get_rows(frame, names="sensor x t value"):
    return frame[names.split()].to_numpy().tolist()


def test_sensors_are_named_by_position_and_keep_requested_coordinates(write_file):
    frame = read_sensors(np.array([[1, 2, 0.5], [3, 4, 0.5], [1, 2, 1.0]]))
    assert get_rows(frame, "sensor x y t") == [["s0", 1, 2, 0.5], ["s1", 3, 4, 0.5], ["s0", 1, 2, 1]]
    name = write_file("sensor,x,y,t,field\n007,1,high,2,u\n")
    assert read_sensors(name, coordinates=["x"]).to_dict("records") == [
        {"sensor": "007", "x": 1, "t": 2, "field": "u", "origin": "log.csv, row 2"}
    ]
    with pytest.raises(SaltoError, match="no column 'z'"):
        read_sensors(name, coordinates=["x", "z"])
    with pytest.raises(SaltoError, match="no column 't'"):
        read_sensors(SENSORS)


def test_sources(write_file):
    names = ["x", "half_width", "intensity"]
    frame = read_sources(write_file("Case,source,Intensity,Half width (m),x\nNA,0,-1,2,3\n"), names)
    assert frame.to_dict("records") == [
        {"case": "NA", "x": 3, "half_width": 2, "intensity": -1, "origin": "log.csv, row 2"}
    ]
    assert get_rows(read_sources([[1, 2, 3], [4, 5, 6]], names), "case intensity") == [["0", 3], ["0", 6]]
    with pytest.raises(SaltoError, match=r"has 2 columns\. Give it 3: x, half_width, intensity"):
        read_sources([[1, 2]], names)
    with pytest.raises(SaltoError, match="row 1: x is missing"):
        read_sources([[1, 2, 3], [np.nan, 2, 3]], names)


@pytest.mark.parametrize(
    "source",
    [
        [[1, 2, 3], [1, 4, 5]],
        np.ma.masked_equal([[1, 2, 3], [1, 3, -1], [1, 4, 5]], -1),
        np.array([(1, 2, 3), (1, 4, 5)], dtype=[("x", "f4"), ("t", "i4"), ("value", "f8")]),
        {"x": 1, "t": [2, 4], "value": np.array([3, 5])},
        [{"x": 1, "t": 2, "value": 3}, {"x": 1, "t": 4, "value": 5}],
        [np.array([[1, 2, 3]]), pd.DataFrame({"x": [1], "t": [4], "value": ["5"]})],
        pd.DataFrame({"x": 1, "t": [2, 3, 4], "value": pd.array([3, None, 5], dtype="Int64")}).set_index("t"),
    ],
)
def test_tables_in_memory(source):
    frame = read_readings(source)
    assert get_rows(frame, "case sensor x t value") == [["0", "s0", 1, 2, 3], ["0", "s0", 1, 4, 5]]
    assert list(frame) == ["case", "sensor", "x", "t", "value", "anomaly", "sigma", "origin"]
    assert set(frame.dtypes[2:-1]) == {np.dtype("float64")}


def test_coordinates_disambiguate_last_array_column():
    assert get_rows(read_readings([[1, 2, 3, 4]], coordinates=["x"]), "t value sigma") == [[2, 3, 4]]
    assert get_rows(read_readings([[1, 2, 3, 4]], coordinates=["x", "y"]), "y t value") == [[2, 3, 4]]
    with pytest.raises(SaltoError, match="coordinates"):
        read_readings([[1, 2, 3, 4]])


@pytest.mark.parametrize("source", [None, 3, [], np.zeros((2, 2, 2)), [[1, 2], [3]], [[1j, 2, 3]], {"t": [1], "x": []}])
def test_non_tabular_objects_are_rejected(source):
    with pytest.raises(SaltoError):
        read_readings(source)


def test_wide_table_with_missing_values(write_file):
    sensors = {"sensor": ["a", "b", "Gauge (1)"], "x": [1, 2, 3]}
    name = write_file("Time (s),B (m),Gauge (2),a\n0,5,9,6\n1,,9,7\n")
    frame = read_readings(name, sensors, Format(field="u", holds="anomaly"))
    assert get_rows(frame, "sensor x t field anomaly") == [
        ["a", 1, 0, "u", 6],
        ["a", 1, 1, "u", 7],
        ["b", 2, 0, "u", 5],
    ]
    assert frame["value"].isna().all()
    assert frame.attrs["left_out"] == 1
    assert "log.csv: left out the column 'Gauge (2)'." in frame.attrs["notes"]
    assert "log.csv: no column for the sensor 'Gauge (1)'." in frame.attrs["notes"]


@pytest.mark.parametrize("header", ["Time,a,Time,b", "t_a,a,t_b,b"])
def test_time_column_per_sampling_rate(write_file, header):
    frame = read_readings(write_file(f"{header}\n0,5,0.5,7\n1,6,,\n"), SENSORS)
    assert get_rows(frame) == [["a", 1, 0, 5], ["a", 1, 1, 6], ["b", 2, 0.5, 7]]


def test_sensors_table_supplies_unambiguous_columns(write_file):
    sensors = write_file("sensor,x,t,field\na,1.5,1,u\nb,2,1,v\nb,3,2,v\n", "sensors.csv")
    assert get_rows(read_readings(write_file("sensor,value\nA,5\n"), sensors), "sensor x t field") == [
        ["a", 1.5, 1, "u"]
    ]
    assert get_rows(read_readings(write_file("sensor,t,value\nb,2,5\nb,1,6\n"), sensors), "x") == [[3], [2]]
    assert get_rows(read_readings(write_file("1;1,250\n"), sensors, Format(columns="t,a", decimal=","))) == [
        ["a", 1.5, 1, 1.25]
    ]
    moved = read_readings(write_file("sensor,x,t,value\na,9,1,5\n"), sensors)
    assert (moved["x"][0], "another x for 'a'" in moved.attrs["notes"][-1]) == (9, True)
    for text, message in [
        ("sensor,value\nb,5\n", "row 2: sensor 'b' has no single t"),
        ("sensor,t,value\nb,3,5\n", "sensor 'b' has no single x"),
        ("sensor,t,value\nc,1,5\n", "sensor 'c' is not in the sensors table"),
        ("t,value\n1,5\n", "the sensor is not named.*'a', 'b'"),
        ("Zeit,a\n1,5\n2,6\n", "no column 't'"),
    ]:
        with pytest.raises(SaltoError, match=message):
            read_readings(write_file(text), sensors)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("c,a,1,1,,1", "every reading is missing"),
        ("c,a,1,1,5,1\nd,a,1,1,NaN,1", "row 3: every reading of case 'd' is missing"),
        ("c,a,1,1,5,0", "row 2: sigma is 0"),
        ("c,a,1,1,inf,1", "row 2, column 'value': the number is infinite"),
        ("c,a,1,1,5,1\nc,a,1,2,5,", "row 3: no sigma, though other readings of case 'c'"),
        ("c,a,1,,5,1", "row 2: t is missing"),
        ("c,a,1,1,5,1\n,a,1,2,5,1", "row 3: case is missing"),
        ("c,a,1,1,5,1\nc,a,2,1,5,1", "row 3: sensor 'a' has a second position"),
    ],
)
def test_invalid_readings_are_rejected(write_file, body, message):
    with pytest.raises(SaltoError, match=message):
        read_readings(write_file(f"case,sensor,x,t,value,sigma\n{body}\n"))


def test_exact_duplicates_are_dropped_and_other_repeats_kept(write_file):
    name = write_file("x,t,value\n1,1,5\n1,1,6\n1,1,5\n1,2,\n")
    for source in (name, [name, name]):
        frame = read_readings(source)
        assert (frame["value"].tolist(), frame.attrs["left_out"]) == ([5, 6], 1)
        assert "exact repeat" in frame.attrs["notes"][-2]
        assert frame.attrs["notes"][-1].startswith("Kept 1 reading with an earlier one's sensor and time")


def test_field_column_is_required_in_all_tables_or_none():
    with pytest.raises(SaltoError, match="data frame 1, row 0: no field"):
        read_readings([{"x": [1], "t": [1], "value": [1], "field": ["u"]}, {"x": [1], "t": [2], "value": [1]}])


def test_result_round_trips_and_is_validated_again(write_file):
    text = "Title\ncase,sensor,t,value,anomaly,sigma\nc,a,1,500,1,1\nc,a,1,-999,,1\nc,b,1,,,\n''=d,a,1,,2,\n"
    frame = read_readings(write_file(text), SENSORS)
    assert get_rows(frame.fillna(0), "case value anomaly") == [["c", 500, 1], ["c", -999, 0], ["'=d", 0, 2]]
    for again in (read_readings(frame), read_readings(frame, SENSORS, Format(holds="anomaly"), coordinates=["x"])):
        pd.testing.assert_frame_equal(again, frame)
        assert again.attrs == frame.attrs
    with pytest.raises(SaltoError, match=r"log\.csv, row 3: sigma is -1"):
        read_readings(frame.assign(sigma=-1.0))


def test_long_record(write_file):
    text = "t,a,b\n" + "".join(f"{i / 8},{i},{-i}\n" for i in range(50_000))
    frame = read_readings(write_file(text), SENSORS)
    assert len(frame) == 100_000
    assert get_rows(frame.tail(1), "sensor t value origin") == [["b", 49_999 / 8, -49_999, "log.csv, row 50001"]]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("code", [-99.9, -999, -999.9, -6999, -7999, -9999, -99999, -999999, -32768, 7999, 9999, 99999])
@pytest.mark.parametrize("others", [[0.25, 0.5], [1012.5, 1013.5]])
def test_outlying_missing_value_code_is_left_out_and_counted(others, code, dtype):
    frame = read_readings({"x": 1, "t": [1, 2, 3], "value": np.array([others[0], code, others[1]], dtype)})
    assert (frame["value"].tolist(), frame.attrs["left_out"]) == (others, 1)
    assert f"data frame, row 1: took {code:g} as missing." in frame.attrs["notes"]


def test_code_near_other_readings_of_its_field_is_kept_unless_named():
    table = {"x": 1, "t": range(5), "field": list("pppuu"), "value": [-2000, -999, 3000, 0.5, -999]}
    frame = read_readings(table)
    assert frame["value"].tolist() == [-2000, -999, 3000, 0.5]
    assert any("row 1: took -999 as a reading" in note and "--missing -999" in note for note in frame.attrs["notes"])
    assert read_readings(table, format=Format(missing=-999))["value"].tolist() == [-2000, 3000, 0.5]


def test_large_round_reading_is_not_a_code():
    assert read_readings({"x": 1, "t": [1, 2, 3], "value": [1, 1e6, 1e7]})["value"].tolist() == [1, 1e6, 1e7]


def test_rows_with_a_bad_quality_flag_are_left_out(write_file):
    frame = read_readings(write_file("x,t,value,QC flag\n1,1,5,good\n1,2,60,Bad\n1,3,7,\n1,4,80,FAIL\n1,5,9,not bad\n"))
    assert (frame["value"].tolist(), frame.attrs["left_out"]) == ([5, 7, 9], 2)


@pytest.mark.parametrize(
    ("header", "rename"),
    [
        ("x,t,Level", "value=level"),
        ("x,t,Level (m)", "value=Level"),
        ("x,t,value", "value=Level"),
        ("x,time,value", "t=Elapsed"),
        ("x,t,value", "x=Easting"),
        ("station,t,value", "sensor=Site"),
        ("t,a,b", "a=Gauge 1"),
        ("t,Lvl(1),Lvl(2)", "a=Lvl"),
    ],
)
@pytest.mark.parametrize("has_sensors", [False, True])
def test_rename_requires_its_exact_heading(write_file, header, rename, has_sensors):
    has_sensors = has_sensors or rename.startswith("a=")
    with pytest.raises(SaltoError, match=f"no column '{rename.partition('=')[2]}'.*--rename"):
        read_readings(write_file(f"{header}\n1,2,3\n"), SENSORS if has_sensors else None, Format(rename=rename))


def test_rename_may_describe_only_one_of_the_tables(write_file):
    sensors = write_file("ID,Easting\na,1\nb,2\n", "sensors.csv")
    format = Format(rename={"sensor": "ID", "x": "Easting", "a": "Ch 1", "b": "Ch 2"})
    assert get_rows(read_readings(write_file("sensor,t,value\nb,3,4\n"), sensors, format)) == [["b", 2, 3, 4]]
    logs = [write_file("t,Ch 1\n3,4\n", "first.csv"), write_file("t,Ch 2\n5,6\n", "second.csv")]
    assert get_rows(read_readings(logs, sensors, format)) == [["a", 1, 3, 4], ["b", 2, 5, 6]]
    assert read_sources(write_file("x,intensity\n7,8\n"), ["x", "intensity"], format)["x"].tolist() == [7]
    with pytest.raises(SaltoError, match="no column 'Easting'"):
        read_sensors(write_file("ID,x,t\na,1,2\n"), format)
    with pytest.raises(SaltoError, match="no column 'Rate'"):
        read_sources(write_file("x,intensity\n7,8\n"), ["x", "intensity"], Format(rename="intensity=Rate"))
