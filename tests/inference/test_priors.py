"""Distributions and fixed values as priors, against SciPy and quadrature."""

import json

import numpy as np
import pytest
import torch
from scipy import stats
from torch import distributions

import salto
from salto.parameters.assembly import build_parameter_space

SOURCE, SIGMA, PERIOD = (6.1, 2.2, 0.8), 0.05, 2 * np.pi


def build_prior(model, name, given):
    space = build_parameter_space(model.system, torch.device("cpu"), {name: given})
    return space.source_coordinates[space.layout.source_names.index(name)].prior


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("normal:1.9:0.5", stats.norm(1.9, 0.5)),
        ("normal:1:1e-5", stats.norm(1, 1e-5)),
        ("lognormal:0.001:10", stats.lognorm(np.log(10), scale=0.001)),
        ("loguniform:1e-4:1", stats.loguniform(1e-4, 1)),
        ("exponential:0.3", stats.expon(scale=0.3)),
        (distributions.Beta(2.0, 0.7), stats.beta(2, 0.7)),
        (distributions.LogNormal(torch.zeros(1), torch.ones(1)), stats.lognorm(1)),
        (distributions.Uniform(0.5, 1.0), stats.uniform(0.5, 0.5)),
        (distributions.StudentT(3.0, 1.0, 0.1), stats.t(3, 1, 0.1)),
        (stats.gamma(0.5), stats.gamma(0.5)),
        (stats.Normal(mu=1, sigma=0.2), stats.norm(1, 0.2)),
    ],
)
def test_a_distribution_is_truncated_to_the_bounds(small_model, given, expected):
    prior, levels = build_prior(small_model, "intensity", given), torch.linspace(0.01, 0.99, 50, dtype=torch.float64)
    low, high = expected.cdf(small_model.system.source.parameters[2].bounds)
    coordinates = prior.sample(levels)
    values = prior.transform(coordinates).numpy()
    np.testing.assert_allclose((expected.cdf(values) - low) / (high - low), levels, atol=1e-3)
    densities = prior.log_prob(coordinates).exp() / np.ptp(prior.bounds)
    np.testing.assert_allclose(densities, expected.pdf(values) / (high - low), rtol=0.03)


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        ({"intensity": "normal:50:1"}, "within the validated bounds"),
        ({"intensity": "lognormal:1:0.5"}, "FACTOR > 1"),
        ({"intensity": "cauchy:1:1"}, "normal:MEAN:SIGMA"),
        ({"intensity": stats.poisson(1)}, "continuous"),
        ({"intensity": stats.norm(1, -1)}, "continuous"),
        ({"intensity": distributions.Poisson(1.0)}, "continuous"),
        ({"intensity": distributions.Normal(torch.ones(2), 1)}, "one scalar"),
        ({"intensity": 50}, "within the validated bounds"),
        ({"intensity": 0}, "other than zero"),
        ({"x": 1, "y": 1, "intensity": 1}, "fixes every parameter"),
    ],
)
def test_an_invalid_prior_is_refused(small_model, prior, message):
    with pytest.raises(salto.SaltoError, match=message):
        build_parameter_space(small_model.system, torch.device("cpu"), prior)


@pytest.mark.parametrize(
    ("given", "log_density"),
    [
        ("normal:0.05:0.1", stats.norm(PERIOD + 0.05, 0.1).logpdf),
        (distributions.VonMises(0.5, 8.0), stats.vonmises(8, 0.5).logpdf),
    ],
)
def test_the_posterior_and_its_maximum_agree_with_quadrature(
    small_model, sensor_table, simulate_readings, given, log_density
):
    readings = simulate_readings(small_model, sensor_table, {"a": [SOURCE]}, sigma=SIGMA)
    prior = {"x": given, "y": SOURCE[1], "intensity": "lognormal:0.6:1.2"}
    x, intensity = np.meshgrid(np.linspace(5.3, 7.3, 150), np.linspace(0.2, 1.5, 150), indexing="ij")
    events = torch.tensor(np.stack([x % PERIOD, 0 * x + SOURCE[1], intensity], axis=-1)).view(-1, 1, 3)
    residuals = (small_model.forward_map(sensor_table)(events).numpy() - readings["value"].to_numpy()) / SIGMA
    log_posterior = log_density(x) + stats.lognorm(np.log(1.2), scale=0.6).logpdf(intensity)
    weights = np.exp(log_posterior - 0.5 * (residuals**2).sum(1).reshape(x.shape))
    posterior = salto.sample(small_model, readings, prior=prior, samples=3000, progress=False)
    estimate = salto.invert(small_model, readings, prior=prior, progress=False)
    draws = posterior.results["a"].posterior.draws.flatten(0, 2).numpy()
    for name, grid, values in (("x", x, (draws[:, 0] - 3) % PERIOD + 3), ("intensity", intensity, draws[:, 2])):
        mean = np.average(grid, weights=weights)
        spread = np.average((grid - mean) ** 2, weights=weights) ** 0.5
        assert (values.mean(), values.std()) == pytest.approx((mean, spread), abs=0.08 * spread)
        difference = (estimate.sources[name].item() - grid.flat[weights.argmax()] + 1) % PERIOD - 1
        assert abs(difference) < 0.15 * spread
    assert posterior.sources[["y", "y_low", "y_high"]].to_numpy() == pytest.approx(SOURCE[1])
    assert estimate.summary["cases"][0]["degrees_of_freedom"] == len(readings) - 2
    assert estimate.verdicts == posterior.verdicts == {"a": "found"}


@pytest.mark.parametrize("fixed", [{"intensity": 0.8}, {"x": 6.1, "y": 2.2}])
def test_fixed_values_are_reported_and_plotted(small_model, sensor_table, simulate_readings, tmp_path, fixed):
    readings = simulate_readings(small_model, sensor_table, {"a": [SOURCE]})
    posterior = salto.sample(small_model, readings, prior={"x": stats.norm(6, 1)} | fixed, samples=200, progress=False)
    posterior.save(tmp_path)
    assert posterior.verdicts == {"a": "found"}
    assert posterior.sources[["x", "y", "intensity"]].iloc[0].tolist() == pytest.approx(SOURCE, abs=0.06)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert all(summary["prior"][name] == [value, value] for name, value in fixed.items())
    assert summary["prior_distributions"] == ({} if "x" in fixed else {"x": "norm(6, 1)"})


def test_placement_follows_the_prior(small_model):
    prior = {"x": "normal:2:0.2", "y": 4.0, "intensity": "lognormal:1:1.5"}
    config = salto.PlacementConfig(source_count=32, max_reading_count=256, restart_count=1)
    placement = salto.place(small_model, 2, prior=prior, times=[0.3], config=config, progress=False)
    assert np.hypot(placement.sensors["x"] - 2, placement.sensors["y"] - 4).max() < 2
    assert placement.position_error < 0.2
