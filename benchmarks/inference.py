"""The quality of estimates, intervals, source counts and verdicts, on events simulated by the float64 solver."""

from argparse import Namespace
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from cases import (
    PAIR_FAMILIES,
    RELATIVE_NOISE,
    add_noise,
    build_layout,
    build_sensor_table,
    build_source_table,
    extract_parameters,
    load_or_simulate_cases,
    sample_events,
    sample_positions,
)
from harness import build_parser, print_row, run_checks
from metrics import compute_rms, format_interval_agreement
from solver_methods import EMULATED_SOLVER, register_method
from torch import Tensor

import salto
from salto.dynamics.integrator import Integrator
from salto.forward.solver import SolverMap

SEARCH_CASES = (("top", "standard"), ("top", "series"), ("overlapping", "dense"), ("separated", "dense"))


def compute_chi_squares(model: salto.Model, readings: pd.DataFrame, sources: pd.DataFrame) -> pd.Series:
    """The chi-square of each case in `sources`, through the solver."""
    column, keys = "value" if "value" in readings else "anomaly", ["case", "sensor", "t"]
    predictions = model.predict(readings[readings["case"] == readings["case"].iloc[0]], sources, "solver")
    merged = readings.merge(predictions[[*keys, column]], on=keys, suffixes=("", "_predicted"))
    return ((merged[column] - merged[f"{column}_predicted"]) / merged["sigma"]).pow(2).groupby(merged["case"]).sum()


def build_series_layout(model: salto.Model, data_directory: Path | None) -> tuple[pd.DataFrame, float]:
    """Return the `series` layout, and a sigma of 1% of its root-mean-square anomaly over the prior."""
    sensors, events = build_layout(model.system, "series"), sample_events(model.system, "prior", 200, seed=0)
    if data_directory:
        sensors = pd.read_csv(data_directory / model.description["system"]["name"] / "sensors.csv")
        sensors = sensors[sensors["sensor"].str.startswith("series")]
    anomalies = model.predict(sensors, build_source_table(model.system, events))["anomaly"]
    return sensors, RELATIVE_NOISE * compute_rms(anomalies)


def sample_reference_posterior(model: salto.Model, readings: pd.DataFrame, source_count: int) -> salto.Posterior:
    """Sample through the float64 solver, with the same table and emulator as the lift."""
    with register_method("emulated solver", EMULATED_SOLVER):
        return salto.sample(
            model, readings, source_count, method="emulated solver", solver_runs=0, seed=1, progress=False
        )


def solve_with_double_diffusivity(model: salto.Model, sensors: pd.DataFrame, events: Tensor) -> Tensor:
    """The anomalies (events, readings) of the model's system at twice its diffusivity or viscosity."""
    settings = model.description["system"]["settings"]
    key = "diffusivity" if "diffusivity" in settings else "viscosity"
    integrator = Integrator(type(model.system)(**settings | {key: 2 * settings[key]}), model.device)
    solver = SolverMap(integrator, model.lift.time_grid, model.forward_map(sensors, "solver").operator)
    return solver(events.to(model.device)).cpu()


