"""The contract for a discretized spatial domain."""

from abc import ABC, abstractmethod

from torch import Tensor

COORDINATES = ("x", "y", "z")


class Domain(ABC):
    """A discretized region of space, and the fields that are defined on its points.

    Attributes:
        fields: The name of each field.
        coordinates: The name of each coordinate: `x`, then `y` and `z`.
        state_shape: The shape of one state: the number of fields, then the shape of the points.
        bounds: The (low, high) pair of each coordinate.
        inside: A boolean CPU tensor with the shape of the points, false in obstacles.
    """

    fields: tuple[str, ...]
    coordinates: tuple[str, ...]
    state_shape: tuple[int, ...]
    bounds: tuple[tuple[float, float], ...]
    inside: Tensor

    @property
    @abstractmethod
    def weights(self) -> Tensor:
        """The quadrature weight of each point: the volume of its cell, or zero in an obstacle."""

    @property
    @abstractmethod
    def fills_bounds(self) -> bool:
        """Whether the domain contains every position within `bounds`."""

    @abstractmethod
    def mesh(self) -> tuple[Tensor, ...]:
        """Return one tensor for each coordinate, with its value at every point."""

    @abstractmethod
    def contains(self, positions: Tensor) -> Tensor:
        """Return which positions lie in the domain: within its boundary, and in no obstacle or hole.

        Args:
            positions: A (count, coordinates) tensor.
        """

    @abstractmethod
    def build_interpolation_matrix(self, positions: Tensor) -> Tensor:
        """Build the (count, points) matrix that maps a flattened field to its values at `positions`.

        Args:
            positions: A (count, coordinates) tensor of positions that the domain contains.
        """

    @abstractmethod
    def compute_gradient(self, values: Tensor) -> Tensor:
        """Compute the gradient (..., coordinates, *points), which is zero in obstacles.

        Args:
            values: Fields of shape (..., *points).
        """

    @abstractmethod
    def smooth_values(self, values: Tensor, length: float) -> Tensor:
        """Compute an approximately Gaussian local average, which preserves constants and is zero in obstacles.

        Args:
            values: Fields of shape (..., *points). Their values in obstacles are ignored.
            length: The standard deviation of the kernel along each coordinate. Distance is measured in a straight line.
        """

    @abstractmethod
    def get_metadata(self) -> object:
        """Return JSON data that identifies the discretization. Loading a model compares it with the stored data."""
