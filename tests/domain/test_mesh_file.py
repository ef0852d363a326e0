"""Mesh files that meshio writes."""

import meshio
import numpy as np
import pytest

from salto import SaltoError
from salto.domain.mesh import Mesh

CUBE = np.array([[x, y, z] for z in (0.0, 1.0) for y in (0.0, 1.0) for x in (0.0, 1.0)])


@pytest.mark.parametrize("dimension", [2, 3])
@pytest.mark.parametrize(
    ("name", "file_format"), [("a.msh", "gmsh22"), ("a.vtu", None), ("a.vtk", None), ("a.xdmf", None), ("a.mesh", None)]
)
def test_files_keep_the_order_of_nodes_and_cells(build_holed_mesh, tmp_path, capsys, dimension, name, file_format):
    points, cells = build_holed_mesh(dimension, 3)
    cell_type = "triangle" if dimension == 2 else "tetra"
    stored_points = np.pad(points, ((0, 1), (0, 3 - dimension)))  # z = 0 for triangles, and one unused node
    blocks = [("line", cells[:4, :2]), (cell_type, cells[:5]), (cell_type, cells[3:])]
    blocks += [("triangle", cells[:2, :3])] * (dimension == 3) + [("vertex", cells[:1, :1])] * (
        name in ("a.msh", "a.vtu")
    )
    meshio.write_points_cells(tmp_path / name, stored_points, blocks, file_format=file_format)
    capsys.readouterr()
    mesh = Mesh.read(tmp_path / name, ["u", "v"])
    assert capsys.readouterr() == ("", "")
    np.testing.assert_allclose(mesh.points[:-1], points)
    np.testing.assert_array_equal(mesh.cells, cells)
    assert mesh.state_shape == (2, len(points) + 1)
    assert Mesh.read(str(tmp_path / name), location="cells").state_shape == (1, len(cells))


@pytest.mark.parametrize(
    ("blocks", "message"),
    [
        ([("line", [[0, 1]])], "no triangles or tetrahedra"),
        ([("triangle", [[0, 1, 2]]), ("quad", [[0, 1, 3, 2]])], "type quad"),
        ([("triangle6", [[0, 1, 2, 3, 4, 5]])], "type triangle6"),
        ([("triangle", [[0, 1, 2]]), ("hexahedron", [[0, 1, 3, 2, 4, 5, 7, 6]])], "type hexahedron"),
        ([("triangle", [[0, 1, 2], [0, 1, 4]])], "constant z"),
    ],
)
def test_unsupported_cells_are_named(tmp_path, blocks, message):
    meshio.write_points_cells(tmp_path / "a.vtu", CUBE, blocks)
    with pytest.raises(SaltoError, match=f"a.vtu: .*{message}"):
        Mesh.read(tmp_path / "a.vtu")


@pytest.mark.parametrize("name", ["a.msh", "a.vtu", "a.vtk", "a.unknown"])
@pytest.mark.parametrize("contents", [b"", b"not a mesh\n", b"$MeshFormat\n2.2 0 8\n$EndMeshFormat\n$Nodes\n\xff"])
def test_unreadable_files_raise_one_error(tmp_path, capsys, name, contents):
    with pytest.raises(SaltoError, match="does not exist"):
        Mesh.read(tmp_path / name)
    (tmp_path / name).write_bytes(contents)
    with pytest.raises(SaltoError, match=name):
        Mesh.read(tmp_path / name)
    assert capsys.readouterr() == ("", "")
