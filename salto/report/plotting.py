"""The style, layout and encoding that all figures share."""

import base64
import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from torch import Tensor

from salto.errors import escape_control_characters
from salto.observation.averages import AveragingSensors
from salto.observation.operator import ObservationOperator
from salto.observation.points import LocatedSensors

_STYLE: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.titley": 1.0,
    "figure.dpi": 110,
    "legend.frameon": False,
}
_SENSOR_MARKER: dict[str, Any] = {"marker": "^", "s": 22, "c": "white", "edgecolors": "black", "lw": 0.7, "zorder": 3}
_AXIS_MARKER_HEIGHT = 0.02  # as a fraction of the axes, for positions in one coordinate


@contextmanager
def use_style() -> Iterator[None]:
    with mpl.rc_context(_STYLE):
        yield


def create_subplots(
    count: int, column_count: int, size: tuple[float, float], *, constrained: bool = False, **options: Any
) -> tuple[Figure, list[Axes]]:
    """Create a figure with `count` axes of about `size` inches each, in rows of up to `column_count`.

    The margins are fixed unless the layout is `constrained`, which takes longer than most commands do.
    """
    column_count = min(column_count, count)
    row_count = -(-count // column_count)
    width, height = column_count * size[0] + 0.8, row_count * size[1] + 0.8
    x_gap, y_gap = 0.15 if options.get("sharey") else 0.65, 0.3 if options.get("sharex") else 0.7
    margins = {"left": 0.75 / width, "right": 1 - 0.3 / width, "bottom": 0.5 / height, "top": 1 - 0.55 / height}
    gaps = {"wspace": x_gap / (size[0] - x_gap), "hspace": y_gap / (size[1] - y_gap)}
    figure = Figure((width, height), layout="constrained" if constrained else None)
    spacing = {} if constrained else margins | gaps
    panels = list(figure.subplots(row_count, column_count, squeeze=False, gridspec_kw=spacing, **options).flat)
    for unused in panels[count:]:
        unused.remove()
    return figure, panels[:count]


def add_colorbar(mesh: ScalarMappable, panels: list[Axes], label: str) -> None:
    figure = panels[0].figure
    inch = figure.dpi / figure.bbox.width
    figure.colorbar(mesh, ax=panels, label=label, fraction=0.7 * inch, pad=0.2 * inch, shrink=0.8, aspect=25)


def to_numpy(values: Tensor) -> np.ndarray:
    return values.detach().cpu().numpy()


def mark_sensors(axes: Axes, operator: ObservationOperator, coordinates: Sequence[str]) -> None:
    """Draw the sensors in one or two named coordinates: positions, segments, and the tracks of those that move."""
    if not isinstance(operator, LocatedSensors):
        return
    columns = list(map(operator.domain.coordinates.index, coordinates))
    order = np.lexsort([to_numpy(operator.times), to_numpy(operator.sensor_index)])
    positions, sensor_index = to_numpy(operator.positions)[order][:, columns], to_numpy(operator.sensor_index)[order]
    if isinstance(operator, AveragingSensors):
        mark_segments(axes, positions, to_numpy(operator.end_positions)[order][:, columns])
    is_last = np.append(np.diff(sensor_index) != 0, True)
    # A step of over half the domain is taken as a passage through a periodic boundary.
    extents = np.diff(operator.domain.bounds)[columns, 0]
    is_step = ~is_last[:-1] & (np.abs(np.diff(positions, axis=0)) <= extents / 2).all(1)
    mark_segments(axes, positions[:-1][is_step], positions[1:][is_step], color="dimgray")
    mark_positions(axes, positions[is_last | np.append(~is_step, True)])


def mark_segments(axes: Axes, starts: np.ndarray, ends: np.ndarray, color: str = "black") -> None:
    """Draw lines from `starts` to `ends`, which are shaped as for `mark_positions`. An end may be NaN."""
    lines = np.unique(np.stack([starts, ends], axis=1)[(np.abs(ends - starts) > 0).any(1)], axis=0)
    if not len(lines):
        return
    transform = axes.transData if starts.shape[1] == 2 else axes.get_xaxis_transform()
    lines = np.pad(lines, ((0, 0), (0, 0), (0, 2 - starts.shape[1])), constant_values=_AXIS_MARKER_HEIGHT)
    for line_color, width in (("white", 1.8), (color, 0.7)):  # the outline keeps lines visible on a dark map
        collection = LineCollection(list(lines), colors=line_color, linewidths=width, transform=transform, zorder=2.5)
        axes.add_collection(collection, autolim=False)


def mark_positions(axes: Axes, positions: np.ndarray) -> None:
    """Mark positions (count, 2) on a map, or positions (count, 1) along the horizontal axis."""
    positions = np.unique(positions, axis=0)
    if positions.shape[1] == 1:
        limits, heights = axes.get_xlim(), np.full(len(positions), _AXIS_MARKER_HEIGHT)
        axes.scatter(positions[:, 0], heights, transform=axes.get_xaxis_transform(), **_SENSOR_MARKER)
        axes.set_xlim(limits)
    else:
        axes.scatter(*positions.T, **_SENSOR_MARKER)


def set_plain_title(axes: Axes, text: str) -> None:
    """Set a title without parsing mathtext, because it may contain a user's text."""
    axes.set_title(escape_control_characters(text), parse_math=False)


def encode_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a name in a script that the font lacks
        figure.savefig(buffer, format="png", pil_kwargs={"compress_level": 3})
    return buffer.getvalue()


def encode_base64_png(figure: Figure) -> str:
    return base64.b64encode(encode_png(figure)).decode()
