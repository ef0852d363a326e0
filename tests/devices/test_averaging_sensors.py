"""Segments, windows and moving sensors on an accelerator."""

import pandas as pd
import pytest
import torch

import salto

SENSORS = pd.DataFrame(
    [
        ("beam", 0.5, 1.0, 0.7, 5.0, 4.0, 0.2),
        ("drone", 1.5, 3.0, 0.5, None, None, None),
        ("drone", 3.0, 1.5, 0.9, None, None, 0.8),
    ],
    columns=["sensor", "x", "y", "t", "x_end", "y_end", "t_start"],
)


@pytest.mark.parametrize("shared", [{}, {"release_time": 0.3}])
def test_averages_on_the_device_agree_with_the_cpu(accelerator, small_model_file, shared):
    sources, columns = {"x": 2.4, "y": 2.9, "intensity": 1.3} | shared, ["value", "model_error"]
    expected = salto.load(small_model_file, device="cpu").predict(SENSORS, sources)
    with accelerator.activate():
        actual = salto.load(small_model_file, device=accelerator.device).predict(SENSORS, sources)
    assert actual[columns].to_numpy() == pytest.approx(expected[columns].to_numpy(), abs=1e-5)


def test_a_forward_map_on_the_device_checks_its_bounds(accelerator, small_model_file):
    with accelerator.activate():
        forward = salto.load(small_model_file, device=accelerator.device).forward_map([[1, 1, 1]], "linear")
        events = torch.tensor([[[1, 1, 1]], [[1, 1, 30]]], dtype=torch.float64).to(accelerator.device)
        assert forward(events[:1]).shape == (1, 1)
        with pytest.raises(salto.SaltoError, match=r"events\[1, 0\]: intensity = 30"):
            forward(events)
