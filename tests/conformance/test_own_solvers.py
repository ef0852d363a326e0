"""Small versions of the manual's examples, from solver to result. benchmarks/own_solver.py has the full ones."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import salto

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "py_pde_channel.py"


def test_the_py_pde_example_passes_the_kit_and_finds_its_source():
    example = runpy.run_path(str(EXAMPLE))
    salto.check(example["bloom"]).require()
    estimate = example["main"](trajectories=16).sources.iloc[0]
    for name, truth in {"x": 1.1, "y": 0.8, "intensity": 1.2}.items():
        assert estimate[name] == pytest.approx(truth, rel=0.03)
        assert estimate[f"{name}_low"] < truth < estimate[f"{name}_high"]


def test_the_manual_shows_the_example_as_it_is():
    code = EXAMPLE.read_text().partition('"""\n\n')[2]
    assert code in (ROOT / "docs" / "your-solver.md").read_text()


def test_three_dimensions_go_through_training_inversion_and_report(tmp_path):
    settings = {"dimensions": 3, "n": 8, "width": 1.5, "horizon": 0.75, "time_step": 0.2}
    model = salto.train("reaction-diffusion", settings=settings, trajectories=16, steps=4, channels=1, progress=False)
    positions = np.random.default_rng(0).uniform(0, 6, (12, 3))
    sensors = pd.DataFrame(positions, columns=list("xyz")).assign(sensor=list("abcdefghijkl"), t=0.75)
    truth = pd.DataFrame({"x": [1.0], "y": [4.0], "z": [5.5], "intensity": [1.8]})
    estimate = salto.invert(model, model.predict(sensors, truth, "solver"), solver_runs=0, progress=False)
    estimate.save(tmp_path)
    assert pd.read_csv(tmp_path / "sources.csv")[truth.columns].to_numpy() == pytest.approx(truth.to_numpy(), abs=0.02)
    assert "<img" in (tmp_path / "report.html").read_text()
