"""Fixtures that the tests of the core and of the plugins share."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import salto
from salto.dynamics.derivatives import create_linearization
from salto.dynamics.integrator import Integrator
from salto.lift.time_grid import TimeGrid


@pytest.fixture(scope="session", autouse=True)
def _isolate_simulation_cache(tmp_path_factory):
    os.environ["SALTO_CACHE"] = str(tmp_path_factory.mktemp("simulations"))


@pytest.fixture(scope="session")
def shared_directory():
    """The directory of reference results and public data beside the checkout, which users do not have."""
    directory = Path(__file__).resolve().parent.parent / "shared"
    if not (directory / "benchmark").is_dir():
        pytest.skip("the shared directory is absent")
    return directory


@pytest.fixture(scope="session")
def burgers_model():
    """The default Burgers model."""
    return salto.train("burgers", progress=False)


@pytest.fixture(scope="session")
def small_model():
    """A model of reaction-diffusion in two dimensions, with wide sources on a coarse grid."""
    settings = {"n": 20, "width": 0.7}
    return salto.train("reaction-diffusion", settings=settings, trajectories=96, channels=1, progress=False)


@pytest.fixture(scope="session")
def small_model_file(small_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "small.salto"
    small_model.save(path)
    return path


@pytest.fixture(scope="session")
def score_predictions(shared_directory, tmp_path_factory):
    """A function that runs the reference scorer on a table of predictions, and fails if a target is missed."""

    def run_scorer(problem, predictions):
        path, benchmark = tmp_path_factory.mktemp("score") / "predicted.csv", shared_directory / "benchmark"
        predictions.to_csv(path, index=False)
        command = [sys.executable, benchmark / "score", benchmark / problem, path]
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr

    return run_scorer


@pytest.fixture(scope="session")
def build_context():
    """Build the `Context` of a component's factory, for two steps and unit scales."""

    def build(system, trajectory_count=16):
        linearization = create_linearization(Integrator(system, torch.device("cpu")))
        return salto.Context(linearization, TimeGrid(1.0, 2), torch.ones(len(system.grid.fields)), trajectory_count)

    return build
