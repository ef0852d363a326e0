import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from salto import Axis, GaussianSource, Grid, Parameter, SaltoError, periodic_grid


def interpolate_field(grid, field, positions):
    return grid.build_interpolation_matrix(torch.as_tensor(positions, dtype=torch.float64)) @ field.flatten()


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.integers(8, 21), st.floats(0.01, 100), st.floats(0, 1))
def test_a_periodic_sensor_is_exact_for_resolved_waves(count, length, fraction):
    grid = Grid([Axis.circle(count, length, start=-1.0)])
    compute_wave = lambda x: torch.sin(6 * math.pi * x / length + 0.3)  # noqa: E731
    position = torch.tensor([[-1 + fraction * length]], dtype=torch.float64)
    assert interpolate_field(grid, compute_wave(grid.mesh()[0]), position).item() == pytest.approx(
        compute_wave(position).item(), abs=1e-9
    )


@pytest.mark.parametrize("periodic", [False, True])
def test_a_sensor_on_an_uneven_axis_is_of_sixth_order(periodic):
    def compute_error(count):
        uniform = torch.arange(count, dtype=torch.float64) / (count - (not periodic))
        grid = Grid([Axis(uniform + 0.05 * torch.sin(2 * math.pi * uniform), (0, 1 + 1e-12), periodic=periodic)])
        positions = torch.linspace(0, 1, 301, dtype=torch.float64)
        assert grid.weights.sum() == pytest.approx(1)
        return (
            (
                interpolate_field(grid, torch.cos(2 * math.pi * grid.mesh()[0] + 1), positions[:, None])
                - torch.cos(2 * math.pi * positions + 1)
            )
            .abs()
            .max()
        )

    assert compute_error(30) / compute_error(60) > 2**5.3


def test_a_sensor_never_reads_across_a_wall():
    inside = torch.ones(21, 15, dtype=torch.bool)
    inside[10] = False
    grid = Grid([Axis(torch.linspace(0, 2, 21)), Axis(torch.linspace(0, 1, 15))], inside=inside)
    x, y = grid.mesh()
    field = torch.where(x < 0.95, x**2 * y - y, 1000.0)
    assert interpolate_field(grid, field, [[0.87, 0.41]]).item() == pytest.approx(0.87**2 * 0.41 - 0.41, abs=1e-8)
    assert grid.contains(torch.tensor([[0.87, 0.4], [1.0, 0.4], [2.1, 0.4]])).tolist() == [True, False, False]


def test_a_source_on_a_periodic_boundary_wraps():
    grid = periodic_grid([33, 47], [5.0, 8.0], 2, "u")
    family = GaussianSource(grid, 0.4, 1.0)
    on_boundary, interior = family.field(
        torch.tensor([[0.0, 8.0, 2.0], [5 * 16 / 33, 8 * 20 / 47, 2.0]], dtype=torch.float64)
    )
    torch.testing.assert_close(on_boundary.roll((16, 20), (1, 2)), interior)
    assert (on_boundary * grid.weights).sum() == pytest.approx(2 * 2 * math.pi * 0.4**2)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Axis([0, 2, 1]), "increasing"),
        (lambda: Axis([0, 1, 2], periodic=True), "repeat its first"),
        (lambda: Grid([Axis([0, 1])], inside=torch.ones(3)), "mask"),
        (lambda: Parameter("intensity", (0, 1), (0, 2)), "training range"),
        (lambda: periodic_grid([8, 8, 8], 1.0, 2, "u"), "each of 2 axes"),
    ],
)
def test_bad_geometry_is_rejected(build, message):
    with pytest.raises(SaltoError, match=message):
        build()


def test_the_gradient_is_exact_for_resolved_waves_and_polynomials():
    grid = Grid([Axis.circle(12, 2 * math.pi), Axis(torch.linspace(1, 2, 9, dtype=torch.float64) ** 2)])
    x, y = grid.mesh()
    field, expected = torch.sin(2 * x) * y**3, torch.stack([2 * torch.cos(2 * x) * y**3, 3 * torch.sin(2 * x) * y**2])
    torch.testing.assert_close(grid.compute_gradient(torch.stack([field, -field])), torch.stack([expected, -expected]))


def test_the_gradient_never_uses_points_across_a_wall():
    inside = torch.ones(13, 7, dtype=torch.bool)
    inside[6] = False
    grid = Grid([Axis.cells(13, 0.0, 2.0), Axis.cells(7, 0.0, 1.0)], inside=inside)
    x, y = grid.mesh()
    gradient = grid.compute_gradient(torch.where(x < 0.95, x**2 * y, 1000.0))
    torch.testing.assert_close(gradient, torch.stack([2 * x * y, x**2]) * (x < 0.95), rtol=0, atol=1e-4)
