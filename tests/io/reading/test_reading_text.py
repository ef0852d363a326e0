"""Delimited text files."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from salto.errors import SaltoError, use_command_line_syntax
from salto.io.cells import escape_text, unescape_text
from salto.io.format import Format
from salto.io.reading import messages, read_readings

CLEAN = "sensor,x,t,value\nGauge 1,0.5,1,1.125\nb,1.5,2,-0.25\n"
ROWS = [["Gauge 1", 0.5, 1.0, 1.125], ["b", 1.5, 2.0, -0.25]]


def get_rows(frame):
    return frame[["sensor", "x", "t", "value"]].to_numpy().tolist()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r").rstrip(),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", "|"),
        CLEAN.replace("\n", ",,\n"),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        'sensor,x,t,value\nGauge 1,"0,5",1,"1,125"\nb,"1,5",2,"-0,25"\n',
        '# sensor  x (m)  t (s)  value\n "Gauge 1"  0,5 1  1,125\n b\t1,5 2 -0,25\n',
        "Tank run 3, 2024-03-01\nBy: A; B\n\nSENSOR,X [m],Time (s),Value\n-,m,s,1/s\n" + CLEAN.partition("\n")[2],
        "sensor,x,t,value\nGauge 1,0.5,1,1.125\n,,,\n# paused, 2 min\nsensor,x,t,value\nb,1.5,2,−2.5D-01\nEnd\n",
        ",value,note,t,x,station\n0,1.125,ok,1,0.5,Gauge 1\n1,-0.25,,2,1.5,b\n",
        "sensor,x,t,T,value\nGauge 1,0.5,1,290,1.125\nb,1.5,2,291,-0.25\n",
        CLEAN + "Total,2,3,0.875\n",
    ],
)
def test_text_variants_match_the_clean_file(write_file, text):
    assert get_rows(read_readings(write_file(text))) == ROWS


def test_origins_are_line_numbers_and_notes_list_omissions(write_file):
    frame = read_readings(write_file('Title\n\nx,t,value,remark\n1,1,5,"two\nlines"\n\n2,1,NA,\n3,1,7,\n'))
    assert frame["origin"].tolist() == ["log.csv, row 4", "log.csv, row 8"]
    assert frame.attrs == {
        "left_out": 1,
        "notes": [
            "log.csv: read 2 readings.",
            "log.csv: left out the column 'remark'.",
            "log.csv: skipped 1 row of titles, units, comments or totals (1).",
            "Left out 1 missing reading (the first is log.csv, row 7).",
        ],
    }


@pytest.mark.parametrize(
    ("cells", "decimal", "numbers"),
    [
        (["1,234", "2,5"], None, [1.234, 2.5]),
        (["1.234", "2"], None, [1.234, 2]),
        (["1,234.5", "1,000,000", "2 000"], None, [1234.5, 1e6, 2000]),
        (["1.234,5", "0,5"], None, [1234.5, 0.5]),
        (["1,234", "2"], "point", [1234, 2]),
        (["1,234", "2"], "comma", [1.234, 2]),
        (["1.234", "2"], ",", [1234, 2]),
    ],
)
def test_decimal_and_thousands_marks(write_file, cells, decimal, numbers):
    text = "x;t;value\n" + "".join(f"1;{t};{cell}\n" for t, cell in enumerate(cells))
    assert read_readings(write_file(text), format=Format(decimal=decimal))["value"].tolist() == numbers


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x;t;value\n1;1;1,234\n", r"row 2, column 'value': '1,234' may hold .* --decimal"),
        ("x;t;value\n0,5;1;1.234\n", r"'1.234' may hold .* --decimal"),
        ("x,t,value\n1,1,0,5\n", "row 2: 4 cells for 3 columns"),
        ("x t value\n1 1 5\n1 2\n", "row 3: 2 cells for 3 columns"),
        ("x,t,value\n1,1,1_0\n", "'1_0' is not a number"),
        ("x,t,value\n1,1,5\n1,2,ERR\n", "row 3, column 'value': 'ERR' is not a number.*--missing"),
        ('x,t,value\n1,1,5\n1,2,"6\n1,3,7\n', "row 3: a cell never ends"),
        ("x,t,value,value\n1,1,2,3\n", "could each be 'value'"),
        ("x,Time,T,value\n1,1,2,3\n", "--rename t=COLUMN"),
        ("x,t,level\n1,1,2\n", "no column 'value' among 'x', 't', 'level'.*--rename"),
        ("x,t,value\n", "no rows of data"),
        ("1 2\n3 4\n", "no header.*--columns"),
        (" \n\n", "is empty"),
        ("sensor,x,t,value\nZürich,1,1,1\n".encode("cp1252"), "not UTF-8 text.*--encoding"),
        (CLEAN.encode("utf-16-le"), "not UTF-8 text.*--encoding"),
        (b"\xd0\xcf\x11\xe0junk", "Save it as .xlsx"),
        (b"PK\x03\x04junk", "not a readable Excel workbook"),
        (b"CDF\x01junk", "not a readable CF time series"),
    ],
)
def test_invalid_file_error_names_the_cause(write_file, content, message):
    with pytest.raises(SaltoError, match=message) as raised:
        read_readings(write_file(content))
    assert str(raised.value).startswith("log.csv")


def test_directory_and_absent_path_are_rejected(tmp_path):
    with pytest.raises(SaltoError, match=r"Cannot open .*(directory|denied)"):
        read_readings(tmp_path)
    with pytest.raises(SaltoError, match=r"Cannot open .*absent\.csv: No such file"):
        read_readings(tmp_path / "absent.csv")


def test_format_options(write_file):
    name = write_file("Lauf 3\nZürich:1:-999:-999.0\nZürich:1:2:ERR\nZürich:1:3:7\n".encode("cp1252"))
    format = Format(encoding="cp1252", separator=":", columns="sensor,x,t,value", missing=("-999", "err"))
    frame = read_readings(name, format=format)
    assert (get_rows(frame), frame.attrs["left_out"]) == ([["Zürich", 1, 3, 7]], 2)

    name = write_file("Ort,x,Zeit,Pegel\na,1,-999,3\n")
    format = Format(rename={"sensor": "Ort", "t": "Zeit", "value": "Pegel"}, missing=-999)
    assert get_rows(read_readings(name, format=format)) == [["a", 1, -999, 3]]
    with pytest.raises(SaltoError, match=r"no column 'Err'.*--rename"):
        read_readings(write_file(CLEAN), format=Format(rename="sigma=Err"))
    with pytest.raises(SaltoError, match="--encoding klingon"):
        read_readings(name, format=Format(encoding="klingon"))


@pytest.mark.parametrize(("option", "value"), [("separator", "ab"), ("decimal", ";"), ("holds", "x"), ("rename", "t")])
def test_invalid_option_error_names_the_option(option, value):
    with pytest.raises(SaltoError, match=f"--{option} "):
        Format(**{option: value})


def test_python_errors_spell_options_as_keywords(write_file):
    with use_command_line_syntax(False), pytest.raises(SaltoError, match="rename='t=COLUMN'") as raised:
        read_readings(write_file("x,Zeit,value\n1,2,3\n"))
    assert "--" not in str(raised.value)


def test_floats_and_names_round_trip(write_file):
    names = ["007", "NA", "1e3", "<script>", "=1+1", "'=1", "'a", "-1", "@a", "\ta", "#1", 'a,"b"']
    assert [unescape_text(escape_text(name)) for name in names] == names
    assert escape_text("=1+1") == "'=1+1"
    values = np.random.default_rng(0).normal(size=len(names)) * 10.0 ** np.arange(-60, 60, 10)
    cells = [escape_text(name) for name in names]
    table = pd.DataFrame({"case": cells, "sensor": cells, "x": values, "t": 1, "value": values})
    frame = read_readings(write_file(table.to_csv(index=False)))
    assert frame["case"].tolist() == frame["sensor"].tolist() == names
    assert frame["value"].tolist() == values.tolist()


@pytest.mark.parametrize("unit", ["bytes", "rows", "readings", "cells", "columns"])
def test_input_over_a_limit_is_rejected(write_file, monkeypatch, unit):
    monkeypatch.setitem(messages.LIMITS, unit, 1)
    with pytest.raises(SaltoError, match=f"limit of 1 {unit}"):
        read_readings(write_file(CLEAN))


def test_heavy_dependencies_are_imported_lazily():
    code = (
        "import sys, salto.io.format; assert 'numpy' not in sys.modules; import salto.io.reading;"
        "assert not {'torch', 'xarray', 'openpyxl', 'pyproj'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
