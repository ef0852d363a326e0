import numpy as np
import pytest
import torch
from salto_reaction_diffusion.system import ReactionDiffusion

import salto


@pytest.mark.parametrize("dimensions", [1, 2, 3])
def test_the_solver_matches_exponax(dimensions):
    exponax = pytest.importorskip("exponax")
    system = ReactionDiffusion(dimensions=dimensions, n=32, length=5.0, diffusivity=0.07, rate=1.3)
    initial = system.source.field(torch.tensor([[*[1.1, 4.9, 2.0][:dimensions], 1.5]], dtype=torch.float64))
    stepper = exponax.stepper.reaction.FisherKPP(dimensions, 5.0, 32, 0.05, diffusivity=0.07, reactivity=1.3, order=4)
    expected = np.asarray(exponax.repeat(stepper, 30)(initial[0].float().numpy()))
    assert system.advance(initial, 0, 1.5)[0].numpy() == pytest.approx(expected, abs=3e-5)


def test_a_uniform_state_follows_the_logistic_curve():
    system = ReactionDiffusion(n=[33, 47], length=[5.0, 8.0])
    final = system.advance(torch.full((1, 1, 33, 47), 0.1, dtype=torch.float64), 0, 1.5)
    assert final.numpy() == pytest.approx(1 / (1 + 9 * np.exp(-1.5)), abs=1e-6)


def test_the_solver_matches_the_benchmark_extract(load_extract):
    assert load_extract("reaction-diffusion").compute_solver_error(ReactionDiffusion()) < 1e-3  # per cent


@pytest.fixture(scope="module")
def default_model():
    return salto.train("reaction-diffusion", progress=False)


def test_the_default_model_meets_the_extract_targets(default_model, load_extract):
    extract = load_extract("reaction-diffusion")
    extract.assert_meets_targets(default_model.predict(extract.sensors, extract.sources))


def test_the_default_model_meets_the_full_benchmark(default_model, shared_directory, score_predictions):
    directory = shared_directory / "benchmark" / "reaction-diffusion"
    score_predictions("reaction-diffusion", default_model.predict(directory / "sensors.csv", directory / "sources.csv"))
