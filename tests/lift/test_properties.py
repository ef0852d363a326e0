"""Properties that hold for any weights and any plugin."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import salto
from salto.io.binding import bind_sensors
from salto.lift.adjoint import Adjoint, AdjointConfig


class Channel(salto.System):
    """Two reacting fields of very different size between walls, on an uneven grid, about an unsteady reference."""

    horizon = 0.5

    def __init__(self):
        self.grid = salto.Grid([salto.Axis(torch.linspace(1, 2, 14, dtype=torch.float64) ** 2)], ("heat", "fuel"))
        self.source = salto.GaussianSource(self.grid, 0.5, 1.0, min_intensity=-0.5, field="heat")

    def initial_state(self):
        x = self.grid.mesh()[0]
        return torch.stack([torch.sin(x), 1e3 * (1 + 0.2 * x)])

    def advance(self, states, start, stop):
        for _ in range(2):
            heat, fuel = states.unbind(1)
            reaction = torch.sigmoid(2 * heat) * fuel
            diffusion = nn.functional.pad(heat.diff(), (1, 1)).diff()
            states = states + (stop - start) / 2 * torch.stack([diffusion + 1e-3 * reaction, -reaction], dim=1)
        return states


class Uncentered(salto.Encoder):
    def __init__(self, context):
        super().__init__()
        size = context.reference[0].numel()
        self.layers = nn.Sequential(nn.Flatten(), nn.Linear(size, 12), nn.Softplus(), nn.Linear(12, 6))

    def forward(self, perturbations):
        return self.layers(perturbations)


SETUPS = {
    "walls": {"system": Channel(), "encoder": Uncentered, "iterations": 0},
    "unsteady": {"system": "burgers", "settings": {"n": 48, "viscosity": 0.2, "width": 0.5, "time_step": 1 / 32}},
    "steady": {"system": "kolmogorov", "settings": {"n": [12, 16], "width": 1.0, "waves": 2, "viscosity": 0.3}},
}


@pytest.fixture(scope="module", params=SETUPS)
def model(request):
    """A model whose learned tensors are all randomly perturbed."""
    setup = SETUPS[request.param] | {"channels": 1} if request.param != "walls" else SETUPS["walls"]
    model = salto.train(**setup, trajectories=16, steps=8, dtype=torch.float64, progress=False)
    generator = torch.Generator().manual_seed(0)
    for name, tensor in model.lift.state_dict().items():
        if tensor.is_floating_point() and name != "scales" and not name.endswith(("limits", "amplitude_limit")):
            tensor *= 1 + 0.3 * torch.randn(tensor.shape, generator=generator)
    return model


@pytest.fixture
def sensors(model):
    """Off the grid, at the start, on and between steps, at the horizon and past it."""
    grid, random = model.system.grid, np.random.default_rng(0)
    times = model.system.horizon * np.array([0, 0.03, 0.25, 0.61, 1, 1, 1.17, 1.5])
    positions = {name: random.uniform(a.low, a.high, 8) for name, a in zip(grid.coordinates, grid.axes, strict=True)}
    return pd.DataFrame(
        {**positions, "t": times, "field": random.choice(grid.fields, 8), "origin": "", "sensor": range(8)}
    )


@pytest.fixture
def fields(model):
    return model.system.source.release(model.probe_events)


def compute_solver_anomalies(model, sensors, fields):
    """Compute the anomalies by calling the system directly."""
    system, readings = model.system, bind_sensors(sensors, model.system)
    times, functionals = model.lift.time_grid.build_timeline(readings.sample_times), readings.build_weights().flatten(1)
    states = system.initial_state() + torch.cat([torch.zeros_like(fields[:1]), fields])
    history = {0.0: states}
    for start, stop in pairwise(times):
        history[stop] = states = system.advance(states, start, stop)
    values = torch.stack([history[t].flatten(1) @ h for t, h in zip(sensors["t"], functionals, strict=True)], dim=1)
    return values[1:] - values[0]


def test_the_state_block_is_the_classical_adjoint(model, sensors, fields):
    gradient = torch.autograd.functional.jacobian(
        lambda q: compute_solver_anomalies(model, sensors, q[None])[0], 0 * fields[0]
    )
    torch.testing.assert_close(model.adjoint(sensors).state, gradient, rtol=1e-9, atol=1e-11 * gradient.abs().max())


@pytest.mark.parametrize("config", [AdjointConfig(), AdjointConfig(max_block_size=0)])
def test_the_adjoint_predicts_what_the_rollout_does(model, sensors, fields, config):
    functionals = bind_sensors(sensors, model.system).build_weights()
    forward = (model.rollout(fields, sensors["t"]) * functionals).flatten(2).sum(2)
    adjoint, perturbation = Adjoint(model.lift, bind_sensors(sensors, model.system), config), salto.Perturbation(fields)
    torch.testing.assert_close(adjoint(perturbation), forward, rtol=1e-8, atol=1e-10)
    assert (adjoint.apply_linear(perturbation) - forward).norm() > 1e-3 * forward.norm()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_relative_error_falls_with_amplitude(model, sensors, fields, dtype, tmp_path):
    model.save(tmp_path / "model")
    components = {"system": model.system, "encoder": Uncentered} if isinstance(model.system, Channel) else {}
    adjoint = salto.load(tmp_path / "model", dtype=dtype, **components).adjoint(sensors)
    scaled = torch.cat([amplitude * fields[:1] for amplitude in (1e-1, 1e-2, 1e-3, 1e-4)])
    exact = compute_solver_anomalies(model, sensors, scaled)
    errors = (adjoint(scaled) - exact).norm(dim=1) / exact.norm(dim=1)
    assert (errors[1:-1] / errors[2:]).tolist() == pytest.approx([10, 10], rel=0.15)
    assert 4 < errors[0] / errors[1] < 25


def test_a_zero_source_gives_exactly_zero(model, sensors, fields):
    assert not model.adjoint(sensors)(0 * fields).any()
    assert not model.rollout(0 * fields, sensors["t"]).any()


def test_the_rollout_is_a_product_of_block_triangular_matrices(model, fields):
    lift, times = model.lift, model.lift.time_grid.times
    observables, size = lift.observe(fields), fields[0].numel()
    unit_observables = torch.eye(observables[0].numel(), dtype=torch.float64).view(-1, *observables.shape[1:])
    maps = nn.functional.pad(lift.compute_residuals(unit_observables).flatten(2).permute(1, 2, 0), (0, 0, 0, 0, 1, 0))
    lifted = torch.cat([fields.flatten(1), observables.flatten(1)], dim=1).T
    for step in range(lift.time_grid.step_count):
        basis = torch.eye(size, dtype=torch.float64).view(size, *fields.shape[1:])
        tangent = lift.linearization.apply_tangent(basis, times, step).flatten(1).T
        matrix = torch.eye(len(lifted), dtype=torch.float64)
        matrix[:size] = torch.cat([tangent, maps[step + 1] - tangent @ maps[step]], dim=1)
        lifted = matrix @ lifted
    torch.testing.assert_close(lifted[:size].T, model.rollout(fields, times[-1:]).flatten(1))


def test_the_adjoint_is_differentiable(model, sensors, fields):
    adjoint, amplitude = model.adjoint(sensors), torch.tensor(0.5, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda factor: adjoint(factor * fields), amplitude)
