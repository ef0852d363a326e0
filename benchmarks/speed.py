"""SALTO against tuned solvers, an FNO and emcee, timed in one run. Speedups are relative to the faster solver."""

import json
import tempfile
from argparse import Namespace
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import baselines
import numpy as np
import pandas as pd
import torch
from cases import PAIR_FAMILIES, build_layout, load_or_simulate_cases, sample_events
from harness import build_parser, print_row
from metrics import compute_median_error, format_interval_agreement
from solver_methods import EMULATED_SOLVER, SOLVER, Scorer, register_method, replace_scorer
from timing import get_peak_gigabytes, time_call, time_command

import salto
from salto.forward.base import ForwardMap
from salto.forward.methods import Method, build_forward_maps
from salto.forward.tables.tabulated import TableConfig, TabulatedMap
from salto.inference.evaluation import EVENT_FAMILIES

CANDIDATE_COUNT = 131_072
STEPPER_FACTORIES = {"torch solver": baselines.build_torch_stepper, "exponax": baselines.build_exponax_stepper}


@dataclass(frozen=True)
class ScorerRow:
    """A row of the scoring table. The scorer is timed on the last of its `source_counts`, unless it already was."""

    label: str
    scorer: Scorer
    setup_seconds: float = 0.0
    source_counts: tuple[int, ...] = (1, 2)
    seconds_per_event: float | None = None


def get_untabulated_map(forward: ForwardMap) -> ForwardMap:
    return forward.exact if isinstance(forward, TabulatedMap) else forward


def benchmark_scoring(model: salto.Model, training_seconds: float, arguments: Namespace) -> dict[str, float]:
    """Print each scorer's setup time, cost and error on random candidates. Return each solver's seconds per event."""
    system, sensors = model.system, build_layout(model.system, "standard")
    exact, generator = model.forward_map(sensors, "solver"), torch.Generator().manual_seed(0)
    low, high = system.source.get_bounds(exact.operator.times)
    high[system.source.intensity_index] /= 1.5
    candidates = low + (high - low) * torch.rand(CANDIDATE_COUNT, 2, len(low), generator=generator, dtype=torch.float64)
    test_events = {family: sample_events(system, family, 40) for family in EVENT_FAMILIES}
    expected = {family: exact(events) for family, events in test_events.items()}
    rows, solver_costs = [], {}
    for name, build_stepper in STEPPER_FACTORIES.items():
        scorer, step_count = baselines.tune_solver(model, exact, build_stepper, candidates)
        solver_costs[name] = baselines.measure_seconds_per_event(scorer, candidates)
        rows.append(ScorerRow(f"{name}, {step_count} steps", scorer, seconds_per_event=solver_costs[name]))
    if not arguments.set:
        scorer = baselines.train_neural_operator(model, exact.operator, training_seconds)
        rows.append(ScorerRow("FNO", scorer, training_seconds))
        maps, seconds = time_call(build_forward_maps, model, exact.operator, EMULATED_SOLVER, TableConfig())
        rows.append(ScorerRow("table of the float64 solver", maps.forward, seconds, (1,)))
    tabulated, seconds = time_call(model.forward_map, sensors)
    rows.append(ScorerRow("table, one source", tabulated, seconds, (1,)))
    rows.append(ScorerRow("encoder pass", get_untabulated_map(tabulated)))
    rows.append(ScorerRow("table, two sources", *time_call(model.forward_map, sensors, pairs=True), (2,)))
    print_row("scorer", "setup, s", "µs per candidate", "speedup", *(f"{name}, %" for name in expected), header=True)
    for row in rows:
        timing_events = candidates[:, : row.source_counts[-1]]
        cost = row.seconds_per_event or baselines.measure_seconds_per_event(row.scorer, timing_events)
        errors = [
            float(f"{100 * compute_median_error(row.scorer(events), expected[family]):.2g}")
            if events.shape[1] in row.source_counts
            else ""
            for family, events in test_events.items()
        ]
        microseconds = f"{1e6 * cost:,.0f}" if cost > 1e-4 else 1e6 * cost
        speedup = f"{min(solver_costs.values()) / cost:,.1f}"
        print_row(row.label, row.setup_seconds or "", microseconds, speedup, *errors)
    return solver_costs


