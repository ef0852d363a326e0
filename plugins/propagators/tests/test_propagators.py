"""Each propagator, compared with its dense matrix and with directly solved regressions."""

import pytest
import torch
from salto_propagators import ridge
from salto_propagators.dense import Dense, LowRank
from salto_propagators.wavenumber import Wavenumber
from salto_reaction_diffusion.system import ReactionDiffusion

import salto
from salto.runtime.autodiff import apply_transpose

SHIFTS = {
    "both": [salto.Shift("x"), salto.Shift("y")],
    "folded": [salto.Shift("x"), salto.Shift("y", fold=2)],
    "one": [salto.Shift("x")],
    "only folded": [salto.Shift("y", fold=3)],
}


@pytest.fixture
def build_symmetric_context(build_context):
    def build(symmetries=()):
        system = ReactionDiffusion(n=[5, 6])
        system.symmetries = symmetries
        return build_context(system, 80)

    return build


def sample_normal(*shape, dtype=torch.float64):
    return torch.randn(*shape, dtype=dtype, generator=torch.Generator().manual_seed(sum(shape)))


def compute_dense_matrix(propagator, shape):
    return propagator(torch.eye(shape.numel(), dtype=torch.float64).view(-1, *shape)).flatten(1)


@pytest.mark.parametrize("factory", [Dense, lambda context: LowRank(context, rank=3), Wavenumber])
def test_propagator_and_transpose_match_the_dense_matrix(build_symmetric_context, factory):
    propagator, observables, cotangents = (
        factory(build_symmetric_context(SHIFTS["folded"])),
        sample_normal(80, 2, 5, 6),
        sample_normal(80, 2, 1, 5, 6),
    )
    propagator.fit(observables, observables.flip(1)[:, :, None] + 0.1 * cotangents)
    matrix = compute_dense_matrix(propagator, observables.shape[1:])
    torch.testing.assert_close(propagator(observables).flatten(1), observables.flatten(1) @ matrix)
    torch.testing.assert_close(
        apply_transpose(propagator, 0 * observables, cotangents).flatten(1), cotangents.flatten(1) @ matrix.T
    )
    assert matrix.norm() > 1


def test_dense_recovers_a_matrix_and_low_rank_its_best_truncation(build_symmetric_context):
    observables, true_map = sample_normal(80, 7), sample_normal(7, 60)
    residuals = (observables @ true_map).view(80, 2, 1, 5, 6)
    dense, low_rank = Dense(build_symmetric_context()), LowRank(build_symmetric_context(), rank=3)
    dense.fit(observables, residuals)
    low_rank.fit(observables, residuals)
    torch.testing.assert_close(compute_dense_matrix(dense, observables.shape[1:]), true_map, atol=1e-6, rtol=0)
    left, singular_values, right = torch.linalg.svd(residuals.flatten(1), full_matrices=False)
    torch.testing.assert_close(
        low_rank(observables).flatten(1), left[:, :3] * singular_values[:3] @ right[:3], atol=1e-5, rtol=0
    )


@pytest.mark.parametrize("name", SHIFTS)
def test_wavenumber_recovers_a_map_with_its_symmetry_and_keeps_that_symmetry(build_symmetric_context, name):
    context = build_symmetric_context(SHIFTS[name])
    fold = next((shift.fold or 0 for shift in SHIFTS[name] if shift.axis == "y"), 1)
    pattern = 1 + 0.5 * torch.cos(2 * torch.pi * fold * torch.arange(6) / 6)

    def remove_nyquist_mode(fields):  # that mode belongs to no block
        return fields + fields.roll(1, -1)

    def true_map(fields):
        return remove_nyquist_mode(pattern * fields + fields.roll(1, -2))[:, :, None]

    propagator, observables, test_observables = (
        Wavenumber(context),
        remove_nyquist_mode(sample_normal(80, 2, 5, 6)),
        remove_nyquist_mode(sample_normal(3, 2, 5, 6)),
    )
    propagator.fit(observables, true_map(observables))
    torch.testing.assert_close(propagator(test_observables), true_map(test_observables), atol=1e-5, rtol=0)
    propagator.fit(observables, sample_normal(80, 2, 1, 5, 6))
    for shift in SHIFTS[name]:
        torch.testing.assert_close(
            propagator(shift.apply(test_observables, context.grid)),
            shift.apply(propagator(test_observables), context.grid),
        )


@pytest.mark.parametrize("features", [4, 15])
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_leave_one_out_errors_match_explicit_refits(features, dtype):
    inputs, outputs = sample_normal(1, 9, features, dtype=dtype), sample_normal(1, 9, 2, dtype=dtype)
    regression = ridge.RidgeRegression(inputs)
    for row, error in enumerate(regression.compute_leave_one_out_errors(outputs, 0.1)[0]):
        x, y = (values[0, torch.arange(9) != row] for values in (inputs, outputs))
        weights = torch.linalg.solve(x.mH @ x + 0.1 * regression.penalty_scale * torch.eye(features), x.mH @ y)
        assert error == pytest.approx(float((inputs[0, row] @ weights - outputs[0, row]).norm() ** 2))
