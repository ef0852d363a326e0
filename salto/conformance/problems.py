"""Two small systems for checking encoders and propagators, and a simple encoder for checking propagators."""

import math

import torch
from torch import Tensor

from salto.domain.axis import Axis
from salto.domain.grid import Grid
from salto.domain.symmetry import Reflection, Shift
from salto.dynamics.system import System
from salto.lift.context import Context
from salto.lift.encoder import Encoder
from salto.sources.gaussian import GaussianSource

_TIME_STEP = 1 / 16


class _ReactionDiffusion(System):
    """Each field diffuses between unit cells, and grows as the first one does."""

    horizon = 1.0

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self.source = GaussianSource(grid, width=2.0, max_intensity=1.0)
        # Whether there is a flux from each cell to the next along each axis.
        self._open_faces = [(grid.inside & grid.inside.roll(-1, dim)).double() for dim in (-2, -1)]
        if not grid.axes[0].periodic:
            self._open_faces[0][-1], self._open_faces[1][:, -1] = 0, 0

    def initial_state(self) -> Tensor:
        return torch.zeros(self.grid.state_shape)

    def advance(self, states: Tensor, start: float, stop: float) -> Tensor:
        return self._integrate_states(states, stop - start, saturation=1.0)

    def tangent(self, reference: Tensor, perturbations: Tensor, start: float, stop: float) -> Tensor:
        return self._integrate_states(perturbations, stop - start, saturation=0.0)  # the reference is zero

    def _integrate_states(self, states: Tensor, duration: float, saturation: float) -> Tensor:
        step_count = math.ceil(duration / _TIME_STEP)
        for _ in range(step_count):
            midpoint = states + duration / step_count / 2 * self._compute_rate(states, saturation)
            states = states + duration / step_count * self._compute_rate(midpoint, saturation)
        return states

    def _compute_rate(self, states: Tensor, saturation: float) -> Tensor:
        rate = states[:, :1] * (1 - saturation * states)
        for dim, faces in zip((-2, -1), self._open_faces, strict=True):
            flux = 0.5 * faces.to(states) * (states.roll(-1, dim) - states)
            rate = rate + flux - flux.roll(1, dim)
        return rate


class PeriodicSystem(_ReactionDiffusion):
    def __init__(self) -> None:
        super().__init__(Grid([Axis.circle(12, 12.0)] * 2))
        self.symmetries = [Shift("x"), Shift("y"), Reflection(("x",)), Reflection(("y",))]


class WalledSystem(_ReactionDiffusion):
    """A non-square grid with an odd size, two fields and an obstacle."""

    def __init__(self) -> None:
        inside = torch.ones(13, 8, dtype=torch.bool)
        inside[5:7, 2:5] = False
        super().__init__(Grid([Axis.cells(13, 0.0, 13.0), Axis.cells(8, 0.0, 8.0)], ("u", "v"), inside))


class PowerEncoder(Encoder):
    """The square and the cube of each field."""

    centered = True
    spatial = True

    def __init__(self, context: Context) -> None:
        super().__init__()
        self.equivariance = context.symmetries

    def forward(self, perturbations: Tensor) -> Tensor:
        return torch.cat([perturbations**2, perturbations**3], dim=1)
