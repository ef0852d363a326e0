"""From a posterior to readings or whole fields at any position and time: `forecast`."""

import json
import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from salto.errors import SaltoError, build_option_error, format_option
from salto.forward.bounds import ROUNDING
from salto.forward.rollout import Release, compute_extended_reference
from salto.inference.forecast import LIFTED_DRAW_COUNT, MIN_SOLVER_RUNS, compute_bands, compute_release_range
from salto.io.binding import bind_sensors
from salto.io.format import Format
from salto.io.geography import build_projection
from salto.io.reading import TableLike, read_sensors
from salto.io.reading.messages import format_list, raise_for_invalid_rows
from salto.lift.trained import TrainedLift
from salto.observation.nodal import NodalValues
from salto.observation.operator import ObservationOperator
from salto.runtime.devices import require_memory
from salto.runtime.progress import enable_progress, print_note

if TYPE_CHECKING:
    import xarray as xr

    from salto.api.results import Posterior

_MAX_HORIZON_COUNT = 20  # a later time is more probably in the wrong unit
_TABLE_BYTES, _FIELD_BYTES, _SOLVER_RUN_BYTES = 300, 100, 40  # for each reading of a case or of a run


@torch.no_grad()
def forecast(
    model: TrainedLift,
    posterior: "Posterior | str | os.PathLike[str]",
    sensors: TableLike | None = None,
    *,
    times: float | Sequence[float] | None = None,
    format: Format = Format(),
    solver_runs: int = 64,
    progress: bool = True,
) -> "pd.DataFrame | xr.Dataset":
    """Forecast readings or whole fields from a posterior, with 95% bands that include the model's error.

    Args:
        model: The model that the posterior was sampled with.
        posterior: The result of `sample`, or the directory that it was saved in.
        sensors: A table with one row for each reading, up to 20 horizons after the release.
        times: The times of whole fields, in place of `sensors`.
        format: How to read `sensors`. Its `geographic_origin` and `crs` default to the posterior's.
        solver_runs: The most runs of the solver for each case: 0, or at least 4. They replace the lift later than
            1.5 horizons, and where its error would dominate the band.
        progress: Whether to show progress on standard error.

    Returns:
        A data frame for `sensors`, or an xarray dataset for `times`, with the median `value`, `value_low`,
        `value_high`, `uses_solver` and each case's `verdict`. The values of a case with no posterior are NaN.
    """
    from salto.io.forecast_file import build_forecast_dataset, build_forecast_table  # xarray is slow to import

    if (sensors is None) == (times is None):
        raise SaltoError("Give either sensors or times to forecast, and not both.", "sensors")
    if not isinstance(model, TrainedLift):
        raise build_option_error("model", model, "give a model from salto.train or salto.load.")
    if not isinstance(format, Format):
        raise build_option_error("format", format, "give a salto.Format.")
    if not isinstance(solver_runs, Integral) or (solver_runs != 0 and solver_runs < MIN_SOLVER_RUNS):
        raise build_option_error("solver_runs", solver_runs, f"must be 0, or an integer of at least {MIN_SOLVER_RUNS}.")
    summary, draws = _load_posterior(model, posterior, max(LIFTED_DRAW_COUNT, solver_runs))
    cases, domain, format = summary["cases"], model.system.grid, _inherit_georeference(format, summary)
    sampled = [each for each in draws if each is not None]
    if not sampled:
        raise SaltoError("No case has a posterior, because sampling did not converge. See its reasons in the report.")
    release, run_count = compute_release_range(model, sampled), min(solver_runs, max(map(len, sampled)))
    # With no source in any case, the draws do not show whether the release time was unknown.
    check_times = partial(_check_times, model, release or summary.get("release"), solver_runs)

    def require_output_memory(reading_count: int, case_bytes: int) -> None:
        byte_count = reading_count * (case_bytes * len(cases) + _SOLVER_RUN_BYTES * run_count)
        require_memory(byte_count, torch.device("cpu"), "This forecast", "Forecast fewer times or readings at once.")

    operator: ObservationOperator
    build_output: Callable[..., pd.DataFrame | xr.Dataset]
    if sensors is not None:
        frame = read_sensors(sensors, format, coordinates=domain.coordinates)
        check_times(frame, raise_for_invalid_rows)
        require_output_memory(len(frame), _TABLE_BYTES)
        # A release at the last time disables the checks of `bind_sensors` that `check_times` replaces.
        operator = bind_sensors(frame, model.system, (frame["t"].max(), frame["t"].max()))
        build_output = partial(build_forecast_table, frame)
    else:
        field_times = _convert_times(times)
        check_times(pd.DataFrame({"t": field_times}), _raise_for_invalid_times)
        require_output_memory(len(field_times) * math.prod(domain.state_shape), _FIELD_BYTES)
        operator = NodalValues.from_times(domain, field_times)
        build_output = partial(build_forecast_dataset, domain, field_times)
    with enable_progress(progress):
        _print_case_notes(cases, draws)
        values, uses_solver = _compute_values(model, operator, draws, release, int(solver_runs))
    return build_output(cases, values, uses_solver, format)


