"""Convolutions that respect periodic axes."""

from collections.abc import Sequence

from torch import Tensor, nn

from salto.domain.grid import Grid


class Padding:
    """The padding that keeps a convolution's output on its grid: circular on periodic axes, and zero on the others.

    Args:
        grid: The grid of the convolution's input.
        reaches: The radius of the kernel along each axis, in points.

    Attributes:
        zeros: The zero padding along each axis that a convolution needs after `wrap`.
    """

    def __init__(self, grid: Grid, reaches: Sequence[int]) -> None:
        circular = [radius * axis.periodic for radius, axis in zip(reaches, grid.axes, strict=True)]
        self._circular_padding = [size for size in reversed(circular) for _ in range(2)]
        self.zeros = tuple(radius - size for radius, size in zip(reaches, circular, strict=True))

    def wrap(self, fields: Tensor) -> Tensor:
        """Pad the periodic axes.

        Args:
            fields: A (batch, channels, *grid.shape) tensor.
        """
        return nn.functional.pad(fields, self._circular_padding, "circular")

    def convolve(self, fields: Tensor, kernel: Tensor) -> Tensor:
        """Pad and convolve.

        Args:
            fields: A (batch, input channels, *grid.shape) tensor.
            kernel: Weights (output channels, input channels, ...), of size `2 * reach + 1` along each axis.
        """
        convolution = (nn.functional.conv1d, nn.functional.conv2d, nn.functional.conv3d)[len(self.zeros) - 1]
        return convolution(self.wrap(fields), kernel, padding=self.zeros)
