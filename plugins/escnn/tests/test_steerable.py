"""The steerable encoder. Run these with scripts/test-escnn."""

import os
from functools import cache, partial

import pytest
import torch
from salto_reaction_diffusion.system import ReactionDiffusion

import salto
from salto import Axis, Grid, Reflection, SaltoError, Shift

if not os.environ.get("SALTO_REQUIRE_ESCNN"):
    pytest.importorskip("escnn")

from salto_escnn.steerable import Steerable

train_tiny_model = partial(
    salto.train, encoder="steerable", trajectories=24, steps=4, iterations=3, device="cpu", progress=False
)


class FailIfAdvanced(ReactionDiffusion):
    def advance(self, states, start, stop):
        pytest.fail("the solver ran")


@cache
def get_trained_model(propagator):
    return train_tiny_model(
        "reaction-diffusion", settings={"n": 16, "width": 1.0, "encoder.depth": 2}, propagator=propagator
    )


def build_untrained_encoder(build_context, grid, symmetries):
    system = FailIfAdvanced(width=1.0)
    system.grid, system.symmetries = grid, symmetries
    context = build_context(system)
    return Steerable(context, depth=2)


def sample_perturbations(grid):
    return 0.5 * torch.randn(2, *grid.state_shape, generator=torch.Generator().manual_seed(0))


def compute_equivariance_error(observe, grid, transform):
    expected = transform(observe(sample_perturbations(grid)), grid)
    return (observe(transform(sample_perturbations(grid), grid)) - expected).norm() / expected.norm()


def rotate_90_degrees(fields, grid):
    return Reflection(("x",)).apply(fields.mT, grid)


@pytest.mark.parametrize("propagator", ["dense", "low-rank", "wavenumber"])
def test_is_more_accurate_than_linear(propagator):
    for errors in get_trained_model(propagator).description["validation"].values():
        assert errors["lifted"] < errors["linear"] / 2  # after 3 iterations, the ratio is 0.15 to 0.4 by seed


def test_is_equivariant_to_declared_symmetries_and_90_degree_rotations():
    model = get_trained_model("wavenumber")
    assert len(model.lift.encoder.equivariance) == 4
    for transform in [rotate_90_degrees, *(symmetry.apply for symmetry in model.lift.encoder.equivariance)]:
        assert compute_equivariance_error(model.lift.observe, model.system.grid, transform) < 1e-5


def test_is_chiral_unless_a_single_axis_reflection_is_declared(build_context):
    grid, point_reflection = salto.periodic_grid(12, 6.0, 2, "u"), Reflection(("x", "y"))
    encoder = build_untrained_encoder(build_context, grid, [point_reflection])
    assert compute_equivariance_error(encoder, grid, point_reflection.apply) < 1e-5
    assert compute_equivariance_error(encoder, grid, rotate_90_degrees) < 1e-5
    assert compute_equivariance_error(encoder, grid, Reflection(("x",)).apply) > 1e-2


def test_walls_break_only_their_own_shift(build_context):
    grid = Grid([Axis.circle(12, 6.0), Axis(torch.linspace(0, 5.5, 12))], ("u", "v"))
    encoder = build_untrained_encoder(build_context, grid, [Reflection(("y",))])
    assert compute_equivariance_error(encoder, grid, Shift("x").apply) < 1e-5
    assert compute_equivariance_error(encoder, grid, Reflection(("y",)).apply) < 1e-5
    assert compute_equivariance_error(encoder, grid, Shift("y").apply) > 1e-2


def test_observables_vanish_to_second_order():
    model = get_trained_model("wavenumber")
    zero, smaller, larger = (
        model.lift.observe(size * sample_perturbations(model.system.grid)).norm() for size in (0, 1e-4, 1e-3)
    )
    assert zero == 0
    assert larger / smaller == pytest.approx(100, rel=0.02)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 0), (torch.float64, 1e-4)])
def test_saved_model_predicts_the_same(dtype, tolerance, tmp_path):
    model = get_trained_model("low-rank")
    model.save(tmp_path / "model.salto")
    loaded = salto.load(tmp_path / "model.salto", device="cpu", dtype=dtype)
    expected, actual = (
        each.lift.compute_residuals(each.lift.observe(sample_perturbations(model.system.grid)))
        for each in (model, loaded)
    )
    assert actual.dtype == dtype
    assert (actual - expected).norm() <= tolerance * expected.norm()
    assert {tensor.dtype for tensor in model.lift.encoder.buffers() if tensor.is_floating_point()} == {torch.float32}


@pytest.mark.parametrize(
    ("system", "settings", "message"),
    [
        ({"dimensions": 1}, {}, "two-dimensional"),
        ({"dimensions": 3, "n": 8}, {}, "two-dimensional"),
        ({"n": [32, 8]}, {}, "nearly square cells"),
        ({}, {"encoder.depth": 0}, "positive integers"),
        ({}, {"encoder.vectors": 9}, "no more vectors than channels"),
        ({}, {"encoder.channels": 10**6}, "needs about"),
    ],
)
def test_invalid_settings_are_rejected_before_any_solver_run(system, settings, message):
    with pytest.raises(SaltoError, match=message):
        train_tiny_model(FailIfAdvanced(**system), settings=settings)
