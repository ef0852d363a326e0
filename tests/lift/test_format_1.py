"""Model files that SALTO 0.1.0 wrote load, predict as they did, and can be saved again."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open

import salto

DIRECTORY = Path(__file__).with_name("format_1")
GENERATOR = runpy.run_path(str(DIRECTORY / "generate.py"))
PREDICTIONS = json.loads((DIRECTORY / "predictions.json").read_text())


@pytest.mark.parametrize("name", GENERATOR["CASES"])
def test_a_released_file_predicts_as_it_did(name):
    system = GENERATOR["CASES"][name][0]
    model = salto.load(DIRECTORY / f"{name}.salto", system=None if isinstance(system, str) else system, device="cpu")
    for method, table in GENERATOR["predict_readings"](model).items():
        actual, expected = np.array(table), np.array(PREDICTIONS[name][method])
        np.testing.assert_allclose(actual[:, :2], expected[:, :2], rtol=1e-4, atol=1e-6)
        # The estimate of the error is computed on loading, from the stored validation runs.
        assert (expected[:, 2] / 3 <= actual[:, 2]).all() and (actual[:, 2] <= 3 * expected[:, 2]).all()


@pytest.mark.parametrize("name", GENERATOR["CASES"])
def test_a_released_file_is_migrated_whole(name, tmp_path):
    system = GENERATOR["CASES"][name][0]
    options = {"system": None if isinstance(system, str) else system, "device": "cpu"}
    model = salto.load(DIRECTORY / f"{name}.salto", **options)
    model.save(tmp_path / "model")
    migrated = salto.load(tmp_path / "model", **options)
    assert GENERATOR["predict_readings"](migrated) == GENERATOR["predict_readings"](model)
    with safe_open(DIRECTORY / f"{name}.salto", "pt") as old, safe_open(tmp_path / "model", "pt") as new:
        assert set(old.keys()) <= set(new.keys())
        assert json.loads(old.metadata()["description"]) == migrated.description


def test_a_released_file_agrees_with_the_solver():
    model = salto.load(DIRECTORY / "burgers.salto")
    sensors, source = [[1.0, 0.7], [2.5, 1.5], [3.0, 2.2]], [[2.0, 1.5]]
    lifted, exact = (model.predict(sensors, source, method) for method in ("lifted", "solver"))
    assert lifted["anomaly"].to_numpy() == pytest.approx(exact["anomaly"], rel=0.01)
    assert lifted["model_error"].between(1e-7, 0.01).all()
