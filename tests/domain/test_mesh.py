"""Meshes, against scikit-fem, SciPy and analytic fields."""

import json
import pickle

import numpy as np
import pytest
import skfem
import torch
from scipy.spatial import Delaunay
from skfem.models import mass

from salto import SaltoError
from salto.domain.mesh import Mesh

SQUARE, HALVES = [[0, 0], [1, 0], [1, 1], [0, 1]], [[0, 1, 2], [0, 2, 3]]
dimensions = pytest.mark.parametrize("dimension", [2, 3])
locations = pytest.mark.parametrize("location", ["nodes", "cells"])


def sample_positions(count, dimension):
    """Positions around the holed cube, away from its boundary, and which of them are inside."""
    positions = torch.from_numpy(np.random.default_rng(1).uniform(-0.1, 1.1, (count, dimension)))
    radii = (positions - 0.5).abs().amax(1)
    is_clear = ((radii - 0.5).abs() > 1e-4) & ((radii - 1 / 6).abs() > 1e-4)
    return positions[is_clear], ((radii < 0.5) & (radii > 1 / 6))[is_clear]


@dimensions
def test_nodal_interpolation_and_weights_match_scikit_fem(build_holed_mesh, dimension):
    points, cells = build_holed_mesh(dimension, 6)
    reference = (skfem.MeshTri if dimension == 2 else skfem.MeshTet)(points.T.copy(), cells.T.copy())
    mesh, basis = Mesh(points, cells), skfem.Basis(reference, reference.elem())
    positions, is_inside = sample_positions(200, dimension)
    expected = basis.probes(positions[is_inside].T.numpy()).toarray()
    np.testing.assert_allclose(mesh.build_interpolation_matrix(positions[is_inside]), expected, atol=1e-12)
    np.testing.assert_allclose(mesh.weights, mass.assemble(basis) @ np.ones(len(points)))
    boundary = reference.facets[:, reference.boundary_facets()].T
    assert set(map(frozenset, mesh.boundary_facets.tolist())) == set(map(frozenset, boundary.tolist()))


@dimensions
@pytest.mark.parametrize(
    ("scale", "offset"), [(1, 0), (1e-9, 0), (30, 5e6), ((1e4, 1, 1e-2), -7)], ids=["unit", "nano", "map", "thin"]
)
def test_contains_is_exact_around_a_hole_in_any_units(build_holed_mesh, dimension, scale, offset):
    points, cells = build_holed_mesh(dimension, 6)
    scale = np.resize(scale, dimension)
    mesh, (positions, expected) = Mesh(points * scale + offset, cells), sample_positions(20_000, dimension)
    assert torch.equal(mesh.contains(positions * torch.tensor(scale) + offset), expected)
    assert mesh.contains(mesh.points).all()
    assert not mesh.fills_bounds


@pytest.mark.parametrize("seed", range(3))
def test_location_matches_scipy_on_strongly_graded_meshes(seed):
    rng = np.random.default_rng(seed)
    points, positions = rng.normal(size=(2, 1500, 2)) * 10 ** rng.uniform(-3, 0, (2, 1500, 1))
    triangulation = Delaunay(points)
    mesh, expected = Mesh(points, triangulation.simplices, location="cells"), triangulation.find_simplex(positions)
    np.testing.assert_array_equal(mesh.contains(torch.tensor(positions)), expected >= 0)
    nodal, positions = Mesh(points, triangulation.simplices), torch.tensor(positions[expected >= 0])
    nodes = nodal.build_interpolation_matrix(positions).topk(3).indices.sort().values
    np.testing.assert_array_equal(nodes, np.sort(triangulation.simplices[expected[expected >= 0]]))


def test_rounded_boundary_positions_are_inside_and_nonfinite_ones_are_not():
    disk = skfem.MeshTri.init_circle(3)
    mesh = Mesh(disk.p.T, disk.t.T)
    boundary = mesh.points[mesh.boundary_facets].mean(1)
    assert mesh.contains(boundary.round(decimals=5)).all()
    assert not mesh.contains(1.001 * boundary).any()
    assert not mesh.contains(torch.tensor([[torch.nan, 0], [0, torch.inf], [-torch.inf, 0]])).any()
    assert mesh.contains(torch.zeros(0, 2)).shape == (0,)
    assert mesh.build_interpolation_matrix(torch.zeros(0, 2)).shape == (0, len(mesh.points))


def test_the_tolerance_does_not_extend_a_sharp_vertex():
    mesh = Mesh([[0, 0], [1, 0], [0, 1e-4], [-1, 1], [2, -1], [2, -2], [3, -2]], [[0, 1, 2], [0, 2, 3], [4, 5, 6]])
    assert mesh.contains(torch.tensor([[1.0, 0], [1.005, 0]])).tolist() == [True, False]


