"""The shipped encoders: symmetry, centering, and training with each propagator."""

from functools import cache, partial

import pytest
import torch
from salto_reaction_diffusion.system import ReactionDiffusion

import salto
from salto import Axis, GaussianSource, Grid, Reflection, SaltoError, Shift

TINY_SETTINGS = {"n": 16, "width": 1.0}
COMPONENT_PAIRS = [
    (encoder, propagator)
    for encoder in ("cascade", "cnn", "mlp")
    for propagator in ("dense", "low-rank", "wavenumber")
    if (encoder, propagator) != ("mlp", "wavenumber")
]
train_tiny_model = partial(salto.train, trajectories=24, steps=4, iterations=3, device="cpu", progress=False)


class Channel(salto.System):
    """Two reacting fields, periodic in x and between walls in y. `growth` is the first field's growth rate."""

    horizon = 1.0

    def __init__(self, symmetric):
        self.grid = Grid([Axis.circle(12, 6.0), Axis(torch.linspace(0, 5, 11, dtype=torch.float64))], ("u", "v"))
        self.source = GaussianSource(self.grid, 1.0, 1.0)
        self.growth = 1.0 if symmetric else 1 + 0.5 * torch.sin(torch.pi * self.grid.mesh()[0] / 3)
        self.symmetries = [Shift("x"), Reflection(("x",)), Reflection(("y",))] if symmetric else []

    def initial_state(self):
        return torch.zeros(self.grid.state_shape)

    def advance(self, states, start, stop):
        u, v = states.unbind(1)
        return states + (stop - start) * torch.stack([self.growth * u * (1 - u), u - u * v], dim=1)


class FailIfAdvanced(ReactionDiffusion):
    def advance(self, states, start, stop):
        pytest.fail("the solver ran")


@cache
def get_trained_model(encoder, propagator):
    return train_tiny_model("reaction-diffusion", settings=TINY_SETTINGS, encoder=encoder, propagator=propagator)


@cache
def get_trained_cnn(problem):
    system, settings = {
        "1d": ("reaction-diffusion", TINY_SETTINGS | {"dimensions": 1}),
        "rectangular": ("reaction-diffusion", {"n": [16, 12], "length": [6.0, 4.0], "width": 1.0}),
        "3d": ("reaction-diffusion", {"dimensions": 3, "n": 8, "width": 1.5, "encoder.depth": 2}),
        "kolmogorov": ("kolmogorov", TINY_SETTINGS | {"waves": 2, "forcing": 0.2}),
        "channel": (Channel(symmetric=True), {}),
        "uneven growth": (Channel(symmetric=False), {}),
    }[problem]
    return train_tiny_model(system, settings=settings, encoder="cnn", trajectories=16)


def sample_perturbations(model):
    return 0.5 * torch.randn(2, *model.system.grid.state_shape, generator=torch.Generator().manual_seed(0))


def compute_equivariance_error(model, symmetry):
    fields, grid = sample_perturbations(model), model.system.grid
    expected = symmetry.apply(model.lift.observe(fields), grid)
    return (model.lift.observe(symmetry.apply(fields, grid)) - expected).norm() / expected.norm()


def assert_more_accurate_than_linear(model, factor):
    """Most validation events of more sources are clusters at the bounds, which are far outside the training range."""
    for errors in map(model.description["validation"].get, ("one source", "two sources")):
        assert errors["lifted"] < errors["linear"] / factor


@pytest.mark.parametrize(("encoder", "propagator"), COMPONENT_PAIRS)
def test_every_pair_is_more_accurate_than_linear(encoder, propagator):
    assert_more_accurate_than_linear(get_trained_model(encoder, propagator), 30 if propagator == "wavenumber" else 3)


@pytest.mark.parametrize("problem", ["1d", "rectangular", "3d", "kolmogorov", "channel", "uneven growth"])
def test_cnn_fits_and_is_equivariant_to_declared_symmetries(problem):
    model = get_trained_cnn(problem)
    assert_more_accurate_than_linear(model, 1.5)
    assert list(model.lift.encoder.equivariance) == list(model.system.symmetries)
    for symmetry in model.system.symmetries:
        assert compute_equivariance_error(model, symmetry) < 1e-5


