import pandas as pd
import pytest
import torch
from salto_burgers.system import Burgers

import salto
from salto.forward.lifted import LinearMap
from salto.forward.methods import build_solver_map
from salto.forward.quadratic import QuadraticMap
from salto.observation.layouts import build_scattered_sensors

POINT_COUNT = 32


def build_coarse_system(system=Burgers):
    return system(n=POINT_COUNT, width=0.5, viscosity=0.3, waves=1, time_step=1 / 8)


def train_quickly(system):
    return salto.train(system, encoder="mlp", channels=16, trajectories=16, steps=8, iterations=0, progress=False)


@pytest.fixture(scope="module")
def model():
    return train_quickly(build_coarse_system())


@pytest.fixture(scope="module")
def sensors(model):
    return build_scattered_sensors(model.system.grid, 5, [0.45, 1.0], seed=0)


@pytest.fixture(scope="module")
def station_table():
    rows = [(f"s{x}", x + 0.3, t) for x in range(6) for t in (0.5, 1.0)]
    return pd.DataFrame(rows, columns=["sensor", "x", "t"])


def build_pair(amplitude):
    return torch.tensor([[[1.0, amplitude], [1.7, 0.6 * amplitude]]], dtype=torch.float64)


def compute_error(forward, other, events):
    return float((forward(events) - other(events)).norm() / other(events).norm())


def test_error_falls_as_amplitude_squared_at_full_rank(model, sensors):
    quadratic, solver = QuadraticMap(model, sensors, rank=POINT_COUNT), build_solver_map(model, sensors)
    errors = [compute_error(quadratic, solver, build_pair(amplitude)) for amplitude in (1e-1, 1e-2, 1e-3)]
    assert errors[0] / errors[1] == pytest.approx(100, rel=0.2)
    assert errors[1] / errors[2] == pytest.approx(100, rel=0.05)


def test_converges_with_rank(model, sensors):
    full = QuadraticMap(model, sensors, rank=POINT_COUNT)
    errors = [compute_error(QuadraticMap(model, sensors, rank), full, build_pair(1.0)) for rank in (3, 8, 16, 24)]
    assert errors == sorted(errors, reverse=True)
    assert errors[-1] < 1e-4 < 1e-2 < errors[0]


def test_repeated_eigenvalues_in_two_dimensions(small_model):
    sensors = build_scattered_sensors(small_model.system.grid, 3, [1.5], seed=0)
    events = torch.cat([sensors.positions + 0.3, torch.full((3, 1), 0.01)], dim=1)[:, None]
    solver = build_solver_map(small_model, sensors)
    assert compute_error(QuadraticMap(small_model, sensors), solver, events) < 0.05 * compute_error(
        LinearMap(small_model, sensors), solver, events
    )


def test_predict_estimates_its_own_error(small_model, sensor_table):
    sources = pd.DataFrame({"x": [1.2], "y": [1.0], "intensity": [0.3]})
    quadratic, exact = (small_model.predict(sensor_table[:3], sources, method) for method in ("quadratic", "solver"))
    errors = (quadratic["anomaly"] - exact["anomaly"]).abs()
    assert list(quadratic["model_error"]) == pytest.approx(list(errors), rel=0.2)


@pytest.mark.parametrize("infer", [salto.invert, salto.sample])
def test_finds_a_weak_source(model, station_table, simulate_readings, infer):
    readings = simulate_readings(model, station_table, {"a": [(2.0, 0.1)]}, sigma=1e-4)
    (source,) = infer(model, readings, method="quadratic", progress=False).sources.itertuples()
    assert (source.x, source.intensity) == pytest.approx((2.0, 0.1), rel=0.01)


class HiddenCurvature(Burgers):
    """Correct first derivatives, with no second."""

    def nonlinear(self, spectrum, symbols):
        values = self.to_grid(spectrum)
        return symbols["flux"] * self.to_spectrum((2 * values - values.detach()) * values.detach())


class Detached(Burgers):
    def advance(self, states, start, stop):
        return super().advance(states.detach(), start, stop)


def build_black_box():
    inner = build_coarse_system()

    def step(state, start, stop):
        return inner.advance(torch.as_tensor(state)[None], start, stop)[0].numpy()

    return salto.BlackBox(step, inner.grid, inner.initial_state(), inner.source, inner.horizon)


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda: build_coarse_system(HiddenCurvature), "disagrees"),
        (lambda: build_coarse_system(Detached), "torch failed"),
        (build_black_box, "black box"),
    ],
)
def test_refuses_a_solver_with_no_second_derivative(build, reason, sensors):
    with pytest.raises(salto.SaltoError, match=f"differentiate twice.*{reason}"):
        QuadraticMap(train_quickly(build()), sensors)
