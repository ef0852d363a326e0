"""Whole jobs on an accelerator, against the same jobs on the CPU."""

import numpy as np
import pytest
import torch

import salto

SOURCES = [(2, 2, 1.5), (4.5, 4, 1)]


def test_the_simulated_device_rejects_a_cpu_tensor(simulated_device):
    with simulated_device.activate(), pytest.raises(RuntimeError, match="mixes devices"):
        torch.ones(3, device=simulated_device.device) + torch.ones(3)


@pytest.mark.parametrize(
    ("system", "settings", "sensors", "source"),
    [
        (
            "burgers",
            {"n": 24, "viscosity": 0.3, "width": 0.7, "waves": 1, "time_step": 0.25},
            [[2.6, 0.7], [3.0, 1.4]],
            [[2.0, 0.8]],
        ),
        (
            "kolmogorov",
            {"n": 8, "width": 1.3, "waves": 2, "viscosity": 0.5, "max_intensity": 1.0, "time_step": 0.4},
            [[1, 2, 0.7], [3, 3, 2.0]],
            [[2, 2, 0.8]],
        ),
    ],
)
def test_a_model_trained_on_the_device_agrees_with_one_trained_on_the_cpu(
    accelerator, system, settings, sensors, source, tmp_path, monkeypatch
):
    monkeypatch.setattr("salto_encoders.cascade.term._ITERATIONS", 10)
    options = {"settings": settings, "trajectories": 16, "steps": 4, "channels": 1, "check": False, "progress": False}
    monkeypatch.setenv("SALTO_CACHE", str(tmp_path / "cpu"))
    cpu_model = salto.train(system, device="cpu", **options)
    expected, linear = (cpu_model.predict(sensors, source, method)["anomaly"] for method in ("lifted", "linear"))
    monkeypatch.setenv("SALTO_CACHE", str(tmp_path / "device"))  # the device runs its own simulations
    with accelerator.activate():
        model = salto.train(system, device=accelerator.device, **options)
        actual = model.predict(sensors, source)["anomaly"]
        model.save(tmp_path / "model")
    reloaded = salto.load(tmp_path / "model", device="cpu").predict(sensors, source)["anomaly"]
    # Only the correction to the classical adjoint is trained, so that sets the tolerance.
    correction = np.linalg.norm(expected - linear)
    assert np.linalg.norm(actual - expected) < 0.02 * correction
    assert np.linalg.norm(reloaded - actual) < 0.002 * correction


@pytest.mark.parametrize(
    ("count", "sigma", "options"),
    [
        (1, 0.002, {"offsets": True, "release": (-0.1, 0.1)}),
        (2, 1e-4, {}),
        ("auto", 0.02, {"sites": [(2, 2), (4.5, 4), (1, 5), (5, 1)]}),
    ],
)
def test_posteriors_on_the_device_agree_with_the_cpu(
    accelerator, small_model_file, sensor_table, simulate_readings, count, sigma, options, tmp_path
):
    cpu_model, sensors = salto.load(small_model_file, device="cpu"), sensor_table[:15] if count == 1 else sensor_table
    events = {"a": SOURCES[: 2 if count == 2 else 1], "b": [(4.5, 4, 2), (1, 5, 0.7)][: 1 if count == 1 else 2]}
    readings = simulate_readings(cpu_model, sensors, events, sigma=sigma)
    expected = salto.sample(cpu_model, readings, count, samples=300, progress=False, **options)
    with accelerator.activate():
        model = salto.load(small_model_file, device=accelerator.device)
        actual = salto.sample(model, readings, count, samples=300, progress=False, **options)
        actual.save(tmp_path, figures=int(count == 2))
    assert actual.verdicts == expected.verdicts
    for name in expected.parameter_names:
        columns = [name, f"{name}_low", f"{name}_high"]
        widths = (expected.sources[columns[2]] - expected.sources[columns[1]]).to_numpy()[:, None]
        assert ((actual.sources[columns] - expected.sources[columns]).abs() <= 0.2 * widths + 1e-12).all(axis=None)


def test_pairs_are_tabulated_on_the_device(accelerator, small_model_file, sensor_table):
    sensors, pair = sensor_table[2:9:3], torch.tensor([[[2, 2, 1.5], [3, 2.5, 1]]], dtype=torch.float64)
    with accelerator.activate():
        forward = salto.load(small_model_file, device=accelerator.device).forward_map(sensors, pairs=True)
        actual = forward(pair.to(accelerator.device)).cpu()
    assert forward.pairs is not None
    expected = salto.load(small_model_file, device="cpu").forward_map(sensors)(pair)
    torch.testing.assert_close(actual, expected, rtol=0, atol=3e-3)