def _load_posterior(
    model: TrainedLift, posterior: "Posterior | str | os.PathLike[str]", draw_count: int
) -> tuple[Mapping[str, Any], list[Tensor | None]]:
    from salto.io.posterior_file import extract_draws, read_draws, read_summary

    if isinstance(posterior, str | os.PathLike):
        summary, subject = read_summary(Path(posterior)), f"The posterior in {posterior}"
        load_draws = partial(read_draws, Path(posterior))
    elif hasattr(posterior, "draws"):
        summary, subject = posterior.summary, "The posterior"
        load_draws = partial(extract_draws, posterior.draws["posterior"].to_dataset())
    else:
        raise SaltoError("posterior must be the result of salto.sample, or the directory of one.", "posterior")
    stored, actual = json.loads(json.dumps([summary["model"], model.description]))
    if differing := sorted(key for key in {*stored, *actual} if stored.get(key) != actual.get(key)):
        raise SaltoError(
            f"{subject} was sampled with another model, which differs in {', '.join(differing)}. "
            "Give that model, or sample again with this one.",
            "posterior",
        )
    return summary, load_draws(summary, model.system.source.names, draw_count)


def _inherit_georeference(format: Format, summary: Mapping[str, Any]) -> Format:
    """Return `format` with the posterior's projection. Another one would displace the sensors from the sources."""
    stored = replace(format, geographic_origin=summary.get("geographic_origin"), crs=summary.get("crs"))
    if not stored.is_georeferenced:
        return format
    for name in ("geographic_origin", "crs"):
        if (given := getattr(format, name)) is not None:
            points = np.array([[0.0, 1000.0], [0.0, 1000.0]])
            degrees = [build_projection(each).unproject(*points) for each in (stored, replace(stored, **{name: given}))]
            if not np.allclose(degrees[0], degrees[1], rtol=0, atol=1e-9):
                problem = f"the posterior was sampled with {getattr(stored, name) or 'none'}. Omit this option."
                raise build_option_error(name, given, problem)
    return stored


def _convert_times(times: float | Sequence[float] | None) -> list[float]:
    try:
        values = np.unique(np.asarray(times, dtype=float))
    except (TypeError, ValueError):
        values = np.empty(0)
    if not len(values) or not np.isfinite(values).all():
        raise SaltoError(f"The times must be one or more finite numbers, not {times!r}.", "times")
    return list(map(float, values))


def _raise_for_invalid_times(rows: pd.DataFrame, problem: str, hint: str) -> None:
    if len(rows):
        raise SaltoError(f"The time {problem.format(t=rows['t'].iloc[0])}. {hint}.", "times")


def _check_times(
    model: TrainedLift,
    release: Release,
    solver_runs: int,
    frame: pd.DataFrame,
    raise_for_rows: Callable[[pd.DataFrame, str, str], None],
) -> None:
    system, start = model.system, release[0] if release else 0.0
    for name in frame.columns.intersection([] if release else ["t", "t_start"]):
        raise_for_rows(frame[frame[name] < 0], f"{name} = {{{name}:g}} is before the release at t = 0", "Remove it")
    if not system.has_solver:
        duration, hint = system.max_time, "The system has no solver to continue with. Train with a longer horizon"
    elif not solver_runs:
        duration, hint = system.max_time, f"Later times need the solver: increase {format_option('solver_runs')}"
    else:
        duration = _MAX_HORIZON_COUNT * system.horizon
        hint = f"A forecast is limited to {_MAX_HORIZON_COUNT} horizons. Check the unit of t"
    problem = f"t = {{t:g}} is later than the limit of {start + duration:g}"
    raise_for_rows(frame[frame["t"] - start > duration * (1 + ROUNDING)], problem, hint)


def _print_case_notes(cases: Sequence[Mapping[str, Any]], draws: Sequence[Tensor | None]) -> None:
    if names := [case["case"] for case, each in zip(cases, draws, strict=True) if each is None]:
        print_note(f"Sampling did not converge, so the values are missing, for: {format_list(names)}.")
    if names := [case["case"] for case in cases if not case["count"]]:
        print_note(f"No source was inferred, so the forecast is the reference, for: {format_list(names)}.")


def _compute_values(
    model: TrainedLift,
    operator: ObservationOperator,
    draws: Sequence[Tensor | None],
    release: Release,
    solver_runs: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The bands (3, cases, readings) with the reference added, and where they come from the solver."""
    max_time = model.system.max_time
    excess = operator.times - (last_time := (release[0] if release else 0.0) + max_time)
    is_rounded = (excess > 0) & (excess <= 2 * ROUNDING * max_time)  # as `predict` accepts
    operator = replace(operator, times=operator.times.masked_fill(is_rounded, last_time))
    no_source = torch.zeros(1, 0, 0, dtype=torch.float64)
    bands = compute_bands(model, operator, [no_source if each is None else each for each in draws], solver_runs)
    values = bands.anomalies.add_(compute_extended_reference(model, operator).cpu()).numpy()
    values[:, [each is None for each in draws]] = np.nan
    return values, bands.uses_solver.numpy()
