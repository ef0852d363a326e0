"""Figures over a source's position: the profile misfit, the sensitivities and the blind zones."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from torch import Tensor

from salto.domain.domain import Domain
from salto.domain.interpolation import compute_lagrange_weights
from salto.inference.problem import Problem
from salto.parameters.space import ParameterSpace
from salto.report.mesh_plots import draw_outline
from salto.report.plotted_case import PlottedCase
from salto.report.plotting import add_colorbar, create_subplots, mark_positions, mark_sensors, set_plain_title, to_numpy

_INTENSITY_NODE_COUNT = 5  # residuals are interpolated in intensity between these
_INTENSITY_SEARCH_COUNT = 129
_MAX_SENSOR_COUNT = 25


def get_plotted_coordinates(space: ParameterSpace) -> list[str]:
    """The names of up to two continuous position parameters. Sites and fixed values are not continuous."""
    names = [each.name for each in space.source_coordinates if not each.is_discrete]
    return [name for name in names if name in space.domain.coordinates][:2]


def plot_profile_misfit(case: PlottedCase) -> Figure:
    """Plot the misfit over the strongest source's position, minimized over its intensity, with the rest fixed."""
    problem, space, names = case.problem, case.problem.space, get_plotted_coordinates(case.problem.space)
    ticks, points = _build_position_grid(problem, case.result.points[0])
    low, high = space.intensity_prior.bounds
    nodes, targets = (
        torch.linspace(0, 1, count, dtype=points.dtype, device=points.device)
        for count in (_INTENSITY_NODE_COUNT, _INTENSITY_SEARCH_COUNT)
    )
    points = points[..., None, :].repeat_interleave(len(nodes), dim=-2)
    space.layout.unpack(points)[0][..., 0, space.intensity_index] = space.locate_intensities(low + (high - low) * nodes)
    residuals = problem.observations.compute_residuals(problem.predict(points)[None])[0]
    weights = compute_lagrange_weights(nodes, targets, len(nodes))
    misfits = (weights @ (residuals @ residuals.mT) * weights).sum(-1).amin(-1) / case.result.diagnostics.variance
    misfits[~space.contains(points[..., len(nodes) // 2, :])] = torch.nan
    figure, (axes,) = create_subplots(1, 1, (4.6, 3.2))
    mesh = _draw_values(axes, ticks, to_numpy(misfits.clamp(min=1e-3)), cmap="viridis_r", norm=LogNorm())
    _label_axes(axes, mesh, names, "chi-square")
    draw_outline([axes], space.domain, names)
    mark_sensors(axes, problem.observations.operator, names)
    columns = list(map(space.event_layout.names.index, names))
    for rank, positions in enumerate(to_numpy(case.result.events[..., columns])):
        color = "tab:orange" if rank else "tab:red"
        if mesh is None:
            axes.vlines(positions[:, 0], 0, 1, transform=axes.get_xaxis_transform(), colors=color, ls="dashed", lw=1)
        else:
            axes.scatter(positions[:, 0], positions[:, 1], marker="x", c=color, zorder=4)
    return figure


def plot_sensitivities(case: PlottedCase) -> Figure:
    """Plot each sensor's last anomaly over the position of one source with the strongest estimated intensity."""
    problem, layout = case.problem.with_count(1), case.problem.space.layout
    operator = problem.observations.operator
    sources, shared = layout.unpack(case.result.points[0])
    ticks, points = _build_position_grid(problem, layout.pack(sources[:1], shared))
    used_rows = (problem.observations.weights[0] > 0).nonzero().flatten()
    used_rows = used_rows[operator.times[used_rows].argsort(stable=True)]
    last_row_by_sensor = dict(zip(operator.sensor_index[used_rows].tolist(), used_rows.tolist(), strict=True))
    rows = sorted(last_row_by_sensor.values())[:_MAX_SENSOR_COUNT]
    responses = problem.predict(points)[..., rows]
    responses = responses.masked_fill(~problem.space.contains(points)[..., None], torch.nan)
    peak = float(responses.nan_to_num().abs().max()) or 1.0
    column_count = 5 if len(rows) > 16 else 4 if len(rows) > 9 else 3
    figure, panels = create_subplots(len(rows), column_count, (1.9, 1.6), sharex=True, sharey=True)
    for axes, row, response in zip(panels, rows, responses.unbind(-1), strict=True):
        mesh = _draw_values(axes, ticks, to_numpy(response), cmap="RdBu_r", vmin=-peak, vmax=peak)
        set_plain_title(axes, f"{case.sensor_names[row][:20]}, t = {float(operator.times[row]):.3g}")
        mark_sensors(axes, operator[row : row + 1], get_plotted_coordinates(problem.space))
    panels[0].locator_params(axis="x", nbins=4, prune="upper")
    draw_outline(panels, problem.space.domain, get_plotted_coordinates(problem.space))
    if mesh is not None:
        add_colorbar(mesh, panels, "anomaly")
    return figure


def plot_blind_zones(
    blind_zones: pd.DataFrame, sensors: pd.DataFrame, coordinates: Sequence[str], domain: Domain | None = None
) -> Figure:
    """Plot the standard error of a source's position over that position. In three dimensions, the maximum over z."""
    names = [name for name in coordinates if name in blind_zones and blind_zones[name].nunique() > 1][:2]
    ticks = [np.sort(blind_zones[name].unique()) for name in names]
    errors = blind_zones.groupby(names)["position_error"].max().to_numpy().reshape(list(map(len, ticks)))
    figure, (axes,) = create_subplots(1, 1, (4.6, 3.6))
    mesh = _draw_values(axes, ticks, errors, cmap="magma_r", norm=LogNorm())
    _label_axes(axes, mesh, names, "standard error of position")
    draw_outline([axes], domain, names)
    mark_positions(axes, sensors[names].to_numpy())
    return figure


def _build_position_grid(problem: Problem, point: Tensor) -> tuple[list[np.ndarray], Tensor]:
    """The values of each plotted coordinate, and copies (..., dimensions) of `point` with its first source there."""
    space = problem.space
    indices = list(map(space.layout.source_names.index, get_plotted_coordinates(space)))
    coordinates = [space.source_coordinates[index] for index in indices]
    max_point_count = min(2500 if problem.is_tabulated else 400, 2**22 // len(problem.observations.operator))
    counts = [int(min(max_point_count ** (1 / len(indices)), 16 / each.scale + 8)) for each in coordinates]
    centres = [(torch.arange(count).to(point) + 0.5) / count for count in counts]
    points = point.expand(*counts, -1).clone()
    space.layout.unpack(points)[0][..., 0, indices] = torch.stack(torch.meshgrid(*centres, indexing="ij"), dim=-1)
    ticks = [to_numpy(each.prior.transform(values)) for each, values in zip(coordinates, centres, strict=True)]
    return ticks, points.to(space.device)


def _draw_values(axes: Axes, ticks: list[np.ndarray], values: np.ndarray, **style: Any) -> ScalarMappable | None:
    """Draw a curve over one coordinate, or draw and return a mesh over two."""
    if len(ticks) == 1:
        axes.plot(ticks[0], values, color="tab:blue")
        axes.set(xlim=(ticks[0][0], ticks[0][-1]), yscale="log" if "norm" in style else "linear")
        return None
    return axes.pcolormesh(ticks[0], ticks[1], values.T, shading="nearest", **style)


def _label_axes(axes: Axes, mesh: ScalarMappable | None, names: list[str], value_label: str) -> None:
    axes.set(xlabel=names[0], ylabel=value_label if mesh is None else names[1])
    if mesh is not None:
        add_colorbar(mesh, [axes], value_label)
