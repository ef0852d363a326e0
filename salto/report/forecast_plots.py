"""The figure of the forecast at a case's sensors."""

from dataclasses import replace

import numpy as np
import torch
from matplotlib.figure import Figure

from salto.inference.forecast import compute_bands, compute_release_range, select_evenly
from salto.observation.averages import AveragingSensors
from salto.report.plotted_case import PlottedCase
from salto.report.plotting import create_subplots, set_plain_title, to_numpy

_MAX_SENSOR_COUNT = 4
FORECAST_DRAW_COUNT = 16  # each costs a tangent run
_MIN_STEP_COUNT = 16  # to the horizon


def plot_forecast(case: PlottedCase) -> Figure:
    """Plot the lift's median and band up to its last time, at the sensors with the largest anomalies.

    The second row has the band alone, about the median, since it is often thinner than a line.
    """
    assert case.result.posterior is not None
    observations, system = case.problem.observations, case.model.system
    operator, observed = observations.operator.to(torch.device("cpu")), to_numpy(observations.anomalies[0])
    is_used, sensor_index = to_numpy(observations.weights[0] > 0), to_numpy(operator.sensor_index)
    strongest = [row for row in np.abs(observed).argsort()[::-1] if is_used[row]]
    rows = [strongest[first] for first in np.sort(np.unique(sensor_index[strongest], return_index=True)[1])]
    rows = rows[:_MAX_SENSOR_COUNT]
    draws = select_evenly(case.result.posterior.draws.flatten(0, 1), FORECAST_DRAW_COUNT)
    start = (compute_release_range(case.model, [draws]) or (0.0,))[0]
    time_grid = case.model.lift.time_grid  # a tangent run stops at these steps in any case
    while time_grid.step_count < _MIN_STEP_COUNT:
        time_grid = time_grid.refine_steps()
    elapsed = time_grid.extended_times if system.has_solver else time_grid.times
    times = start + torch.tensor(elapsed[:: max(1, time_grid.step_count // 64)], dtype=torch.float64)
    instantaneous = operator.remove_windows() if isinstance(operator, AveragingSensors) else operator
    series = replace(instantaneous[torch.tensor(rows).repeat_interleave(len(times))], times=times.repeat(len(rows)))
    bands = to_numpy(compute_bands(case.model, series, [draws], 0).anomalies).reshape(3, len(rows), -1)
    figure, panels = create_subplots(2 * len(rows), len(rows), (2.2, 1.6), sharex=True, sharey="row")
    functional_index, reading_times = to_numpy(operator.functional_index), to_numpy(operator.times)
    for index, row in enumerate(rows):
        (median, low, high), axes, band_axes = bands[:, index], panels[index], panels[len(rows) + index]
        is_shown = is_used & (functional_index == functional_index[row])
        axes.plot(reading_times[is_shown], observed[is_shown], "o", color="black", ms=2.5, label="observed")
        axes.plot(to_numpy(times), median, color="tab:red", lw=1, label="median")
        for each, offset in ((axes, 0), (band_axes, median)):
            each.fill_between(
                to_numpy(times), low - offset, high - offset, color="tab:red", alpha=0.25, lw=0, label="95% band"
            )
            each.axvline(reading_times[is_used].max(), color="gray", lw=0.6, ls=":", label="last reading")
        set_plain_title(axes, case.sensor_names[row][:30])
        band_axes.set_xlabel("t")
    panels[0].set_ylabel("anomaly")
    panels[len(rows)].set_ylabel("band minus median")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="upper center", ncols=4)
    return figure
