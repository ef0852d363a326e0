"""Plots of whole fields: the lifted model's rollout, and the blocks of its state and of its adjoint."""

import torch
from matplotlib.axes import Axes
from torch import Tensor

from salto.report.plotting import create_subplots, set_plain_title, to_numpy
from salto.reproduction.experiment import Experiment
from salto.reproduction.measurements import Measurement, Outputs, Plot, compute_percent_error

_MAX_CHANNEL_COUNT = 3


def measure_rollout(experiment: Experiment) -> Outputs:
    lift, times = experiment.model.lift, experiment.model.lift.time_grid.extended_times
    perturbation = experiment.system.source.build_perturbation(experiment.get_events("overlapping")[:1])
    solvers = {"solver": lift.integrator.solve, "lifted": lift.solve, "linear": lift.linearization.solve_tangent}
    histories = {name: torch.cat(list(solve(perturbation, times))) for name, solve in solvers.items()}
    exact, field = histories["solver"], int(perturbation.initial_state[0].flatten(1).norm(dim=1).argmax())
    steps = [lift.time_grid.step_count * half // 2 for half in range(4)]
    figure, panels = create_subplots(len(solvers) * len(steps), len(steps), (1.9, 1.7), constrained=True)
    for row, (name, history) in enumerate(histories.items()):
        if name != "solver":
            yield Measurement("rollout", name, "error", float(compute_percent_error(history[None], exact[None])))
        for axes, step in zip(panels[row * len(steps) :], steps, strict=False):
            _draw_field(axes, history[step, field], float(exact[step, field].abs().max()))
            set_plain_title(axes, f"{name}, t = {times[step]:.3g}")
    caption = "An overlapping pair to 1.5 horizons. Training stops at the third column. Each column has one scale."
    yield Plot("rollout", caption, figure)


def plot_blocks(experiment: Experiment) -> Outputs:
    lift, lifted = experiment.model.lift, experiment.get_lifted_map("standard")
    initial, reading = experiment.system.source.release(experiment.get_events("top")[:1]), len(lifted.operator) // 2
    field, adjoint = int(lifted.operator.field_index[reading]), lifted.adjoint.observables[reading]
    observables = lift.observe(initial)[0]
    rows = {"lift": (initial[0, field], observables), "adjoint": (lifted.adjoint.state[reading, field], adjoint)}
    if lift.encoder.spatial:
        ranking = (observables.flatten(1).norm(dim=1) * adjoint.flatten(1).norm(dim=1)).argsort(descending=True)
        indices = {f"channel {channel}": channel for channel in sorted(ranking[:_MAX_CHANNEL_COUNT].tolist())}
    else:
        indices = {"observables": slice(None)}
    figure, panels = create_subplots(2 * (1 + len(indices)), 1 + len(indices), (1.9, 1.7), constrained=True)
    for row, (name, (state, channels)) in enumerate(rows.items()):
        blocks = {"state": state} | {label: channels[index].squeeze() for label, index in indices.items()}
        for axes, (label, values) in zip(panels[row * len(blocks) :], blocks.items(), strict=False):
            _draw_field(axes, values, float(values.abs().max()))
            set_plain_title(axes, f"{name}: {label}")
    caption = (
        "Blocks at time zero of one source's lift and of the middle sensor's lifted adjoint, each on its own scale. "
        "The anomaly is their inner product, and the adjoint's state block is the classical adjoint."
    )
    yield Plot("blocks", caption, figure)


def _draw_field(axes: Axes, values: Tensor, peak: float) -> None:
    """Draw a curve or an image over grid indices. For a volume, draw the slice with the largest norm."""
    peak, values = peak or 1.0, torch.atleast_1d(values)
    while values.ndim > 2:
        values = values[..., int(values.flatten(0, -2).norm(dim=0).argmax())]
    if values.ndim == 1:
        axes.plot(to_numpy(values))
        axes.set(ylim=(-1.6 * peak, 1.6 * peak), xticks=[])
    else:
        axes.imshow(to_numpy(values).T, origin="lower", aspect="auto", cmap="RdBu_r", vmin=-peak, vmax=peak)
        axes.set(xticks=[], yticks=[])
