"""Outliers and faulty sensors: they are named and excluded, and wrong physics is not mistaken for them."""

import json

import numpy as np
import pandas as pd
import pytest

import salto
from salto.inference.faults import FaultConfig
from salto.report.residual_plots import plot_fit

SOURCE = (2.2, 4.1, 1.4)
TIMES = np.linspace(0.3, 1.5, 7)
UNSCREENED = salto.InferenceConfig(faults=FaultConfig(max_rounds=0))


@pytest.fixture(scope="module")
def records(sensor_table):
    return sensor_table.drop(columns="t").drop_duplicates().merge(pd.DataFrame({"t": TIMES}), how="cross")


@pytest.fixture(scope="module")
def readings(small_model, records, simulate_readings):
    return simulate_readings(small_model, records, {"clean": [SOURCE]})


@pytest.fixture(scope="module")
def ranked_sensors(readings):
    return list(readings.groupby("sensor")["value"].max().sort_values(ascending=False).index)


@pytest.fixture(scope="module")
def faulty_cases(readings, ranked_sensors):
    """The readings of each case, and its expected faults as (kind, sensor, time)."""
    value, (strongest, second, *_, weakest) = readings["value"], ranked_sensors
    is_strongest, is_second, is_weakest = (readings["sensor"] == name for name in (strongest, second, weakest))
    spike, dip = is_weakest & (readings["t"] == TIMES[2]), is_second & (readings["t"] == TIMES[4])
    stuck, noise = value.mask(is_second, 0.05), np.random.default_rng(0).normal(0, 0.1, len(value))
    cases = {
        "clean": (value, []),
        "outlier": (value + 0.1 * spike, [("outlier", weakest, TIMES[2])]),
        "huge": (value.mask(dip, 3e4), [("outlier", second, TIMES[4])]),
        "stuck": (stuck, [("stuck", second, None)]),
        "strongest stuck": (value.mask(is_strongest, 0), [("stuck", strongest, None)]),
        "drift": (value + 0.2 * is_weakest * readings["t"], [("drifting", weakest, None)]),
        "noisy": (value + is_weakest * noise, [("inconsistent", weakest, None)]),
        "both": (stuck + spike, [("stuck", second, None), ("outlier", weakest, TIMES[2])]),
    }
    table = pd.concat(readings.assign(case=name, value=values) for name, (values, _) in cases.items())
    return table, {name: faults for name, (_, faults) in cases.items()}


def list_faults(result):
    return {
        case["case"]: [(fault["kind"], fault["sensor"], fault["t"]) for fault in case["faults"]]
        for case in result.summary["cases"]
    }


@pytest.mark.parametrize("dropped", [[], ["sigma"]])
def test_each_fault_is_named_and_the_source_located(small_model, faulty_cases, dropped):
    table, expected = faulty_cases
    estimate = salto.invert(small_model, table.drop(columns=dropped), progress=False)
    assert list_faults(estimate) == expected and set(estimate.verdicts.values()) == {"found"}
    assert np.abs(estimate.sources[["x", "y", "intensity"]].to_numpy() - SOURCE).max() < 0.06
    assert f"sensor {expected['outlier'][0][1]} at t = 0.7 (outlier)" in estimate.results["outlier"].reason


@pytest.mark.parametrize("count", [1, "auto"])
def test_the_posterior_is_that_of_the_other_readings(small_model, faulty_cases, count):
    table, expected = faulty_cases
    table = table[table["case"] == "stuck"]
    actual, reference = (
        salto.sample(small_model, each, count, samples=400, progress=False)
        for each in (table, table[table["sensor"] != expected["stuck"][0][1]])
    )
    assert list_faults(actual) == {"stuck": expected["stuck"]} and actual.verdicts == {"stuck": "found"}
    draws, reference_draws = (each.results["stuck"].posterior.draws.flatten(0, 2) for each in (actual, reference))
    assert ((draws.mean(0) - reference_draws.mean(0)).abs() < 0.3 * reference_draws.std(0)).all()
    assert draws.std(0).tolist() == pytest.approx(reference_draws.std(0).tolist(), rel=0.2)


