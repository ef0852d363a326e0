"""A recharge mound in a thin unconfined aquifer between two canals, in metres and seconds.

Equation: the Boussinesq equation S h_t = (K(x) h h_x)_x + R, with a fixed head h at both ends.
Scheme: cell-centred finite volumes and backward Euler, with Picard iteration on the transmissivity K h.
"""

import math

import numpy as np
from scipy.linalg import solve_banded

import salto

CELL_COUNT, LENGTH = 80, 400.0
DX = LENGTH / CELL_COUNT
FACES = np.linspace(0, LENGTH, CELL_COUNT + 1)
CONDUCTIVITY = 2e-4 * np.exp(0.6 * np.sin(2 * np.pi * FACES / 260))
SPECIFIC_YIELD, RECHARGE, LEFT_HEAD, RIGHT_HEAD = 0.2, 3e-11, 0.12, 0.08
MAX_TIME_STEP, PICARD_TOLERANCE, MAX_ITERATIONS = 28800.0, 1e-9, 50
FACE_DISTANCES = np.r_[DX / 2, np.full(CELL_COUNT - 1, DX), DX / 2]


def solve_time_step(previous_head, dt):
    head = previous_head
    for _ in range(MAX_ITERATIONS):
        padded = np.concatenate([[LEFT_HEAD], head, [RIGHT_HEAD]])
        conductance = CONDUCTIVITY * (padded[1:] + padded[:-1]) / (2 * FACE_DISTANCES * DX)
        diagonal = SPECIFIC_YIELD / dt + conductance[1:] + conductance[:-1]
        right_side = SPECIFIC_YIELD / dt * previous_head + RECHARGE
        right_side[0] += conductance[0] * LEFT_HEAD
        right_side[-1] += conductance[-1] * RIGHT_HEAD
        updated = solve_banded((1, 1), np.array([-conductance[:-1], diagonal, -conductance[1:]]), right_side)
        if np.abs(updated - head).max() < PICARD_TOLERANCE:
            return updated
        head = updated
    raise RuntimeError(f"Picard iteration did not converge in {MAX_ITERATIONS} iterations with dt={dt} s.")


def advance_state(head, start, stop):
    step_count = math.ceil((stop - start) / MAX_TIME_STEP)
    for _ in range(step_count):
        head = solve_time_step(head, (stop - start) / step_count)
    return head


steady_head = solve_time_step(np.full(CELL_COUNT, LEFT_HEAD), math.inf)
grid = salto.Grid([salto.Axis.cells(CELL_COUNT, 0, LENGTH)], fields=["head"])
source = salto.GaussianSource(grid, width=12.0, max_intensity=6.0, region=[(100.0, 300.0)])
system = salto.BlackBox(advance_state, grid, steady_head, source, horizon=20 * 86400.0)
