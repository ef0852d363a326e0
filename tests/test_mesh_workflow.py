"""Training, placement, sampling and the report on meshes."""

import math

import numpy as np
import pandas as pd
import pytest
import skfem
import torch
from skfem.models import laplace, mass

import salto
from salto.domain.mesh import Mesh


class PowerEncoder(salto.Encoder):
    """Fixed powers of the field and of its local average, which need no training."""

    centered = True

    def __init__(self, context):
        super().__init__()
        self.domain, self.width = context.grid, context.source.width

    def forward(self, perturbations):
        fields = torch.cat([perturbations, self.domain.smooth_values(perturbations, self.width)], dim=1)
        return torch.cat([torch.tanh(fields / 2) ** power * fields for power in (1, 2)], dim=1)


def build_system(shape, width, location="nodes"):
    """Logistic growth and diffusion, by P1 elements with a lumped mass, or by exchange between adjacent cells."""
    mesh, basis = Mesh(shape.p.T, shape.t.T, location=location), skfem.Basis(shape, shape.elem())
    if location == "nodes":
        stiffness, volumes = laplace.assemble(basis).toarray(), mass.assemble(basis) @ np.ones(basis.N)
    else:
        volumes, (first, second) = mesh.weights.numpy(), shape.f2t[:, shape.f2t[1] >= 0]
        adjacency = np.zeros((len(volumes), len(volumes)))
        adjacency[first, second] = adjacency[second, first] = 1
        stiffness = np.diag(adjacency.sum(1)) - adjacency
    diffusion = -0.02 * stiffness / volumes[:, None]

    def step(u, start, stop):
        step_count = math.ceil((stop - start) / 0.025 - 1e-9)
        for _ in range(step_count):
            u = u + (stop - start) / step_count * (diffusion @ u + 0.5 * u * (1 - u))
        return u

    return salto.BlackBox(step, mesh, np.zeros(len(volumes)), salto.GaussianSource(mesh, width, 1.0), 1.0)


def train_model(system):
    options = {"trajectories": 96, "steps": 4, "check": False, "progress": False}
    return salto.train(system, encoder=PowerEncoder, propagator="low-rank", **options)


def build_holed_shape(dimension):
    mesh_type, size = {2: (skfem.MeshTri, 10), 3: (skfem.MeshTet, 4)}[dimension]
    cube = mesh_type.init_tensor(*[np.linspace(0, 1, size)] * dimension)
    return cube.remove_elements(lambda x: (abs(x[:2] - 0.5) < 1 / 6).all(0))


@pytest.mark.parametrize(("dimension", "location"), [(2, "cells"), (3, "nodes")])
def test_placed_sensors_locate_a_source_beside_a_hole(simulate_readings, tmp_path, dimension, location):
    system, source = build_system(build_holed_shape(dimension), 0.3, location), [*(0.2, 0.55, 0.4)[:dimension], 0.8]
    train_model(system).save(tmp_path / "model.salto")
    model = salto.load(tmp_path / "model.salto", system=system, encoder=PowerEncoder)
    sensors = salto.place(model, 6, times=[0.5, 1.0], progress=False).sensors
    assert ((sensors[["x", "y"]] - 0.5).abs().max(axis=1) > 1 / 6 - 1e-4).all()

    posterior = salto.sample(model, simulate_readings(model, sensors, {"a": [source]}), samples=300, progress=False)
    (estimate,) = posterior.sources.to_dict("records")
    assert estimate["verdict"] == "found"
    assert [estimate[name] for name in system.source.names] == pytest.approx(source, abs=0.03)
    posterior.save(tmp_path / "results", figures=1)
    assert (tmp_path / "results" / "report.html").read_text().count("<img") >= 6

    in_hole = pd.DataFrame([dict.fromkeys([*system.grid.coordinates, "t"], 0.5)])
    with pytest.raises(salto.SaltoError, match="outside the domain"):
        model.predict(in_hole, [source])
