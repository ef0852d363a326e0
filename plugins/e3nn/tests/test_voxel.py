"""The voxel encoder."""

from functools import cache, partial

import pytest
import torch
from salto_reaction_diffusion.system import ReactionDiffusion

import salto
from salto import Axis, Grid, Reflection, SaltoError, Shift

pytest.importorskip("e3nn")
Voxel = pytest.importorskip("salto_e3nn.voxel").Voxel

train_tiny_model = partial(
    salto.train, encoder="voxel", trajectories=16, steps=4, iterations=2, device="cpu", progress=False
)


class FailIfAdvanced(ReactionDiffusion):
    def advance(self, states, start, stop):
        pytest.fail("the solver ran")


@cache
def get_trained_model(dimensions, propagator):
    size = {"n": 8, "width": 1.5} if dimensions == 3 else {"n": 16, "width": 1.0}
    settings = size | {"dimensions": dimensions, "encoder.depth": 2}
    return train_tiny_model("reaction-diffusion", settings=settings, propagator=propagator)


def sample_perturbations(grid):
    return 0.5 * torch.randn(2, *grid.state_shape, generator=torch.Generator().manual_seed(0))


def compute_equivariance_error(observe, grid, transform):
    expected = transform(observe(sample_perturbations(grid)), grid)
    return (observe(transform(sample_perturbations(grid), grid)) - expected).norm() / expected.norm()


@pytest.mark.parametrize(("dimensions", "propagator"), [(1, "dense"), (2, "low-rank"), (3, "wavenumber")])
def test_is_more_accurate_than_linear_and_equivariant(dimensions, propagator):
    model = get_trained_model(dimensions, propagator)
    for errors in model.description["validation"].values():
        assert errors["lifted"] < errors["linear"] / 3
    assert len(model.lift.encoder.equivariance) == 2 * dimensions
    for symmetry in model.lift.encoder.equivariance:
        assert compute_equivariance_error(model.lift.observe, model.system.grid, symmetry.apply) < 1e-5


@pytest.mark.parametrize("plane", [(2, 3), (3, 4), (4, 2)])
def test_is_equivariant_to_90_degree_rotations(plane):
    def rotate_90_degrees(fields, grid):
        return Reflection((grid.coordinates[plane[0] - 2],)).apply(fields.transpose(*plane), grid)

    model = get_trained_model(3, "wavenumber")
    assert compute_equivariance_error(model.lift.observe, model.system.grid, rotate_90_degrees) < 1e-5


def test_walls_break_only_their_own_shift(build_context):
    system = FailIfAdvanced(width=1.0)
    system.grid = grid = Grid([Axis.circle(12, 6.0), Axis(torch.linspace(0, 5.5, 12))], ("u", "v"))
    system.symmetries = []
    encoder = Voxel(build_context(system), depth=1)
    assert compute_equivariance_error(encoder, grid, Shift("x").apply) < 1e-5
    assert compute_equivariance_error(encoder, grid, Reflection(("y",)).apply) < 1e-5
    assert compute_equivariance_error(encoder, grid, Shift("y").apply) > 1e-2


def test_observables_vanish_to_second_order():
    model = get_trained_model(2, "low-rank")
    zero, smaller, larger = (
        model.lift.observe(size * sample_perturbations(model.system.grid)).norm() for size in (0, 1e-4, 1e-3)
    )
    assert zero == 0
    assert larger / smaller == pytest.approx(100, rel=0.02)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 0), (torch.float64, 1e-4)])
def test_saved_model_predicts_the_same(dtype, tolerance, tmp_path):
    model = get_trained_model(2, "low-rank")
    model.save(tmp_path / "model.salto")
    loaded = salto.load(tmp_path / "model.salto", device="cpu", dtype=dtype)
    expected, actual = (
        each.lift.compute_residuals(each.lift.observe(sample_perturbations(model.system.grid)))
        for each in (model, loaded)
    )
    assert actual.dtype == dtype
    assert (actual - expected).norm() <= tolerance * expected.norm()


@pytest.mark.parametrize(
    ("n", "settings", "message"),
    [
        ([32, 6], {}, "longer than wide"),
        (16, {"encoder.vectors": 0}, "positive integers"),
        (16, {"encoder.channels": 10**6}, "needs about"),
    ],
)
def test_invalid_settings_are_rejected_before_any_solver_run(n, settings, message):
    with pytest.raises(SaltoError, match=message):
        train_tiny_model(FailIfAdvanced(n=n), settings=settings)
