"""The gradient and the smoothing of every kind of domain."""

import math

import numpy as np
import pytest
import skfem
import torch
from scipy.ndimage import gaussian_filter

from salto import Axis, Grid, SaltoError
from salto.domain.mesh import Mesh
from salto.runtime.autodiff import apply_transpose, compute_jvp


@pytest.fixture(params=["grid", "obstacle", "nodes", "cells"])
def domain(request, build_holed_mesh):
    if request.param in ("nodes", "cells"):
        return Mesh(*build_holed_mesh(2, 15), location=request.param)
    inside = torch.ones(12, 9, dtype=torch.bool)
    inside[4:6, 3:5] = request.param == "grid"
    return Grid([Axis.circle(12, 1.0), Axis.cells(9, 0, 1)], inside=inside)


def list_operators(domain):
    lengths = (0.0, 0.02, 0.2, 50.0)
    return [
        domain.compute_gradient,
        *(lambda values, each=each: domain.smooth_values(values, each) for each in lengths),
    ]


def test_constants_are_preserved_whatever_obstacles_hold(domain):
    values = torch.where(domain.inside, 3.0, torch.nan).double()
    gradient, *smoothed = (operator(values) for operator in list_operators(domain))
    torch.testing.assert_close(gradient, torch.zeros(2, *values.shape).double())
    torch.testing.assert_close(smoothed, [3.0 * domain.inside.double()] * 4)
    with pytest.raises(SaltoError, match="smoothing length"):
        domain.smooth_values(values, -1.0)


def test_operators_take_batches_in_either_precision_and_are_differentiable(domain):
    values = torch.randn(3, 2, *domain.inside.shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    for operator in list_operators(domain):
        with torch.inference_mode():  # which must not affect the cached matrices
            result = operator(values)
        torch.testing.assert_close(operator(values[1, 0]), result[1, 0])
        torch.testing.assert_close(operator(values.float()), result.float(), atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(torch.vmap(operator, 1, 1)(values), result)
        torch.testing.assert_close(compute_jvp(operator, 2 * values, values)[1], result)
        transposed = apply_transpose(operator, 0 * values, result.clone())
        torch.testing.assert_close((transposed * values).sum(), result.square().sum())
        assert operator(values[:0]).shape == (0, *result.shape[1:])


def test_periodic_smoothing_matches_scipy():
    grid, values = Grid([Axis.circle(16, 16.0), Axis.circle(9, 9.0)]), np.random.default_rng(0).normal(size=(16, 9))
    for length in (0.7, 4.0):
        expected = gaussian_filter(values, length, mode="wrap", truncate=8)
        np.testing.assert_allclose(grid.smooth_values(torch.tensor(values), length), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("dimension", "size", "length"), [(2, 90, 0.01), (2, 90, 0.02), (2, 90, 0.1), (3, 18, 0.045), (3, 18, 0.11)]
)
def test_mesh_smoothing_damps_a_wave_like_a_gaussian(dimension, size, length):
    cube = (skfem.MeshTri if dimension == 2 else skfem.MeshTet).init_tensor(*[np.linspace(0, 1, size)] * dimension)
    mesh = Mesh(cube.p.T, cube.t.T)
    values = torch.cos(mesh.points.sum(1) / (length * math.sqrt(dimension)))
    errors = mesh.smooth_values(values, length) - math.exp(-0.5) * values
    assert errors[(mesh.points - 0.5).abs().amax(1) < 0.5 - 3 * length].abs().max() < 0.04


def test_the_gradient_is_exact_in_a_channel_two_cells_wide():
    inside = torch.zeros(8, 8, dtype=torch.bool)
    inside[:, 3:5] = True
    grid = Grid([Axis.cells(8, 0, 1)] * 2, inside=inside)
    x, y = grid.mesh()
    expected = torch.stack([2 * inside, -3 * inside]).double()
    torch.testing.assert_close(grid.compute_gradient(2 * x - 3 * y), expected, atol=0.01, rtol=0)
