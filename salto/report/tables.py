"""Results as rows of text, for the terminal and for the report."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from salto.inference.verdict import Verdict

type Rows = list[list[str]]

_SIGNIFICANT_DIGITS = 4
_INTERVAL_WIDTH_DIGITS = 2
_DECIMALS_BY_NAME = {"latitude": 6, "longitude": 6}  # about 0.1 m
_MAX_DECIMALS, _MAX_FIXED_POINT = 9, 1e12  # beyond these, numbers are in scientific notation


def format_duration(seconds: float) -> str:
    seconds = float(f"{seconds:.3g}")  # rounded first, so that 0.9999 ms is 1 ms
    size, unit = next(((size, unit) for size, unit in ((1, "s"), (1e-3, "ms")) if seconds >= size), (1e-6, "µs"))
    return f"{seconds / size:g} {unit}"


def format_percent(fraction: float) -> str:
    return f"{float(f'{100 * fraction:.2g}'):g}%"


def format_parameter(source: Mapping[Any, Any], name: str) -> str:
    """Format `source[name]`, and its interval if `source` has the keys `NAME_low` and `NAME_high`.

    An interval's width sets the last digit. Without one, a value has four significant digits and all of its integer
    digits, and an angle in degrees has six decimals.
    """
    values = [source[key] for key in (name, f"{name}_low", f"{name}_high") if key in source]
    exponent = _compute_exponent(magnitude := max(map(abs, values)))
    width = values[2] - values[1] if len(values) == 3 else 0
    if width > 1e-12 * magnitude:  # a narrower interval is rounding error, as at a known site
        decimals = _INTERVAL_WIDTH_DIGITS - 1 - _compute_exponent(width)
    else:
        decimals = _DECIMALS_BY_NAME.get(name, _SIGNIFICANT_DIGITS - 1 - exponent)
    is_fixed_point = decimals <= _MAX_DECIMALS and magnitude < _MAX_FIXED_POINT
    specification = f"z.{max(decimals, 0)}f" if is_fixed_point else f".{max(exponent + decimals, 0)}e"
    value, *interval = (format(each, specification) for each in values)
    return f"{value} [{', '.join(interval)}]" if interval else value


def get_parameter_names(columns: Iterable[str]) -> list[str]:
    """The source parameters among the columns of sources.csv."""
    names = [name for name in columns if name not in ("case", "source", "verdict")]
    return [name for name in names if not (name.endswith(("_low", "_high")) and name.rpartition("_")[0] in names)]


def build_case_rows(cases: list[dict[str, Any]], sources: pd.DataFrame, names: list[str]) -> Rows:
    """A header, then a row for each source of each case. A case with no source has one row."""
    cells_by_case: dict[str, Rows] = {}
    for source in sources[sources["case"].isin([case["case"] for case in cases])].to_dict("records"):
        cells_by_case.setdefault(source["case"], []).append([format_parameter(source, name) for name in names])
    has_counts = any("count_probabilities" in case for case in cases)
    rows = [["case", "verdict", *names, *["P(0, 1, 2, 3 sources)"] * has_counts]]
    for case in cases:
        probabilities = " ".join(f"{each:.2f}" for each in case.get("count_probabilities", {}).values())
        first, *others = cells_by_case.get(case["case"], [[""] * len(names)])
        rows.append([case["case"], Verdict(case["verdict"]).description, *first, *[probabilities] * has_counts])
        rows += [["", "", *other, *[""] * has_counts] for other in others]
    return rows


def build_fault_rows(cases: list[dict[str, Any]]) -> Rows:
    """A header, then a row for each outlier and faulty sensor that a fit excludes."""
    rows = [
        [case["case"], fault["sensor"], fault["kind"], "all" if fault["t"] is None else f"{fault['t']:.6g}"]
        for case in cases
        for fault in case["faults"]
    ]
    return [["case", "sensor", "fault", "t"], *rows]


def build_comparison_rows(comparison: list[dict[str, Any]], names: list[str]) -> Rows:
    """A header, then a row for each source of each method. Parameters that no method gives are left out."""
    names = [name for name in names if any(name in source for entry in comparison for source in entry["sources"])]
    rows = [["", *names, "misfit", "cost per candidate"]]
    for entry in comparison:
        scores = ["", ""]
        if "relative_misfit" in entry:
            scores = [format_percent(entry["relative_misfit"]), format_duration(entry["seconds_a_candidate"])]
        for index, source in enumerate(entry["sources"]):
            values = [format_parameter(source, name) if name in source else "" for name in names]
            rows.append(["", *values, "", ""] if index else [entry["method"], *values, *scores])
    return rows


def build_validation_rows(validation: dict[str, dict[str, float]]) -> Rows:
    methods = ["lifted", "linear"]
    body = [[kind, *(format_percent(errors[method]) for method in methods)] for kind, errors in validation.items()]
    return [["median held-out error", *methods], *body]


def _compute_exponent(magnitude: float) -> int:
    return math.floor(math.log10(magnitude)) if 0 < magnitude < math.inf else 0
