import numpy as np
import pytest
import torch
from salto_kolmogorov.system import Kolmogorov, UnsteadyKolmogorov

import salto


@pytest.mark.parametrize("stirring", [0.0, 1.0])
def test_the_solver_matches_exponax(stirring):
    exponax = pytest.importorskip("exponax")
    system = Kolmogorov(n=96, stirring=stirring, time_step=1 / 64)
    initial = system.initial_state() + system.source.field(torch.tensor([[6.2, 0.1, 3.0]], dtype=torch.float64))
    options = {"diffusivity": 0.05, "convection_scale": -1.0, "drag": 0.0, "injection_mode": 4, "injection_scale": 0.4}
    stepper = exponax.stepper.KolmogorovFlowVorticity(2, 2 * np.pi, 96, 1 / 64, order=4, **options)
    expected = np.asarray(exponax.repeat(stepper, 64)(initial[0].float().numpy()))
    assert system.advance(initial, 0, 1.0)[0].numpy() == pytest.approx(expected, abs=5e-4)


def test_the_laminar_state_has_the_published_growth_rate():
    """0.040500 at viscosity 1/11 and forcing 4, from balintkaszas/globalized-SSM."""
    system, size = Kolmogorov(n=[8, 48], viscosity=1 / 11, forcing=4.0, time_step=0.01), 8 * 48
    basis = torch.eye(size, dtype=torch.float64).view(size, 1, 8, 48)
    multipliers = torch.linalg.eigvals(system.tangent(system.initial_state(), basis, 0, 0.1).flatten(1))
    assert float(multipliers.abs().max().log() / 0.1) == pytest.approx(0.040500, abs=2e-6)


def test_the_laminar_state_is_steady_on_an_odd_grid_and_an_unequal_box():
    system = Kolmogorov(n=[33, 47], length=[5.0, 8.0])
    torch.testing.assert_close(system.advance(system.initial_state()[None], 0, 3)[0], system.initial_state())


@pytest.mark.parametrize(
    ("name", "factory", "max_error_percent"),
    [("kolmogorov", Kolmogorov, 5e-3), ("kolmogorov-unsteady", UnsteadyKolmogorov, 0.05)],
)
def test_the_solver_matches_the_benchmark_extract(load_extract, name, factory, max_error_percent):
    assert load_extract(name).compute_solver_error(factory()) < max_error_percent


@pytest.fixture(scope="module", params=["kolmogorov", pytest.param("kolmogorov-unsteady", marks=pytest.mark.slow)])
def problem(request):
    return request.param


@pytest.fixture(scope="module")
def default_model(problem):
    return salto.train(problem, progress=False)


def test_the_default_model_meets_the_extract_targets(problem, default_model, load_extract):
    extract = load_extract(problem)
    extract.assert_meets_targets(default_model.predict(extract.sensors, extract.sources))


def test_the_default_model_meets_the_full_benchmark(problem, default_model, shared_directory, score_predictions):
    directory = shared_directory / "benchmark" / problem
    score_predictions(problem, default_model.predict(directory / "sensors.csv", directory / "sources.csv"))


@pytest.mark.parametrize("stirring", [0.0, 1.0])
def test_the_default_step_is_stable_for_the_strongest_pair_on_a_fine_grid(stirring):
    system = Kolmogorov(n=96, stirring=stirring)
    pair = torch.tensor([[[4.7, 4.2, 6.0], [4.8, 4.2, 6.0]]], dtype=torch.float64)
    initial = system.initial_state() + system.source.release(pair)
    assert system.advance(initial, 0, 1.5 * system.horizon).abs().max() < initial.abs().max()
