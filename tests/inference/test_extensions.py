"""Each contract, implemented outside the package, against a posterior computed by quadrature or another route."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import salto
from salto.api.request import InferenceRequest
from salto.forward.methods import METHODS
from salto.inference.inversion import prepare_inversion
from salto.inference.observations import Observations
from salto.parameters.prior import UniformPrior

extensions = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("extensions.py"))))
LEVELS = (0.1, 0.5, 0.9)
SITE = (2.2, 4.1)


class QuadraticDensityPrior(UniformPrior):
    """A prior that gives its density in place of its quantile function."""

    def log_prob(self, coordinates):
        return (3 * coordinates.square()).log()

    def sample(self, uniform):
        return uniform ** (1 / 3)


def compare_with_quadrature(model, readings, compute_log_posterior, **options):
    """The largest error of the sampled intensity's quantiles, in standard deviations, for a source at `SITE`."""
    intensities = torch.linspace(0.01, 2.0, 4000, dtype=torch.float64)
    events = torch.cat([torch.tensor(SITE).expand(4000, -1), intensities[:, None]], dim=1)[:, None]
    residuals = (model.forward_map(readings)(events) - torch.tensor(readings["value"].to_numpy())) / readings[
        "sigma"
    ].iloc[0]
    expected = np.interp(LEVELS, compute_log_posterior(intensities, residuals).softmax(0).cumsum(0), intensities)
    posterior = salto.sample(model, readings, sites=[SITE], samples=4000, progress=False, **options)
    draws = posterior.draws.posterior["intensity"].to_numpy()
    return np.abs(np.quantile(draws, LEVELS) - expected).max() / draws.std()


@pytest.mark.parametrize(
    ("prior", "compute_log_prior"),
    [
        (extensions.LogUniformPrior(0.01, 2.0), lambda intensities: -intensities.log()),
        (QuadraticDensityPrior(0.01, 2.0), lambda intensities: 2 * (intensities - 0.01).log()),
    ],
)
def test_a_new_prior(small_model, sensor_table, simulate_readings, prior, compute_log_prior):
    readings = simulate_readings(small_model, sensor_table, {"a": [(*SITE, 0.5)]}, sigma=0.3)

    def compute_log_posterior(intensities, residuals):
        return compute_log_prior(intensities) - 0.5 * residuals.square().sum(1)

    assert compare_with_quadrature(small_model, readings, compute_log_posterior, prior={"intensity": prior}) < 0.12
    assert compare_with_quadrature(small_model, readings, compute_log_posterior, prior={"intensity": (0.01, 2)}) > 0.3


def test_a_new_likelihood(small_model, sensor_table, simulate_readings):
    readings = simulate_readings(small_model, sensor_table, {"a": [(*SITE, 1.0)]}, sigma=0.01)
    readings.loc[readings["value"].idxmax(), "value"] += 0.06
    config = salto.InferenceConfig(likelihood=extensions.StudentLikelihood.build)

    def compute_log_posterior(_, residuals):
        return torch.distributions.StudentT(4).log_prob(residuals).sum(1)

    assert compare_with_quadrature(small_model, readings, compute_log_posterior, config=config) < 0.12
    assert compare_with_quadrature(small_model, readings, compute_log_posterior) > 1


def test_a_new_kernel(small_model, sensor_table, simulate_readings):
    readings = simulate_readings(small_model, sensor_table, {"a": [(*SITE, 1.4)], "b": [(6.28, 1.0, 0.5)]})
    config = salto.InferenceConfig(kernel=extensions.RandomWalkMetropolis())
    actual, expected = (salto.sample(small_model, readings, progress=False, config=each) for each in (config, None))
    for case in "ab":
        draws = [each.results[case].posterior.draws for each in (actual, expected)]
        quantiles = [np.quantile(each.numpy(), LEVELS, axis=(0, 1)) for each in draws]
        assert len(draws[0]) == 16 and actual.verdicts[case] == "found"
        assert (np.abs(quantiles[0] - quantiles[1]) / draws[1].std((0, 1)).numpy()).max() < 0.3


def test_a_new_observation_operator(small_model, sensor_table):
    rows = torch.tensor(sensor_table[["x", "y", "t"]].to_numpy())
    field_index, truth = torch.zeros(len(rows), dtype=torch.long), torch.tensor([[[*SITE, 1.4]]], dtype=torch.float64)
    operator = extensions.DifferentialSensors(
        small_model.system.grid, rows[:, :2], rows[:, :2].roll(3, 0), rows[:, 2], field_index
    )
    point_anomalies = small_model.forward_map(sensor_table, "solver")(truth)
    anomalies = point_anomalies - point_anomalies.roll(3, 1)
    torch.testing.assert_close(small_model.forward_map(operator)(truth), anomalies, rtol=0, atol=1e-3)
    observations = Observations(operator, anomalies, torch.full_like(anomalies, 500), torch.tensor([True]))
    space = InferenceRequest().build_space(small_model.system, small_model.device)
    inversion = prepare_inversion(small_model, observations, space, METHODS["lifted"], 64, 0, salto.InferenceConfig())
    (result,) = inversion.sample_cases(["a"], 200)
    assert result.verdict == "found"
    torch.testing.assert_close(result.posterior.draws.mean((0, 1)), truth[0], rtol=0, atol=2e-3)
