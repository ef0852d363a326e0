"""Posteriors of a trained model: the likelihood, the emulator, and independence from the batch."""

from dataclasses import replace

import emcee
import numpy as np
import pandas as pd
import pytest
import torch

import salto
from salto.forward.base import ErrorCovariance
from salto.inference.estimation import verify_modes
from salto.inference.likelihood import NoiseParameters, build_gaussian_likelihood
from salto.inference.posterior import build_target
from salto.runtime.random_keys import create_keys

SEPARATED = [(2.0, 2.2, 1.6), (3.9, 3.4, 0.8)]
LEVELS = (0.025, 0.5, 0.975)


def compute_quantiles(posterior, case):
    draws = posterior.results[case].posterior.draws.flatten(0, 1).flatten(1).numpy()
    return np.quantile(draws, LEVELS, axis=0), draws.std(0)


@pytest.mark.parametrize(
    ("count", "sigma", "has_sigma"), [(1, 0.004, False), (2, 0.004, True), (2, 1e-4, True), ("auto", 0.004, True)]
)
def test_a_posterior_does_not_depend_on_the_cases_batched_with_it(
    small_model, sensor_table, simulate_readings, count, sigma, has_sigma
):
    event = SEPARATED if count == 2 else SEPARATED[:1]
    case = simulate_readings(small_model, sensor_table[2:], {"case": event}, sigma=sigma)
    case = case if has_sigma else case.drop(columns="sigma")
    # Neighbours that are empty, overlapping and precise need other proposals, more rounds and more solver runs.
    neighbours = [
        simulate_readings(small_model, sensor_table, {name: sources}, sigma=level, seed=1)
        for name, sources, level in (
            ("empty", [(1, 1, 0)], 0.02),
            ("overlapping", [(4.0, 4.2, 1.6), (4.9, 4.4, 1.8)][: len(event)], 0.002),
            ("precise", [(1.0, 5.0, 2.0), (5.0, 1.5, 1.0)][: len(event)], 1e-4),
        )
    ]
    alone, batched = (
        salto.sample(small_model, pd.concat(tables), count, progress=False)
        for tables in ([case], [*neighbours[:2], case, neighbours[2]])
    )
    (expected, spread), (actual, _) = (compute_quantiles(each, "case") for each in (alone, batched))
    # At 1,000 effective draws, the difference of two estimates of a 2.5% quantile has a standard error of 0.12.
    assert (np.abs(actual - expected) / spread).max() < 0.4
    assert batched.verdicts["case"] == alone.verdicts["case"] == "found"
    if count == "auto":
        assert batched.results["case"].count_probabilities == pytest.approx(
            alone.results["case"].count_probabilities, abs=0.02
        )


def test_identical_cases_with_different_names_get_independent_draws(small_model, sensor_table, simulate_readings):
    readings = simulate_readings(small_model, sensor_table, {"a": SEPARATED[:1]})
    results = salto.sample(small_model, pd.concat([readings, readings.assign(case="b")]), progress=False).results
    first, second = (results[case].posterior.draws[:, :250, 0, 0].flatten() for case in "ab")
    assert abs(float(torch.corrcoef(torch.stack([first, second]))[0, 1])) < 0.15


