"""Gaussian sources on any domain."""

import torch
from torch import Tensor

from salto.domain.domain import Domain
from salto.domain.grid import Grid, compute_outer_product
from salto.errors import SaltoError
from salto.runtime.devices import DeviceTensorCache
from salto.sources.family import INTENSITY, Parameter, SourceFamily


class GaussianSource(SourceFamily):
    """A `SourceFamily` that adds `intensity * exp(-r² / (2 width²))` to one field, outside obstacles.

    Its parameters are the coordinates of the center, then `intensity`.

    Args:
        grid: The system's grid or mesh.
        width: The standard deviation of the Gaussian.
        max_intensity: The largest typical intensity. Training extends to 1.1 times this, and the bounds to 1.5 times.
        min_intensity: The smallest typical intensity, extended in the same way. A negative value allows sinks.
        region: The (low, high) bounds of the center on each axis. By default, the bounds of `grid`.
        field: The name of the field. By default, the first.
    """

    def __init__(
        self,
        grid: Domain,
        width: float,
        max_intensity: float,
        *,
        min_intensity: float = 0.0,
        region: list[tuple[float, float]] | None = None,
        field: str | None = None,
    ) -> None:
        if width <= 0:
            raise SaltoError(f"A source's width must be positive, not {width}.")
        if min_intensity > 0 or max_intensity < 0:
            raise SaltoError("min_intensity must be zero or negative, and max_intensity zero or positive.")
        if field is not None and field not in grid.fields:
            raise SaltoError(f"The source's field must be one of the grid's, {', '.join(grid.fields)}, not {field!r}.")
        ranges = [(low, high) for low, high in region or grid.bounds]
        pairs = zip(ranges, grid.bounds, strict=False)
        if len(ranges) != len(grid.bounds) or any(inner[0] < outer[0] or inner[1] > outer[1] for inner, outer in pairs):
            raise SaltoError(f"region needs a [low, high] pair for each axis, within {list(grid.bounds)}.")
        periodic = [axis.periodic for axis in grid.axes] if isinstance(grid, Grid) else [False] * len(ranges)
        positions = [
            Parameter(name, bounds, periodic=is_periodic and bounds == outer, setting="region")
            for name, is_periodic, bounds, outer in zip(grid.coordinates, periodic, ranges, grid.bounds, strict=True)
        ]
        bounds, training = (1.5 * min_intensity, 1.5 * max_intensity), (1.1 * min_intensity, 1.1 * max_intensity)
        self.parameters = (*positions, Parameter(INTENSITY, bounds, training, setting="max_intensity"))
        self.grid = grid
        self.width = width
        support = torch.zeros(grid.state_shape, dtype=torch.bool)
        support[grid.fields.index(field or grid.fields[0])] = grid.inside
        self._support = None if len(support) == 1 and support.all() else DeviceTensorCache(support)
        if not isinstance(grid, Grid):
            # Offsets from a corner keep their precision in float32, even for map coordinates.
            origin = torch.tensor([low for low, _ in grid.bounds], dtype=torch.float64)
            points = (torch.stack(grid.mesh()).flatten(1) - origin[:, None]) / width
            self._origin, self._points = DeviceTensorCache(origin), DeviceTensorCache(points)

    def field(self, sources: Tensor) -> Tensor:
        if isinstance(self.grid, Grid):
            profiles = [
                torch.exp(-0.5 * (axis.offsets(sources[:, dim]) / self.width) ** 2)
                for dim, axis in enumerate(self.grid.axes)
            ]
            profiles[0] = profiles[0] * sources[:, -1:]
            fields = compute_outer_product(profiles)[:, None]
        else:
            centers = ((sources[:, :-1] - self._origin.get(sources.device)) / self.width).to(sources)
            exponents = -0.5 * (self._points.get_like(sources) - centers[:, :, None]).square().sum(1)
            fields = (sources[:, -1:] * exponents.exp()).unflatten(1, (1, *self.grid.state_shape[1:]))
        return fields if self._support is None else fields * self._support.get_like(sources)
