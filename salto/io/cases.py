"""From a table of readings to batches of cases that share an observation operator."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from salto.errors import SaltoError, build_option_error, format_option
from salto.forward.methods import compute_reference_readings
from salto.inference.noise_levels import MIN_LEVEL_READING_COUNT
from salto.inference.observations import Observations
from salto.io.binding import bind_sensors, convert_columns
from salto.io.reading.censoring import CENSORED
from salto.io.reading.messages import raise_for_invalid_rows
from salto.lift.trained import TrainedLift
from salto.observation.averages import get_durations

_MAX_SHARED_READINGS = 512  # cases with different sensors share a set-up until together they have this many readings
_MAX_SCALE_RATIO = 1e15  # between a standard error and a field's typical anomaly: about the precision of float64


@dataclass(frozen=True)
class NoiseLevel:
    """One standard error for all readings: absolute, or relative to each case's root-mean-square anomaly."""

    size: float
    is_relative: bool

    @classmethod
    def parse(cls, given: float | str) -> "NoiseLevel":
        text = str(given).strip()
        try:
            size = float(text.removesuffix("%"))
        except ValueError:
            size = math.nan
        if not 0 < size < math.inf:
            raise build_option_error(
                "noise", given, "give a positive standard error, such as 0.02, or a share, such as 1%."
            )
        return cls(size / 100, True) if text.endswith("%") else cls(size, False)

    def validate_size(self, model: TrainedLift) -> None:
        """Refuse a level so far from the size of the anomalies that the weighted misfit cannot be computed."""
        scales = torch.ones(1) if self.is_relative else model.lift.scales
        low, high = float(scales.min()) / _MAX_SCALE_RATIO, float(scales.max()) * _MAX_SCALE_RATIO
        if not low <= self.size <= high:
            factor, unit = (100, "%") if self.is_relative else (1, "")
            problem = f"is beyond double precision. Give a value from {factor * low:.2g} to {factor * high:.2g}{unit}."
            raise build_option_error("noise", f"{factor * self.size:g}%" if unit else self.size, problem)

    def apply_to(self, observations: Observations) -> Observations:
        """Replace the weights. Unknown offsets are no part of the anomaly that a relative level refers to."""
        is_used = (observations.weights > 0).double()
        rms = (replace(observations, weights=is_used, censoring=None).null_misfits / is_used.sum(1)).sqrt()[:, None]
        weights = is_used / (self.size * torch.where(self.is_relative & (rms > 0), rms, 1))
        return replace(observations, weights=weights, has_sigma=torch.ones_like(observations.has_sigma))


@dataclass(frozen=True)
class CaseBatch:
    """Observations, each case's name, each reading's sensor name (cases, readings), and notes for the user."""

    observations: Observations
    case_names: list[str]
    sensor_names: np.ndarray
    notes: list[str]