@pytest.mark.parametrize(
    ("event", "sigma", "max_share"),
    [
        (SEPARATED, 0.01, 0.05),
        ([(2.0, 2.2, 1.6), (2.5, 2.4, 1.8)], 0.003, 0.2),
        ([(6.2, 0.1, 1.5), (3.0, 3.0, 0.0)], 0.02, 0.8),  # the second source has a flat posterior
        ([(1.0, 1.0, 1.5), (1.8, 1.6, 1.0), (4.5, 4.0, 0.6)], 0.01, 0.3),
    ],
)
def test_the_emulator_gives_the_exact_weights_with_fewer_evaluations(
    small_model, sensor_table, simulate_readings, build_inversion, monkeypatch, event, sigma, max_share
):
    inversion = build_inversion(
        small_model, simulate_readings(small_model, sensor_table, {"a": event}, sigma=sigma), len(event)
    )
    problem, config = inversion.problem, inversion.config
    estimates = verify_modes(
        problem, config.search.find_modes(problem, inversion.grid_search, 0), None, torch.tensor([0]), config
    )
    likelihood = config.likelihood(problem.observations, estimates.compute_noise_parameters())
    target = build_target(estimates, likelihood, estimates.variance, torch.tensor([False]), config)
    proposal = target.build_laplace_mixture(
        estimates.modes.points, estimates.modes.misfits < estimates.modes.misfits[:, :1] + 6
    )
    points, is_valid = proposal.sample(create_keys(0, ["a"], small_model.device), 3000, 0.03)
    log_ratios = -proposal.log_prob(points, 0.03)
    expected = target.compute_log_likelihood(points, is_valid) + log_ratios
    exact_map, batch_sizes = problem.maps.forward.exact, []
    compute_anomalies = exact_map.compute_anomalies
    monkeypatch.setattr(
        exact_map,
        "compute_anomalies",
        lambda each: batch_sizes.append(len(each.initial_state)) or compute_anomalies(each),
    )
    actual, updated = target.compute_log_weights(points, is_valid, log_ratios)
    assert (actual.softmax(1) - expected.softmax(1)).abs().sum() / 2 < 0.02
    assert 0 < sum(batch_sizes) < max_share * is_valid.sum()
    assert target.examples.counts == 0 < updated.examples.counts


def test_a_pair_agrees_with_emcee(small_model, sensor_table, simulate_readings):
    readings = simulate_readings(small_model, sensor_table, {"pair": SEPARATED}, sigma=0.01)
    actual, _ = compute_quantiles(salto.sample(small_model, readings, 2, samples=3000, progress=False), "pair")
    forward, observed = small_model.forward_map(sensor_table, pairs=True), readings["value"].to_numpy()

    def compute_log_posterior(walkers):
        misfits = (((forward(torch.as_tensor(walkers).view(-1, 2, 3)).numpy() - observed) / 0.01) ** 2).sum(1)
        return np.where((walkers[:, 2::3] > 0).all(1), -0.5 * misfits, -np.inf)

    sampler = emcee.EnsembleSampler(128, 6, compute_log_posterior, vectorize=True)
    sampler.random_state = np.random.RandomState(0).get_state()
    sampler.run_mcmc(np.ravel(SEPARATED) + 1e-3 * np.random.default_rng(0).standard_normal((128, 6)), 1500)
    expected = sampler.get_chain(discard=400, flat=True)
    assert (np.abs(actual - np.quantile(expected, LEVELS, axis=0)) / expected.std(0)).max() < 0.25


@pytest.mark.parametrize("rank", [4, 40])
@pytest.mark.parametrize("offsets", [False, True])
def test_the_likelihood_is_a_multivariate_normal_with_the_model_error_added(
    small_model, sensor_table, simulate_readings, build_inversion, rank, offsets
):
    readings = simulate_readings(small_model, sensor_table, {"a": SEPARATED[:1], "b": SEPARATED[1:]})
    observations = build_inversion(small_model, readings, 1, offsets=offsets).problem.observations
    generator, inflation = torch.Generator().manual_seed(0), torch.tensor([1.0, 3.0], dtype=torch.float64)
    factor, residuals = (
        0.01 * torch.randn(2, rows, 27, generator=generator, dtype=torch.float64) for rows in (rank, 5)
    )
    diagonal = torch.linspace(0, 1e-4, 54, dtype=torch.float64).view(2, 27)
    same_sensor = (observations.operator.sensor_index[:, None] == observations.operator.sensor_index).double()
    covariance = torch.diag_embed(0.004**2 + diagonal) + factor.mT @ factor + 1e4 * offsets * same_sensor
    misfits = (residuals * torch.linalg.solve(covariance, residuals.mT).mT).sum(2)
    noise = NoiseParameters(torch.ones(2), inflation, ErrorCovariance(diagonal, factor))
    known = build_gaussian_likelihood(observations, noise)
    torch.testing.assert_close(
        known.log_prob(known.whiten(residuals)), -0.5 * misfits / inflation[:, None], rtol=1e-4, atol=0
    )
    unknown = build_gaussian_likelihood(replace(observations, has_sigma=torch.zeros(2, dtype=torch.bool)), noise)
    expected = -0.5 * (27 - 9 * offsets) * (misfits + unknown.misfit_floor[:, None]).log() / inflation[:, None]
    torch.testing.assert_close(unknown.log_prob(unknown.whiten(residuals)), expected, rtol=1e-4, atol=0)
