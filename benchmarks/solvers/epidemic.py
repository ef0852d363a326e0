"""An outbreak along a valley with three towns, in people per kilometre, kilometres and days.

Equations: an SEIR model with non-local contacts, I_t = σ E - γ I, E_t = λ S - σ E, S_t = -λ S, R_t = γ I. The force
of infection is λ = β(t) (k * I) / (k * N), where k is an exponential kernel, N is the population density, and the
contact rate β falls after an intervention.
Scheme: midpoint quadrature of the convolution, and the adaptive Dormand-Prince method of `solve_ivp`.
"""

import math

import numpy as np
from scipy.integrate import solve_ivp

import salto

CELL_COUNT, LENGTH = 64, 160.0
X = (np.arange(CELL_COUNT) + 0.5) * LENGTH / CELL_COUNT
TOWNS = ((35.0, 2500.0), (85.0, 4000.0), (130.0, 1500.0))  # position and peak density
POPULATION = 2000.0 + sum(peak * np.exp(-(((X - position) / 12) ** 2)) for position, peak in TOWNS)
KERNEL = np.exp(-np.abs(X[:, None] - X) / 5.0)
CONTACT_MATRIX = KERNEL / (KERNEL @ POPULATION)[:, None]
CONTACT_RATE, CONTACT_REDUCTION, INCUBATION_RATE, RECOVERY_RATE = 0.6, 0.4, 1 / 3, 1 / 5


def compute_rate(t, values):
    infectious, exposed, susceptible, _ = values.reshape(4, -1)
    contact_rate = CONTACT_RATE * (1 - CONTACT_REDUCTION * (1 + math.tanh((t - 20) / 3)) / 2)
    infections = contact_rate * (CONTACT_MATRIX @ infectious) * susceptible
    onsets, recoveries = INCUBATION_RATE * exposed, RECOVERY_RATE * infectious
    return np.concatenate([onsets - recoveries, infections - onsets, -infections, recoveries])


def advance_state(state, start, stop):
    solution = solve_ivp(compute_rate, (start, stop), state.ravel(), rtol=1e-7, atol=1e-7)
    if not solution.success:
        raise RuntimeError(f"Integration failed on t=[{start}, {stop}]: {solution.message}")
    return solution.y[:, -1].reshape(state.shape)


grid = salto.Grid([salto.Axis.cells(CELL_COUNT, 0, LENGTH)], fields=["infectious", "exposed", "susceptible", "removed"])
source = salto.GaussianSource(grid, width=6.0, max_intensity=400.0, region=[(15.0, 145.0)], field="exposed")
initial = np.outer([0.0, 0.0, 1.0, 0.0], POPULATION)
system = salto.BlackBox(advance_state, grid, initial, source, horizon=30.0)
