"""A puff of nitric oxide that titrates ozone at night in a veering wind, in parts per billion, metres and seconds.

Equations: c_t + u(t) · ∇c = K ∇²c - k [NO] [O3] for both species, with background air at the inflow boundaries.
Scheme: dimensional splitting in alternating order, the Lax-Wendroff flux with the van Leer limiter, explicit
diffusion, and the exact solution of the bimolecular reaction.
"""

import math

import numpy as np
from scipy.special import exprel

import salto

SHAPE, DX = (40, 30), 100.0
DIFFUSIVITY, RATE_CONSTANT, MAX_TIME_STEP = 25.0, 4.4e-4, 15.0
BACKGROUND = np.array([35.0, 0.0])[:, None, None]


def compute_wind(t):
    speed, direction = 2.5 + 0.7 * math.sin(t / 130), 0.6 - t / 500
    return speed * math.cos(direction), speed * math.sin(direction)


def apply_transport(state, velocity, dt, axis):
    orientation = 1 if velocity >= 0 else -1
    c = state.swapaxes(1, axis)[:, ::orientation]
    inflow = np.broadcast_to(BACKGROUND, (2, 2, c.shape[2]))
    padded = np.concatenate([inflow, c, c[:, -1:]], axis=1)
    differences = np.diff(padded, axis=1)
    upwind, downwind = differences[:, :-1], differences[:, 1:]
    product = upwind * downwind
    slope = np.divide(2 * product, upwind + downwind, out=np.zeros_like(product), where=product > 0)
    courant = abs(velocity) * dt / DX
    flux = courant * (padded[:, 1:-1] + (1 - courant) / 2 * slope) - DIFFUSIVITY * dt / DX**2 * downwind
    return (c - np.diff(flux, axis=1))[:, ::orientation].swapaxes(1, axis)


def apply_reaction(state, dt):
    ozone, nitric_oxide = state
    excess = ozone - nitric_oxide
    exposure = RATE_CONSTANT * dt * exprel(RATE_CONSTANT * dt * excess)
    remaining = nitric_oxide / (1 + ozone * exposure)
    return np.stack([remaining + excess, remaining])


def advance_state(state, start, stop):
    step_count = math.ceil((stop - start) / MAX_TIME_STEP)
    for index in range(step_count):
        dt = (stop - start) / step_count
        wind = compute_wind(start + (index + 0.5) * dt)
        for axis in (2, 1) if index % 2 else (1, 2):
            state = apply_transport(state, wind[axis - 1], dt, axis)
        state = apply_reaction(state, dt)
    return state


grid = salto.Grid([salto.Axis.cells(count, 0, count * DX) for count in SHAPE], fields=["ozone", "nitric_oxide"])
region = [(500.0, 2000.0), (700.0, 2300.0)]
source = salto.GaussianSource(grid, width=220.0, max_intensity=120.0, region=region, field="nitric_oxide")
system = salto.BlackBox(advance_state, grid, BACKGROUND * np.ones(SHAPE), source, horizon=600.0)
