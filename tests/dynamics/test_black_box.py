"""Black boxes, against the closed-form solution of logistic growth on a moving ring."""

import re

import numpy as np
import pandas as pd
import pytest
import torch

import salto
from salto import Axis, BlackBox, GaussianSource, Grid, SaltoError
from salto.conformance.problems import PowerEncoder
from salto.dynamics.derivatives import create_linearization
from salto.dynamics.integrator import Integrator

POINT_COUNT, CPU = 64, torch.device("cpu")
POINTS = np.arange(POINT_COUNT) / POINT_COUNT


def translate_field(values, distance):
    return np.fft.irfft(
        np.fft.rfft(values) * np.exp(-2j * np.pi * np.arange(POINT_COUNT // 2 + 1) * distance), POINT_COUNT
    )


def solve_exactly(u, time):
    return translate_field(u / (u + (1 - u) * np.exp(-time)), 0.3 * time)


def solve_tangent_exactly(background, q, time):
    return translate_field(q, 0.3 * time) * np.exp(-time) / (background + (1 - background) * np.exp(-time)) ** 2


class Ring(BlackBox):
    """The state is `offset + size * u`. From a background of 0.1 the tangent is unsteady, and from zero steady."""

    def __init__(self, size=1.0, offset=0.0, background=0.1, dtype="float64"):
        def advance_state(state, start, stop):
            self.elapsed += stop - start
            state[:] = offset + size * solve_exactly((state - offset) / size, stop - start)  # in place, as solvers do
            return state.astype(dtype)

        grid, self.elapsed = Grid([Axis.circle(POINT_COUNT, 1.0)]), 0.0
        source = GaussianSource(grid, 0.05, 0.5 * size, region=[(0.1, 0.5)])
        super().__init__(advance_state, grid, np.full(POINT_COUNT, offset + size * background), source, horizon=1.0)


def build_gaussian(center):
    return np.exp(-0.5 * (((POINTS - center + 0.5) % 1 - 0.5) / 0.05) ** 2)


def compute_error(values, expected):
    return np.linalg.norm(np.asarray(values) - expected) / np.linalg.norm(expected)


def train_model(system, **options):
    return salto.train(
        system, **{"encoder": PowerEncoder, "trajectories": 40, "steps": 16, "progress": False} | options
    )


def build_sensors(*times):
    return pd.DataFrame([{"sensor": f"s{i}", "x": x, "t": t} for t in times for i, x in enumerate(POINTS)])


@pytest.mark.parametrize(
    ("size", "offset", "dtype", "tolerance"),
    [
        (1e-6, 0.0, "float64", 1e-6),
        (1e4, 0.0, "float64", 1e-6),
        (1.0, 1e4, "float64", 1e-5),
        (1e-6, 0.0, "float32", 1e-4),
        (1e4, 0.0, "float32", 1e-4),
    ],
)
def test_differences_follow_the_fields_size_and_the_solvers_noise(size, offset, dtype, tolerance):
    system = Ring(size, offset, dtype=dtype)
    for amplitude in (1e-9, 1e9):
        actual = create_linearization(Integrator(system, CPU)).apply_tangent(
            torch.tensor(amplitude * build_gaussian(0.3))[None, None], [0.0, 0.5], 0
        )
        assert compute_error(actual[0, 0] / amplitude, solve_tangent_exactly(0.1, build_gaussian(0.3), 0.5)) < tolerance
    salto.check(system).require()


@pytest.mark.parametrize(("size", "background"), [(1e-6, 0.1), (1e4, 0.0)])
def test_the_adjoint_is_right_between_steps_and_past_the_horizon_and_runs_nothing(size, background, tmp_path):
    train_model(Ring(size, background=background)).save(tmp_path / "ring.salto")
    system = Ring(size, background=background)
    model = salto.load(tmp_path / "ring.salto", system=system, encoder=PowerEncoder)
    system.elapsed, times = 0.0, (0.21, 1.0, 1.37)
    actual = model.adjoint(build_sensors(*times))(1e-6 * size * build_gaussian(0.33)[None]).reshape(3, POINT_COUNT) / (
        1e-6 * size
    )
    for values, time in zip(actual, times, strict=True):
        assert compute_error(values, solve_tangent_exactly(background, build_gaussian(0.33), time)) < 2e-3
    assert system.elapsed == 0
    assert 0 < model.description["training"]["basis"]["truncation"] < 1e-3


@pytest.fixture(scope="module")
def model():
    return train_model(Ring())


def test_a_strong_source_is_predicted_and_the_adjoint_matches_the_rollout(model):
    field, times = 0.5 * build_gaussian(0.27)[None], [0.6, 1.3]
    predicted = model.adjoint(build_sensors(*times))(field).reshape(2, POINT_COUNT)
    assert compute_error(predicted, model.rollout(field, times)[0, :, 0].numpy()) < 1e-5
    expected = solve_exactly(0.1 + field[0], 0.6) - solve_exactly(np.full(POINT_COUNT, 0.1), 0.6)
    assert (
        compute_error(predicted[0], expected)
        < 0.01
        < 0.15
        < compute_error(solve_tangent_exactly(0.1, field[0], 0.6), expected)
    )


def test_a_field_outside_the_basis_is_rejected_at_any_amplitude(model):
    adjoint = model.adjoint(build_sensors(1.0))
    assert not adjoint(np.zeros((1, POINT_COUNT))).any()
    with pytest.raises(SaltoError, match=r"field 1 .* outside the basis"):
        adjoint(np.stack([build_gaussian(0.3), 1e-30 * (-1.0) ** np.arange(POINT_COUNT)]))


@pytest.mark.parametrize(("budget", "background"), [(None, 0.1), (None, 0.0), (100, 0.1), (50, 0.1), (50, 0.0)])
def test_the_stated_runs_and_the_budget_hold(budget, background, capsys, tmp_path, monkeypatch):
    monkeypatch.setenv("SALTO_CACHE", str(tmp_path))
    system = Ring(background=background)
    model = train_model(system, budget=budget, progress=True)
    planning_runs, stated, done = map(int, re.findall(r"(\d+) (?:solver runs|are done)", capsys.readouterr().err))
    assert done <= planning_runs
    assert 0.6 * stated < system.elapsed <= stated <= (budget or stated)
    assert (model.description["training"]["trajectories"] < 40) == bool(budget)


def test_a_budget_that_is_too_small_is_rejected_before_any_run():
    system = Ring()
    with pytest.raises(SaltoError, match=r"needs at least \d+"):
        train_model(system, budget=49)
    assert system.elapsed == 0


@pytest.mark.parametrize(
    ("corrupt_state", "reason"), [(lambda u: 1 / 0, "ZeroDivision"), (lambda u: u * np.nan, "diverged")]
)
def test_a_failed_run_is_reported_with_its_sources(corrupt_state, reason):
    system = Ring()
    step, failed_states = system.step, []

    def advance_or_fail(state, start, stop):
        if system.elapsed > 30 and start == 0 and state.max() > 0.3:
            failed_states.append(state - 0.1)
            return corrupt_state(state)
        return step(state, start, stop)

    system.step = advance_or_fail
    with pytest.raises(SaltoError, match=reason) as raised:
        train_model(system, seed=7)
    sources = re.findall(r"x=([\d.]+), intensity=([\d.]+)", str(raised.value))
    assert (
        compute_error(sum(float(intensity) * build_gaussian(float(x)) for x, intensity in sources), failed_states[-1])
        < 1e-4
    )


def test_a_step_that_returns_none_is_reported():
    system = Ring()
    system.step = lambda state, start, stop: None
    with pytest.raises(SaltoError, match="must return the new state"):
        train_model(system)