def load_pair_cases(model: salto.Model, arguments: Namespace) -> list[pd.DataFrame]:
    """The readings of each case on the `dense` layout, alternating between overlapping and separated pairs."""
    tables = [
        load_or_simulate_cases(model, family, "dense", arguments.cases // 2, arguments.data_directory)[1]
        for family in PAIR_FAMILIES
    ]
    groups = [table.groupby("case", sort=False) for table in tables]
    return [readings for pair in zip(*groups, strict=True) for _, readings in pair]


def time_batched_sampling(
    model: salto.Model, cases: list[pd.DataFrame], **options: Any
) -> tuple[salto.Posterior, float]:
    """Sample the cases in one call, and return the posterior and the seconds per case."""
    posterior, seconds = time_call(salto.sample, model, pd.concat(cases), 2, progress=False, **options)
    return posterior, seconds / len(cases)


def time_unbatched_sampling(model: salto.Model, cases: list[pd.DataFrame], **options: Any) -> float:
    """Sample each case in its own call, and return the mean seconds."""
    return float(np.mean([time_batched_sampling(model, [case], **options)[1] for case in cases]))


def time_sampling_command(model_path: Path, cases: list[pd.DataFrame]) -> float:
    """Return the seconds per case of `salto sample`."""
    options = ("--readings", "readings.csv", "--count", 2, "--out", "out")
    with tempfile.TemporaryDirectory() as directory:
        pd.concat(cases).to_csv(f"{directory}/readings.csv", index=False)
        return time_command("sample", model_path.resolve(), *options, working_directory=directory)[0] / len(cases)


def benchmark_posteriors(
    model: salto.Model, model_path: Path, training_seconds: float, solver_costs: dict[str, float], arguments: Namespace
) -> None:
    """Time two-source posteriors of 1,000 effective draws. Every time includes setup, and SALTO's its correction."""
    cases = load_pair_cases(model, arguments)
    solver_cases, single_cases = cases[: arguments.solver_cases], cases[: arguments.single_cases]
    sensors = cases[0][["sensor", *model.system.grid.coordinates, "t"]]

    def register_tuned_solver(name: str, method: Method) -> AbstractContextManager[object]:
        build_stepper = STEPPER_FACTORIES[min(solver_costs, key=solver_costs.__getitem__)]
        exact, timing_events = model.forward_map(sensors, "solver"), sample_events(model.system, "separated", 512)
        scorer = baselines.tune_solver_with_retry(model, exact, build_stepper, timing_events)
        return register_method(name, replace_scorer(method, scorer))

    with register_tuned_solver("solver", SOLVER):
        expected, solver_seconds = time_batched_sampling(model, solver_cases, method="solver", seed=1)
        unbatched_solver_seconds = time_unbatched_sampling(model, single_cases, method="solver")
    with register_tuned_solver("emulated solver", EMULATED_SOLVER):
        emulated_seconds = time_batched_sampling(model, solver_cases, method="emulated solver", solver_runs=0)[1]
    posterior, salto_seconds = time_batched_sampling(model, cases)
    command_seconds = time_sampling_command(model_path, cases)
    assert posterior.get_plotted_case is not None
    separated_case = posterior.get_plotted_case(list(posterior.results)[1])
    emcee_seconds = solver_costs["exponax"] * baselines.estimate_emcee_evaluations(
        get_untabulated_map(model.forward_map(sensors)),
        model.system.source,
        separated_case.problem.observations,
        separated_case.result.events[0],
    )
    print_row("posterior", "s per case", "speedup", header=True)
    for label, seconds in (
        (f"the same sampler through the solver, {len(solver_cases)} cases batched", solver_seconds),
        ("emcee over exponax, from its measured autocorrelation time", emcee_seconds),
        (f"the solver with SALTO's tables and emulator, {len(solver_cases)} cases batched", emulated_seconds),
        (f"SALTO, {len(cases)} cases batched", salto_seconds),
        ("the same as a whole command, with its report", command_seconds),
    ):
        print_row(label, seconds, solver_seconds / seconds)
    for label, seconds in (
        (f"the same sampler through the solver, {len(single_cases)} cases unbatched", unbatched_solver_seconds),
        ("SALTO, unbatched", time_unbatched_sampling(model, single_cases)),
    ):
        print_row(label, seconds, unbatched_solver_seconds / seconds)
    agreement = format_interval_agreement(model.system, posterior, expected)
    print(f"Interval endpoints that agree with the tuned solver's: {agreement}.")
    saved_seconds = solver_seconds - salto_seconds
    break_even = f"{training_seconds / saved_seconds:.0f} posteriors" if saved_seconds > 0 else "none"
    print(f"Break-even point of training: {break_even}.")


def measure_training(model_path: Path, system_name: str, settings: list[str]) -> tuple[float, float]:
    """Return the seconds and peak gigabytes of `salto train`. They are cached in a JSON file beside the model."""
    if not (cache_path := model_path.with_suffix(".json")).exists():
        options = [argument for setting in settings for argument in ("--set", setting)]
        cache_path.write_text(json.dumps(time_command("train", "--system", system_name, "--out", model_path, *options)))
    return tuple(json.loads(cache_path.read_text()))


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="a system setting; only scoring is then timed"
    )
    parser.add_argument("--cases", type=int, default=40, help="the number of posteriors; 0 skips them")
    parser.add_argument("--solver-cases", type=int, help="how many of them the solver samples (default: all)")
    parser.add_argument("--single-cases", type=int, default=4, help="how many of them are also timed unbatched")
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    for system_name in arguments.systems:
        model_path = arguments.models / f"{'-'.join([system_name, *arguments.set])}-timed.salto"
        training_seconds, gigabytes = measure_training(model_path, system_name, arguments.set)
        model = salto.load(model_path, device="cpu")
        print(f"\n{system_name}: trained in {training_seconds:.0f} s and {gigabytes:.1f} GB")
        solver_costs = benchmark_scoring(model, training_seconds, arguments)
        if arguments.cases and not arguments.set:
            benchmark_posteriors(model, model_path, training_seconds, solver_costs, arguments)
    print(f"Peak memory of the timings: {get_peak_gigabytes():.1f} GB")


if __name__ == "__main__":
    main()
