"""Calendar and clock times."""

import pandas as pd
import pytest

from salto.errors import SaltoError
from salto.io.format import Format
from salto.io.reading import read_readings

NOON = {"origin": "2024-03-01T12:00", "time_unit": "min"}
NOON_UTC = NOON | {"origin": "2024-03-01T12:00Z"}
SYDNEY = {"origin": "2024-04-07T02:00+11:00", "time_unit": "min"}
SYDNEY_CELLS = ["2024-04-07 02:30 AEDT", "2024-04-07 02:00 AEST"]  # the clocks go back between these
BERLIN = NOON | {"time_zone": "Europe/Berlin"}
SENSOR = {"sensor": ["a"], "x": [1]}


def read_times(write_file, cells, **options):
    text = "x;time;value\n" + "".join(f"1;{cell};{i}\n" for i, cell in enumerate(cells))
    return read_readings(write_file(text), format=Format(**options))["t"].tolist()


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["2024-03-01T12:00:30", "2024-03-02"], NOON, [0.5, 720]),
        (["2024-03-01 12:00:00.5"], NOON | {"time_unit": "0.25s"}, [2]),
        (["2024-03-01 12:00:01"], NOON | {"time_unit": "ms"}, [1000]),
        (["01.03.2024 12:01", "13.03.2024 12:00"], NOON, [1, 12 * 1440]),
        (["3/1/2024 1:00 PM", "3/13/2024 12:00 PM"], NOON | {"time_unit": "hours"}, [1, 288]),
        (["01/03/2024 12:02"], NOON | {"date_format": "%d/%m/%Y %H:%M"}, [2]),
        (["202403011203"], NOON | {"date_format": "%Y%m%d%H%M"}, [3]),
        (["2024-03-01T13:05+01:00", "2024-03-01T12:06Z"], NOON | {"origin": "2024-03-01T12:00Z"}, [5, 6]),
        (["12:00:30", "25:00:00"], NOON | {"origin": "12:00:00"}, [0.5, 780]),
        (["1.5", "2"], {"time_unit": "min"}, [1.5, 2]),
        (["9:05", "24:00"], NOON | {"origin": "09:00"}, [5, 900]),
        (["29.02.2024 24:00", "01.03.2024 12:24"], NOON, [-720, 24]),
        (["2024-03-01T24:00:00Z", "2024-03-01T12:24:00Z"], NOON_UTC, [720, 24]),
        (["2024-03-01 07:00 EST", "2024-03-01 08:01 EDT"], NOON_UTC, [0, 1]),
        (["2024-03-01 17:30 GMT+05:30"], NOON_UTC, [0]),
        (["01/03/2024 13:02 +0100"], NOON_UTC | {"date_format": "%d/%m/%Y %H:%M %z"}, [2]),
        (["01/03/2024 13:02 CET"], NOON_UTC | {"date_format": "%d/%m/%Y %H:%M CET"}, [2]),
        (["20240301T130200+0100"], NOON_UTC | {"date_format": "%Y%m%dT%H%M%S%z"}, [2]),
        (["2024-03-31 01:59", "2024-03-31 03:00"], BERLIN | {"origin": "2024-03-31T01:00"}, [59, 60]),
        (["2024-03-01T11:05Z"], BERLIN, [5]),
        (["2024-03-01 17:31 IST"], NOON_UTC | {"time_zone": "+05:30"}, [1]),
        (SYDNEY_CELLS, SYDNEY | {"time_zone": "Australia/Sydney"}, [30, 60]),
    ],
)
def test_times_are_relative_to_origin(write_file, cells, options, expected):
    assert read_times(write_file, cells, **options) == expected


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["2024-03-01 12:00"], {}, "column 'time'.*--origin.*--time-unit"),
        (["01/02/2024"], NOON, "day or the month first.*--date-format %d/%m/%Y"),
        (["2024-03-01", "soon"], NOON, "row 3.*'soon'"),
        (["2024-03-01T12:00Z"], NOON, "Add one to --origin"),
        (["2024-03-01T12:00Z", "2024-03-01T12:01"], NOON, "row 3.*has no time zone"),
        (["2024-03-01"], NOON | {"origin": "now"}, "--origin now"),
        (["2024-03-01"], NOON | {"time_unit": "m"}, "--time-unit m"),
        (["2024-03-01"], NOON | {"date_format": "%Q"}, "--date-format"),
        (["23:59:59", "00:00:01"], NOON | {"origin": "23:00:00"}, "row 3.*midnight"),
        (["45352.5"], NOON, "plain numbers.*--origin"),
        (["1709294400"], NOON, "plain numbers.*--origin"),
        (["1.5"], NOON, "plain numbers.*--origin"),
        (["12:05"], NOON, "without dates.*--origin"),
        (["01/03 12:05"], NOON | {"date_format": "%d/%m %H:%M"}, "--date-format.*need a year"),
        (["2024-03-01 24:30"], NOON, "'2024-03-01 24:30' is not a time"),
        (["2024-03-01 12:00 IST"], NOON_UTC, "'IST' is unknown or ambiguous.*--time-zone"),
        (SYDNEY_CELLS, SYDNEY | {"time_zone": "+11:00"}, "has AEDT and AEST"),
        (["2024-10-27 02:30"], BERLIN, "skips or repeats 2024-10-27 02:30"),
        (["2024-03-01 12:00"], NOON | {"time_zone": "Mars/Olympus"}, "--time-zone.*'Mars/Olympus'"),
    ],
)
def test_invalid_time_error_names_the_option(write_file, cells, options, message):
    with pytest.raises(SaltoError, match=message):
        read_times(write_file, cells, **options)


