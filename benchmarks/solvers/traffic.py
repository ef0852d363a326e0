"""A platoon of vehicles on a motorway with a temporary speed limit, in kilometres and hours.

Equation: the Lighthill-Whitham-Richards model ρ_t + (v(x, t) ρ (1 - ρ / ρ_jam))_x = 0, with a constant upstream
density and free outflow.
Scheme: first-order finite volumes with the Godunov flux in its demand and supply form (cell transmission model).
"""

import math

import numpy as np

import salto

CELL_COUNT, LENGTH = 150, 15.0
DX = LENGTH / CELL_COUNT
FACES = np.linspace(0, LENGTH, CELL_COUNT + 1)
FREE_SPEED, JAM_DENSITY, UPSTREAM_DENSITY, SPEED_REDUCTION = 100.0, 160.0, 22.0, 0.25
SPEED_LIMIT_ZONE = np.exp(-(((FACES - 9.0) / 1.5) ** 2))


def compute_flow(density, speed):
    return speed * density * (1 - density / JAM_DENSITY)


def advance_state(density, start, stop):
    step_count = math.ceil((stop - start) * FREE_SPEED / (0.9 * DX))
    times = np.linspace(start, stop, step_count + 1)
    for t, dt in zip(times[:-1], np.diff(times), strict=True):
        speed = FREE_SPEED * (1 - SPEED_REDUCTION * SPEED_LIMIT_ZONE * math.sin(math.pi * (t + dt / 2) / 0.16) ** 2)
        padded = np.concatenate([[UPSTREAM_DENSITY], density, [0.0]])
        demand = compute_flow(np.minimum(padded[:-1], JAM_DENSITY / 2), speed)
        supply = compute_flow(np.maximum(padded[1:], JAM_DENSITY / 2), speed)
        density = density - dt / DX * np.diff(np.minimum(demand, supply))
    return density


grid = salto.Grid([salto.Axis.cells(CELL_COUNT, 0, LENGTH)], fields=["density"])
source = salto.GaussianSource(grid, width=0.4, max_intensity=45.0, region=[(1.5, 7.0)])
system = salto.BlackBox(advance_state, grid, np.full(CELL_COUNT, UPSTREAM_DENSITY), source, horizon=0.08)
