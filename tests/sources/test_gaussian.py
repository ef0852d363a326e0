"""Gaussian sources on meshes."""

import math

import numpy as np
import pytest
import skfem
import torch

from salto import Axis, GaussianSource, Grid
from salto.domain.mesh import Mesh


def test_a_mesh_of_a_grids_points_has_the_same_source():
    x = np.linspace(0, 2, 21)
    square = skfem.MeshTri.init_tensor(x, x)
    domains = Mesh(square.p.T, square.t.T, ("u", "v")), Grid([Axis(x)] * 2, ("u", "v"))
    sources = torch.tensor([[0.9, 1.1, 2.0], [0.0, 0.3, -1.0]], dtype=torch.float64)
    actual, expected = (GaussianSource(domain, 0.2, 2.0, field="v").field(sources) for domain in domains)
    torch.testing.assert_close(actual, expected.flatten(2))
    assert float(actual[0, 1] @ domains[0].weights) == pytest.approx(2 * 2 * math.pi * 0.2**2, rel=1e-4)


@pytest.mark.parametrize("location", ["nodes", "cells"])
def test_sources_lie_in_a_nonconvex_mesh_with_map_coordinates(location):
    shape = skfem.MeshTri.init_lshaped().refined(2)
    mesh = Mesh(shape.p.T + 5e6, shape.t.T, location=location)
    family = GaussianSource(mesh, 0.3, 1.0)
    sources = family.sample_examples(200, mesh)
    assert not (sources[:, :2] > 5e6 + 1e-4).all(1).any()
    rounded = sources.float()
    torch.testing.assert_close(family.field(rounded), family.field(rounded.double()).float())
