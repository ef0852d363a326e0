"""Charge carriers that a laser pulse excites in a semiconductor nanowire, in SI units.

Equation: n_t = D n_xx + G - A n - B n² - C n³, with ambipolar diffusion, constant generation, and trap-assisted,
radiative and Auger recombination. No carriers cross the ends. Densities are near 1e24 m⁻³ and times near 1e-9 s.
Scheme: Strang splitting, with exact diffusion in a cosine basis and the classical Runge-Kutta method for recombination.
"""

import math

import numpy as np
from scipy.fft import dct, idct

import salto

CELL_COUNT, LENGTH = 96, 12e-6
WAVENUMBERS = np.pi * np.arange(CELL_COUNT) / LENGTH
DIFFUSIVITY, TRAP_RATE, RADIATIVE_COEFFICIENT, AUGER_COEFFICIENT = 6e-4, 2e8, 4e-16, 7e-42
STEADY_DENSITY, MAX_TIME_STEP = 1e23, 2e-11


def compute_recombination(n):
    return n * (TRAP_RATE + n * (RADIATIVE_COEFFICIENT + n * AUGER_COEFFICIENT))


def compute_rate(n):
    return compute_recombination(STEADY_DENSITY) - compute_recombination(n)


def apply_diffusion(n, dt):
    return idct(dct(n) * np.exp(-DIFFUSIVITY * WAVENUMBERS**2 * dt))


def advance_state(n, start, stop):
    step_count = math.ceil((stop - start) / MAX_TIME_STEP)
    for _ in range(step_count):
        dt = (stop - start) / step_count
        n = apply_diffusion(n, dt / 2)
        k1 = compute_rate(n)
        k2 = compute_rate(n + dt / 2 * k1)
        k3 = compute_rate(n + dt / 2 * k2)
        k4 = compute_rate(n + dt * k3)
        n = apply_diffusion(n + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4), dt / 2)
    return n


grid = salto.Grid([salto.Axis.cells(CELL_COUNT, 0, LENGTH)], fields=["density"])
source = salto.GaussianSource(grid, width=4e-7, max_intensity=8e24, region=[(1e-6, 11e-6)])
system = salto.BlackBox(advance_state, grid, np.full(CELL_COUNT, STEADY_DENSITY), source, horizon=1.5e-9)
