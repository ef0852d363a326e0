"""A source family with one more parameter: infer the width of a release as well as its position and intensity."""

import math

import numpy as np
import pandas as pd
import torch

import salto


class VariableWidthSource(salto.SourceFamily):
    def __init__(self, axis: salto.Axis) -> None:
        self.axis = axis
        self.parameters = (
            salto.Parameter("x", (axis.low, axis.high), periodic=True),
            salto.Parameter("spread", (0.3, 0.7)),
            salto.Parameter("intensity", (0.0, 1.5)),
        )
        self.width = 0.3  # the shortest length over which any source of the family varies

    def field(self, sources: torch.Tensor) -> torch.Tensor:
        x, spread, intensity = sources.unbind(1)
        distances = self.axis.offsets(x)  # (batch, points), to the nearest periodic image
        profiles = intensity[:, None] * torch.exp(-0.5 * (distances / spread[:, None]) ** 2)
        return profiles[:, None]  # (batch, fields, points)


def step(state: np.ndarray, start: float, stop: float) -> np.ndarray:
    """Advance diffusion and logistic growth on a periodic line, whose points are 0.125 apart."""
    step_count = math.ceil((stop - start) / 0.002)
    for _ in range(step_count):
        laplacian = (np.roll(state, 1) - 2 * state + np.roll(state, -1)) / 0.125**2
        state = state + (stop - start) / step_count * (0.1 * laplacian + state * (1 - state))
    return state


axis = salto.Axis.circle(48, 6.0)
system = salto.BlackBox(step, salto.Grid([axis]), np.zeros(48), VariableWidthSource(axis), horizon=1.0)


def main(trajectories: int = 400) -> salto.Posterior:
    model = salto.train(system, trajectories=trajectories)
    sensors = pd.DataFrame([{"sensor": f"s{x}", "x": x, "t": t} for x in range(6) for t in (0.25, 0.5, 1.0)])
    true_source = pd.DataFrame({"x": [2.4], "spread": [0.55], "intensity": [1.1]})
    readings = model.predict(sensors, true_source, method="solver").drop(columns="anomaly")
    readings["value"] += np.random.default_rng(0).normal(0, 0.002, len(readings))
    return salto.sample(model, readings, noise=0.002)


if __name__ == "__main__":
    print(main().sources.T)