def test_date_column_is_joined_with_time_of_day_but_not_elapsed_time(write_file):
    assert (
        read_readings(write_file("Date,Time,x,value\n2024-03-02,00:00:00,1,5\n"), format=Format(**NOON))["t"][0] == 720
    )
    assert read_readings(write_file("Date,Time,x,value\n2024-03-02,3.5,1,5\n"))["t"][0] == 3.5


def test_times_in_data_frame_index():
    sensors = {"sensor": ["a"], "x": [1]}
    for index in (pd.date_range("2024-03-01 12:00", periods=2, freq="30s"), pd.to_timedelta([0, 30], unit="s")):
        frame = read_readings(pd.DataFrame({"a": [5, 6]}, index=index), sensors, Format(**NOON))
        assert frame["t"].tolist() == [0, 0.5]


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("Time [UTC+01:00],a\n2024-03-01 13:05,1\n", {}, [5]),
        ("Timestamp (GMT -0330),a\n2024-03-01 08:35,1\n", {}, [5]),
        ("time (PST),a\n2024-03-01 04:05,1\n", {}, [5]),
        ("time (Asia/Tokyo),a\n2024-03-01 21:05,1\n", {}, [5]),
        ("time_utc,a\n2024-03-01 12:05,1\n", {"rename": "t=time_utc"}, [5]),
        ("time,a\nUTC,m\n2024-03-01T12:05,1\n", {}, [5]),
        ("time (UTC) a (m)\n2024-03-01T12:05 1\n", {}, [5]),
        ("When (UTC),Level\n2024-03-01 12:05,1\n", {"columns": "t,a"}, [5]),
        ("Date,Time (CET),a\n2024-03-01,13:05,1\n", {}, [5]),
        ("Year,Month,Day,Hour (UTC),a\n2024,3,1,13,1\n", {}, [60]),
        ("time,Time Zone,a\n2024-03-01 06:05,CST,1\n2024-03-01 07:06,CDT,2\n", {}, [5, 6]),
        ("time,UTC offset,a\n2024-03-01 07:05,-5,1\n2024-03-01 17:36,+05:30,2\n", {}, [5, 6]),
        ("time,zone,a\n2024-03-01 13:05,Europe/Paris,1\n", {}, [5]),
        ("time,zone,a\n2024-03-01 14:05,north,1\n", {}, [5]),
        ("time (UTC),timezone,a\n2024-03-01 12:05,America/Denver,1\n", {}, [5]),
        ("Zürich time,a\n2024-03-01 14:05,1\n", {"rename": "t=Zürich time"}, [5]),
        ("time (AEST),a\n2024-03-01 22:05,1\n", {"time_zone": "+10:00"}, [5]),
    ],
)
def test_time_zone_in_heading_or_column_is_applied(write_file, text, options, expected):
    format = Format(origin="2024-03-01T14:00+02:00", time_unit="min", **options)
    assert read_readings(write_file(text), SENSOR, format)["t"].tolist() == expected


@pytest.mark.parametrize(
    ("heading", "options", "message"),
    [
        ("time (AEST)", NOON_UTC, "'AEST' is unknown.*--time-zone"),
        ("time (CST)", NOON_UTC, "'CST' is unknown or ambiguous"),
        ("time (UTC+5.5)", NOON_UTC, "is unknown"),
        ("time (CET)", NOON, "Add one to --origin"),
    ],
)
def test_time_zone_that_cannot_be_applied_is_rejected(write_file, heading, options, message):
    with pytest.raises(SaltoError, match=message):
        read_readings(write_file(f"{heading},a\n2024-03-01 12:05,1\n"), SENSOR, Format(**options))


