"""Censored readings, proportional noise, sensors' own levels and drift, against quadrature and by coverage."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import salto
from salto.report.residual_plots import plot_fit

SOURCE, SIGMA, LIMITS, SHARE = (2.6, 3.3, 1.2), 0.004, (0.012, 0.1), 0.1
NAMES = ["x", "y", "intensity"]
OPTIONS = {
    "censored": {},
    "proportional": {"proportional_noise": "10%"},
    "per-sensor": {"noise": "per-sensor"},
    "drift": {"drift": True},
}


@pytest.fixture(scope="module")
def records(sensor_table):
    positions = sensor_table.drop_duplicates("sensor").drop(columns="t")
    return positions.merge(pd.DataFrame({"t": np.linspace(0.15, 1.5, 10)}), how="cross")


@pytest.fixture(scope="module")
def simulate_errors(small_model, records):
    def simulate(kind, sources, seed=0):
        events = pd.DataFrame(sources, columns=NAMES).assign(case=list(map(str, range(len(sources)))))
        table = small_model.predict(records, events, "solver").drop(columns=["value", "model_error"])
        generator, instruments = np.random.default_rng(seed), table.groupby(["case", "sensor"]).ngroup()
        offsets, rates, log_levels = generator.standard_normal((3, instruments.max() + 1))[:, instruments]
        sigmas = {"proportional": np.hypot(SIGMA, SHARE * table["anomaly"]), "per-sensor": SIGMA * np.exp(log_levels)}
        table["anomaly"] += sigmas.get(kind, SIGMA) * generator.standard_normal(len(table))
        if kind == "drift":
            table["anomaly"] += 0.1 * (offsets + rates * table["t"])
        if kind == "censored":
            table["censored"] = np.select([table["anomaly"] < LIMITS[0], table["anomaly"] > LIMITS[1]], ["<", ">"], "")
            table["anomaly"] = table["anomaly"].clip(*LIMITS)
        return table if kind == "per-sensor" else table.assign(sigma=SIGMA)

    return simulate


def compute_log_likelihood(kind, table, predictions):
    observed = table["anomaly"].to_numpy()
    if kind == "censored":
        noise = stats.norm(predictions, SIGMA)
        sides = [table["censored"].to_numpy() == side for side in "<>"]
        return np.select(sides, [noise.logcdf(observed), noise.logsf(observed)], noise.logpdf(observed)).sum(1)
    if kind == "proportional":
        return stats.norm(predictions, np.hypot(SIGMA, SHARE * predictions)).logpdf(observed).sum(1)
    if kind == "per-sensor":  # Jeffreys' prior on each level
        return -5 * np.log(((predictions - observed) ** 2).reshape(-1, 9, 10).sum(2)).sum(1)
    basis = np.kron(np.eye(9), np.vander(table["t"][:10], 2))
    residuals = (predictions - observed) @ (np.eye(90) - basis @ np.linalg.pinv(basis))
    return -0.5 * ((residuals / SIGMA) ** 2).sum(1)


# The last two references treat the noise level slightly differently: see the likelihoods in docs/inference.md.
@pytest.mark.parametrize(
    ("kind", "tolerance"), [("censored", 0.12), ("drift", 0.12), ("proportional", 0.35), ("per-sensor", 0.35)]
)
def test_the_posterior_agrees_with_quadrature(small_model, records, simulate_errors, kind, tolerance):
    table = simulate_errors(kind, [SOURCE])
    posterior = salto.sample(small_model, table, samples=3000, progress=False, **OPTIONS[kind])
    draws = posterior.results["0"].posterior.draws.flatten(0, 2).numpy()
    steps = torch.cartesian_prod(*[torch.linspace(-5, 5, 21, dtype=torch.float64)] * 3).numpy()
    nodes = draws.mean(0) + steps @ np.linalg.cholesky(np.cov(draws.T)).T
    forward = small_model.forward_map(records)
    reference = forward(torch.tensor([[[1.0, 1.0, 0.0]]])).numpy()
    logs = compute_log_likelihood(kind, table, forward(torch.tensor(nodes)[:, None]).numpy() - reference)
    mean = np.average(nodes, 0, weights := np.exp(logs - logs.max()))
    spread = np.average((nodes - mean) ** 2, 0, weights) ** 0.5
    assert posterior.verdicts == {"0": "found"}
    assert np.abs((draws.mean(0) - mean) / spread).max() < tolerance
    assert np.abs(draws.std(0) / spread - 1).max() < tolerance / 2
    estimate = salto.invert(small_model, table, progress=False, **OPTIONS[kind])
    fitted = estimate.results["0"].fitted.numpy()[None]
    assert compute_log_likelihood(kind, table, fitted).item() > logs.max() - 3 * tolerance


@pytest.mark.parametrize("kind", OPTIONS)
def test_intervals_cover_the_truth(small_model, simulate_errors, kind):
    sources = np.random.default_rng(1).uniform((0, 0, 0.8), (6.28, 6.28, 1.8), (30, 3))
    posterior = salto.sample(small_model, simulate_errors(kind, sources), samples=300, progress=False, **OPTIONS[kind])
    low, high = (posterior.sources[[f"{name}_{end}" for name in NAMES]].to_numpy() for end in ("low", "high"))
    assert np.mean((sources - low) % (2 * np.pi) < high - low) > 0.87
    assert list(posterior.verdicts.values()).count("found") >= 24
    assert not {"not_explained", "nothing_detected"} & set(posterior.verdicts.values())


@pytest.mark.parametrize("kind", OPTIONS)
def test_an_outlier_does_not_move_the_estimate(small_model, simulate_errors, kind):
    table = simulate_errors(kind, [SOURCE])
    table.loc[4, "anomaly"] += 0.5
    table = table.assign(censored=table["censored"].mask(table.index == 4, "")) if kind == "censored" else table
    estimate = salto.invert(small_model, table, progress=False, **OPTIONS[kind])
    if kind == "per-sensor":  # in a short record, an outlier raises its sensor's level instead
        assert estimate.results["0"].sensor_sigmas["s0"] > 0.1
    else:
        assert estimate.results["0"].excluded_readings == [4]
    assert estimate.sources[NAMES].iloc[0].tolist() == pytest.approx(SOURCE, abs=0.5 if kind == "drift" else 0.2)


# Drift is left out: it absorbs these sensors' signals, which are nearly linear in time.
@pytest.mark.parametrize("kind", ["censored", "proportional", "per-sensor"])
def test_the_signal_of_another_source_does_not_pass_as_noise(small_model, simulate_errors, kind):
    other = simulate_errors(kind, [(5.0, 5.0, 1.2)], seed=1)
    table = simulate_errors(kind, [SOURCE])
    table[table["y"] > 4] = other[table["y"] > 4]
    assert salto.invert(small_model, table, progress=False, **OPTIONS[kind]).verdicts["0"] != "found"


def test_the_counts_are_compared_with_common_weights(small_model, simulate_errors):
    table = simulate_errors("proportional", [SOURCE])
    posterior = salto.sample(small_model, table, "auto", samples=100, progress=False, **OPTIONS["proportional"])
    assert posterior.results["0"].count_probabilities[1] > 0.8


def test_readings_that_are_all_below_their_limit_give_a_valid_upper_limit(small_model, records):
    result = salto.invert(small_model, records.assign(anomaly="<0.03"), noise=SIGMA, progress=False).results["0"]
    assert result.verdict == "nothing_detected"
    limit = result.diagnostics.intensity_limit.median
    positions = np.random.default_rng(0).uniform(0, 6.28, (200, 2))
    sources = pd.DataFrame(positions, columns=["x", "y"]).assign(case=range(200))
    shares = [
        (small_model.predict(records, sources.assign(intensity=each)).groupby("case")["anomaly"].max() > 0.03).mean()
        for each in (limit, limit / 2)
    ]
    assert shares[0] > 0.5 > shares[1]


def test_each_sensors_level_is_reported(small_model, simulate_errors):
    table = simulate_errors("proportional", [(1, 1, 0)]).drop(columns="sigma")
    table.loc[table["sensor"] == "s4", "anomaly"] *= 10
    sigmas = salto.invert(small_model, table, noise="per-sensor", progress=False).summary["cases"][0]["sensor_sigmas"]
    expected = table.groupby("sensor")["anomaly"].apply(lambda each: (each**2).mean() ** 0.5).to_dict()
    assert sigmas == pytest.approx(expected, rel=0.35)


def test_exact_readings_with_a_tiny_sigma_are_explained(small_model, records):
    sources = pd.DataFrame([SOURCE, (0.3, 5.0, 0.2), (4.0, 1.0, 1.9)], columns=NAMES).assign(case=list("abc"))
    estimate = salto.invert(small_model, small_model.predict(records, sources, "solver"), noise=1e-10, progress=False)
    assert set(estimate.verdicts.values()) == {"found"}, estimate.summary["cases"]


def test_short_records_share_a_panel_and_limits_are_marked(small_model, simulate_errors):
    table = simulate_errors("censored", [SOURCE])
    table = table[table["sensor"].isin(["s3", "s4"]) | (table["t"] == 1.5)]
    figure = plot_fit(salto.invert(small_model, table, progress=False).get_plotted_case("0"), "lifted")
    assert [axes.get_title() for axes in figure.axes] == ["s3", "s4", "short records", "standardized residuals"]
    assert {"below limit", "above limit"} < {text.get_text() for text in figure.legends[0].get_texts()}


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"anomaly": "<1"}, {}, "needs a known sigma"),
        ({"anomaly": "<1", "sigma": 1}, {"drift": True}, "unknown offset"),
        ({"anomaly": 1}, {"proportional_noise": "5%"}, "standard error at zero"),
        ({"anomaly": 1, "sigma": 1}, {"proportional_noise": 5}, "share below 1"),
        ({"anomaly": 1, "sigma": 1}, {"noise": "per-sensor"}, "cannot be inferred"),
    ],
)
def test_unsupported_combinations_are_refused(small_model, records, columns, options, message):
    with pytest.raises(salto.SaltoError, match=message):
        salto.invert(small_model, records.assign(**columns), progress=False, **options)
