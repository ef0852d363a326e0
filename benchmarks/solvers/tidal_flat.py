"""A surge that floods and drains a tidal flat, in metres and seconds.

Equations: the local inertial approximation h_t + q_x = 0, q_t + g h (h + z)_x = -g n² q |q| / h^(7/3), with a wall
at the landward end and a tidal level at the seaward end. Cells wet and dry.
Scheme: a staggered grid with forward-backward steps chosen by the CFL condition, semi-implicit Manning friction,
upwind face depths, and a limit on each cell's outflow that keeps its depth non-negative.
"""

import math

import numpy as np

import salto

CELL_COUNT, LENGTH = 100, 2000.0
DX = LENGTH / CELL_COUNT
X = (np.arange(CELL_COUNT) + 0.5) * DX
BED = -1.5 + 1e-3 * X
GRAVITY, MANNING, DRY_DEPTH, COURANT_NUMBER = 9.81, 0.035, 1e-4, 0.5
TIDAL_AMPLITUDE, TIDAL_PERIOD = 1.0, 44712.0


def advance_state(state, start, stop):
    # discharge[i] is on the seaward face of cell i. The discharge through the landward wall is zero.
    depth, discharge, t = state[0], np.append(state[1], 0.0), start
    bed = np.concatenate([BED[:1], BED])
    face_bed = np.maximum(bed[:-1], bed[1:])
    while t < stop:
        dt = min(COURANT_NUMBER * DX / math.sqrt(GRAVITY * depth.max()), stop - t)
        level = np.concatenate([[-TIDAL_AMPLITUDE * math.sin(2 * math.pi * t / TIDAL_PERIOD)], depth + BED])
        face_depth = np.maximum(np.maximum(level[:-1], level[1:]) - face_bed, DRY_DEPTH)
        friction = 1 + GRAVITY * dt * MANNING**2 * np.abs(discharge[:-1]) / face_depth ** (7 / 3)
        accelerated = discharge[:-1] - GRAVITY * face_depth * dt * np.diff(level) / DX
        discharge[:-1] = np.where(face_depth > DRY_DEPTH, accelerated / friction, 0.0)
        max_outflow = depth * DX / (2 * dt)
        discharge[1:] = np.minimum(discharge[1:], max_outflow)
        discharge[:-1] = np.maximum(discharge[:-1], -max_outflow)
        depth = np.maximum(depth - dt / DX * np.diff(discharge), 0.0)
        t += dt
    return np.stack([depth, discharge[:-1]])


grid = salto.Grid([salto.Axis.cells(CELL_COUNT, 0, LENGTH)], fields=["depth", "discharge"])
source = salto.GaussianSource(grid, width=90.0, max_intensity=0.8, region=[(500.0, 1300.0)], field="depth")
initial = np.stack([np.maximum(-BED, 0.0), np.zeros(CELL_COUNT)])
system = salto.BlackBox(advance_state, grid, initial, source, horizon=450.0)
