"""Figures of posterior draws."""

from matplotlib.figure import Figure
from torch import Tensor

from salto.inference.problem import Problem
from salto.parameters.layout import ParameterLayout
from salto.report.mesh_plots import draw_outline
from salto.report.plotting import create_subplots, mark_sensors, to_numpy
from salto.sources.family import INTENSITY

_MAX_DRAW_COUNT = 2000
_MAX_PAIR_PLOT_PARAMETERS = 6


def thin_draws(draws: Tensor) -> Tensor:
    """Merge the chains of `draws` (chains, draws, ...), and keep as many draws as a scatter plot needs."""
    merged = draws.flatten(0, 1)
    return merged[:: -(-len(merged) // _MAX_DRAW_COUNT)]


def plot_posterior_positions(problem: Problem, draws: Tensor) -> Figure:
    """Plot the sources of `draws` (draws, sources, parameters) over the whole domain."""
    space, domain = problem.space, problem.space.domain
    names, events = space.event_layout.names, to_numpy(space.wrap_events(draws))
    coordinates = [name for name in domain.coordinates if name in names][:2]
    x_name, y_name = [*coordinates, INTENSITY][:2]
    figure, (axes,) = create_subplots(1, 1, (4.2, 3.2))
    for number, source in enumerate(events.transpose(1, 0, 2), start=1):
        x, y = source[:, names.index(x_name)], source[:, names.index(y_name)]
        axes.scatter(x, y, s=6, alpha=0.3, lw=0, label=f"source {number}")
    limits = [domain.bounds[domain.coordinates.index(name)] for name in coordinates]
    axes.set(xlabel=x_name, ylabel=y_name, **dict(zip(("xlim", "ylim"), limits, strict=False)))
    draw_outline([axes], domain, coordinates)
    mark_sensors(axes, problem.observations.operator, coordinates)
    axes.legend(markerscale=3)
    return figure


def plot_parameter_pairs(layout: ParameterLayout, draws: Tensor) -> Figure:
    """Plot the marginals and the pairwise scatter of the first parameters of `draws` (draws, sources, parameters)."""
    suffixes = [f" {index + 1}" for index in range(layout.source_count)] if layout.source_count > 1 else [""]
    labels = [*(name + suffix for suffix in suffixes for name in layout.source_names), *layout.shared_names]
    values = to_numpy(layout.pack(*layout.unpack_events(draws))).T
    varying = [index for index, row in enumerate(values) if row.min() < row.max()][:_MAX_PAIR_PLOT_PARAMETERS] or [0]
    values, labels = values[varying], [labels[index] for index in varying]
    count = len(values)
    figure = Figure((1.25 * count + 1, 1.25 * count + 0.8))
    cells = figure.add_gridspec(
        count, count, hspace=0.08, wspace=0.08, left=0.7 / count**1.1, bottom=0.6 / count**1.1, top=0.98, right=0.98
    )
    for row in range(count):
        for column in range(row + 1):
            axes = figure.add_subplot(cells[row, column])
            if row == column:
                axes.hist(values[row], bins=30, histtype="stepfilled")
            else:
                axes.scatter(values[column], values[row], s=3, alpha=0.25, lw=0)
            axes.locator_params(nbins=3)
            axes.ticklabel_format(useOffset=False)
            axes.tick_params(axis="x", labelrotation=30)
            axes.set(xlabel=labels[column]) if row == count - 1 else axes.set_xticks([])
            axes.set(ylabel=labels[row]) if row and not column else axes.set_yticks([])
    return figure
