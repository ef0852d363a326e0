"""Valid files are read exactly, and corrupted files give a finite frame or a SaltoError."""

import contextlib
import dataclasses
import datetime
import re

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from salto.errors import SaltoError
from salto.io.format import Format
from salto.io.reading import read_readings, read_sensors, read_sources

SEEDS = [
    "case,sensor,x,t,value,sigma,field\nc,a,0.5,1,2,0.1,u\nc,b,1.5,2,3,0.1,u\n",
    "Run\nTime;a;b\ns;m;m\n0,5;1;\n1;2;3\n",
    "date time a x\n2024-03-01 12:00:00 1 2\n2024-03-02 12:00:00 2 2\n",
    "sensor\tx\tt\tanomaly\na\t1\t13/03/2024 12:00\t5\n",
    "# Probe 0 (0 1 2)\n# Time\n0 (1 2 3)\n1 (4 5 6)\n",
]
FRAGMENTS = [*",;\t \n\r\"#()-.:0\0'", "", "a", "t", "value", "sensor", "NaN", "1e999", "1,234", "0001-01-01", "Z", "²"]
FORMATS = [
    Format(),
    Format(origin="2024-03-01", time_unit="s"),
    Format(origin="00:00:00", time_unit="h", separator="space"),
    Format(origin="2024-03-01T00:00Z", time_unit="d", date_format="%d/%m/%Y %H:%M", decimal=","),
    Format(columns="t,a,b", missing=("1", "a"), holds="anomaly", field="u"),
    Format(encoding="latin-1", rename=("value=a", "x=b")),
]
SETTINGS = settings(
    max_examples=150, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)


@st.composite
def generate_corrupted_file(draw):
    text = draw(st.sampled_from(SEEDS))
    for _ in range(draw(st.integers(0, 4))):
        index = draw(st.integers(0, len(text)))
        text = text[:index] + draw(st.sampled_from(FRAGMENTS)) + text[index + draw(st.integers(0, 6)) :]
    return text.encode()


@SETTINGS
@given(generate_corrupted_file() | st.binary(max_size=40), st.sampled_from(FORMATS), st.booleans())
def test_corrupted_file_gives_finite_frame_or_salto_error(write_file, content, format, with_sensors):
    name = write_file(content)
    with contextlib.suppress(SaltoError):
        frame = read_readings(name, {"sensor": ["a", "b"], "x": [1, 2]} if with_sensors else None, format)
        assert np.isfinite(frame[["x", "t"]]).all(axis=None)
        assert np.isfinite(frame["value"].fillna(frame["anomaly"])).all()
    with contextlib.suppress(SaltoError):
        assert np.isfinite(read_sensors(name, format)["t"]).all()
    with contextlib.suppress(SaltoError):
        assert np.isfinite(read_sources(name, ["x"], format)["x"]).all()


@st.composite
def generate_valid_file(draw):
    """Return the text of a valid table in a random dialect, its options, and its expected rows."""
    separator = draw(st.sampled_from(",;\t| "))
    decimal = draw(st.sampled_from(".,")) if separator in ";\t|" else "."
    offset_hours = draw(st.none() | st.integers(-11, 12))  # None gives plain numbers for t
    minutes = draw(st.lists(st.integers(0, 5000), min_size=2, max_size=6, unique=True))
    numbers = st.integers(-4000, 4000).map(lambda integer: integer / 64 + 1 / 128)
    expected = [[draw(st.sampled_from(["a", "007", "NA", "G-2"])), draw(numbers), t, draw(numbers)] for t in minutes]

    def format_time(t):
        if offset_hours is None:
            return str(t)
        return (datetime.datetime(2024, 2, 28) + datetime.timedelta(hours=offset_hours, minutes=t)).isoformat()

    header = [
        draw(st.sampled_from(["sensor", "Station", "SENSOR_ID"])),
        draw(st.sampled_from(["x", "X (m)"])),
        draw(st.sampled_from(["t", "T", "Time [s]"])) if offset_hours is None else f"time (UTC{offset_hours:+})",
        draw(st.sampled_from(["value", "Value (ppm)"])),
    ]
    rows = [
        [name, str(x).replace(".", decimal), format_time(t), str(value).replace(".", decimal)]
        for name, x, t, value in expected
    ]
    order, quote = draw(st.permutations(range(4))), draw(st.sampled_from(["", '"']))
    first, *others = (separator.join(quote + row[index] + quote for index in order) for row in [header, *rows])
    lines = [*draw(st.sampled_from([[], ["Tank run", ""], ["# logger 7"]])), first]
    for line in others:
        lines += [line, *draw(st.sampled_from([[], [""], ["# paused"], [first]]))]
    text = draw(st.sampled_from(["", "\ufeff"])) + draw(st.sampled_from(["\n", "\r\n", "\r"])).join(lines)
    return text, Format() if offset_hours is None else Format(origin="2024-02-28T00:00Z", time_unit="min"), expected


@SETTINGS
@given(generate_valid_file())
def test_valid_file_is_read_exactly(write_file, example):
    text, format, expected = example
    name = write_file(text)
    assert read_readings(name, format=format)[["sensor", "x", "t", "value"]].to_numpy().tolist() == expected
    assert read_sources(name, ["x", "value"])[["x", "value"]].to_numpy().tolist() == [row[1::2] for row in expected]
    format = dataclasses.replace(format, rename="t=T" if re.search(r"\bT\b", text) else ())  # `value` is unread here
    assert read_sensors(name, format)[["sensor", "x", "t"]].to_numpy().tolist() == [row[:3] for row in expected]
