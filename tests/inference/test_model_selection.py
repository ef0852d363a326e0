import numpy as np
import pandas as pd
import pytest
import torch

import salto
from salto.inference.estimation import verify_modes
from salto.inference.model_selection import compute_count_probabilities, search_each_count, verify_each_count
from salto.inference.optimize.modes import Modes
from salto.runtime.random_keys import create_keys

ONE_SOURCE = [(2.2, 4.1, 1.4)]


def get_parameters(result):
    return result.sources[["x", "y", "intensity"]].to_numpy()


@pytest.mark.parametrize("with_sigma", [True, False])
def test_auto_counts_the_sources(small_model, sensor_table, simulate_readings, with_sigma):
    readings = simulate_readings(
        small_model, sensor_table, {"0": [(1, 1, 0)], "1": ONE_SOURCE, "2": [(1.2, 1.0, 1.5), (4.4, 4.0, 1.1)]}
    )
    posterior = salto.sample(
        small_model, readings if with_sigma else readings.drop(columns="sigma"), "auto", samples=200, progress=False
    )
    for case in posterior.summary["cases"]:
        assert case["count_probabilities"][case["case"]] > 0.8 and sum(
            case["count_probabilities"].values()
        ) == pytest.approx(1)
    assert posterior.verdicts == {"0": "nothing_detected", "1": "found", "2": "found"}
    assert posterior.sources["case"].tolist() == ["1", "2", "2"]


def test_auto_counts_from_records_long_enough_to_be_correlated(small_model, sensor_table, simulate_readings):
    sensors = (
        sensor_table.drop(columns="t")
        .drop_duplicates()
        .merge(pd.DataFrame({"t": np.arange(1, 11) * 0.15}), how="cross")
    )
    posterior = salto.sample(
        small_model, simulate_readings(small_model, sensors, {"a": ONE_SOURCE}), "auto", samples=100, progress=False
    )
    assert get_parameters(posterior) == pytest.approx(np.array(ONE_SOURCE), abs=0.02)


def test_auto_does_not_take_the_models_error_for_noise(burgers_model, simulate_readings):
    # Past the horizon of an unsteady reference, the lift is off by tens of per cent.
    sensors = pd.DataFrame([{"x": x, "t": t} for x in np.arange(6) + 0.5 for t in np.linspace(0.05, 1.49, 60)])
    readings = simulate_readings(burgers_model, sensors, {"a": [(1, 0.6), (4, 0.4)]}, sigma=0.002).drop(columns="sigma")
    posterior = salto.sample(burgers_model, readings, "auto", samples=100, offsets=True, progress=False)
    assert posterior.sources["x"].tolist() == pytest.approx([1, 4], abs=0.02)
    assert posterior.summary["cases"][0]["solver_runs"] <= 64


@pytest.mark.parametrize("seed", range(2))
def test_a_count_cannot_win_by_splitting_a_source(burgers_model, simulate_readings, build_inversion, seed):
    sensors = [(x, t) for x in np.arange(6) + 0.5 for t in np.linspace(0.05, 1.49, 20)]
    readings = simulate_readings(burgers_model, sensors, {"a": [(1, 0.6), (4, 0.4)]}, sigma=0.002)
    inversion = build_inversion(burgers_model, readings, 1)
    space, config = inversion.problem.space, inversion.config
    modes = search_each_count(inversion.problem, inversion.grid_search, seed, config)
    fits = verify_each_count(inversion.problem, modes, inversion.solver, 64, config)
    # Two coincident sources of half the intensity are the same event, for which the model expects a smaller error.
    strong, weak = space.layout.unpack(fits[2].modes.points[0, 0].view(2, 2))[0][:, 0]
    half = strong * torch.tensor([1, 0.5])
    split = Modes.from_starts(torch.cat([half, half, weak])[None, None])
    fits[3] = verify_modes(fits[3].problem, split, inversion.solver, torch.tensor([1]), config)
    probabilities = compute_count_probabilities(fits, create_keys(seed, ["a"], space.device), config)
    assert probabilities[0, 2] > 0.8
