"""The largest ratio of a prediction's error to its `model_error`, over events that include the worst in the bounds."""

import numpy as np
import pandas as pd
import torch
from cases import build_layout, build_source_table
from harness import SYSTEMS, build_parser, load_or_train_model, print_row

import salto
from salto.dynamics.failure import SolverError
from salto.forward.base import ForwardMap

LAYOUTS = ("dense", "scattered", "series", "late")
HEADER = ("system", "events", "median error, %: one source", "clusters", "errors over 1%", "worst error / model_error")


def sample_events(system: salto.System, count: int, seed: int) -> torch.Tensor:
    """Half are uniform over the bounds, with one to four sources. The rest are strong clusters of two to four."""
    family, rng = system.source, np.random.default_rng(seed)
    low, high = family.get_bounds(torch.zeros(0, dtype=torch.float64))
    events, index = (
        low + (high - low) * torch.tensor(rng.uniform(size=(3 * count, 4, len(low)))),
        family.intensity_index,
    )
    positions, clusters = family.get_position_indices(system.grid), events[1::2]
    offsets = family.width * torch.tensor(rng.uniform(-1, 1, clusters[..., positions].shape))
    clusters[..., positions] = clusters[:, :1, positions] + offsets
    clusters[..., index] = high[index] * torch.tensor(rng.uniform(0.6, 1.1, clusters.shape[:2]))
    events = family.project_to_bounds(events)
    source_counts = np.where(
        np.arange(len(events)) % 2, rng.integers(2, 5, len(events)), rng.integers(1, 5, len(events))
    )
    events[..., index] *= torch.tensor(np.arange(4) < source_counts[:, None])
    is_valid = family.is_in_domain(events, system.grid).all(1).view(-1, 2).all(1)
    return events[is_valid.repeat_interleave(2)][:count]


def solve_events(solver: ForwardMap, events: torch.Tensor) -> torch.Tensor:
    """The solver's anomalies, which are NaN where it diverges."""
    try:
        return solver(events)
    except SolverError:
        if len(events) == 1:
            return torch.full((1, len(solver.operator)), torch.nan, dtype=torch.float64)
        return torch.cat([solve_events(solver, part) for part in events.chunk(4)])


def measure_errors(model: salto.Model, count: int, seed: int) -> pd.DataFrame:
    """One row for each event and layout. An error is relative to the anomaly, or to a tenth of a typical one."""
    system, rng = model.system, np.random.default_rng(seed)
    events, sensors = sample_events(system, count, seed), pd.concat([build_layout(system, name) for name in LAYOUTS])
    sensors = sensors[
        system.grid.contains(torch.tensor(sensors[list(system.grid.coordinates)].to_numpy().copy())).numpy()
    ]
    sensors = sensors.assign(field=rng.choice(system.grid.fields[:2], len(sensors)))
    sources = build_source_table(system, events)
    table = model.predict(sensors, sources[sources["intensity"] != 0])
    predicted, stated = (table[name].to_numpy().reshape(len(events), -1) for name in ("anomaly", "model_error"))
    solver = model.forward_map(sensors, "solver")
    expected, tables = torch.cat([solve_events(solver, part) for part in events.split(64)]).numpy(), []
    for name in LAYOUTS:
        columns = sensors["sensor"].str.startswith(name).to_numpy()
        norms, errors, stated_errors = (
            np.linalg.norm(each[:, columns], axis=1) for each in (expected, predicted - expected, stated)
        )
        row = {"error": errors / np.maximum(norms, 0.1 * np.nanmedian(norms)), "ratio": errors / stated_errors}
        counts = (events[..., system.source.intensity_index] != 0).sum(1).numpy()
        tables.append(pd.DataFrame(row).assign(layout=name, is_cluster=np.arange(len(events)) % 2 == 1, sources=counts))
    return pd.concat(tables).dropna()


def main() -> None:
    parser = build_parser(__doc__, (*SYSTEMS, "plume", "kdv"))
    parser.add_argument("--events", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    print_row(*HEADER, header=True)
    for name in arguments.systems:
        rows = measure_errors(load_or_train_model(arguments.models, name), arguments.events, arguments.seed)
        medians = (100 * float(rows.loc[mask, "error"].median()) for mask in (rows["sources"] == 1, rows["is_cluster"]))
        large = rows[rows["error"] > 0.01]
        print_row(
            name, len(rows) // len(LAYOUTS), *medians, f"{len(large) / len(rows):.0%}", float(large["ratio"].max())
        )


if __name__ == "__main__":
    main()
