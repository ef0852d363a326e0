"""The share of the solver's true values that forecast bands cover, for events drawn from the prior."""

import time

import numpy as np
import pandas as pd
import torch
from cases import add_noise, build_layout, build_sensor_table, build_source_table, sample_positions
from harness import build_parser, load_or_train_model, print_row

import salto

HORIZON_RATIOS = (0.5, 1.0, 1.5, 3.0)
MIN_RELATIVE_WIDTH = 1e-4  # of the typical anomaly; a narrower band is where the source has no effect
HEADER = ("system", "horizons", "coverage", "in wide bands", "from the solver", "width / anomaly", "cases")


def sample_prior_sources(model: salto.Model, case_count: int, source_count: int, seed: int) -> pd.DataFrame:
    """Sample sources from the default prior of `sample`, which is uniform over the bounds."""
    low, high = model.system.source.get_bounds(torch.zeros(0, dtype=torch.float64))
    uniform = torch.tensor(np.random.default_rng(seed).uniform(size=(case_count, source_count, len(low))))
    return build_source_table(model.system, low + (high - low) * uniform)


def solve_truth(model: salto.Model, sources: pd.DataFrame, positions: np.ndarray, end: float) -> np.ndarray:
    """The values and the anomalies (2, cases * positions) at time `end`, by direct calls of the system's solver."""
    system = model.system
    events = torch.tensor(sources[system.source.names].to_numpy().copy()).unflatten(0, (sources["case"].nunique(), -1))
    states = torch.cat([system.initial_state()[None], system.initial_state() + system.source.release(events)])
    weights = system.grid.build_interpolation_matrix(torch.tensor(positions))
    values = (system.advance(states, 0.0, end).flatten(1) @ weights.T).numpy()
    return np.stack([values[1:].ravel(), (values[1:] - values[0]).ravel()])


def summarize_rows(rows: pd.DataFrame, min_width: float) -> list[str]:
    """The cells of `HEADER` from the coverage on. The standard error treats the cases as independent."""
    rows = rows.assign(
        is_covered=rows["truth"].between(rows["value_low"], rows["value_high"]),
        width=rows["value_high"] - rows["value_low"],
    )
    coverages = rows.groupby("case")["is_covered"].mean()
    norms = (rows[["width", "anomaly"]] ** 2).groupby(rows["case"]).sum() ** 0.5
    shares = (
        rows.loc[rows["width"] > min_width, "is_covered"].mean(),
        rows["uses_solver"].mean(),
        (norms["width"] / norms["anomaly"]).median(),
    )
    return [f"{coverages.mean():.1%} ± {coverages.sem():.1%}", *(f"{each:.1%}" for each in shares), str(len(coverages))]


def main() -> None:
    parser = build_parser(__doc__, ("reaction-diffusion", "burgers"))
    parser.add_argument("--cases", type=int, default=60)
    parser.add_argument("--count", type=int, default=1, help="sources in each case")
    parser.add_argument("--solver-runs", type=int, default=64)
    parser.add_argument("--horizons", type=float, nargs="+", default=HORIZON_RATIOS)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    print_row(*HEADER, header=True)
    for name in arguments.systems:
        model = load_or_train_model(arguments.models, name)
        system, sources = model.system, sample_prior_sources(model, arguments.cases, arguments.count, arguments.seed)
        predictions = model.predict(build_layout(system, "standard"), sources, "solver")
        # One noise level for all cases, since a level that depends on the event would carry information about it.
        sigma = 0.01 * float(predictions["anomaly"].pow(2).mean() ** 0.5)
        posterior = salto.sample(model, add_noise(predictions, sigma, arguments.seed), arguments.count, progress=False)
        positions = sample_positions(system, 25, np.random.default_rng(arguments.seed + 1))
        times = [ratio * system.horizon for ratio in arguments.horizons]
        sensors, started = build_sensor_table(system, positions, times), time.process_time()
        table = salto.forecast(model, posterior, sensors, solver_runs=arguments.solver_runs, progress=False)
        seconds = time.process_time() - started
        assert isinstance(table, pd.DataFrame)
        for ratio, end in zip(arguments.horizons, times, strict=True):
            values, anomalies = solve_truth(model, sources, positions, end)
            rows = table[table["t"] == end].assign(truth=values, anomaly=anomalies).dropna(subset="value")
            print_row(name, ratio, *summarize_rows(rows, MIN_RELATIVE_WIDTH * float(model.lift.scales)))
        print(f"{name}: {seconds / arguments.cases:.2f} CPU seconds to forecast one case.")


if __name__ == "__main__":
    main()
