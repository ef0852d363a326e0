"""A pesticide pulse in a clean soil column, in milligrams per litre, centimetres and hours.

Equation: m_t + v c_x = D c_xx - k c, where m = c + K c^0.7 is the total concentration under Freundlich sorption.
The state is m, which a soil sample measures. The isotherm is undefined for m < 0, where the solver returns NaN.
Scheme: finite volumes with the exponentially fitted Scharfetter-Gummel flux and forward Euler. Newton's method
inverts the isotherm for s = c^0.7, in which it is convex.
"""

import math

import numpy as np

import salto

CELL_COUNT, LENGTH = 80, 40.0
DX = LENGTH / CELL_COUNT
VELOCITY, DISPERSION, DECAY_RATE = 1.2, 0.4, 0.01
SORPTION_COEFFICIENT, SORPTION_EXPONENT = 3.0, 0.7
MAX_TIME_STEP, NEWTON_ITERATIONS = 0.18, 5


def compute_dissolved_concentration(total):
    power = 1 / SORPTION_EXPONENT
    s = np.minimum(total / SORPTION_COEFFICIENT, total**SORPTION_EXPONENT)
    for _ in range(NEWTON_ITERATIONS):
        ratio = s ** (power - 1)
        s = s - (s * (ratio + SORPTION_COEFFICIENT) - total) / (power * ratio + SORPTION_COEFFICIENT)
    return s**power


def advance_state(total, start, stop):
    step_count = math.ceil((stop - start) / MAX_TIME_STEP)
    backward_velocity = VELOCITY / math.expm1(VELOCITY * DX / DISPERSION)
    for _ in range(step_count):
        c = compute_dissolved_concentration(total)
        interior_flux = (VELOCITY + backward_velocity) * c[:-1] - backward_velocity * c[1:]
        flux = np.concatenate([[0.0], interior_flux, VELOCITY * c[-1:]])
        total = total - (stop - start) / step_count * (np.diff(flux) / DX + DECAY_RATE * c)
    return total


grid = salto.Grid([salto.Axis.cells(CELL_COUNT, 0, LENGTH)], fields=["total"])
source = salto.GaussianSource(grid, width=1.5, max_intensity=40.0, region=[(4.0, 18.0)])
system = salto.BlackBox(advance_state, grid, np.zeros(CELL_COUNT), source, horizon=24.0)