def check_search(model: salto.Model, arguments: Namespace) -> None:
    """Estimates whose chi-square, through the solver, is at most the truth's plus 2; mean solver runs; verdicts."""
    for family, layout in SEARCH_CASES:
        truth, readings = load_or_simulate_cases(model, family, layout, arguments.cases, arguments.data_directory)
        estimate = salto.invert(model, readings, len(truth) // truth["case"].nunique(), progress=False)
        chi_squares = compute_chi_squares(model, readings, estimate.sources)
        is_success = chi_squares <= compute_chi_squares(model, readings, truth) + 2
        mean_solver_runs = float(np.mean([result.solver_runs for result in estimate.results.values()]))
        verdict_counts = dict(Counter(estimate.verdicts.values()))
        print_row(family, layout, f"{is_success.sum()} of {len(is_success)}", mean_solver_runs, verdict_counts)


def check_coverage(model: salto.Model, arguments: Namespace) -> None:
    """Coverage of 95% intervals for the lift and for the solver, and the largest ratio of their median widths."""
    system, (sensors, sigma) = model.system, build_series_layout(model, arguments.data_directory)
    events = sample_events(system, "prior", arguments.cases or 200)
    readings = add_noise(model.predict(sensors, build_source_table(system, events), "solver"), sigma)
    coverages, widths = [], []
    for posterior in (salto.sample(model, readings, progress=False), sample_reference_posterior(model, readings, 1)):
        table = posterior.sources
        truth = events[[int(name.split("-")[1]) for name in table["case"]], 0]
        low, high = extract_parameters(system, table, "_low"), extract_parameters(system, table, "_high")
        is_covered = system.source.compute_difference(truth, (low + high) / 2).abs() <= (high - low) / 2
        coverages.append(f"{is_covered.sum() / events.numel():.1%} ({len(table)} converged)")
        widths.append((high - low).median(0).values)
    print_row(*coverages, float((widths[0] / widths[1]).max()))


def check_agreement(model: salto.Model, arguments: Namespace) -> None:
    """The share of interval endpoints within four Monte Carlo errors of the solver's: corrected, then uncorrected."""
    for family in PAIR_FAMILIES:
        _, readings = load_or_simulate_cases(model, family, "dense", arguments.cases or 10, arguments.data_directory)
        expected = sample_reference_posterior(model, readings, 2)
        posteriors = [salto.sample(model, readings, 2, solver_runs=runs, progress=False) for runs in (64, 0)]
        print_row(family, *(format_interval_agreement(model.system, actual, expected) for actual in posteriors))


def check_source_count(model: salto.Model, arguments: Namespace) -> None:
    """How often `auto` selects the true source count: for noise alone, one strong source and a separated pair."""
    system, (sensors, sigma) = model.system, build_series_layout(model, arguments.data_directory)
    predictions = []
    for true_count, family in enumerate(("weak", "top", "separated")):
        sources = build_source_table(system, sample_events(system, family, arguments.cases or 20), str(true_count))
        predictions.append(model.predict(sensors, sources if true_count else sources.assign(intensity=0.0), "solver"))
    results = salto.sample(model, add_noise(pd.concat(predictions), sigma), "auto", samples=100, progress=False).results
    correct = Counter(result.source_count for name, result in results.items() if result.source_count == int(name[0]))
    print_row(*(f"{correct[true_count]} of {len(results) // 3}" for true_count in range(3)))


def check_verdicts(model: salto.Model, arguments: Namespace) -> None:
    """Verdicts under a misspecified model, and the largest reduced chi-square among the cases that are `found`."""
    sensors, sigma = build_series_layout(model, arguments.data_directory)
    events = sample_events(model.system, "top", arguments.cases or 20)
    intensity = 3 * model.description["system"]["settings"]["max_intensity"]
    strong = model.predict(sensors, build_source_table(model.system, events).assign(intensity=intensity), "solver")
    diffusive = strong.assign(anomaly=solve_with_double_diffusivity(model, sensors, events).flatten().numpy())
    for label, predictions in (("twice the diffusivity", diffusive), ("three times max_intensity", strong)):
        readings = add_noise(predictions, sigma)
        estimate = salto.invert(model, readings, progress=False)
        found = estimate.sources[estimate.sources["verdict"] == "found"]
        max_chi_square = float(compute_chi_squares(model, readings, found).max() / len(sensors)) if len(found) else ""
        print_row(label, dict(Counter(estimate.verdicts.values())), max_chi_square)


def add_fault(readings: pd.DataFrame, kind: str, size: float, rng: np.random.Generator) -> pd.DataFrame:
    """Corrupt the readings of one case. An outlier, and the end of a drift, are `size` times its peak anomaly."""
    anomalies, error = readings["anomaly"].copy(), size * readings["anomaly"].abs().max() * rng.choice([-1, 1])
    if kind == "outlier":
        anomalies.iloc[rng.integers(len(anomalies))] += error
    elif kind == "stuck":
        second_strongest = anomalies.pow(2).groupby(readings["sensor"]).sum().nlargest(2).index[-1]
        anomalies[readings["sensor"] == second_strongest] = 0.0
    else:
        anomalies += (
            (readings["sensor"] == rng.choice(readings["sensor"])) * error * readings["t"] / readings["t"].max()
        )
    return readings.assign(anomaly=anomalies)


def check_faults(model: salto.Model, arguments: Namespace) -> None:
    """Cases with a fault or wrong physics that are located, wrongly found and all-clear: with sigma, then without."""
    system, count, rng = model.system, arguments.cases or 20, np.random.default_rng(0)
    times = np.sort(rng.uniform(0.2, 1, 7)) * system.horizon
    sensors = build_sensor_table(system, sample_positions(system, 10, rng), times)
    events, pairs = (sample_events(system, family, count) for family in ("top", "separated"))
    clean, two_sources = (
        model.predict(sensors, build_source_table(system, each), "solver") for each in (events, pairs)
    )
    diffusive = clean.assign(anomaly=solve_with_double_diffusivity(model, sensors, events).flatten().numpy())
    worlds = {"clean": clean, "two sources": two_sources, "twice the diffusivity": diffusive}
    for kind, size in (("outlier", 1), ("outlier", 0.1), ("stuck", 1), ("drift", 0.5), ("drift", 0.1)):
        worlds[f"{kind} {size}"] = pd.concat(
            add_fault(case, kind, size, rng) for _, case in clean.groupby("case", sort=False)
        )
    tolerances = np.array([system.source.width] * len(system.grid.axes) + [system.source.parameters[-1].bounds[1] / 4])
    for label, predictions in worlds.items():
        readings, cells = add_noise(predictions, RELATIVE_NOISE * compute_rms(clean["anomaly"])), []
        for table in (readings, readings.drop(columns="sigma")):
            sources = salto.invert(model, table, progress=False).sources
            truth = pairs if predictions is two_sources else events
            errors = system.source.compute_difference(truth, extract_parameters(system, sources)[:, None])
            is_near, is_found = (errors.abs().numpy() <= tolerances).all(2).any(1), sources["verdict"] == "found"
            masks = (is_found & is_near, is_found & ~is_near, sources["verdict"] == "nothing_detected")
            cells.append(", ".join(str(mask.sum()) for mask in masks))
        print_row(label, *cells)


CHECKS = {
    "search": check_search,
    "coverage": check_coverage,
    "agreement": check_agreement,
    "count": check_source_count,
    "verdicts": check_verdicts,
    "faults": check_faults,
}

if __name__ == "__main__":
    run_checks(build_parser(__doc__), CHECKS)