@dimensions
@locations
def test_linear_fields_are_interpolated_and_differentiated_exactly(build_holed_mesh, dimension, location):
    points, cells = build_holed_mesh(dimension, 6)
    mesh, slope = Mesh(points + 1e3, cells, location=location), torch.tensor([2.0, -3, 0.5][:dimension]).double()
    values, (positions, is_inside) = (
        (torch.stack(mesh.mesh(), 1) - 1e3) @ slope + 1,
        sample_positions(300, dimension),
    )
    positions = torch.cat([positions[is_inside] + 1e3, mesh.points])
    expected = (positions - 1e3) @ slope + 1
    torch.testing.assert_close(mesh.build_interpolation_matrix(positions) @ values, expected)
    torch.testing.assert_close(mesh.interpolate_values(values, positions), expected)
    torch.testing.assert_close(mesh.compute_gradient(values), slope[:, None].expand(-1, len(values)))
    assert float(mesh.weights.sum()) == pytest.approx(1 - 3.0**-dimension)


@locations
def test_interpolation_returns_the_stored_values_and_converges_at_second_order(build_holed_mesh, location):
    positions, is_inside = sample_positions(2000, 2)
    positions, errors, gradient_errors = positions[is_inside], [], []
    for size in (12, 24):
        mesh = Mesh(*build_holed_mesh(2, size), location=location)
        x, y = mesh.mesh()
        values = torch.sin(3 * x) * torch.cos(2 * y)
        torch.testing.assert_close(mesh.interpolate_values(values, torch.stack([x, y], 1)), values)
        expected = torch.sin(3 * positions[:, 0]) * torch.cos(2 * positions[:, 1])
        errors.append((mesh.interpolate_values(values, positions) - expected).norm())
        gradient_errors.append((mesh.compute_gradient(values)[0] - 3 * (3 * x).cos() * (2 * y).cos()).abs().mean())
    assert errors[0] / errors[1] > 3.3
    assert gradient_errors[0] / gradient_errors[1] > 1.7  # first order


def test_unused_nodes_keep_their_index_and_have_no_effect():
    mesh = Mesh([[50, 50], *SQUARE, [0.5, 0.5]], np.array(HALVES) + 1)
    values = torch.tensor([1e9, 1, 1, 1, 1, 1e9]).double()
    assert mesh.inside.tolist() == [False, True, True, True, True, False]
    assert mesh.bounds == ((0, 1), (0, 1))
    assert mesh.fills_bounds
    torch.testing.assert_close(mesh.compute_gradient(values), torch.zeros(2, 6).double())
    for length in (0, 0.5):
        torch.testing.assert_close(mesh.smooth_values(values, length), mesh.inside.double())


@locations
def test_a_single_cell_is_a_mesh(location):
    mesh = Mesh(torch.tensor(SQUARE[:3]), torch.tensor(HALVES[:1]), "head", location=location)
    assert mesh.fields == ("head",)
    assert float(mesh.build_interpolation_matrix(torch.tensor([[0.9, 0.1]])).sum()) == pytest.approx(1)


def test_metadata_identifies_the_discretization(build_holed_mesh):
    points, cells = build_holed_mesh(2)
    mesh, moved = Mesh(points, cells), points.copy()
    moved[np.argmin(abs(points - 0.2).sum(1))] += 1e-3
    expected = json.loads(json.dumps(mesh.get_metadata()))
    assert pickle.loads(pickle.dumps(mesh)).get_metadata() == expected
    assert Mesh(points * (1 + 4e-16), cells[::-1, ::-1]).get_metadata() == expected
    others = [Mesh(moved, cells), Mesh(points, cells, location="cells"), Mesh(points[::-1], len(points) - 1 - cells)]
    assert all(other.get_metadata() != expected for other in others)


@pytest.mark.parametrize(
    ("points", "cells", "options", "message"),
    [
        (SQUARE, np.array(HALVES) + 1, {}, "one-based"),
        (SQUARE, [[0, 1, 7]], {}, r"Cell 0 has nodes \[0, 1, 7\].*0 to 3"),
        (SQUARE, [[0, 1, -1]], {}, "integers from 0 to 3"),
        (SQUARE, [[0, 1, 2.5]], {}, "integers from 0 to 3"),
        (SQUARE, [[0, 1, 2], [0, 3, 3]], {}, "Cell 1.*zero area"),
        ([[0, 0], [1, 0], [2, 0]], HALVES[:1], {}, "zero area"),
        (np.c_[SQUARE, [0] * 4], [[0, 1, 2, 3]], {}, "zero volume"),
        (SQUARE, [[0, 1, 2, 3]], {}, "quadrilaterals"),
        (SQUARE, [*HALVES, [2, 1, 0]], {}, "overlap"),
        (SQUARE, [[0, 1, 2], [0, 1, 3]], {}, "overlap"),
        (np.c_[SQUARE, [0, 0, 1, 0]], HALVES, {}, "constant z"),
        (np.transpose(SQUARE), HALVES, {}, "Transpose"),
        (SQUARE, np.transpose(HALVES), {}, "Transpose"),
        (SQUARE, [], {}, r"shape \(0,\)"),
        (SQUARE, [[0, 1, 2], [0, 1]], {}, "rectangular"),
        ("mesh.msh", HALVES, {}, "real numbers"),
        ([*SQUARE[:3], [np.nan, 1]], HALVES, {}, "Row 3 of `points` is not finite"),
        (SQUARE, HALVES, {"location": "faces"}, "'nodes' or 'cells'"),
        (SQUARE, HALVES, {"fields": ("u", "u")}, "distinct"),
    ],
)
def test_invalid_meshes_are_rejected(points, cells, options, message):
    with pytest.raises(SaltoError, match=message):
        Mesh(points, cells, **options)
