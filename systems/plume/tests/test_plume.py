"""The plume against exact solutions, and inference around its obstacle."""

import numpy as np
import pandas as pd
import pytest
import torch
from salto_plume.system import Plume
from scipy.integrate import solve_ivp

import salto

NO_PIER = (0, 0, 0)


def simulate(system, leak, time):
    return system.advance(system.initial_state() + leak, 0.0, time)[0]


def build_source(system, *parameters):
    return system.source.field(torch.tensor([parameters], dtype=torch.float64))


def test_weak_leak_without_pier_converges_to_gaussian_puff_solution():
    errors = []
    for n in (30, 60):
        system = Plume((2 * n, n), (6.0, 3.0), NO_PIER)
        x, y = (item.numpy() for item in system.grid.mesh())
        ages = (np.arange(400)[:, None, None] + 0.5) / 400
        variances = 0.25**2 + 2 * 0.06 * ages
        puffs = 0.25**2 / variances * np.exp(-((x - 1.5 - ages) ** 2 + (y - 1.5) ** 2) / (2 * variances) - 2 * ages)
        actual = simulate(system, build_source(system, 1.5, 1.5, 1e-6), 1.0)[0].numpy() / 1e-6
        errors.append(np.linalg.norm(actual - puffs.mean(0)) / np.linalg.norm(actual))
    assert errors[1] < 0.003
    assert errors[0] / errors[1] == pytest.approx(4, rel=0.1)


def test_uniform_leak_matches_scipy_ode_solution_far_from_the_inflow():
    system = Plume(pier=NO_PIER)
    leak = torch.zeros(1, *system.grid.state_shape, dtype=torch.float64)
    leak[:, 2] = 3.0
    exact = solve_ivp(lambda t, u: [3 - 2 * u[0] * u[1], -2 * u[0] * u[1]], (0, 1), [0, 1], rtol=1e-10, atol=1e-12)
    assert simulate(system, leak, 1.0)[:2, -1, 5].numpy() == pytest.approx(exact.y[:, -1], rel=1e-4)


def test_mass_is_conserved_at_the_walls_and_the_pier():
    system = Plume()
    leak, weights = build_source(system, 2.0, 0.6, 6.0), system.grid.weights
    pollutant, oxidant, _ = state = simulate(system, leak, 0.8)
    assert float(((pollutant - oxidant + 1) * weights).sum()) == pytest.approx(0.8 * float((leak * weights).sum()))
    assert not state[:, ~system.grid.inside].any()
    # The flow has no divergence, so a uniform concentration changes only at the inflow.
    assert system.transport(system.grid.inside.double())[1:].abs().max() < 1e-10


def test_the_tangent_is_over_30_percent_wrong_for_strong_leaks():
    system = Plume()
    leaks = torch.cat([build_source(system, x, y, 5.5) for x in (1.0, 2.0, 3.5) for y in (0.4, 1.4)])
    exact = system.advance(system.initial_state() + leaks, 0.0, system.horizon)[:, 0]
    linear = system.tangent(system.initial_state(), leaks, 0.0, system.horizon)[:, 0]
    assert ((linear - exact).norm(dim=(1, 2)) / exact.norm(dim=(1, 2))).min() > 0.3


@pytest.mark.parametrize("settings", [{"pier": [2.5, 1, 1.2]}, {"diffusivity": 0.001}, {"n": [60]}, {"speed": 0.0}])
def test_invalid_settings_are_rejected(settings):
    with pytest.raises(salto.SaltoError, match=next(iter(settings))):
        salto.train("plume", settings=settings)


@pytest.fixture(scope="module")
def model():
    small_settings = {"n": [20, 10], "length": [4.0, 2.0], "pier": [1.7, 1.0, 0.45], "diffusivity": 0.15, "width": 0.4}
    signed = {"horizon": 1.0, "max_intensity": 3.0, "min_intensity": -1.5}
    return salto.train("plume", settings=small_settings | signed, trajectories=80, steps=8, progress=False)


SENSORS = pd.DataFrame(
    {"sensor": f"{x}-{y}", "x": x, "y": y, "t": t, "field": "pollutant"}
    for x, y in [(0.9, 0.2), (0.8, 1.6), (1.7, 0.3), (1.7, 1.8), (2.4, 1.0), (3.0, 0.4), (3.1, 1.7)]
    for t in (0.45, 1.0)
)


@pytest.mark.parametrize("field", ["pollutant", "oxidant"])
def test_a_sink_and_a_source_are_recovered_from_either_field(model, field):
    truth = pd.DataFrame({"case": ["sink", "source"], "x": [1.1, 2.3], "y": [1.3, 0.5], "intensity": [-1.2, 2.5]})
    readings = model.predict(SENSORS.assign(field=field), truth, "solver")
    actual, names = salto.invert(model, readings, solver_runs=0, progress=False).sources, ["x", "y", "intensity"]
    assert actual[names].to_numpy() == pytest.approx(truth[names].to_numpy(), rel=0.02)


def test_no_estimate_lies_in_the_pier_even_when_the_best_fit_would(model):
    system = model.system
    sources_in_pier = torch.cat(
        [build_source(system, x, y, 3.0) for x, y in [(1.7, 1.0), (1.45, 1.05), (1.8, 1.25), (1.9, 0.8)]]
    )
    rows = model.adjoint(SENSORS)(sources_in_pier).numpy()
    readings = pd.concat([SENSORS.assign(case=str(case), anomaly=row, sigma=0.003) for case, row in enumerate(rows)])
    last = readings[readings.case == "3"]
    options = {"solver_runs": 8, "progress": False}
    estimates = [salto.invert(model, readings, **options), salto.invert(model, last, 2, **options)]
    posterior = salto.sample(model, last, samples=100, **options)
    tables = [table for item in (*estimates, posterior) for table in (item.sources, item.modes)]
    tables.append(posterior.draws["posterior"].to_dataset().to_dataframe())
    positions = torch.tensor(pd.concat(tables)[["x", "y"]].to_numpy(float))
    cells = (positions / 0.2).long().clamp(max=torch.tensor([19, 9]))
    assert system.grid.inside[cells[:, 0], cells[:, 1]].all()
