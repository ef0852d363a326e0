"""From users' tables to a model's tensors, with every row checked against what the model covers."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from salto.domain.domain import Domain
from salto.dynamics.system import System
from salto.errors import format_option, format_setting
from salto.forward.bounds import ROUNDING, compute_accepted_range, describe_bounds_violation
from salto.io.reading.messages import raise_for_invalid_rows
from salto.lift.design import MAX_SOURCES
from salto.observation.averages import AveragingSensors, build_averaging_sensors
from salto.observation.operator import index_distinct_rows, select_representatives
from salto.observation.points import LocatedSensors, PointSensors
from salto.parameters.layout import RELEASE_TIME, ParameterLayout
from salto.sources.family import Parameter

_DEFAULT_PANELS_PER_HORIZON = 32  # of the time windows, until a model says what its response needs


def convert_columns(frame: pd.DataFrame, columns: str | list[str]) -> Tensor:
    return torch.tensor(np.ascontiguousarray(frame[columns].to_numpy(float)))


def _check_rows(frame: pd.DataFrame, is_invalid: Tensor, template: str, hint: str) -> None:
    raise_for_invalid_rows(frame[is_invalid.numpy()], template, hint)


def _format_position(columns: Sequence[str]) -> str:
    return ", ".join(f"{name} = {{{name}:g}}" for name in columns)


def bind_positions(frame: pd.DataFrame, domain: Domain, subject: str, suffix: str = "") -> Tensor:
    """The positions in the columns that are named after the coordinates, followed by `suffix`."""
    columns = [name + suffix for name in domain.coordinates]
    positions = convert_columns(frame, columns)
    bounds = ", ".join(
        f"{name} from {low:g} to {high:g}" for name, (low, high) in zip(domain.coordinates, domain.bounds, strict=True)
    )
    obstacle = "" if domain.fills_bounds else ", or in an obstacle or hole"
    index = index_distinct_rows(positions)
    is_outside = ~domain.contains(positions[select_representatives(index)])[index]
    problem = f"the {subject} at {_format_position(columns)} is outside the domain ({bounds}){obstacle}"
    _check_rows(frame, is_outside, problem, "Check its position and units")
    return positions


def find_field_indices(names: "pd.Series[str]", domain: Domain) -> Tensor:
    """Each name's field, or -1. Letter case matters only where it distinguishes two fields."""
    exact = {name: index for index, name in enumerate(domain.fields)}
    folded = {name.casefold(): index for name, index in exact.items()}
    indices = {name: exact.get(name, folded.get(name.casefold(), -1)) for name in names.unique()}
    return torch.tensor(names.map(indices).to_numpy(int))


def bind_sensors(frame: pd.DataFrame, system: System, release: tuple[float, float] | None = None) -> LocatedSensors:
    """The observation operator of a table's rows. `release` is the range of release times, if that is not zero."""
    domain, field_index = system.grid, _bind_fields(frame, system.grid)
    times, durations = _bind_times(frame, system, release)
    points = PointSensors(domain, bind_positions(frame, domain, "sensor"), times, field_index)
    end_columns, end_positions = [f"{name}_end" for name in domain.coordinates], points.positions
    if end_columns[0] in frame:
        filled = frame.assign(**{name: frame[name].fillna(frame[name.removesuffix("_end")]) for name in end_columns})
        end_positions = bind_positions(filled, domain, "segment's end", "_end")
    sensors = build_averaging_sensors(points, end_positions, durations, system.horizon / _DEFAULT_PANELS_PER_HORIZON)
    if isinstance(sensors, AveragingSensors) and sensors.segments is not None:
        _check_rows(
            frame,
            ~sensors.segments.is_in_domain()[sensors.segment_index],
            f"the segment from {_format_position(domain.coordinates)} to {_format_position(end_columns)} crosses an "
            "obstacle or leaves the domain",
            "Correct its ends, or remove the row",
        )
    labels = _label_instruments(frame, sensors)
    return sensors if labels is None else replace(sensors, instrument_labels=labels)


def _bind_fields(frame: pd.DataFrame, domain: Domain) -> Tensor:
    hint = f"The system's fields are {', '.join(domain.fields)}"
    if "field" not in frame:
        raise_for_invalid_rows(
            frame[: int(len(domain.fields) > 1)], "a field column must say which field is read", hint
        )
        return torch.zeros(len(frame), dtype=torch.long)
    field_index = find_field_indices(frame["field"], domain)
    _check_rows(frame, field_index < 0, "the system has no field {field!r}", hint)
    return field_index


