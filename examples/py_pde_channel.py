"""From a py-pde solver, with walls and no derivatives, to a posterior: where did an algal bloom start?"""

import math

import numpy as np
import pandas as pd
import pde

import salto

cells = pde.CartesianGrid([(0, 3), (0, 2)], [30, 20])
boundaries = cells.get_boundary_conditions({"x-": {"value": 0}, "x+": {"derivative": 0}, "y": {"derivative": 0}})
laplace, gradient = (cells.make_operator(name, boundaries, backend="scipy") for name in ("laplace", "gradient"))


class Bloom(pde.PDEBase):
    def evolution_rate(self, state, t=0):
        c = state.data
        return pde.ScalarField(cells, 0.05 * laplace(c) - 0.4 * gradient(c)[0] + c * (1 - c))


def step(state, start, stop):
    dt = (stop - start) / math.ceil((stop - start) / 0.05)  # equal steps that end at `stop`
    options = {"solver": "runge-kutta", "adaptive": False, "backend": "numpy", "tracker": None}
    return Bloom().solve(pde.ScalarField(cells, state), (start, stop), dt, **options).data


grid = salto.Grid([salto.Axis.cells(30, 0, 3), salto.Axis.cells(20, 0, 2)])
source = salto.GaussianSource(grid, width=0.25, max_intensity=1.5, region=[(0.4, 2.2), (0, 2)])
bloom = salto.BlackBox(step, grid, np.zeros(grid.shape), source, horizon=1.5)


def main(trajectories=400):
    model = salto.train(bloom, trajectories=trajectories)
    stations = {"a": (1.0, 0.3), "b": (1.4, 1.7), "c": (2.0, 1.0), "d": (2.7, 0.1)}
    rows = [(name, x, y, t) for name, (x, y) in stations.items() for t in (0.5, 1.0, 1.5)]
    sensors = pd.DataFrame(rows, columns=["sensor", "x", "y", "t"])
    readings = model.predict(sensors, pd.DataFrame({"x": [1.1], "y": [0.8], "intensity": [1.2]}), method="solver")
    readings["anomaly"] += np.random.default_rng(0).normal(0, 0.002, len(readings))
    return salto.sample(model, readings.drop(columns="value"), noise=0.002)


if __name__ == "__main__":
    print(main().sources)