@pytest.mark.parametrize(
    ("problem", "symmetry"),
    [
        ("kolmogorov", Reflection(("x",))),
        ("kolmogorov", Shift("y", fold=4)),
        ("uneven growth", Shift("x")),
        ("uneven growth", Reflection(("y",))),
    ],
)
def test_cnn_is_not_equivariant_to_undeclared_symmetries(problem, symmetry):
    assert compute_equivariance_error(get_trained_cnn(problem), symmetry) > 1e-2


def test_cnn_wraps_only_periodic_axes():
    model = train_tiny_model(Channel(symmetric=True), settings={"encoder.depth": 1}, encoder="cnn", iterations=0)
    corner = torch.zeros(1, *model.system.grid.state_shape)
    corner[0, 0, 0, 0] = 1
    response = model.lift.observe(corner)[0].abs().amax(0)
    assert response[-1, 0] > 1e-4
    assert response[0, -1] < 1e-12


@pytest.mark.parametrize(("encoder", "count"), [("cascade", 2), ("cnn", 4), ("mlp", 0)])
def test_declared_equivariance_holds(encoder, count):
    model = get_trained_model(encoder, "dense")
    assert len(model.lift.encoder.equivariance) >= count
    assert model.lift.encoder.spatial == bool(count)
    for symmetry in model.lift.encoder.equivariance:
        assert compute_equivariance_error(model, symmetry) < 1e-4


@pytest.mark.parametrize("encoder", ["cascade", "cnn", "mlp"])
def test_observables_vanish_to_second_order(encoder):
    model = get_trained_model(encoder, "dense")
    zero, smaller, larger = (
        model.lift.observe(amplitude * sample_perturbations(model)).norm() for amplitude in (0, 1e-4, 1e-3)
    )
    assert zero == 0
    assert larger / smaller == pytest.approx(100, rel=0.02)


def test_the_core_centers_the_mlp():
    model = get_trained_model("mlp", "dense")
    assert not model.lift.encoder.centered
    assert model.lift.encoder(0 * sample_perturbations(model)).norm() > 1


@pytest.mark.parametrize("encoder", ["cnn", "mlp"])
def test_training_lowers_the_error(encoder):
    before, after = (
        train_tiny_model(
            "reaction-diffusion", settings=TINY_SETTINGS | {"dimensions": 1}, encoder=encoder, iterations=iterations
        )
        for iterations in (0, 30)
    )
    assert after.discrepancy.relative[:, 0].mean() < 0.95 * before.discrepancy.relative[:, 0].mean()


@pytest.mark.parametrize("problem", ["cascade", "mlp", "kolmogorov"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_saved_model_predicts_the_same(problem, dtype, tmp_path):
    model = get_trained_cnn(problem) if problem == "kolmogorov" else get_trained_model(problem, "low-rank")
    model.save(tmp_path / "model.salto")
    loaded = salto.load(tmp_path / "model.salto", device="cpu", dtype=dtype)
    expected, actual = (
        each.lift.compute_residuals(each.lift.observe(sample_perturbations(model))) for each in (model, loaded)
    )
    assert actual.dtype == dtype
    assert (actual - expected).norm() <= (0 if dtype == torch.float32 else 1e-3) * expected.norm()


@pytest.mark.parametrize(
    ("encoder", "propagator", "settings", "message"),
    [
        ("mlp", "wavenumber", {}, "observables that are fields"),
        ("mlp", None, {"encoder.channels": 0}, "positive integers"),
        ("mlp", None, {"encoder.channels": 10**7}, "The MLP needs about"),
        ("cnn", None, {"encoder.depth": -1}, "positive integers"),
        ("cnn", None, {"encoder.channels": [4, 8]}, "channels can.t be"),
        ("cnn", None, {"encoder.channels": 10**6}, "The CNN needs about"),
    ],
)
def test_invalid_settings_are_rejected_before_any_solver_run(encoder, propagator, settings, message):
    with pytest.raises(SaltoError, match=message):
        train_tiny_model(FailIfAdvanced(**TINY_SETTINGS), encoder=encoder, propagator=propagator, settings=settings)


@pytest.mark.parametrize("encoder", ["cascade", "cnn"])
def test_wavenumber_is_rejected_without_shifts(encoder):
    system = FailIfAdvanced(**TINY_SETTINGS)
    system.symmetries = []
    with pytest.raises(SaltoError, match="declares a Shift"):
        train_tiny_model(system, encoder=encoder, propagator="wavenumber")