def _bind_times(frame: pd.DataFrame, system: System, release: tuple[float, float] | None) -> tuple[Tensor, Tensor]:
    """The time of each reading, and the duration of the window that ends then."""
    times, start, max_elapsed = convert_columns(frame, "t"), release[0] if release else 0.0, system.max_time
    horizon_count = max_elapsed / system.horizon
    for name in frame.columns.intersection(["t", "t_start"] if release is None else []):
        hint = f"Drop such rows, or give the range of release times with {format_option('release')}"
        raise_for_invalid_rows(frame[frame[name] < 0], f"{name} = {{{name}:g}} is before the release at t = 0", hint)
    required_horizon = 1.005 * float(times.max() - start) / horizon_count
    _check_rows(
        frame,
        times - start > max_elapsed * (1 + ROUNDING),
        f"t = {{t:g}} is more than {horizon_count:g} horizons ({max_elapsed:g}) after the release",
        f"Check the unit of t, or train with a horizon of at least {required_horizon:.3g}, as with "
        f"{format_setting('horizon', f'{required_horizon:.3g}')}",
    )
    times = times.clamp(max=start + max_elapsed)
    start_times = convert_columns(frame, "t_start") if "t_start" in frame else times
    return times, (times - start_times).nan_to_num(0).clamp(min=0)


def _label_instruments(frame: pd.DataFrame, sensors: LocatedSensors) -> Tensor | None:
    """Label each reading by its name and field if its sensor moves, and otherwise by its functional.

    A sensor moves if it has several functionals of one field within one case. The result is None if no sensor does.
    """
    functionals = sensors.functional_index
    names = torch.tensor(pd.factorize(frame["sensor"])[0]) * len(sensors.domain.fields) + sensors.field_index
    cases = pd.factorize(frame["case"])[0] if "case" in frame else np.zeros(len(frame))
    first_functionals = pd.Series(functionals.numpy()).groupby([cases, names.numpy()]).transform("first")
    if not (has_moved := first_functionals != functionals.numpy()).any():
        return None
    is_moving = torch.tensor(has_moved.groupby([cases, names.numpy()]).transform("any").to_numpy())
    return torch.where(is_moving, len(frame) + names, functionals)


def build_sensor_table(sensors: PointSensors, names: Sequence[str], duration: float = 0.0) -> pd.DataFrame:
    """Sensors that average over `duration` as a table, in which each distinct position takes the next of `names`."""
    frame = pd.DataFrame(sensors.positions.cpu().numpy(), columns=sensors.domain.coordinates)
    frame.insert(0, "sensor", np.array(names)[frame.groupby(list(frame.columns), sort=False).ngroup()])
    frame["t"] = sensors.times.cpu().numpy()
    if duration:
        frame["t_start"] = frame["t"] - duration
    if len(sensors.domain.fields) > 1:
        frame["field"] = np.array(sensors.domain.fields)[sensors.field_index.cpu().numpy()]
    return frame


def bind_sites(frame: pd.DataFrame, system: System) -> Tensor:
    """The distinct rows (sites, position parameters) of a table of candidate positions."""
    bind_positions(frame, system.grid, "site")
    parameters = [system.source.parameters[index] for index in system.source.get_position_indices(system.grid)]
    _check_bounds(frame, parameters)
    return convert_columns(frame, [parameter.name for parameter in parameters]).unique(dim=0)


def bind_events(frame: pd.DataFrame, system: System, *, within_model: bool) -> tuple[list[str], Tensor]:
    """The cases' names and events, padded with sources of zero intensity.

    `within_model` refuses the events that a trained model was not validated on.
    """
    family = system.source
    layout = ParameterLayout(tuple(family.names), (RELEASE_TIME,) if RELEASE_TIME in frame else ())
    _check_bounds(frame, [each for each in family.parameters if within_model or each.periodic])
    is_outside = ~family.is_in_domain(convert_columns(frame, family.names), system.grid)
    _check_rows(frame, is_outside, "the source lies in an obstacle or outside the domain", "Check its position")
    cases, names = pd.factorize(frame["case"])
    slots = torch.tensor(frame.groupby("case").cumcount().to_numpy())
    _check_rows(
        frame,
        (slots >= MAX_SOURCES) & within_model,
        f"case {{case!r}} has more than the {MAX_SOURCES} sources that a model is validated for",
        "Rows of one case are released together: give each event its own name in a case column, or use "
        f"{format_option('method', 'solver')}",
    )
    for name in layout.shared_names:
        differs = torch.tensor((frame.groupby("case")[name].transform("first") != frame[name]).to_numpy())
        _check_rows(frame, differs, f"the sources of case {{case!r}} must share one {name}", "Correct them")
    rows = convert_columns(frame, layout.names)
    events = rows[slots == 0][:, None].repeat(1, int(slots.max()) + 1, 1)
    events[..., family.intensity_index] = 0
    events[torch.tensor(cases), slots] = rows
    return list(names), events


def _check_bounds(frame: pd.DataFrame, parameters: Sequence[Parameter]) -> None:
    for parameter in parameters:
        rows = frame[~frame[parameter.name].between(*compute_accepted_range(parameter))]
        for value in rows[parameter.name][:1]:
            problem, hint = describe_bounds_violation(parameter, value)
            raise_for_invalid_rows(rows, problem, hint)
