import numpy as np
import pytest
import skfem


@pytest.fixture(scope="session")
def build_holed_mesh():
    def build(dimension, size=9, seed=0):
        """The unit cube without its central third, with jittered nodes, in random order and orientation."""
        rng, mesh_type = np.random.default_rng(seed), {2: skfem.MeshTri, 3: skfem.MeshTet}[dimension]
        mesh = mesh_type.init_tensor(*[np.linspace(0, 1, size + 1)] * dimension)
        mesh = mesh.remove_elements(lambda x: (abs(x - 0.5) < 1 / 6).all(0))
        points, interior = mesh.p.T.copy(), mesh.interior_nodes()
        points[interior] += rng.uniform(-0.15, 0.15, (len(interior), dimension)) / size
        order = rng.permutation(len(points))
        return points[order], rng.permuted(np.argsort(order)[rng.permutation(mesh.t.T)], axis=1)

    return build
