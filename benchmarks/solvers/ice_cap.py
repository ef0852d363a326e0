"""A thickness anomaly on an ice cap that spreads over a flat bed, in metres and years.

Equation: the shallow ice approximation H_t = ∇ · (Γ H⁵ |∇H|² ∇H), with Glen's exponent 3 and no mass balance. The
diffusivity vanishes at the margin and at the summit. The reference is Halfar's similarity solution.
Scheme: Mahaffy's staggered finite differences, with explicit steps chosen from the largest diffusivity.
"""

import numpy as np

import salto

SHAPE, DX = (34, 30), 1000.0
X, Y = np.meshgrid(*[(np.arange(count) + 0.5 - count / 2) * DX for count in SHAPE], indexing="ij")
GAMMA = 2 * 1e-16 * (910 * 9.81) ** 3 / 5
DOME_HEIGHT, DOME_RADIUS, MAX_TIME_STEP = 300.0, 12e3, 1.0


def compute_diffusivity(thickness):
    """Return the diffusivity on the faces that are normal to the first axis, without the boundary columns."""
    face_thickness = (thickness[1:] + thickness[:-1]) / 2
    normal_slope = np.diff(thickness[:, 1:-1], axis=0) / DX
    tangential_slope = (face_thickness[:, 2:] - face_thickness[:, :-2]) / (2 * DX)
    return GAMMA * face_thickness[:, 1:-1] ** 5 * (normal_slope**2 + tangential_slope**2)


def advance_state(thickness, start, stop):
    padded, t = np.pad(thickness, 1), start  # The ghost cells stay free of ice.
    while t < stop:
        x_diffusivity, y_diffusivity = compute_diffusivity(padded), compute_diffusivity(padded.T).T
        max_diffusivity = max(x_diffusivity.max(), y_diffusivity.max())
        dt = min(0.1 * DX**2 / (max_diffusivity + 1e-12), MAX_TIME_STEP, stop - t)
        x_flux = x_diffusivity * np.diff(padded[:, 1:-1], axis=0)
        y_flux = y_diffusivity * np.diff(padded[1:-1], axis=1)
        padded[1:-1, 1:-1] += dt / DX**2 * (np.diff(x_flux, axis=0) + np.diff(y_flux, axis=1))
        t += dt
    return padded[1:-1, 1:-1].copy()


initial = DOME_HEIGHT * np.maximum(1 - (np.hypot(X, Y) / DOME_RADIUS) ** (4 / 3), 0) ** (3 / 7)
grid = salto.Grid([salto.Axis.cells(count, -count * DX / 2, count * DX / 2) for count in SHAPE], fields=["thickness"])
source = salto.GaussianSource(grid, width=2000.0, max_intensity=180.0, region=[(-6e3, 6e3), (-6e3, 6e3)])
system = salto.BlackBox(advance_state, grid, initial, source, horizon=15.0)
