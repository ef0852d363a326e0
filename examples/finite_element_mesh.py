"""From a scikit-fem solver, on a mesh with a hole, to a posterior: where in a lake with an island did a bloom start?"""

import functools
import math

import numpy as np
import pandas as pd
import skfem
from scipy.sparse.linalg import splu
from scipy.spatial import Delaunay
from skfem.models import laplace, mass

import salto

ISLAND_RADIUS = 0.35


def build_lake(ring_count=8):
    """Triangulate rings of nodes between the island and the shore, which is the unit circle."""
    radii = np.linspace(ISLAND_RADIUS, 1, ring_count)
    node_counts = np.round(2 * np.pi * radii / (radii[1] - radii[0])).astype(int)
    rings = [r * np.exp(2j * np.pi * np.arange(count) / count) for r, count in zip(radii, node_counts, strict=True)]
    points = np.concatenate(rings).view(float).reshape(-1, 2)
    triangles = Delaunay(points).simplices
    return points, triangles[triangles.max(axis=1) >= node_counts[0]]  # without those inside the first ring


points, triangles = build_lake()
basis = skfem.Basis(skfem.MeshTri(points.T.copy(), triangles.T.copy()), skfem.ElementTriP1())


@skfem.BilinearForm
def advection(u, v, w):
    """A current that circles the island."""
    x, y = w.x
    return 0.6 * (x * u.grad[1] - y * u.grad[0]) * v


mass_matrix = mass.assemble(basis)
transport_matrix = 0.04 * laplace.assemble(basis) + advection.assemble(basis)


@functools.lru_cache
def factorize_step(dt):
    return splu((mass_matrix + dt * transport_matrix).tocsc())


def step(u, start, stop):
    """Advance logistic growth explicitly, and transport implicitly."""
    step_count = math.ceil((stop - start) / 0.01 - 1e-9)
    dt = (stop - start) / step_count  # equal steps that end at `stop`
    for _ in range(step_count):
        u = factorize_step(round(dt, 12)).solve(mass_matrix @ (u + dt * u * (1 - u)))
    return u


mesh = salto.Mesh(points, triangles, fields=["algae"])
source = salto.GaussianSource(mesh, width=0.2, max_intensity=1.0)
lake = salto.BlackBox(step, mesh, np.zeros(len(points)), source, horizon=1.5)


def main(**training_options):
    model = salto.train(lake, **training_options)
    stations = {"a": (0.8, 0.1), "b": (0.3, 0.5), "c": (-0.3, 0.8), "d": (-0.7, -0.1), "e": (0.1, -0.7)}
    rows = [(name, x, y, t) for name, (x, y) in stations.items() for t in (0.5, 1.0, 1.5)]
    sensors = pd.DataFrame(rows, columns=["sensor", "x", "y", "t"])
    readings = model.predict(sensors, pd.DataFrame({"x": [0.55], "y": [0.3], "intensity": [0.8]}), method="solver")
    readings["anomaly"] += np.random.default_rng(0).normal(0, 0.002, len(readings))
    return salto.sample(model, readings.drop(columns="value"), noise=0.002)


if __name__ == "__main__":
    print(main().sources)
