"""Long records, correlated noise, offsets, and an unknown release time."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import salto
from salto import SaltoError
from salto.forward.time_interpolation import TimeInterpolatedMap

POSITIONS = [(1.0, 1.2), (1.4, 4.0), (3.3, 2.6), (4.6, 5.0), (5.0, 1.0)]
SOURCE = pd.DataFrame({"x": [2.4], "y": [2.9], "intensity": [1.3]})


def build_records(times):
    return pd.DataFrame(
        [(f"g{n}", *position, t) for n, position in enumerate(POSITIONS) for t in times],
        columns=["sensor", "x", "y", "t"],
    )


def test_a_long_record_is_read_through_a_few_adjoints(small_model):
    sensors = build_records(np.linspace(0, 2.25, 4001))
    forward = small_model.forward_map(sensors)
    assert isinstance(forward, TimeInterpolatedMap) and len(forward.knot_map.operator) < 300
    table = small_model.predict(sensors, SOURCE)
    assert table["anomaly"][::97].to_numpy() == pytest.approx(
        small_model.predict(sensors[::97], SOURCE)["anomaly"], abs=1e-4
    )
    assert salto.invert(small_model, table, progress=False).sources.loc[0, list(SOURCE)].tolist() == pytest.approx(
        [2.4, 2.9, 1.3], abs=1e-3
    )


def test_a_long_record_about_an_unsteady_reference(burgers_model):
    sensors = pd.DataFrame({"x": np.repeat([2.0, 3.0], 1500), "t": np.tile(np.linspace(0, 1, 1500), 2)})
    table, exact = (
        burgers_model.predict(sensors, [[2.2, 0.6]]),
        burgers_model.predict(sensors[::131], [[2.2, 0.6]], "solver"),
    )
    assert table["value"][::131].to_numpy() == pytest.approx(exact["value"], abs=1e-3)


def test_a_release_time_shifts_the_record(small_model):
    late = (
        small_model.predict(build_records([0.1, 0.8, 1.5]), SOURCE.assign(release_time=0.3))["anomaly"]
        .to_numpy()
        .reshape(5, 3)
    )
    assert not late[:, 0].any()
    assert late[:, 1:].flatten() == pytest.approx(
        small_model.predict(build_records([0.5, 1.2]), SOURCE)["anomaly"], abs=1e-4
    )


def test_an_unsteady_reference_has_no_unknown_release_time(burgers_model):
    with pytest.raises(SaltoError, match="steady reference"):
        salto.invert(burgers_model, [[1.0, 0.5, 1.0]], release=(0, 0.1), progress=False)


def test_correlated_noise_widens_intervals_and_leaves_the_estimate_least_squares(small_model):
    random, count = np.random.default_rng(0), 20
    truth = random.uniform((1.5, 1.5, 0.8, -0.2), (4.5, 4.5, 2.0, 0.2), (count, 4))
    names = ["x", "y", "intensity", "release_time"]
    table = small_model.predict(
        build_records(np.linspace(0.3, 1.25, 80)),
        pd.DataFrame(truth, columns=names).assign(case=range(count)),
        "solver",
    )
    noise = lfilter([0.6], [1, -0.8], random.standard_normal((count * 5, 130)))[:, 50:] + 20 * random.standard_normal(
        (count * 5, 1)
    )
    readings = table.assign(value=table["value"] + 0.002 * noise.flatten()).drop(columns="anomaly")
    options = {"offsets": True, "release": (-0.25, 0.25), "progress": False}
    posterior = salto.sample(small_model, readings, samples=200, **options)
    low, high = (posterior.sources[[f"{name}_{end}" for name in names]].to_numpy() for end in ("low", "high"))
    assert ((low <= truth) & (truth <= high)).mean() >= 0.85  # independent readings would give about half
    assert 5 < np.median([case["correlation_inflation"] for case in posterior.summary["cases"]]) < 18  # 9 in theory
    first, best = readings[readings["case"] == "0"], posterior.sources[:1]

    def compute_misfit(source):
        residuals = first["value"] - small_model.predict(first, source, "solver")["value"]
        return (residuals - residuals.groupby(first["sensor"]).transform("mean")).pow(2).sum()

    assert all(
        compute_misfit(best) < compute_misfit(best.assign(**{name: best[name] + step}))
        for name in names
        for step in (-0.003, 0.003)
    )


def test_a_pair_on_a_long_precise_record_is_sampled_where_the_solver_puts_it(
    small_model, sensor_table, simulate_readings
):
    positions, truth = sensor_table[["x", "y"]].drop_duplicates().to_numpy(), [(2, 2, 0.8), (4, 3.5, 0.5)]
    sensors = [(*position, time) for position in positions for time in np.linspace(0.05, 1.5, 200)]
    posterior = salto.sample(
        small_model, simulate_readings(small_model, sensors, {"a": truth}, sigma=3e-5), 2, samples=200, progress=False
    )
    draws = posterior.draws.posterior.to_dataset().to_dataarray().isel(case=0)
    scores = (draws.mean(["chain", "draw"]).T - np.array(truth)) / draws.std(["chain", "draw"]).T
    assert abs(scores).max() < 3.5 and posterior.results["a"].posterior.evaluation_count < 5000
