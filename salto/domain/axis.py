"""One axis of a tensor-product grid."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from salto.domain.interpolation import compute_fourier_weights, compute_lagrange_weights
from salto.errors import SaltoError
from salto.runtime.autodiff import compute_jvp
from salto.runtime.devices import DeviceTensorCache

_STENCIL_SIZE = 6
_MAX_IMAGE_COUNT = 32  # on each side; a kernel that needs more is uniform over the period


class Axis:
    """The points of a grid along one coordinate.

    Args:
        points: At least two coordinates, in increasing order. They need not be uniformly spaced.
        bounds: The positions of the two boundaries, or of the ends of one period. By default, the outermost points.
        periodic: Whether the upper bound is identified with the lower one.

    Attributes:
        points: The coordinates, as a float64 CPU tensor.
        low: The lower bound.
        high: The upper bound.
        periodic: Whether the axis is periodic.
    """

    def __init__(
        self,
        points: Tensor | Sequence[float],
        bounds: tuple[float, float] | None = None,
        *,
        periodic: bool = False,
    ) -> None:
        self.points = torch.as_tensor(points, dtype=torch.float64, device="cpu")
        if self.points.ndim != 1 or len(self.points) < 2 or not (self.points.diff() > 0).all():
            raise SaltoError("An axis needs at least two points, in increasing order.")
        first, last = self.points[0].item(), self.points[-1].item()
        self.low, self.high = bounds or (first, last)
        self.periodic, self._points = periodic, DeviceTensorCache(self.points)
        if first < self.low or last > self.high or (periodic and last - first >= self.length):
            raise SaltoError("An axis's bounds must contain its points, and a periodic axis cannot repeat its first.")

    @classmethod
    def circle(cls, count: int, length: float, start: float = 0.0) -> "Axis":
        """Create a periodic axis of uniformly spaced points.

        Args:
            count: The number of points.
            length: The period.
            start: The first point, which is also the lower bound.
        """
        points = start + length * torch.arange(count, dtype=torch.float64) / count
        return cls(points, (start, start + length), periodic=True)

    @classmethod
    def cells(cls, count: int, low: float, high: float) -> "Axis":
        """Create an axis of the centers of equal cells between two boundaries.

        Args:
            count: The number of cells.
            low: The lower boundary.
            high: The upper boundary.
        """
        return cls(low + (high - low) * (torch.arange(count, dtype=torch.float64) + 0.5) / count, (low, high))

    def __len__(self) -> int:
        return len(self.points)

    @property
    def length(self) -> float:
        """The distance between the bounds."""
        return self.high - self.low

    @property
    def is_spectral(self) -> bool:
        """Whether a Fourier transform applies: the axis is periodic and uniformly spaced."""
        return self.periodic and bool(((self.points.diff() * len(self) / self.length - 1).abs() < 1e-6).all())

    @property
    def weights(self) -> Tensor:
        """The width of each point's cell."""
        midpoints = (self.points[1:] + self.points[:-1]) / 2
        first_edge = (self.points[0].item() + self.points[-1].item() - self.length) / 2
        low, high = (first_edge, first_edge + self.length) if self.periodic else (self.low, self.high)
        return midpoints.diff(prepend=midpoints.new_tensor([low]), append=midpoints.new_tensor([high]))

    def offsets(self, centres: Tensor) -> Tensor:
        """Return the signed distances (centres, points) to the points, or to their nearest periodic images.

        Args:
            centres: A vector of the coordinates to measure from.
        """
        offsets = self._points.get_like(centres) - centres[:, None]
        return offsets - self.length * torch.round(offsets / self.length) if self.periodic else offsets

    def interpolation(self, positions: Tensor) -> Tensor:
        """Return the (positions, points) interpolation matrix: spectral where that applies, otherwise of sixth order.

        Args:
            positions: A vector of the coordinates to interpolate to.
        """
        points = self._points.get_like(positions)
        if self.is_spectral:
            return compute_fourier_weights(len(self), (positions - points[0]) / self.length)
        if not self.periodic:
            return compute_lagrange_weights(points, positions, _STENCIL_SIZE)
        three_periods = torch.cat([points - self.length, points, points + self.length])
        wrapped = self.low + (positions - self.low) % self.length
        return compute_lagrange_weights(three_periods, wrapped, _STENCIL_SIZE).unflatten(1, (3, -1)).sum(1)

    def build_derivative_matrix(self) -> Tensor:
        """Build the (points, points) matrix that differentiates the interpolant at the points."""
        return compute_jvp(self.interpolation, self.points, torch.ones_like(self.points))[1]

    def build_smoothing_matrix(self, length: float) -> Tensor:
        """Build the (points, points) matrix of a Gaussian average, whose rows sum to one.

        Args:
            length: The positive standard deviation of the Gaussian.
        """
        image_count = min(math.ceil(8 * length / self.length), _MAX_IMAGE_COUNT) if self.periodic else 0
        offsets = self.offsets(self.points)
        kernel = torch.zeros_like(offsets)
        for image in range(-image_count, image_count + 1):
            kernel += torch.exp(-0.5 * ((offsets + image * self.length) / length) ** 2)
        kernel = kernel * self.weights * (kernel > 1e-12)  # subnormal numbers slow down multiplication
        return kernel / kernel.sum(1, keepdim=True)