def build_case_batches(
    frame: pd.DataFrame,
    model: TrainedLift,
    noise: NoiseLevel | None,
    release: tuple[float, float] | None,
    *,
    offsets: bool,
    drift: bool = False,
    has_sensor_levels: bool = False,
    proportional_noise: float = 0.0,
) -> list[CaseBatch]:
    operator, (cases, names) = bind_sensors(frame, model.system, release), pd.factorize(frame["case"])
    if noise is not None:
        noise.validate_size(model)
    _check_magnitudes(frame if noise is None else frame.assign(sigma=np.nan), model, operator.field_index)
    columns = (operator.sensor_index, operator.functional_index, operator.times, get_durations(operator))
    keys = pd.DataFrame(
        dict(zip(("sensor", "functional", "time", "duration"), map(Tensor.numpy, columns), strict=True))
    )
    # Two readings of one functional at one time in one case are two measurements.
    keys["repeat"] = keys.groupby([cases, *keys.columns]).cumcount()
    readings, batches = keys.groupby(list(keys.columns), sort=False).ngroup().to_numpy(), []
    for rows in _group_rows(cases, readings):
        members, case_index = np.unique(cases[rows], return_inverse=True)
        _, first_rows, reading_index = np.unique(readings[rows], return_index=True, return_inverse=True)
        part, shared, notes = frame.iloc[rows], operator[torch.as_tensor(rows[first_rows])].to(model.device), []
        values, anomalies, sigmas = convert_columns(part, ["value", "anomaly", "sigma"]).to(model.device).T
        if not values.isnan().all():
            differences = values - compute_reference_readings(model, shared)[reading_index]
            if ((differences - anomalies).abs() > 1e-3 * anomalies.abs().mean() + 1e-6 * values.abs()).any():
                notes.append("The value and anomaly columns disagree. The values were used.")
            anomalies = torch.where(values.isnan(), anomalies, differences)
        table = anomalies.new_zeros(2, len(members), len(shared))
        table[:, case_index, reading_index] = torch.stack([anomalies, (1 / sigmas).nan_to_num(1.0)])
        has_sigma = torch.zeros(len(members), dtype=torch.bool, device=model.device)
        has_sigma[case_index] = ~sigmas.isnan()
        observations = Observations(
            shared, table[0], table[1], has_sigma, offsets or drift, drift, has_sensor_levels, proportional_noise
        )
        if CENSORED in part and (sides := part[CENSORED].map({"<": -1.0, ">": 1.0}).fillna(0)).any():
            censoring = torch.zeros_like(table[0])
            censoring[case_index, reading_index] = censoring.new_tensor(sides.tolist())
            observations = replace(observations, censoring=censoring)
        if noise is not None:
            observations = noise.apply_to(observations)
            notes += [f"{format_option('noise')} was used in place of the sigma column."] * bool(has_sigma.any())
        if proportional_noise:
            observations = observations.add_proportional_noise(observations.compute_observed_signals())
        labels = part["sensor"] + ", " + part["field"] if len(model.system.grid.fields) > 1 else part["sensor"]
        sensor_names = np.empty(table.shape[1:], dtype=object)
        sensor_names[case_index, reading_index] = labels.to_numpy()
        batches.append(CaseBatch(observations, list(names[members]), sensor_names, notes))
    if has_sensor_levels and keys.groupby([cases, "sensor"]).size().max() < MIN_LEVEL_READING_COUNT:
        problem = f"needs a sensor with at least {MIN_LEVEL_READING_COUNT} readings. Give sigma, or remove the option."
        raise build_option_error("noise", "per-sensor", problem)
    if drift and not any(batch.observations.reading_counts.any() for batch in batches):
        raise build_option_error("drift", True, "leaves nothing to fit, since no sensor has three readings. Remove it.")
    if offsets and not any(batch.observations.reading_counts.any() for batch in batches):
        raise SaltoError(
            f"{format_option('offsets', True)} leaves nothing to fit, because every sensor has only one reading. "
            "Remove it, or give all the readings of a moving sensor one name in a sensor column.",
            "offsets",
        )
    return batches


def _check_magnitudes(frame: pd.DataFrame, model: TrainedLift, field_index: Tensor) -> None:
    """Refuse the numbers whose weighted squares would overflow or vanish."""
    scales = model.lift.scales.flatten().double().cpu()[field_index].numpy()
    frame = frame.assign(scale=scales, low=scales / _MAX_SCALE_RATIO, high=scales * _MAX_SCALE_RATIO)
    problem = "{name} = {{{name}:g}} is beyond double precision for anomalies of about {{scale:.2g}}"
    # A huge sigma only removes its reading from the fit, unless that leaves none.
    is_too_large = frame["sigma"].gt(frame["high"]).groupby(frame["case"]).transform("all")
    rows = frame[frame["sigma"].lt(frame["low"]) | is_too_large]
    raise_for_invalid_rows(rows, problem.format(name="sigma"), "Give the standard error, in the unit of the readings")
    for name in ("value", "anomaly"):
        hint = f"Check its unit or, if it marks a missing reading, set {format_option('missing')}"
        raise_for_invalid_rows(frame[frame[name].abs() > frame["high"]], problem.format(name=name), hint)


def _group_rows(cases: np.ndarray, readings: np.ndarray) -> list[np.ndarray]:
    """The rows of each batch. A case joins the first batch whose set of readings it enlarges only a little."""
    order = cases.argsort(kind="stable")
    rows_by_case = sorted(np.split(order, np.flatnonzero(np.diff(cases[order])) + 1), key=len, reverse=True)
    groups: list[tuple[set[int], list[np.ndarray]]] = []
    for rows in rows_by_case:
        case_readings = set(readings[rows].tolist())
        for union, members in groups:
            if len(union) + len(case_readings - union) <= max(_MAX_SHARED_READINGS, 1.5 * len(members[0])):
                union |= case_readings
                members.append(rows)
                break
        else:
            groups.append((case_readings, [rows]))
    return [np.concatenate(members) for _, members in groups]
