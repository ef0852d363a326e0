import math
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import torch

import salto
from salto.api.request import InferenceRequest
from salto.forward.methods import METHODS
from salto.inference.inversion import prepare_inversion
from salto.io.cases import build_case_batches


@pytest.fixture(scope="session")
def sensor_table():
    """Nine sensors in the domain of `small_model`, each with three readings."""
    positions = np.random.default_rng(3).uniform(-0.5, 0.5, (9, 2)) + [(x, y) for x in (1, 3, 5) for y in (1, 3, 5)]
    rows = [(f"s{index}", *position, t) for index, position in enumerate(positions) for t in (0.4, 0.93, 1.5)]
    return pd.DataFrame(rows, columns=["sensor", "x", "y", "t"])


@pytest.fixture(scope="session")
def simulate_readings():
    """A function that returns the solver's readings, with noise, for events given as {case: [source, ...]}."""

    def simulate_table(model, sensors, events, sigma=0.004, seed=0):
        rows = [(case, *source) for case, sources in events.items() for source in sources]
        table = model.predict(sensors, pd.DataFrame(rows, columns=["case", *model.system.source.names]), "solver")
        noise = sigma * np.random.default_rng(seed).standard_normal(len(table))
        return table.assign(value=table["value"] + noise, sigma=sigma).drop(columns=["anomaly", "model_error"])

    return simulate_table


@pytest.fixture(scope="session")
def build_inversion():
    """Build the internal state of `invert` for readings that share their sensors."""

    def build(model, readings, count, *, offsets=False):
        request = InferenceRequest(count=count)
        (batch,) = build_case_batches(request.read_table(readings, model.system), model, None, None, offsets=offsets)
        space = request.build_space(model.system, model.device)
        return prepare_inversion(model, batch.observations, space, METHODS["lifted"], 64, 0, salto.InferenceConfig())

    return build


class Channel(salto.BlackBox):
    """Upwind advection, diffusion and logistic growth between walls, in NumPy. It records its calls and inputs."""

    def __init__(self, rate=1.0, *, clip=False, limiter=False, rate_after_horizon=None, all_times=False, solver=True):
        self.rate, self.clip, self.limiter, self.rate_after_horizon = rate, clip, limiter, rate_after_horizon
        self.calls, self.inputs = [], []
        grid = salto.Grid([salto.Axis.cells(36, 0, 6)])
        step = (self.solve_times if all_times else self.solve_interval) if solver else None
        super().__init__(step, grid, np.zeros(36), salto.GaussianSource(grid, 0.4, 1.0), 1.0, all_times=all_times)

    def solve_interval(self, state, start, stop):
        return self.solve_times(state, [start, stop])[1]

    def solve_times(self, state, times):
        self.calls.append(times[-1] - times[0])
        self.inputs.append(state.min())
        states = [state]
        for start, stop in pairwise(times):
            step_count = math.ceil((stop - start) * 8 - 1e-9)
            rate = self.rate if start < 1 or self.rate_after_horizon is None else self.rate_after_horizon
            for _ in range(step_count):
                half = state + (stop - start) / step_count / 2 * self.compute_rate(state, rate)
                state = state + (stop - start) / step_count * self.compute_rate(half, rate)
                state = np.maximum(state, 0) if self.clip else state
            states.append(state)
        return np.array(states)

    def compute_rate(self, u, rate):
        jumps = np.diff(u, prepend=0, append=u[-1])
        slopes = np.median([jumps[1:], jumps[:-1], 0 * u], axis=0) if self.limiter else 0  # minmod
        return 0.3 * np.diff(jumps) - 2 * np.diff(u + slopes / 2, prepend=0) + rate * u * (1 - u)


@pytest.fixture(scope="session")
def build_channel():
    return Channel


@pytest.fixture(scope="session")
def measure_channel_error():
    """A function of a model, a channel with a solver and a time, that gives the error for strong single sources."""

    def measure(model, system, time=1.0):
        sources = torch.tensor([[x, 0.5 + x / 12] for x in np.linspace(0.3, 5.2, 9)])
        fields = system.source.field(sources)
        expected = np.array([system.solve_times(field[0].numpy(), np.linspace(0, time, 25))[-1] for field in fields])
        errors = model.rollout(fields, [time])[:, 0, 0].numpy() - expected
        return np.median(np.linalg.norm(errors, axis=1) / np.linalg.norm(expected, axis=1))

    return measure