def test_faults_are_found_beside_unknown_offsets_and_missing_readings(small_model, faulty_cases):
    table, expected = faulty_cases
    table = table[table["case"].isin(["clean", "outlier", "drift"]) & (table.index % 11 != 3)]
    estimate = salto.invert(small_model, table.assign(value=table["value"] + table["x"]), offsets=True, progress=False)
    assert list_faults(estimate) == {name: expected[name] for name in estimate.results}


def test_spikes_on_every_sensor_of_long_correlated_records(small_model, records, simulate_readings):
    sensors = records[records["t"] == TIMES[0]].drop(columns="t")
    table = simulate_readings(
        small_model, sensors.merge(pd.DataFrame({"t": np.linspace(0.3, 1.5, 50)}), how="cross"), {"a": [SOURCE]}, 1e-12
    )
    noise = np.convolve(np.random.default_rng(1).normal(0, 0.002, len(table) + 3), np.ones(4), "valid")
    spikes = (table.index % 47 == 5) * np.geomspace(0.05, 5, len(table))
    estimate = salto.invert(
        small_model, table.assign(value=table["value"] + noise + spikes, sigma=0.004), progress=False
    )
    assert estimate.results["a"].excluded_readings == np.flatnonzero(spikes).tolist()
    assert estimate.verdicts == {"a": "found"}


def test_a_value_that_is_stuck_about_an_unsteady_reference(burgers_model, simulate_readings):
    sensors = [(x, t) for x in np.arange(0.2, 6.2, 0.4) for t in np.linspace(0.2, 1, 6)]
    table = simulate_readings(burgers_model, sensors, {"a": [(2.3, 0.7)]}, sigma=0.002)
    table.loc[np.isclose(table["x"], 3.0), "value"] = 0.9
    estimate = salto.invert(burgers_model, table, progress=False)
    assert [kind for kind, *_ in list_faults(estimate)["a"]] == ["stuck"]
    assert estimate.sources.loc[0, ["x", "intensity"]].tolist() == pytest.approx([2.3, 0.7], abs=0.02)


@pytest.mark.parametrize("dropped", [[], ["sigma"]])
def test_clean_readings_keep_their_estimates(small_model, records, simulate_readings, dropped):
    truth = np.random.default_rng(2).uniform((0, 0, 0.3), (6.2, 6.2, 2.5), (40, 1, 3))
    table = simulate_readings(small_model, records, dict(enumerate(truth))).drop(columns=dropped)
    actual, expected = (salto.invert(small_model, table, progress=False, config=each) for each in (None, UNSCREENED))
    pd.testing.assert_frame_equal(actual.sources, expected.sources)
    assert set(actual.verdicts.values()) == {"found"}


@pytest.mark.parametrize("dropped", [[], ["sigma"]])
def test_a_second_source_or_a_wrong_clock_is_not_blamed_on_sensors(small_model, records, simulate_readings, dropped):
    random, positions = np.random.default_rng(3), records[["x", "y"]].drop_duplicates().to_numpy()
    pairs = {f"pair {index}": [SOURCE, (*position, 0.15)] for index, position in enumerate(positions[[2, 6, 8]])}
    singles = {f"clock {index}": [(*random.uniform(0, 6.2, 2), 1.5)] for index in range(6)}
    late = simulate_readings(small_model, records.assign(t=records["t"] + 0.6), singles)
    table = pd.concat([simulate_readings(small_model, records, pairs), late.assign(t=late["t"] - 0.6)])
    estimate = salto.invert(small_model, table.drop(columns=dropped), progress=False)
    assert set(estimate.verdicts.values()) == {"not_explained"} and not any(list_faults(estimate).values())


def test_the_report_names_and_marks_an_outlier(small_model, faulty_cases, tmp_path):
    table, expected = faulty_cases
    table = table[table["case"] == "outlier"].replace({"sensor": {expected["outlier"][0][1]: "<b>$well"}})
    estimate = salto.invert(small_model, table, progress=False)
    estimate.save(tmp_path, figures=0)
    (case,) = json.loads((tmp_path / "summary.json").read_text())["cases"]
    assert case["faults"] == [{"kind": "outlier", "sensor": "<b>$well", "t": TIMES[2], "readings": 1}]
    assert "&lt;b&gt;$well" in (tmp_path / "report.html").read_text()
    panel = plot_fit(estimate.get_plotted_case("outlier"), "lifted").axes[0]
    assert [line.get_xdata().tolist() for line in panel.lines if line.get_label() == "excluded"] == [[TIMES[2]]]
