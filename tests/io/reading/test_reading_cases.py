"""Synthetic files in the layouts of common loggers and archives, with their expected readings or errors."""

import json
from pathlib import Path

import pytest

from salto.errors import SaltoError
from salto.io.format import Format
from salto.io.reading import read_readings

DIRECTORY = Path(__file__).parent / "cases"
CASES = json.loads((DIRECTORY / "cases.json").read_text(encoding="utf-8"))


def read_case(case):
    sensors = case["sensors"] and DIRECTORY / case["sensors"]
    return read_readings([DIRECTORY / name for name in case["readings"]], sensors, Format(**case["format"]))


@pytest.mark.parametrize("case", [case for case in CASES if "expected" in case], ids=lambda case: case["name"])
def test_file_gives_expected_readings(case):
    frame = read_case(case)
    if "fields" not in case:
        frame = frame.sort_values("sensor", kind="stable")
    sensors, times, values = map(list, zip(*case["expected"], strict=True))
    assert frame["sensor"].tolist() == sensors
    assert (frame["field"].tolist() if "field" in frame else None) == case.get("fields")
    assert frame["t"].tolist() == pytest.approx(times)
    assert frame["value"].tolist() == pytest.approx(values)


@pytest.mark.parametrize("case", [case for case in CASES if "error" in case], ids=lambda case: case["name"])
def test_ambiguous_file_error_names_the_option(case):
    with pytest.raises(SaltoError, match=case["error"]):
        read_case(case)
