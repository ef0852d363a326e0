import math

import pandas as pd
import pytest

from salto.report import tables


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("x", [2.34567], "2.346"),
        ("x", [5412345.6], "5412346"),
        ("x", [0.0], "0.000"),
        ("x", [math.inf], "inf"),
        ("x", [math.nan], "nan"),
        ("intensity", [1.23456e-12], "1.235e-12"),
        ("intensity", [1.23456e20], "1.235e+20"),
        ("longitude", [-105.1412346], "-105.141235"),
        ("latitude", [-1e-9], "0.000000"),
        ("x", [2.34567, 2.33123, 2.36012], "2.346 [2.331, 2.360]"),
        ("x", [2.34567, 0.51, 5.87], "2.3 [0.5, 5.9]"),
        ("y", [5412345.678, 5412345.31, 5412346.02], "5412345.68 [5412345.31, 5412346.02]"),
        ("y", [5412345.678, 5412100.2, 5412600.9], "5412346 [5412100, 5412601]"),
        ("latitude", [40.59612346, 40.59612191, 40.59612502], "40.5961235 [40.5961219, 40.5961250]"),
        ("intensity", [1.2346e-12, 1.2301e-12, 1.2392e-12], "1.2346e-12 [1.2301e-12, 1.2392e-12]"),
        ("x", [2.5, 2.5, 2.5], "2.500 [2.500, 2.500]"),
        ("latitude", [40.5, 40.5, 40.5 + 1e-14], "40.500000 [40.500000, 40.500000]"),
    ],
)
def test_format_parameter_shows_the_digits_that_distinguish_values(name, values, expected):
    source = dict(zip([name, f"{name}_low", f"{name}_high"], values, strict=False))
    assert tables.format_parameter(source, name) == expected


def test_interval_columns_are_not_parameters():
    columns = ["case", "source", "x", "cut_low", "x_low", "x_high", "verdict", "latitude", "latitude_low"]
    assert tables.get_parameter_names(columns) == ["x", "cut_low", "latitude"]


def test_case_rows_cover_cases_with_no_source_and_with_several():
    cases = [
        {"case": "empty", "verdict": "nothing_detected", "count_probabilities": {"0": 0.9, "1": 0.1}},
        {"case": "pair", "verdict": "found", "count_probabilities": {"0": 0.0, "1": 1.0}},
    ]
    sources = pd.DataFrame({"case": ["pair", "pair", "unlisted"], "x": [1.0, 2.0, 3.0]})
    assert tables.build_case_rows(cases, sources, ["x"])[1:] == [
        ["empty", "nothing detected", "", "0.90 0.10"],
        ["pair", "found", "1.000", "0.00 1.00"],
        ["", "", "2.000", ""],
    ]


def test_comparison_rows_have_no_empty_parameter_column():
    comparison = [
        {"method": "truth", "sources": [{"x": 512345.0}]},
        {"method": "lifted", "sources": [{"x": 512347.2}], "relative_misfit": 0.01234, "seconds_a_candidate": 2.5e-6},
    ]
    assert tables.build_comparison_rows(comparison, ["x", "latitude"]) == [
        ["", "x", "misfit", "cost per candidate"],
        ["truth", "512345", "", ""],
        ["lifted", "512347", "1.2%", "2.5 µs"],
    ]


@pytest.mark.parametrize(
    ("seconds", "expected"), [(4.471e-7, "0.447 µs"), (0.0009999, "1 ms"), (0.01234, "12.3 ms"), (1234.0, "1230 s")]
)
def test_format_duration_has_three_digits_and_no_exponent(seconds, expected):
    assert tables.format_duration(seconds) == expected
