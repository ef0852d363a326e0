"""The figure of the estimated event's evolution under the solver, the lifted model and the tangent."""

from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from salto.domain.domain import Domain
from salto.domain.mesh import Mesh
from salto.report.mesh_plots import draw_outline, rasterize_fields
from salto.report.plotted_case import PlottedCase
from salto.report.plotting import add_colorbar, create_subplots, mark_sensors, to_numpy
from salto.report.tables import format_percent

_SNAPSHOT_COUNT = 4


def plot_field_evolution(case: PlottedCase) -> Figure:
    """Plot space-time diagrams in one dimension, and snapshots otherwise. In three, slice through the source."""
    lift, system, operator = case.model.lift, case.model.system, case.problem.observations.operator
    domain, times, field = system.grid, lift.time_grid.times, int(operator.field_index.mode().values)
    sources, _ = case.problem.space.event_layout.unpack_events(case.result.events[:1].to(case.model.device))
    perturbation = system.source.build_perturbation(sources)
    solvers = {"solver": lift.integrator.solve, "lifted": lift.solve, "linear": lift.linearization.solve_tangent}
    solvers = dict(list(solvers.items())[not system.has_solver :])
    histories = torch.stack([torch.cat(list(solve(perturbation, times)))[:, field] for solve in solvers.values()]).cpu()
    exact, *approximations = histories[:, -1] * (domain.weights / domain.weights.max()).sqrt()
    titles = {name: name for name in solvers}
    for name, final_state in zip(list(solvers)[1:], approximations, strict=True):
        error = float((final_state - exact).norm() / exact.norm().clamp(min=1e-300))
        titles[name] = f"{name}, final {'error' if system.has_solver else 'difference'} {format_percent(error)}"
    peak, label = float(histories[0].abs().max()) or 1.0, f"perturbation of {domain.fields[field]}"
    style: dict[str, Any] = {"cmap": "RdBu_r", "vmin": -peak, "vmax": peak, "shading": "nearest"}
    if len(domain.coordinates) == 1:
        figure, panels = create_subplots(len(solvers), 3, (2.9, 2.4), sharey=True)
        for axes, name, history in zip(panels, solvers, histories, strict=True):
            image = axes.pcolormesh(to_numpy(domain.mesh()[0]), times, to_numpy(history), **style)
            axes.set(title=titles[name], xlabel=domain.coordinates[0])
            mark_sensors(axes, operator, domain.coordinates)
        panels[0].set_ylabel("time since release")
    else:
        height = _choose_slice_height(domain, perturbation.initial_state[0].cpu())
        label += "" if height is None else f" at z = {height:.4g}"
        steps = np.linspace(0, len(times) - 1, _SNAPSHOT_COUNT).round().astype(int).tolist()
        ticks, snapshots = _sample_plane(domain, histories[:, steps], height)
        x_extent, y_extent = (high - low for low, high in domain.bounds[:2])
        size = (2.1, np.clip(2.1 * y_extent / x_extent, 1.0, 3.0) + 0.2)
        figure, panels = create_subplots(
            len(solvers) * _SNAPSHOT_COUNT, _SNAPSHOT_COUNT, size, sharex=True, sharey=True
        )
        for row, name in enumerate(solvers):
            for axes, step, snapshot in zip(panels[row * _SNAPSHOT_COUNT :], steps, snapshots[row], strict=False):
                image = axes.pcolormesh(ticks[0], ticks[1], to_numpy(snapshot).T, **style)
                axes.set_title(titles[name] if step == steps[-1] else f"{name}, t = {times[step]:.3g}")
            mark_sensors(axes, operator, domain.coordinates[:2])
        panels[0].locator_params(axis="x", nbins=4, prune="upper")  # the labels of adjacent panels would touch
        draw_outline(panels, domain, domain.coordinates[:2], height)
    add_colorbar(image, panels, label)
    return figure


def _choose_slice_height(domain: Domain, initial_state: Tensor) -> float | None:
    """Return the z of the largest initial perturbation, or None in two dimensions."""
    if len(domain.coordinates) == 2:
        return None
    low, high = domain.bounds[2]
    margin = 1e-6 * (high - low)  # the section of a mesh at its highest z would be empty
    peak_index = initial_state.abs().amax(0).masked_fill(~domain.inside, -1).argmax()
    return min(float(domain.mesh()[2].flatten()[peak_index]), high - margin)


def _sample_plane(domain: Domain, values: Tensor, height: float | None) -> tuple[list[np.ndarray], Tensor]:
    """Return the x and y of an image, and `values` (..., *points) there, at z = `height` in three dimensions."""
    if isinstance(domain, Mesh):
        return rasterize_fields(domain, values, height)
    x, y, *z = domain.mesh()
    if height is not None:
        x, y, values = x[..., 0], y[..., 0], values[..., int((z[0][0, 0] - height).abs().argmin())]
    return [to_numpy(x[:, 0]), to_numpy(y[0])], values
