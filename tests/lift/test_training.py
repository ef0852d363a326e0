import pytest
import torch
from salto_reaction_diffusion.system import ReactionDiffusion

import salto
from salto import SaltoError
from salto.inference.evaluation import evaluate_model
from salto.lift.design import sample_training_events, sample_validation_events

SMALL_OPTIONS = {
    "settings": {"dimensions": 1, "n": 24, "width": 0.7},
    "trajectories": 60,
    "channels": 1,
    "progress": False,
}


def test_training_is_fixed_by_its_seed_and_leaves_the_global_generator_unchanged():
    torch.manual_seed(5)
    before = torch.get_rng_state()
    first, repeated, other = (
        salto.train("reaction-diffusion", seed=seed, **SMALL_OPTIONS).lift.state_dict() for seed in (1, 1, 2)
    )
    assert torch.equal(before, torch.get_rng_state())
    assert all(torch.equal(first[name], repeated[name]) for name in first)
    assert not torch.equal(first["propagator.weights"], other["propagator.weights"])


class Interruptible(ReactionDiffusion):
    calls, limit = 0, float("inf")

    def advance(self, states, start, stop):
        Interruptible.calls += len(states) > 20
        if Interruptible.calls > Interruptible.limit:
            raise KeyboardInterrupt
        return super().advance(states, start, stop)


def test_an_interrupted_run_resumes_and_another_encoder_reuses_it(monkeypatch, tmp_path):
    monkeypatch.setenv("SALTO_CACHE", str(tmp_path))
    options = SMALL_OPTIONS | {"trajectories": 100, "steps": 8}
    monkeypatch.setattr(Interruptible, "limit", 12)  # within the second file of simulations
    with pytest.raises(KeyboardInterrupt):
        salto.train(Interruptible, **options)
    monkeypatch.setattr(Interruptible, "limit", float("inf"))
    resumed = salto.train(Interruptible, **options).description["training"]["runs"]["solver"]
    other_model = salto.train(Interruptible, **options | {"encoder": "mlp", "iterations": 1})
    reused = other_model.description["training"]["runs"]["solver"]
    assert resumed - reused == pytest.approx(50 + 25, abs=4)  # the second file, and the validation trajectories
    assert reused < 50


def test_a_changed_or_corrupt_cache_is_not_reused(monkeypatch, tmp_path):
    monkeypatch.setenv("SALTO_CACHE", str(tmp_path))

    def train_model(rate):
        system = ReactionDiffusion(dimensions=1, n=24, width=0.7)
        system.nonlinear = lambda spectrum, symbols: rate * ReactionDiffusion.nonlinear(system, spectrum, symbols)
        return salto.train(system, trajectories=30, channels=1, progress=False).description["validation"]

    original = train_model(1.0)
    assert train_model(0.5) != original
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[:100])
    assert train_model(1.0) == original


def test_a_diverging_solver_stops_with_the_cause():
    with pytest.raises(SaltoError, match=r"diverged between t = .* time step"):
        salto.train(
            "reaction-diffusion", **SMALL_OPTIONS | {"settings": SMALL_OPTIONS["settings"] | {"min_intensity": -3}}
        )


def test_a_diverging_fit_stops_with_the_cause():
    class Overflowing(salto.Encoder):
        centered = True

        def __init__(self, context):
            super().__init__()
            self.gain = torch.nn.Parameter(torch.zeros(24))

        def forward(self, perturbations):
            return perturbations**2 * self.gain.exp()

    with pytest.raises(SaltoError, match=r"fit diverged.*learning_rate="):
        salto.train(
            "reaction-diffusion", **SMALL_OPTIONS | {"encoder": Overflowing, "channels": None, "learning_rate": 1e4}
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"system": "burgers", "propagator": "wavenumber"}, "declares a Shift"),
        ({"system": "reaction-diffusion", "settings": {"n": 4000}}, r"needs about .* GB"),
        ({"system": "burgers", "settings": {"viscocity": 1}}, "no setting 'viscocity'. Available settings: n,"),
        ({"system": "burgers", "settings": {"n": 2.5}}, "n can't be 2.5"),
        ({"system": "burgers", "settings": {"viscosity": [1, 2]}}, "viscosity"),
        ({"system": "burgers", "settings": {"encoder.depth": 3}}, "no setting 'depth'"),
        ({"system": "burgers", "trajectories": 3}, "trajectories=3"),
        ({"system": "burgers", "device": "tpu"}, "auto, cpu, cuda"),
    ],
)
def test_impossible_training_is_rejected_before_any_run(options, message, monkeypatch):
    monkeypatch.setattr(salto.SpectralSystem, "advance", lambda *_: pytest.fail("the solver ran"))
    with pytest.raises(SaltoError, match=message):
        salto.train(**options, progress=False)


def test_training_stays_in_its_range_and_validation_spans_the_bounds():
    system = ReactionDiffusion()
    training, validation = (
        sample_training_events(system, 400, 0)[..., -1],
        sample_validation_events(system, 100, 0)[..., -1],
    )
    assert training.shape == (400, 2) and training.max() <= 2.2 and (training[:, 1] > 0).sum() == 200
    assert (
        validation.max() > 2.9
        and validation[:, 0].min() < 0.01
        and (validation > 0).sum(1).unique().tolist() == [1, 2, 3, 4]
    )


def test_an_odd_grid_on_an_unequal_box():
    settings = {"n": [33, 47], "length": [5.0, 8.0], "width": 0.7}
    model = salto.train("reaction-diffusion", settings=settings, trajectories=100, progress=False)
    sensors = [[0.2, 7.7, 1.5], [4.9, 0.4, 0.8], [0.5, 0.5, 2.25]]
    lifted, exact = (model.predict(sensors, [[4.98, 0.01, 1.8]], method)["anomaly"] for method in ("lifted", "solver"))
    assert lifted.to_numpy() == pytest.approx(exact.to_numpy(), rel=2e-3)


def test_the_model_error_is_calibrated(burgers_model):
    for row in evaluate_model(burgers_model, 40, seed=0):
        assert row["within_twice_model_error"] >= 0.85
        assert row["lifted_error"] < row["linear_error"] / 50
