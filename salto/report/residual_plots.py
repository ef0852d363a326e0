"""The figure of fitted and observed anomalies, and of the residuals."""

import numpy as np
from matplotlib.figure import Figure

from salto.report.plotted_case import PlottedCase
from salto.report.plotting import create_subplots, set_plain_title, to_numpy

_MAX_SENSOR_COUNT = 12
_MIN_TIME_SERIES_LENGTH = 4  # shorter records are plotted against the reading's number
_MIN_DENSE_LENGTH = 61  # readings in a panel that needs small markers
_FIT_COLORS = ("tab:red", "tab:blue")
_READING_STYLES = {0: ("o", "black", "observed"), -1: ("v", "grey", "below limit"), 1: ("^", "grey", "above limit")}


def plot_fit(case: PlottedCase, method: str) -> Figure:
    """Plot a panel for each sensor's time series, one for all the short records, and then the standardized residuals.

    Sensors with excluded readings come first, and those readings are marked.
    """
    observations = case.problem.observations
    fits = {f"{method} fit": _predict_with_offsets(case)}
    if case.linear is not None:
        fits["linear fit"] = _predict_with_offsets(case.linear)
    observed, times = to_numpy(observations.anomalies[0]), to_numpy(observations.operator.times)
    residuals = -to_numpy(observations.compute_residuals(case.result.fitted.to(observations.anomalies)[None])[0])
    residuals /= case.result.diagnostics.variance**0.5
    is_used, sensor_index = to_numpy(observations.weights[0] > 0), to_numpy(observations.operator.sensor_index)
    is_excluded = np.isin(np.arange(len(is_used)), case.result.excluded_readings)
    residuals[is_excluded], is_used = np.nan, is_used | is_excluded
    sides = np.zeros(len(is_used)) if observations.censoring is None else to_numpy(observations.censoring[0])
    lengths = np.bincount(sensor_index, is_used)[sensor_index]
    is_long = is_used & (lengths >= _MIN_TIME_SERIES_LENGTH)
    sensors = list(dict.fromkeys([*sensor_index[is_excluded & is_long], *sensor_index[is_long]]))[:_MAX_SENSOR_COUNT]
    sensor_rows = [np.flatnonzero(is_used & (sensor_index == sensor)) for sensor in sensors]
    panel_rows = [rows[times[rows].argsort()] for rows in sensor_rows]
    panel_rows += [rows for rows in [np.flatnonzero(is_used & ~is_long)] if len(rows)]
    is_dense = max(map(len, panel_rows)) >= _MIN_DENSE_LENGTH
    column_count, size = (2, (4.2, 1.9)) if is_dense or not sensors else (4, (2.2, 1.8))
    figure, (*panels, residual_axes) = create_subplots(len(panel_rows) + 1, column_count, size)
    for axes, rows in zip(panels, panel_rows, strict=True):
        is_time_series = is_long[rows[0]]
        x = times[rows] if is_time_series else np.arange(1, len(rows) + 1)
        for side, (marker, color, label) in _READING_STYLES.items():
            if (shown := sides[rows] == side).any():
                axes.plot(x[shown], observed[rows][shown], marker, c=color, ms=1.5 if is_dense else 3.5, label=label)
        for (label, fit), color in zip(fits.items(), _FIT_COLORS, strict=False):
            axes.plot(x, fit[rows], "-" if is_time_series else "x", color=color, lw=1, label=label)
        if (marked := is_excluded[rows]).any():
            axes.plot(
                x[marked], observed[rows][marked], "X", color="tab:orange", ms=4 if is_dense else 8, label="excluded"
            )
        axes.set_xlabel("t" if is_time_series else "reading")
        set_plain_title(axes, case.sensor_names[rows[0]][:30] if is_time_series else "short records" * bool(sensors))
        residual_axes.plot(
            times[rows] if sensors else x,
            residuals[rows],
            ".-" if is_time_series else ".",
            lw=0.5,
            ms=1 if is_dense else 3,
        )
    panels[0].set_ylabel("anomaly")
    residual_axes.axhline(0, color="black", lw=0.5)
    residual_axes.set(title="standardized residuals", xlabel=panels[0].get_xlabel())
    handles = {line.get_label(): line for axes in reversed(panels) for line in axes.lines}
    figure.legend(handles=list(handles.values()), loc="upper center", ncols=6)
    return figure


def _predict_with_offsets(case: PlottedCase) -> np.ndarray:
    observations = case.problem.observations
    anomalies = case.problem.predict(case.result.points[:1].to(case.model.device))
    offsets = observations.compute_backgrounds(observations.anomalies - anomalies) if observations.has_offsets else 0
    return to_numpy(anomalies + offsets)[0]
