"""Forecasts on an accelerator."""

import pytest

import salto


def test_a_forecast_on_the_device_agrees_with_the_cpu(
    accelerator, small_model, small_model_file, sensor_table, simulate_readings
):
    readings = simulate_readings(small_model, sensor_table, {"a": [(2.4, 2.9, 1.3)]})
    posterior = salto.sample(small_model, readings, samples=100, release=(-0.1, 0.1), progress=False)
    request = {"times": [0.7, 2.3]}
    expected = posterior.forecast(**request, solver_runs=4, progress=False)
    with accelerator.activate():
        model = salto.load(small_model_file, device=accelerator.device)
        actual = salto.forecast(model, posterior, **request, solver_runs=4, progress=False)
    assert actual["value"].to_numpy() == pytest.approx(expected["value"].to_numpy(), abs=5e-3)
