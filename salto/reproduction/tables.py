"""The captions of the result tables, and their rendering as text and as line charts."""

import pandas as pd
from matplotlib.figure import Figure

from salto.report.plotting import create_subplots
from salto.report.tables import Rows

CAPTIONS = {
    "bands": "Percent error of the anomalies by intensity band (the paper's Tables 1 to 3, 5, 6 and 12).",
    "late": "Percent error of the anomalies at 1.5 horizons, beyond every training trajectory (Table 12).",
    "gradient": "Percent error of the Jacobian in the source's parameters. The paper has only small lifts (Table 8).",
    "fields": "Percent error of the whole field at the horizon, by fraction of the top intensity (Table 4).",
    "rollout": "Percent error over all space and time to 1.5 horizons, for the plotted pair of sources.",
    "position": "Error of one source's position at 1% noise, in grid cells (Tables 1, 4 to 6 and 9).",
    "intensity": "Percent error of one source's intensity at 1% noise (Tables 1, 3 to 6 and 9).",
    "cost": "CPU time. Every method, including the solver, searches a table of single sources (Table 1).",
    "channels": "Percent errors and inversion errors by the encoder's channel count, with few trajectories (Table 7).",
    "layouts": "Top-band percent error for other sensors and times, and for overlapping pairs (Table 11).",
    "interaction": "Percent difference between a pair's anomalies and the sum of its sources' anomalies (Table 10).",
    "pairs": "Errors of position and intensity for two strong sources. The solver starts from the truth (Table 10).",
    "posterior": "The posterior of a close pair, compared with the solver's (Figure 3).",
    "training": "The training cost of each ablation and baseline, for one layout.",
}
_Y_LABELS = {"bands": "error, %", "gradient": "Jacobian error, %", "intensity": "error of intensity, %"}


def build_text_rows(table: pd.DataFrame) -> Rows:
    """Format the measurements of one table and one system, with a row for each model."""
    columns = list(table["column"].unique())
    rows = [["", *columns]]
    for model, measurements in table.groupby("model", sort=False):
        cells = {row["column"]: _format_measurement(row) for _, row in measurements.iterrows()}
        rows.append([str(model), *(cells.get(column, "") for column in columns)])
    return rows


def _format_measurement(row: "pd.Series[float]") -> str:
    value, low, high, paper = (f"{float(f'{row[name]:.3g}'):g}" for name in ("value", "low", "high", "paper"))
    return value + f" [{low}, {high}]" * (low != "nan") + f" (paper: {paper})" * (paper != "nan")


def plot_tables(frame: pd.DataFrame) -> dict[str, Figure]:
    """Plot one system's errors by intensity band for every model, and by channel count."""
    figures = {}
    for name, y_label in _Y_LABELS.items():
        if len(table := frame[(frame["table"] == name) & (frame["column"] != "trained")]):
            figures[name] = _plot_lines(table, "column", "model", "intensity band", y_label)
    if len(table := frame[frame["table"] == "channels"]):
        figures["channels"] = _plot_lines(table, "model", "column", "channels", "error")
    return figures


def _plot_lines(table: pd.DataFrame, x_column: str, group_column: str, x_label: str, y_label: str) -> Figure:
    figure, (axes,) = create_subplots(1, 1, (5.6, 3.0), constrained=True)
    for index, (name, rows) in enumerate(table.groupby(group_column, sort=False)):
        (line,) = axes.plot(list(rows[x_column]), rows["value"], "o-" if index < 10 else "s--", ms=3, label=name)
        axes.fill_between(list(rows[x_column]), rows["low"], rows["high"], color=line.get_color(), alpha=0.15, lw=0)
    axes.set(xlabel=x_label, ylabel=y_label, yscale="log" if (table["value"] > 0).any() else "linear")
    figure.legend(loc="outside right upper")
    return figure
