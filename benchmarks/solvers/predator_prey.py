"""A release of predators in a reserve with patchy habitat and seasons, in animals per km², kilometres and years.

Equations: the Rosenzweig-MacArthur model with no flux through the boundary,
N_t = D_N ∇²N + r(t) N (1 - N / K(x, y)) - f P and P_t = D_P ∇²P + (e f - m) P, where f = a N / (H + N).
Scheme: Lie splitting of Peaceman-Rachford ADI diffusion and an exponential midpoint step for the per-capita growth.
"""

import math

import numpy as np

import salto

SHAPE, DX = (36, 28), 1.0
X, Y = np.meshgrid(*[(np.arange(count) + 0.5) * DX for count in SHAPE], indexing="ij")
CAPACITY = 200 * (1 + 0.35 * np.sin(X / 5) * np.cos(Y / 4))
DIFFUSIVITIES = np.array([1.0, 3.0])[:, None, None]
GROWTH_RATE, SEASONALITY, ATTACK_RATE, HALF_SATURATION, EFFICIENCY, MORTALITY = 1.5, 0.6, 40.0, 120.0, 0.04, 0.6
MAX_TIME_STEP = 0.025


def build_adi_factor(count, dt):
    """Return the (fields, count, count) product of the implicit and explicit half steps along one axis."""
    identity = np.eye(count)
    gradient = np.diff(identity, axis=0) / DX
    half_step = dt / 2 * DIFFUSIVITIES * (gradient.T @ gradient)
    return np.linalg.solve(identity + half_step, identity - half_step)


def compute_per_capita_growth(state, t):
    prey, predators = state
    growth_rate = GROWTH_RATE * (1 + SEASONALITY * math.sin(2 * math.pi * t))
    attack_rate = ATTACK_RATE / (HALF_SATURATION + prey)
    prey_growth = growth_rate * (1 - prey / CAPACITY) - attack_rate * predators
    return np.stack([prey_growth, EFFICIENCY * attack_rate * prey - MORTALITY])


def advance_state(state, start, stop):
    step_count = max(1, math.ceil((stop - start) / MAX_TIME_STEP))
    dt = (stop - start) / step_count
    x_factor, y_factor = (build_adi_factor(count, dt) for count in SHAPE)
    for t in start + dt * np.arange(step_count):
        state = x_factor @ state @ y_factor  # The factors are symmetric, and the two directions commute.
        midpoint = state * np.exp(dt / 2 * compute_per_capita_growth(state, t))
        state = state * np.exp(dt * compute_per_capita_growth(midpoint, t + dt / 2))
    return state


grid = salto.Grid([salto.Axis.cells(count, 0, count * DX) for count in SHAPE], fields=["prey", "predators"])
source = salto.GaussianSource(grid, width=2.2, max_intensity=25.0, region=[(4.0, 32.0), (4.0, 24.0)], field="predators")
system = salto.BlackBox(advance_state, grid, np.stack([CAPACITY, np.zeros(SHAPE)]), source, horizon=2.0)
