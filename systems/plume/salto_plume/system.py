"""A pollutant that leaks into a channel and reacts with an oxidant."""

import math
from collections.abc import Callable, Sequence, Sized

import torch
from torch import Tensor

from salto import Axis, GaussianSource, Grid, SaltoError, System
from salto_plume.channel import ChannelTransport

_COURANT_NUMBER = 2.0  # time step times the largest rate; the classical Runge-Kutta method allows 2.78
_MAX_CELL_PECLET = 4.0
_MAX_AXIS_CELL_COUNT, _MAX_CELL_COUNT = 2**12, 2**18
_MAX_STEP_COUNT = 10**6  # in one horizon


class Plume(System):
    """Advection, diffusion and reaction of a pollutant `c` and an oxidant `b` in a channel with a circular pier.

    The equations are `c_t + u·∇c = diffusivity ∇²c - rate c b + leak` and `b_t + u·∇b = diffusivity ∇²b - rate c b`,
    where `u` is the potential flow. The initial state and the inflow have `c = 0` and `b = 1`. The leak is a third
    field that is constant in time, so a source is a continuous release from time zero. The pollutant of a weak leak
    is consumed nearby. A strong leak depletes the oxidant and travels far, which the linearized equations miss.

    Args:
        n: The number of finite volumes along and across the channel. A lower diffusivity needs more.
        length: The channel's length and breadth.
        pier: The pier's x, y and radius.
        speed: The inflow speed.
        diffusivity: The diffusion coefficient of both species.
        rate: The rate constant of the reaction.
        horizon: The final time of the training simulations.
        width: The standard deviation of the Gaussian leak.
        max_intensity: The largest typical release rate. Training covers 1.1 times this, and inference 1.5 times.
        min_intensity: Zero, or a negative rate to allow sinks.
        region: The interval `[low, high]` of the leak's centre along each axis. The default is from 10% to 65% of
            the channel's length, across its whole breadth.
    """

    def __init__(
        self,
        n: Sequence[int] = (60, 20),
        length: Sequence[float] = (6.0, 2.0),
        pier: Sequence[float] = (2.5, 0.9, 0.35),
        speed: float = 1.0,
        diffusivity: float = 0.06,
        rate: float = 2.0,
        horizon: float = 2.0,
        width: float = 0.25,
        max_intensity: float = 6.0,
        min_intensity: float = 0.0,
        region: list[tuple[float, float]] | None = None,
    ) -> None:
        sizes = [len(setting) if isinstance(setting, Sized) else 1 for setting in (n, length, pier)]
        if sizes != [2, 2, 3] or min(*n, *length, speed, diffusivity) <= 0 or rate < 0:
            raise SaltoError(
                "The plume needs the settings n=[nx,ny], length=[x,y] and pier=[x,y,radius]. The settings n, length, "
                "speed and diffusivity must be positive, and rate must be zero or positive."
            )
        if max(n) > _MAX_AXIS_CELL_COUNT or math.prod(n) > _MAX_CELL_COUNT:
            raise SaltoError(
                f"n={list(n)} exceeds the limit of {_MAX_AXIS_CELL_COUNT:,} cells on an axis and {_MAX_CELL_COUNT:,} "
                "in all. Use a coarser grid."
            )
        axes = [Axis.cells(count, 0.0, span) for count, span in zip(n, length, strict=True)]
        x, y = Grid(axes).mesh()
        inside = torch.hypot(x - pier[0], y - pier[1]) >= pier[2]
        if not (inside.any(1).all() and inside[[0, -1]].all()):
            raise SaltoError(f"The pier {list(pier)} blocks the channel or touches one of its ends. Move or shrink it.")
        self.grid = Grid(axes, ("pollutant", "oxidant", "leak"), inside)
        self.transport = ChannelTransport(self.grid, speed, diffusivity)
        if self.transport.cell_peclet > _MAX_CELL_PECLET:
            raise SaltoError(
                f"The cell Péclet number is {self.transport.cell_peclet:.1f}, above the limit of {_MAX_CELL_PECLET:g}. "
                "Increase the setting n or diffusivity."
            )
        region = region or [(0.1 * length[0], 0.65 * length[0]), (0.0, length[1])]
        self.source = GaussianSource(
            self.grid, width, max_intensity, min_intensity=min_intensity, region=region, field="leak"
        )
        self.rate = rate
        self.horizon = horizon
        # The reaction rate is largest in a strong plume, where advection bounds the pollutant's concentration.
        max_reaction_rate = rate * (1 + 2 * self.source.strongest * width / speed)
        self.time_step = _COURANT_NUMBER / (2 * self.transport.max_rate + max_reaction_rate)
        if horizon > _MAX_STEP_COUNT * self.time_step:
            raise SaltoError(
                f"horizon={horizon:g} at the stable time step, {self.time_step:.2g}, exceeds the limit of "
                f"{_MAX_STEP_COUNT:,} steps in one run. Reduce horizon, n, diffusivity, speed or rate."
            )

    def initial_state(self) -> Tensor:
        state = torch.zeros(self.grid.state_shape, dtype=torch.float64)
        state[1] = self.grid.inside
        return state

    def advance(self, states: Tensor, start: float, stop: float) -> Tensor:
        clean_water = self.initial_state().to(states)
        return clean_water + self._integrate(states - clean_water, stop - start, lambda q: q[:, :1] * (1 + q[:, 1:]))

    def tangent(self, reference: Tensor, perturbations: Tensor, start: float, stop: float) -> Tensor:
        if not torch.equal(reference, self.initial_state().to(reference)):
            return super().tangent(reference, perturbations, start, stop)
        return self._integrate(perturbations, stop - start, lambda q: q[:, :1])

    def _integrate(
        self, perturbations: Tensor, duration: float, compute_reaction: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """Advance `perturbations` of the initial state by `duration`, with the classical Runge-Kutta method."""
        species, leak = perturbations[:, :2], perturbations[:, 2:]
        forcing = torch.cat([leak, torch.zeros_like(leak)], dim=1)
        step_count = max(1, math.ceil(duration / self.time_step))
        step = duration / step_count

        def compute_rates(values: Tensor) -> Tensor:
            return self.transport(values).add_(forcing).sub_(compute_reaction(values), alpha=self.rate)

        for _ in range(step_count):
            first = compute_rates(species)
            second = compute_rates(species.add(first, alpha=step / 2))
            third = compute_rates(species.add(second, alpha=step / 2))
            last = compute_rates(species.add(third, alpha=step))
            species = species.add((first + last).add_(second + third, alpha=2), alpha=step / 6)
        return torch.cat([species, leak], dim=1)
