"""Choosing where to put sensors: `place`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import pandas as pd
import torch
from torch import Tensor

from salto.api.model import Model
from salto.errors import SaltoError, build_option_error, format_option
from salto.forward.methods import build_forward_maps, get_method
from salto.inference.placement import (
    PlacementConfig,
    SensorDesign,
    build_candidate_positions,
    compute_position_errors,
    sample_prior_points,
)
from salto.inference.problem import linearize_anomalies
from salto.io.binding import bind_sensors, build_sensor_table, find_field_indices
from salto.io.cases import NoiseLevel
from salto.io.format import Format
from salto.io.geography import append_geographic_coordinates
from salto.io.reading import TableLike, read_sensors
from salto.observation.layouts import build_product_sensors
from salto.parameters.assembly import PriorLike, build_parameter_space
from salto.parameters.lattice import build_lattice_axes
from salto.parameters.space import ParameterSpace
from salto.runtime.progress import enable_progress, print_note

_MAX_SENSOR_COUNT = 200
_MAX_TIME_COUNT = 32
_MAX_INFORMATION_RATIO = 1e14  # of one reading to the prior, whose precision is lost to rounding beyond it


@dataclass(frozen=True)
class Placement:
    """A sensor layout, as `place` returns it.

    Attributes:
        sensors: The table of the existing sensors, followed by the new ones.
        position_error: The standard error of a source's position, averaged over the prior.
        blind_zones: That error, in the column `position_error`, on a lattice of sources of mean intensity.
    """

    sensors: pd.DataFrame
    position_error: float
    blind_zones: pd.DataFrame


@torch.no_grad()
def place(
    model: Model,
    count: int,
    *,
    sensors: TableLike | None = None,
    format: Format = Format(),
    region: Mapping[str, tuple[float, float]] | None = None,
    times: Sequence[float] | None = None,
    duration: float = 0.0,
    field: str | None = None,
    noise: float | str = "1%",
    prior: Mapping[str, PriorLike] | None = None,
    method: str = "lifted",
    seed: int = 0,
    progress: bool = True,
    config: PlacementConfig | None = None,
) -> Placement:
    """Choose the sensor positions that leave the least standard error in a source's position.

    Args:
        model: A model from `train` or `load`.
        count: The number of sensors to add, up to 200. Zero assesses the layout in `sensors`.
        sensors: A table of the existing sensors, of any kind. A repeated row counts once.
        format: How to read that table.
        region: By coordinate name, the `(low, high)` range in which new sensors may be.
        times: When the new sensors read. The default is the horizon.
        duration: The length of the window, ending at each of `times`, over which they average. Zero is an instant.
        field: The field that they read. By default, they read every field.
        noise: The readings' standard error, such as `0.02`, or `"1%"` of the typical anomaly over region and prior.
        prior: The prior of the source, as for `sample`.
        method: The forward map, as for `invert`.
        seed: The seed of every random choice.
        progress: Whether to show progress on standard error.
        config: The effort of the search.

    Returns:
        The layout, its mean error and its blind zones.
    """
    system, domain, config = model.system, model.system.grid, config or PlacementConfig()
    times, noise_level, max_time = (
        sorted(set(times or [system.horizon])),
        NoiseLevel.parse(noise),
        system.max_time,
    )
    noise_level.validate_size(model)
    if not 0 <= count <= _MAX_SENSOR_COUNT or (count == 0 and sensors is None):
        problem = (
            f"must be from 1 to {_MAX_SENSOR_COUNT}, or 0 to assess the layout given by {format_option('sensors')}."
        )
        raise build_option_error("count", count, problem)
    if not (times[0] >= 0 and times[-1] <= max_time) or len(times) > _MAX_TIME_COUNT:
        raise SaltoError(
            f"Give up to {_MAX_TIME_COUNT} times for the new sensors, each from 0 to {max_time:g}.", "times"
        )
    if not 0 <= duration <= times[0]:
        raise build_option_error("duration", duration, f"must be from 0 to the first reading time, {times[0]:g}.")
    fields = (
        list(range(len(domain.fields))) if field is None else find_field_indices(pd.Series([field]), domain).tolist()
    )
    if min(fields) < 0:
        raise build_option_error("field", field, f"the system's fields are {', '.join(domain.fields)}.")
    space = build_parameter_space(system, model.device, prior)

    def linearize(table: pd.DataFrame, points: Tensor) -> tuple[Tensor, Tensor]:
        forward = build_forward_maps(model, bind_sensors(table, system), get_method(method)).forward
        return linearize_anomalies(forward, space, points)

    def compute_information(table: pd.DataFrame, points: Tensor) -> Tensor:
        jacobian = linearize(table, points)[1] / sigma
        return jacobian @ jacobian.mT

    def build_new_sensors(positions: Tensor) -> pd.DataFrame:
        taken = set(tables[0]["sensor"]) if tables else set()
        names = [name for index in range(len(taken) + len(positions)) if (name := f"placed-{index + 1}") not in taken]
        readings = build_product_sensors(domain, positions, times, fields)
        return build_sensor_table(readings, names, duration).assign(origin="")

    with enable_progress(progress):
        tables = [] if sensors is None else [_read_existing_sensors(sensors, format, domain.coordinates)]
        max_count = max(config.max_reading_count // (len(times) * len(fields)), 256)
        positions, sources = (
            build_candidate_positions(system, region or {}, max_count),
            sample_prior_points(space, config.source_count, seed),
        )
        if not count:  # a few positions are enough to find the typical anomaly
            positions = positions[torch.linspace(0, len(positions) - 1, min(64, len(positions))).long()]
        anomalies, jacobian = linearize(build_new_sensors(positions), sources)
        sigma = noise_level.size * (float(anomalies.square().mean().sqrt()) if noise_level.is_relative else 1)
        min_sigma = (
            float((jacobian.square().amax((0, 2)) / space.prior_precision.diagonal()).max() / _MAX_INFORMATION_RATIO)
            ** 0.5
        )
        if sigma < min_sigma:
            problem = f"is too small to compare layouts in double precision. Give at least {1.1 * min_sigma:.2g}."
            raise build_option_error("noise", noise, problem)
        existing_information = compute_information(tables[0], sources) if tables else jacobian.new_zeros(())
        design = SensorDesign(
            space, (jacobian / sigma).permute(2, 0, 1).unflatten(0, (len(positions), -1)), existing_information
        )
        chosen = sorted(design.choose_positions(count, seed, config))
    if chosen:
        tables.append(build_new_sensors(positions[chosen]))
    layout = pd.concat(tables, ignore_index=True)
    if "field" in layout:  # only the existing sensors name the field of a system that has one
        layout = layout.drop(columns=["field"] if layout["field"].hasnans else [])
    layout.attrs = {}
    blind_zones = _map_blind_zones(space, lambda points: compute_information(layout, points))
    return Placement(
        append_geographic_coordinates(layout.drop(columns="origin"), format),
        design.compute_mean_error(chosen),
        append_geographic_coordinates(blind_zones, format),
    )


def _read_existing_sensors(sensors: TableLike, format: Format, coordinates: Sequence[str]) -> pd.DataFrame:
    """A table of readings repeats its layout for each case, and those repeats are not more measurements."""
    table = read_sensors(sensors, format, coordinates=coordinates)
    for text in table.attrs["notes"]:
        print_note(text)
    return table.drop_duplicates(table.columns.drop("origin"), ignore_index=True)


def _map_blind_zones(space: ParameterSpace, compute_information: Callable[[Tensor], Tensor]) -> pd.DataFrame:
    axes = zip(build_lattice_axes(space, 3, 4000), space.layout.labels, strict=True)
    means = {index: prior.mean for index, prior in space.distributions.items()}
    points = torch.cartesian_prod(
        *(
            axis if label in space.domain.coordinates else axis.new_tensor([means.get(index, 0.5)])
            for index, (axis, label) in enumerate(axes)
        )
    )
    errors = compute_position_errors(space, compute_information(points)).masked_fill(~space.contains(points), torch.nan)
    table = pd.DataFrame(space.build_events(points)[:, 0].cpu().numpy(), columns=space.event_layout.names)
    return table.assign(position_error=errors.cpu().numpy())
