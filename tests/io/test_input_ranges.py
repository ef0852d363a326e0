"""Sources, noise levels and readings outside the ranges that a model can evaluate."""

import math

import cloudpickle
import pytest
import torch

import salto
from salto import SaltoError

SOURCE = [2.4, 2.9, 1.3]


@pytest.fixture(scope="module")
def forward(small_model, sensor_table):
    return small_model.forward_map(sensor_table)


@pytest.fixture(scope="module")
def readings(small_model, sensor_table):
    return small_model.predict(sensor_table, [SOURCE], "solver").drop(columns="anomaly")


@pytest.mark.parametrize(
    ("event", "message"),
    [
        ([SOURCE, [1, 1, 30]], r"events\[0, 1\]: intensity = 30 is outside the validated bounds"),
        ([[1, 1, -0.1]], "intensity = -0.1 is outside the validated bounds"),
        ([[200, 1, 1]], "x = 200 is far outside its period"),
        ([[1, math.nan, 1]], "y = nan"),
        ([SOURCE] * 5, "more than the 4 sources"),
        (SOURCE, r"must have shape \(batch, sources, 3\)"),
    ],
)
def test_a_forward_map_refuses_events_that_were_not_validated(forward, event, message):
    events = torch.tensor([event], dtype=torch.float64)
    for function in (forward, forward.compute_error_covariance):
        with pytest.raises(SaltoError, match=message):
            function(events)


def test_a_forward_map_accepts_absent_sources_and_can_be_pickled(forward):
    events = torch.tensor([[SOURCE, *[[50, 1, 0]] * 4]], dtype=torch.float64)
    copy = cloudpickle.loads(cloudpickle.dumps(forward))
    torch.testing.assert_close(copy(events), forward(events[:, :1]), rtol=0, atol=1e-3)
    with pytest.raises(SaltoError, match="validated bounds"):
        copy(100 * events[:, :1].clamp(max=0.05))


@pytest.mark.parametrize("method", ["lifted", "solver"])
def test_predict_wraps_only_sources_near_the_period(small_model, sensor_table, method):
    outside, inside = (
        small_model.predict(sensor_table, [[x, 3, 1]], method)["value"] for x in (-0.3, 2 * math.pi - 0.3)
    )
    assert outside.to_numpy() == pytest.approx(inside, abs=1e-6)
    with pytest.raises(SaltoError, match=r"row 0: x = 200 is far outside its period, 0 to 6\.28"):
        small_model.predict(sensor_table, [[200, 3, 1]], method)


@pytest.mark.parametrize("noise", [1e-300, 1e300, "1e-300%", "1e300%"])
def test_an_extreme_noise_level_is_refused(small_model, readings, noise):
    with pytest.raises(SaltoError, match=r"noise=.*Give a value from"):
        salto.sample(small_model, readings, noise=noise, progress=False)
    with pytest.raises(SaltoError, match=r"noise=.*Give a value from"):
        salto.place(small_model, 1, noise=noise, progress=False)


def test_placement_refuses_noise_that_rounds_the_prior_away(small_model):
    with pytest.raises(SaltoError, match="noise=1e-12: is too small to compare layouts"):
        salto.place(small_model, 1, noise=1e-12, progress=False, config=salto.PlacementConfig(32, 256))


@pytest.mark.parametrize(("name", "value"), [("sigma", 1e-300), ("sigma", 1e300), ("value", 1e300)])
def test_an_extreme_column_is_refused(small_model, readings, name, value):
    with pytest.raises(SaltoError, match=f"row 0: {name} = .* is beyond double precision"):
        salto.invert(small_model, readings.assign(**{name: value}), progress=False)


def test_a_huge_sigma_removes_one_reading(small_model, readings):
    readings = readings.assign(sigma=1e-3)
    readings.loc[0, ["value", "sigma"]] = 5.0, 1e300
    estimate = salto.sample(small_model, readings, samples=200, progress=False)
    assert estimate.sources.loc[0, ["x", "y", "intensity"]].tolist() == pytest.approx(SOURCE, abs=0.01)
