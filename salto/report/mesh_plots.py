"""The outline of a mesh, and its fields as images."""

from collections.abc import Sequence

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from torch import Tensor

from salto.domain.domain import Domain
from salto.domain.mesh import Mesh

_PIXEL_COUNT = 256  # on each axis: about the size of a panel, so that drawing time does not depend on the mesh


def rasterize_fields(mesh: Mesh, values: Tensor, height: float | None) -> tuple[list[np.ndarray], Tensor]:
    """Return the x and y of pixels, and `values` (..., points) there, with NaN outside the mesh.

    Tetrahedra are sliced at z = `height`.
    """
    fractions = (np.arange(_PIXEL_COUNT) + 0.5) / _PIXEL_COUNT
    ticks = [low + (high - low) * fractions for low, high in mesh.bounds[:2]]
    axes = ticks if height is None else [*ticks, np.array([height])]
    positions = torch.cartesian_prod(*map(torch.from_numpy, axes))
    is_inside, values = mesh.contains(positions), values.cpu()
    images = values.new_full((*values.shape[:-1], len(positions)), torch.nan)
    images[..., is_inside] = mesh.interpolate_values(values, positions[is_inside])
    return ticks, images.unflatten(-1, (_PIXEL_COUNT, _PIXEL_COUNT))


def draw_outline(
    panels: Sequence[Axes], domain: Domain | None, coordinates: Sequence[str], height: float | None = None
) -> None:
    """Draw the boundary of a `Mesh` on maps over two `coordinates`, keeping their limits.

    For tetrahedra, draw the section at z = `height`, or without a height the silhouette.
    """
    if not isinstance(domain, Mesh) or len(coordinates) != 2:
        return
    points, facets = domain.points.numpy(), domain.boundary_facets.numpy()
    projected = points[:, list(map(domain.coordinates.index, coordinates))]
    if len(domain.coordinates) == 2:
        segments = projected[facets]
    else:
        segments = compute_silhouette(projected, facets) if height is None else compute_section(points[facets], height)
    for axes in panels:
        axes.add_collection(LineCollection(list(segments), colors="0.25", linewidths=0.7), autolim=False)


def compute_section(triangles: np.ndarray, height: float) -> np.ndarray:
    """Compute the segments (count, 2, 2) in which the plane z = `height` cuts `triangles` (count, 3, 3)."""
    following = np.roll(triangles, 1, axis=1)
    is_cut = (triangles[..., 2] > height) != (following[..., 2] > height)  # two edges of a triangle, or none
    starts, steps = triangles[is_cut], (following - triangles)[is_cut]
    return (starts + steps * (height - starts[:, 2:]) / steps[:, 2:])[:, :2].reshape(-1, 2, 2)


def compute_silhouette(projected: np.ndarray, facets: np.ndarray) -> np.ndarray:
    """Compute the edges (count, 2, 2) of a closed surface whose projected triangles do not lie on opposite sides."""
    triples = np.sort(facets, axis=1)[:, [[0, 1, 2], [0, 2, 1], [1, 2, 0]]].reshape(-1, 3)
    edge, opposite = np.moveaxis(projected[triples[:, 1:]] - projected[triples[:, :1]], 1, 0)
    products = edge * opposite[:, ::-1]
    areas = products[:, 0] - products[:, 1]
    # A wall along the direction of view projects to a line, up to the rounding of its coordinates.
    sides = np.sign(areas) * (np.abs(areas) > 1e-6 * np.abs(products).sum(1))
    edges, edge_index = np.unique(triples[:, :2], axis=0, return_inverse=True)
    return projected[edges[np.bincount(edge_index, sides) != 0]]