@pytest.mark.parametrize(
    ("heading", "options", "note"), [("time", NOON_UTC, "states no time zone"), ("time (UTC)", NOON, "taken as UTC")]
)
def test_assumed_time_zone_gets_a_note(write_file, heading, options, note):
    frame = read_readings(write_file(f"{heading},a\n2024-03-01 12:05,1\n"), SENSOR, Format(**options))
    assert frame["t"].tolist() == [5]
    assert note in frame.attrs["notes"][-1]


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("#YY MM DD hh mm a\n#yr mo dy hr mn m\n2024 03 01 12 05 1\n", {}, 5),
        ("hh,mm,DD,MM,YYYY,a\n12,5,1,3,2024,1\n", {}, 5),
        ("Year,Month,Day,Hour,Minute,Second,a\n2024,3,1,12,5,7.5,1\n", {}, 5.125),
        ("Year,Month,Day,Time,a\n2024,3,1,12:05,1\n", {}, 5),
        ("Year,Month,Day,a\n2024,3,2,1\n", {}, 720),
        ("Date,Hour,a\n2024-03-01,24,1\n", {}, 720),
        ("Date,Hour,Min,a\n2024-03-01 00:00:00,12,5,1\n", {}, 5),
        ("Date,Hour,a\n2024-03-01 12:05,12,1\n", {}, 5),
        ("timestamp,year,month,day,a\n2024-03-01 12:05,2024,3,1,1\n", {}, 5),
        ("Date,Time,a\n01/03/24,1:05 PM,1\n", {"date_format": "%d/%m/%y %I:%M %p"}, 65),
        ("Jahr,Monat,Tag,a\n2024,3,2,1\n", {"rename": ["year=Jahr", "month=Monat", "day=Tag"]}, 720),
        ("Time Stamp,T,a\n2024-03-01 12:05,18.5,1\n", {}, 5),
        ("time,t,a\n2024-03-01 12:05,18.5,1\n", {}, 5),
    ],
)
def test_time_columns_are_selected_and_joined(write_file, text, options, expected):
    assert read_readings(write_file(text), SENSOR, Format(**NOON, **options))["t"].tolist() == [expected]


@pytest.mark.parametrize(
    ("text", "origin", "message"),
    [
        ("Date,Uhrzeit,a\n2024-03-01,12:05,1\n", "2024-03-01", "'Uhrzeit' may be part of the time.*--rename time="),
        ("Date,Time,Half,a\n2024-03-01,1:05,PM,1\n", "2024-03-01", "'Half' may be part of the time"),
        ("time,tz,a\n01:30,EST,1\n03:00,EDT,2\n", "00:00", "several time zones"),
    ],
)
def test_column_that_changes_the_time_is_not_ignored(write_file, text, origin, message):
    with pytest.raises(SaltoError, match=message):
        read_readings(write_file(text), SENSOR, Format(origin=origin, time_unit="min"))


def test_date_without_its_time_of_day_is_rejected(write_file):
    with pytest.raises(SaltoError, match="row 3: t is missing"):
        read_readings(write_file("Date,Time,a\n2024-03-01,12:05,1\n2024-03-01,,2\n"), SENSOR, Format(**NOON))


@pytest.mark.parametrize(
    "header", ["Elapsed,T,a", "Elapsed,t (°C),a", "Elapsed,T [K],a", "Elapsed,t,a\ns,degC,m", "time,t,a"]
)
def test_temperature_is_not_read_as_time(write_file, header):
    name = write_file(f"{header}\n0,18.2,5\n10,18.4,6\n")
    with pytest.raises(SaltoError, match="--rename t=COLUMN"):
        read_readings(name, SENSOR)
    assert read_readings(name, SENSOR, Format(rename={"t": header.split(",")[0]}))["t"].tolist() == [0, 10]


def test_temperature_is_not_read_as_a_second_time_column(write_file):
    sensors = {"sensor": ["a", "b"], "x": [1, 2]}
    assert read_readings(write_file("time,a,t (degC),b\n3,5,18.2,6\n"), sensors)["t"].tolist() == [3, 3]
    with pytest.raises(SaltoError, match="--rename t=COLUMN"):
        read_readings(write_file("time,a,t_air,b\n3,5,18.2,6\n"), sensors)


def test_sensors_table_may_have_plain_times_beside_calendar_readings(write_file):
    frame = read_readings(write_file("time,a\n2024-03-01 12:05,1\n"), SENSOR | {"t": [9]}, Format(**NOON))
    assert frame["t"].tolist() == [5]


def test_usgs_rdb_with_a_repeated_header(write_file):
    header = "# Site\n#\nagency_cd\tsite_no\tdatetime\ttz_cd\t9_00060\t9_00060_cd\n5s\t15s\t20d\t6s\t14n\t10s\n"
    text = f"{header}USGS\t01\t2024-03-01 06:05\tCST\t41\tP\n{header}USGS\t02\t2024-03-01 05:10\tMST\t42\tA\n"
    format = Format(**NOON_UTC, rename=["sensor=site_no", "value=9_00060"])
    frame = read_readings(write_file(text), {"sensor": ["01", "02"], "x": [1, 2]}, format)
    assert frame[["sensor", "t", "value"]].to_numpy().tolist() == [["01", 5, 41], ["02", 10, 42]]
