"""Images and outlines of meshes, against their known geometry."""

import numpy as np
import pytest
import skfem
import torch
from matplotlib.figure import Figure

from salto.domain.mesh import Mesh
from salto.report.mesh_plots import draw_outline, rasterize_fields


@pytest.fixture(params=["nodes", "cells"])
def stepped_cube(request):
    """The unit cube without the part where both x and z exceed 0.5."""
    cube = skfem.MeshTet.init_tensor(*[np.linspace(0, 1, 5)] * 3).remove_elements(lambda x: (x[::2] > 0.5).all(0))
    return Mesh(cube.p.T, cube.t.T, location=request.param)


def measure_outline(mesh, coordinates, height=None):
    axes = Figure().add_subplot()
    draw_outline([axes], mesh, coordinates, height)
    return np.linalg.norm(np.diff(axes.collections[0].get_segments(), axis=1), axis=2).sum()


def test_a_slice_shows_the_field_inside_and_nothing_outside(stepped_cube):
    x, y, z = stepped_cube.mesh()
    ticks, image = rasterize_fields(stepped_cube, x + 2 * y + 4 * z, 0.8)
    x, y = map(torch.tensor, np.meshgrid(*ticks, indexing="ij"))
    torch.testing.assert_close(image, torch.where(x < 0.5, x + 2 * y + 3.2, torch.nan), equal_nan=True)


@pytest.mark.parametrize(("height", "expected"), [(0.0, 4), (0.25, 4), (0.3, 4), (0.8, 3)])
def test_a_section_has_the_perimeter_of_its_slice(stepped_cube, height, expected):
    assert measure_outline(stepped_cube, ["x", "y"], height) == pytest.approx(expected)


def test_a_silhouette_has_only_the_edges_of_the_shape(stepped_cube):
    assert measure_outline(stepped_cube, ["x", "z"]) == pytest.approx(2 * 4)  # the front and the back
    assert measure_outline(stepped_cube, ["x", "y"]) == pytest.approx(4 + 3 + 3)  # the base and the two top faces


def test_the_outline_of_triangles_is_their_boundary():
    shape = skfem.MeshTri.init_lshaped().refined(2)
    assert measure_outline(Mesh(shape.p.T, shape.t.T), ["x", "y"]) == pytest.approx(8)
