"""The default Burgers model at the edges of its bounds, and past its horizon."""

import numpy as np
import pandas as pd

import salto

DENSE = pd.DataFrame({"sensor": range(16), "x": (np.arange(16) + 0.5) * np.pi / 8, "t": 1.0})
CLOSE_PAIR = pd.DataFrame({"x": [4.73, 4.91], "intensity": [1.35, 1.36]})


def compute_case_norms(values):
    return np.linalg.norm(np.reshape(values, (-1, len(DENSE))), axis=1)


def test_two_strong_close_sources_are_predicted_within_the_stated_error(burgers_model):
    lifted, exact = (burgers_model.predict(DENSE, CLOSE_PAIR, method) for method in ("lifted", "solver"))
    error, stated = compute_case_norms(lifted["anomaly"] - exact["anomaly"]), compute_case_norms(lifted["model_error"])
    assert error < 2 * stated < 0.2 * compute_case_norms(exact["anomaly"])


def test_clusters_at_the_bounds_are_bounded_and_their_error_is_stated(burgers_model):
    rng, counts = np.random.default_rng(0), np.arange(90) % 3 + 2
    x = np.repeat(rng.uniform(0.5, 5.7, len(counts)), counts) + rng.uniform(-0.3, 0.3, counts.sum())
    sources = pd.DataFrame({"case": np.repeat(range(90), counts), "x": x, "intensity": rng.uniform(1.1, 1.5, len(x))})
    lifted, exact = (burgers_model.predict(DENSE, sources, method) for method in ("lifted", "solver"))
    errors = compute_case_norms(lifted["anomaly"] - exact["anomaly"])
    assert (errors < 10 * compute_case_norms(lifted["model_error"])).all()
    assert (errors < 2 * compute_case_norms(exact["anomaly"])).all()


def test_an_unsteady_reference_is_predicted_past_the_horizon(burgers_model):
    sensors = DENSE.assign(t=1.45)
    sources = pd.DataFrame({"case": range(12), "x": np.linspace(0.2, 6, 12), "intensity": 0.9})
    lifted, exact = (burgers_model.predict(sensors, sources, method)["anomaly"] for method in ("lifted", "solver"))
    assert np.median(compute_case_norms(lifted - exact) / compute_case_norms(exact)) < 0.005


def invert_exact_readings(model, sources):
    readings = model.predict(DENSE, sources, "solver").drop(columns="value")
    readings["anomaly"] += np.random.default_rng(0).normal(0, 0.002, len(readings))
    estimate = salto.invert(model, readings, len(sources), noise=0.002, progress=False)
    return estimate.sources["x"].between(4.5, 5.1).all(), estimate.summary["cases"][0]


def test_a_strong_cluster_is_located_with_the_solver(burgers_model):
    sources = pd.DataFrame({"x": [4.73, 4.91, 4.8], "intensity": [1.45, 1.4, 1.42]})
    is_located, case = invert_exact_readings(burgers_model, sources)
    assert is_located and case["chi_square"] < 100 and case["solver_runs"] <= 64


def test_a_close_pair_is_located_or_ambiguous(burgers_model):
    is_located, case = invert_exact_readings(burgers_model, CLOSE_PAIR)
    assert is_located or case["verdict"] == "ambiguous"
    assert case["chi_square"] < 100 and 0 < case["solver_runs"] <= 64
