"""All-clears, tests of the residuals, and the model's own error."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from scipy.signal import lfilter

import salto
from salto.inference.residual_tests import compute_gain_p_values

SOURCE = (2.2, 4.1, 1.4)


def build_records(sensor_table, length):
    times = pd.DataFrame({"t": np.linspace(1.5, 0.3, length)[::-1]})
    return sensor_table.drop(columns="t").drop_duplicates().merge(times, how="cross")


def sample_pairs(count):
    first = np.random.default_rng(0).uniform((0, 0, 1), (3, 3, 2), (count, 3))
    return {f"pair {index}": [source, source * (1, 1, 0.8) + (2.9, 2.2, 0)] for index, source in enumerate(first)}


@pytest.mark.parametrize(("gain_count", "remaining_count"), [(1, 5), (3, 3), (7, 50), (1, 500)])
def test_p_values_without_sigma_are_those_of_the_f_test(gain_count, remaining_count):
    expected = np.array([0.1, 1e-2, 1e-3])
    gains = torch.tensor(stats.f.isf(expected, gain_count, remaining_count) * gain_count)
    counts = torch.full_like(gains, remaining_count)
    actual = compute_gain_p_values(gains, gain_count, counts, counts, torch.tensor(False))
    assert np.abs(np.log(actual.numpy() / expected)).max() < np.log(2)


@pytest.mark.parametrize("dropped", [[], ["sigma"]])
@pytest.mark.parametrize("length", [1, 7])
def test_noise_is_an_all_clear_with_a_limit_that_covers(small_model, sensor_table, simulate_readings, length, dropped):
    truth = np.random.default_rng(0).uniform((0, 0, 0), (6.2, 6.2, 0.02), (60, 1, 3))
    truth[:30, :, 2] = 0
    readings = simulate_readings(small_model, build_records(sensor_table, length), dict(enumerate(truth)))
    cases = pd.DataFrame(salto.invert(small_model, readings.drop(columns=dropped), progress=False).summary["cases"])
    is_clear = cases["verdict"] == "nothing_detected"
    assert is_clear[:30].sum() >= 27
    assert (cases["intensity_upper_limit"] >= truth[:, 0, 2])[is_clear].all()
    assert cases["median_intensity_upper_limit"][is_clear].max() < 0.1
    assert cases["reason"][is_clear].str.contains("upper limit on the intensity").all()


def test_the_limit_at_a_known_site_is_that_of_linear_regression(small_model, sensor_table):
    response = small_model.predict(sensor_table, [[*SOURCE[:2], 1e-3]], "solver")["anomaly"] / 1e-3
    readings = sensor_table.assign(value=0.0, sigma=0.002)
    estimate = salto.invert(small_model, readings, sites=[SOURCE[:2]], progress=False)
    expected = 1.96 * 0.002 / np.linalg.norm(response)
    assert expected < estimate.summary["cases"][0]["intensity_upper_limit"] < 1.4 * expected


def test_readings_that_cannot_exclude_a_source_are_no_all_clear(small_model, sensor_table, simulate_readings):
    snapshot = build_records(sensor_table, 1)
    quiet = simulate_readings(small_model, snapshot, {f"outlier {index}": [(1, 1, 0)] for index in range(9)})
    strong = simulate_readings(small_model, snapshot, sample_pairs(12) | {"negative": [SOURCE]})
    strong.loc[strong["case"] == "negative", "value"] -= np.eye(9)[0]
    readings = pd.concat([quiet.assign(value=quiet["value"] + 0.3 * np.eye(9).flatten()), strong])
    imprecise = snapshot.assign(case="imprecise", value=0.0, sigma=50.0)
    verdicts = salto.invert(
        small_model, pd.concat([readings.drop(columns="sigma"), imprecise]), progress=False
    ).verdicts
    assert verdicts.pop("negative") != "nothing_detected"
    assert set(verdicts.values()) <= {"ambiguous", "not_explained"}


@pytest.mark.parametrize("length", [3, 7, 40])
def test_a_second_source_is_not_taken_for_noise(small_model, sensor_table, simulate_readings, length):
    readings = simulate_readings(small_model, build_records(sensor_table, length), sample_pairs(8))
    estimate = salto.invert(small_model, readings.drop(columns="sigma"), progress=False)
    assert set(estimate.verdicts.values()) == {"not_explained"}


def test_readings_without_noise_or_sigma_are_found(small_model, sensor_table):
    readings = small_model.predict(build_records(sensor_table, 7), [SOURCE], "solver")
    estimate = salto.invert(small_model, readings, progress=False)
    assert [(result.verdict, result.faults) for result in estimate.results.values()] == [("found", ())]


def test_misfit_is_not_excused_as_correlated_noise(small_model, sensor_table, simulate_readings):
    random, sigma = np.random.default_rng(0), 0.004
    exact = simulate_readings(small_model, build_records(sensor_table, 40), dict.fromkeys(range(6), (SOURCE,)), 1e-12)
    correlated = lfilter([0.6], [1, -0.8], random.standard_normal((54, 90)))[:, 50:]
    phases = np.linspace(0, 3, 40) + random.uniform(0, 6.3, (54, 1))
    misfit = random.standard_normal((54, 40)) + 1.3 * np.sin(phases)  # a chi-square of about 660 for 357 degrees
    for errors, expected in ((correlated, "found"), (misfit, "not_explained")):
        readings = exact.assign(value=exact["value"] + sigma * errors.flatten(), sigma=sigma)
        assert set(salto.invert(small_model, readings, progress=False).verdicts.values()) == {expected}


@pytest.mark.parametrize("dropped", [[], ["sigma"]])
def test_the_models_error_is_not_blamed_on_the_readings(poor_model, sensor_table, simulate_readings, dropped):
    events = {"a": [SOURCE], "b": [(4.0, 2.0, 2.5)]}
    readings = simulate_readings(poor_model, build_records(sensor_table, 7), events, sigma=1e-4).drop(columns=dropped)
    for solver_runs, expected in ((0, {"ambiguous"}), (1, {"ambiguous"}), (64, {"found"})):
        estimate = salto.invert(poor_model, readings, solver_runs=solver_runs, progress=False)
        assert set(estimate.verdicts.values()) == expected and not any(
            each.faults for each in estimate.results.values()
        )


def test_an_accurate_model_needs_no_solver_runs(small_model, sensor_table, simulate_readings):
    readings = simulate_readings(small_model, sensor_table, {"a": [SOURCE]})
    assert salto.invert(small_model, readings, solver_runs=0, progress=False).verdicts == {"a": "found"}


def test_precise_readings_of_a_source_in_a_blind_zone_are_not_rejected(burgers_model):
    sensors = [(x, t) for x in (0.5, 1.1, 3.4) for t in np.linspace(0.4, 1, 7)]
    sources = pd.DataFrame({"x": np.linspace(0, 6.2, 30), "intensity": 0.9, "case": range(30)})
    table = burgers_model.predict(sensors, sources, "solver")
    sigmas = 0.01 * table["anomaly"].pow(2).groupby(table["case"]).transform("mean") ** 0.5
    noise = sigmas * np.random.default_rng(0).standard_normal(len(table))
    readings = table.drop(columns="value").assign(anomaly=table["anomaly"] + noise, sigma=sigmas)
    assert sigmas.min() < 0.01 * sigmas.max()
    assert "not_explained" not in salto.invert(burgers_model, readings, progress=False).verdicts.values()
