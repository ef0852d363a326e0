"""Each default model's error against its own float64 solver, and the calibration of its `model_error`."""

import pandas as pd
from cases import LAYOUTS, build_layout, build_source_table, sample_events
from harness import build_parser, load_or_train_model, print_row
from metrics import compute_rms

import salto
from salto.inference.evaluation import EVENT_FAMILIES

HEADER = ("system", "model", *EVENT_FAMILIES, "top, late", "within 2 model_error", "model_error / RMS error")


def compute_errors(model: salto.Model, case_count: int) -> pd.DataFrame:
    """Return one row for each predicted reading, over every event family and layout."""
    system = model.system
    sensors = pd.concat([build_layout(system, name) for name in LAYOUTS])
    sources = pd.concat(
        [build_source_table(system, sample_events(system, name, case_count), name) for name in EVENT_FAMILIES]
    )
    table, expected = model.predict(sensors, sources), model.predict(sensors, sources, "solver")["anomaly"]
    return table.assign(
        expected=expected,
        lifted_error=table["anomaly"] - expected,
        linear_error=model.predict(sensors, sources, "linear")["anomaly"] - expected,
        family=table["case"].str.split("-").str[0],
        layout=table["sensor"].str.split("-").str[0],
    )


def compute_median_percent(errors: pd.DataFrame, column: str) -> float:
    """The median over cases of the relative error in `column`, in per cent."""
    squares = errors[[column, "expected"]].pow(2).groupby(errors["case"]).sum()
    return float(100 * (squares[column] / squares["expected"]).pow(0.5).median())


def format_calibration(groups: list[pd.DataFrame]) -> tuple[str, str]:
    """The ranges over `groups` of the coverage of twice `model_error`, and of its ratio to the actual error."""
    coverages = [(group["lifted_error"].abs() <= 2 * group["model_error"]).mean() for group in groups]
    ratios = [compute_rms(group["model_error"]) / compute_rms(group["lifted_error"]) for group in groups]
    return f"{min(coverages):.0%} to {max(coverages):.0%}", f"{min(ratios):.1f} to {max(ratios):.1f}"


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--cases", type=int, default=40)
    arguments = parser.parse_args()
    print_row(*HEADER, header=True)
    for system_name in arguments.systems:
        for seed in arguments.seeds:
            errors = compute_errors(load_or_train_model(arguments.models, system_name, seed), arguments.cases)
            groups = dict(list(errors.groupby(["family", "layout"])))
            columns = [*(groups[family, "standard"] for family in EVENT_FAMILIES), groups["top", "late"]]
            if seed == arguments.seeds[0]:
                linear = [compute_median_percent(group, "linear_error") for group in columns]
                print_row(system_name, "linear", *linear, "", "")
            lifted = [float(f"{compute_median_percent(group, 'lifted_error'):.2g}") for group in columns]
            print_row(system_name, f"seed {seed}", *lifted, *format_calibration(list(groups.values())))


if __name__ == "__main__":
    main()
