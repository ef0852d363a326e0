"""Plots over a source's position, with one panel for each method."""

from collections.abc import Mapping
from typing import Any

import torch
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from torch import Tensor

from salto.forward.methods import ForwardMaps
from salto.report.plotting import create_subplots, set_plain_title, to_numpy
from salto.report.posterior_plots import thin_draws
from salto.reproduction.experiment import Experiment
from salto.reproduction.measurements import Plot, compute_percent_error
from salto.reproduction.scoring import simulate_observations

type MapsByMethod = Mapping[str, ForwardMaps]


def plot_sensitivities(experiment: Experiment, maps: MapsByMethod) -> Plot:
    family, source = experiment.system.source, experiment.get_events("top")[0, 0].clone()
    index, reading = family.intensity_index, len(experiment.build_sensors("standard")) // 2
    source[index] = 0.75 * experiment.bands["top"][1] * family.strongest * source[index].sign()
    ticks, sources = _build_position_grid(experiment, source, maps)
    responses = {name: _predict_sources(each, sources)[..., reading] for name, each in maps.items()}
    peak = float(responses["solver"].abs().max()) or 1.0
    figure, panels = _draw_panels(experiment, ticks, responses, "anomaly", cmap="RdBu_r", vmin=-peak, vmax=peak)
    for axes, (name, response) in list(zip(panels, responses.items(), strict=True))[1:]:
        error = float(compute_percent_error(response[None], responses["solver"][None]))
        set_plain_title(axes, f"{name}, error {error:.3g}%")
    return Plot("sensitivity", "The middle sensor's anomaly, over the position of a strong source.", figure)


def plot_profile_misfits(experiment: Experiment, maps: MapsByMethod, estimates: Mapping[str, Tensor]) -> Plot:
    truth, family = experiment.get_events("top")[0], experiment.system.source
    ticks, sources = _build_position_grid(experiment, truth[0], maps)
    levels = torch.linspace(*family.parameters[family.intensity_index].bounds, 60 if _are_tabulated(maps) else 8)
    sources = sources[..., None, :].repeat_interleave(len(levels), dim=-2)
    sources[..., family.intensity_index] = levels.to(sources)
    case = simulate_observations(experiment, "top")[:1]
    misfits = {name: case.compute_misfits(_predict_sources(maps[name], sources)[None])[0].amin(-1) for name in maps}
    norm = LogNorm(1, max(10, float(misfits["solver"].max())))
    figure, panels = _draw_panels(experiment, ticks, misfits, "chi-square", cmap="viridis_r", norm=norm)
    for axes, name in zip(panels, maps, strict=True):
        for event, marker, color in ((truth, "+", "red"), (estimates[name], "o", "orange")):
            x, y, *_ = *event[0, experiment.position_indices].tolist(), 1
            axes.plot(x, y, marker, color=color, fillstyle="none")
    caption = "The first top-band case's misfit, minimized over intensity. + marks the truth, and o the estimate."
    return Plot("landscape", caption, figure)


def plot_posteriors(experiment: Experiment, truth: Tensor, deviations: Mapping[str, Tensor]) -> Plot:
    """`deviations` has each method's draws minus the true pair of sources."""
    family = experiment.system.source
    indices = [*experiment.position_indices, family.intensity_index][:2]
    unwrapped = truth[0] + family.compute_difference(truth, truth[0])
    figure, panels = create_subplots(len(deviations), 4, (2.2, 2.2), constrained=True, sharex=True, sharey=True)
    for axes, (name, draws) in zip(panels, deviations.items(), strict=True):
        for source in to_numpy((unwrapped + thin_draws(draws[None]))[..., indices].transpose(0, 1)):
            axes.plot(*source.T, ".", ms=3, alpha=0.3, mew=0)
        axes.plot(*to_numpy(unwrapped[:, indices]).T, "k+")
        axes.set(title=name, xlabel=family.names[indices[0]])
    panels[0].set_ylabel(family.names[indices[1]], parse_math=False)
    return Plot("posterior", "Posterior draws of two sources 1.4 widths apart. + marks the truth.", figure)


def _are_tabulated(maps: MapsByMethod) -> bool:
    return all(each.additive is not None for each in maps.values())


def _build_position_grid(experiment: Experiment, source: Tensor, maps: MapsByMethod) -> tuple[list[Tensor], Tensor]:
    """The values of up to two coordinates, and copies (..., parameters) of `source` at those positions."""
    indices, family = experiment.position_indices[:2], experiment.system.source
    count = round((2500 if _are_tabulated(maps) else 256) ** (1 / len(indices)))
    ticks = [torch.linspace(*family.parameters[index].bounds, count).to(source) for index in indices]
    sources = source.expand(*[count] * len(indices), -1).clone()
    sources[..., indices] = torch.stack(torch.meshgrid(*ticks, indexing="ij"), dim=-1)
    return ticks, family.project_to_bounds(sources)


def _predict_sources(maps: ForwardMaps, sources: Tensor) -> Tensor:
    return maps.forward(sources.flatten(0, -2)[:, None]).unflatten(0, sources.shape[:-1])


def _draw_panels(
    experiment: Experiment, ticks: list[Tensor], values: Mapping[str, Tensor], label: str, **style: Any
) -> tuple[Figure, list[Axes]]:
    names = [experiment.system.source.names[index] for index in experiment.position_indices]
    figure, panels = create_subplots(len(values), 4, (2.2, 2.1), constrained=True, sharex=True, sharey=True)
    for axes, (name, value) in zip(panels, values.items(), strict=True):
        axes.set(title=name, xlabel=names[0])
        if len(ticks) == 1:
            axes.plot(*map(to_numpy, (ticks[0][:-1], value[:-1])))  # a periodic axis wraps at the last tick
            axes.set_yscale("log" if "norm" in style else "linear")
        else:
            mesh = axes.pcolormesh(*map(to_numpy, (*ticks, value.T)), shading="nearest", **style)
    panels[0].set_ylabel(label if len(ticks) == 1 else names[1])
    if len(ticks) > 1:
        figure.colorbar(mesh, ax=panels, label=label)
    return figure, panels
