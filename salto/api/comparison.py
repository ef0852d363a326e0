"""For `salto run`: a simulated case to try a model on, and its estimate by the other methods."""

from dataclasses import replace
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from salto.api.model import Model
from salto.api.request import InferenceRequest
from salto.api.results import Estimate
from salto.errors import format_option
from salto.forward.base import ForwardMap
from salto.forward.methods import METHODS, build_forward_maps
from salto.inference.config import InferenceConfig
from salto.inference.evaluation import EVENT_FAMILIES, time_map
from salto.inference.inversion import prepare_inversion
from salto.io.binding import build_sensor_table
from salto.observation.layouts import build_scattered_sensors
from salto.report.plotted_case import PlottedCase
from salto.runtime.progress import print_note
from salto.runtime.seeding import create_generator
from salto.sources.family import INTENSITY

_RELATIVE_NOISE = 0.01  # of the root-mean-square anomaly
_SENSOR_COUNT, _TIME_COUNT = 6, 7
_MAX_PRIOR_DRAWS = 10_000  # to find an event outside the obstacles
_SOLVER_SEARCH_RUNS = 3000  # about what a search takes for each source
_SOLVER_SEARCH_TIMEOUT_SECONDS = 60
_MIN_TIMED_SECONDS = 0.05


def simulate_case(model: Model, request: InferenceRequest) -> tuple[pd.DataFrame, pd.DataFrame]:
    """An event from the prior, strong unless that says otherwise, and its noisy readings through the solver."""
    system, space, generator = (
        model.system,
        request.build_space(model.system, torch.device("cpu")),
        create_generator(request.seed),
    )
    points = space.sample(torch.rand(_MAX_PRIOR_DRAWS, space.dimension_count, generator=generator, dtype=torch.float64))
    event, index = space.build_events(points[space.contains(points).int().argmax()]), system.source.intensity_index
    if INTENSITY not in (request.prior or {}):
        strong = replace(EVENT_FAMILIES["top"], source_count=request.count)
        event[:, index] = strong.sample_events(system, 1, request.seed)[0, :, index]
    sources = pd.DataFrame(event.numpy(), columns=space.event_layout.names).assign(case="simulated")
    times = [system.horizon * (step + 1) / _TIME_COUNT for step in range(_TIME_COUNT)]
    sensors = build_scattered_sensors(system.grid, _SENSOR_COUNT, times, request.seed)
    names = [f"station-{number + 1}" for number in range(_SENSOR_COUNT)]
    readings = model.predict(build_sensor_table(sensors, names), sources, "solver")
    sigma = _RELATIVE_NOISE * readings["anomaly"].pow(2).mean() ** 0.5
    noise = torch.randn(len(readings), generator=generator, dtype=torch.float64).numpy()
    readings = readings.assign(value=readings["value"] + sigma * noise, sigma=sigma)
    return sources.sort_values(INTENSITY, key=abs, ascending=False), readings.drop(columns=["anomaly", "model_error"])


@torch.no_grad()
def compare_methods(estimate: Estimate, request: InferenceRequest, truth: pd.DataFrame | None) -> Estimate:
    """Return the estimate with the other methods' fits of its first case, in its summary and its figures."""
    get_plotted_case = estimate.get_plotted_case
    assert get_plotted_case is not None
    first = get_plotted_case(next(iter(estimate.results)))
    model, observations, space = first.model, first.problem.observations, first.problem.space
    event, cases = first.result.events[:1].to(model.device), {request.method: first}
    is_solver_affordable = model.system.has_solver
    if is_solver_affordable and request.method != "solver":
        solver = build_forward_maps(model, observations.operator, METHODS["solver"], release=request.release).forward
        solver_seconds = _measure_seconds_per_event(solver, event) * _SOLVER_SEARCH_RUNS * space.source_count
        if not (is_solver_affordable := solver_seconds <= _SOLVER_SEARCH_TIMEOUT_SECONDS):
            option = format_option("method", "solver")
            print_note(f"Skipped {option}, which would take about {solver_seconds / 60:.0f} min.")
    for method in ("linear", "solver") if is_solver_affordable else ("linear",):
        if method not in cases:
            inversion = prepare_inversion(
                model, observations, space, METHODS[method], request.solver_runs, request.seed, InferenceConfig()
            )
            cases[method] = replace(first, result=inversion.estimate_cases()[0], problem=inversion.problem)
    rows = [] if truth is None else [{"method": "truth", "sources": truth.drop(columns="case").to_dict("records")}]
    rows += [_summarize_method(method, case) for method, case in cases.items()]
    compared = first if request.method == "linear" else replace(first, linear=cases["linear"])
    return replace(
        estimate,
        metadata=estimate.metadata | {"comparison": rows},
        get_plotted_case=lambda name: compared if name == first.name else get_plotted_case(name),
    )


def _summarize_method(method: str, case: PlottedCase) -> dict[str, Any]:
    names, event = case.problem.space.event_layout.names, case.result.events[:1]
    return {
        "method": method,
        "sources": [dict(zip(names, values, strict=True)) for values in event[0].tolist()],
        "relative_misfit": case.result.diagnostics.relative_misfit,
        "seconds_a_candidate": _measure_seconds_per_event(case.problem.maps.forward, event.to(case.model.device)),
    }


def _measure_seconds_per_event(forward: ForwardMap, event: Tensor) -> float:
    """Time batches of increasing size, until one is long enough to measure."""
    for size in (1, 8, 64, 512, 4096):
        _, seconds = time_map(forward, event.expand(size, -1, -1))
        if seconds > (_MIN_TIMED_SECONDS if size > 8 else 20 * _MIN_TIMED_SECONDS):
            break
    return seconds / size
