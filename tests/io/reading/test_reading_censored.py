"""Limits such as <0.02, and a sigma for each sensor."""

import pandas as pd
import pytest

import salto

SENSORS = {"sensor": ["A", "B", "C"], "x": [1, 2, 3], "t": [1, 1, 1]}


def read_text(tmp_path, text, **options):
    (path := tmp_path / "readings.csv").write_text(text, encoding="utf-8")
    return salto.read_readings(path, SENSORS, salto.Format(**options))


@pytest.mark.parametrize(
    "text",
    [
        "sensor,value\nA,<0.02\nB,0.03\nC,>0.053\n",
        "sensor;value\nA;< 0,02\nB;0,03\nC; >=5,3E-2\n",
        "sensor,value\nA,≤.02\nB,0.03\nC,≥ 0.053\n",
        "sensor,remark_cd,value\nA,<,0.02\nB,E,0.03\nC,>,0.053\n",
        "sensor,flag,value\nA,<,0.02\nB,,0.03\nC,>,0.053\n",
        "t,A,B,C\n1,<0.02,0.03,>0.053\n",
    ],
)
def test_limits_are_read_with_their_sides(tmp_path, text):
    frame = read_text(tmp_path, text)
    for each in (frame, salto.read_readings(frame)):
        assert each["value"].tolist() == [0.02, 0.03, 0.053]
        assert each["censored"].tolist() == ["<", "", ">"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("t,A\n1,<LOD\n2,1\n", "does not give its limit"),
        ("t,A\n1,ND\n2,1\n", "does not give its limit"),
        ("t,A,A flag,B\n1,0.02,<,1\n", "cannot tell which readings"),
        ("t,A\n<1,2\n2,1\n", "<1"),
    ],
)
def test_an_unusable_limit_is_refused(tmp_path, text, message):
    with pytest.raises(salto.SaltoError, match=message):
        read_text(tmp_path, text)


def test_a_limit_that_is_a_missing_code_is_left_out(tmp_path):
    frame = read_text(tmp_path, "t,A\n1,<0.02\n2,<NA>\n3,1\n", missing=("<0.02",))
    assert frame["value"].tolist() == [1]
    assert "censored" not in frame


def test_the_sensors_table_gives_the_sigma_that_readings_lack():
    readings = pd.DataFrame({"sensor": ["A", "B", "C"], "value": 1.0, "sigma": [None, None, 9]})
    assert salto.read_readings(readings, SENSORS | {"sigma": [1, 2, 3]})["sigma"].tolist() == [1, 2, 9]
