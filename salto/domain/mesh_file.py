"""Reading the points and cells of a mesh file through meshio."""

import io
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from salto.errors import SaltoError

_CELL_TYPES = {2: "triangle", 3: "tetra"}


def read_mesh_arrays(path: Path, file_format: str | None) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Return all the points, and the distinct cells of the highest dimension, in the file's order."""
    import meshio

    if not path.is_file():
        raise SaltoError("the mesh file does not exist, or is a directory.", "path")
    try:
        # meshio prints the failure of each format that it tries, and exits after the last.
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            contents = meshio.read(path, file_format)
    except (Exception, SystemExit) as error:
        cause = "" if isinstance(error, SystemExit) else f" ({type(error).__name__}: {error})"
        hint = 'Check that it is complete, or name its format, such as file_format="gmsh".'
        raise SaltoError(f"meshio cannot read the file{cause}. {hint}", "path") from error
    dimension = max((block.dim for block in contents.cells if len(block)), default=0)
    if dimension < 2:
        raise SaltoError("the file has no triangles or tetrahedra. Export the mesh of the whole domain.", "path")
    blocks = [block for block in contents.cells if block.dim == dimension and len(block)]
    if unsupported := sorted({block.type for block in blocks} - {_CELL_TYPES[dimension]}):
        hint = "Export a first-order mesh of only triangles or only tetrahedra."
        raise SaltoError(f"cells of type {', '.join(unsupported)} are not supported. {hint}", "path")
    cells = np.concatenate([block.data for block in blocks])
    # Gmsh 2 files repeat a cell for each physical group that it belongs to.
    first_indices = np.unique(np.sort(cells, axis=1), axis=0, return_index=True)[1]
    return contents.points, cells[np.sort(first_indices)]
