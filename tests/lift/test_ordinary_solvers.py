"""Default training on solvers with varying coefficients, clipping or a limiter, and under a budget."""

import numpy as np
import pytest
import torch

import salto
from salto import SaltoError

CENTERS = (np.arange(36) + 0.5) / 6
OPTIONS = {"trajectories": 80, "steps": 8, "progress": False}


@pytest.fixture(autouse=True)
def _isolate_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("SALTO_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("salto_encoders.cascade.term._ITERATIONS", 60)


def test_a_rate_that_varies_in_space_is_learned(build_channel, measure_channel_error):
    system = build_channel(1 + 1.5 * np.exp(-((CENTERS - 3) ** 2)))
    model = salto.train(system, encoder="cascade", channels=1, **OPTIONS)
    (coefficients,) = model.lift.encoder.coefficients.spatial.abs()
    assert coefficients.max() > 1.8 * coefficients.median()
    assert measure_channel_error(model, system) < 0.01


def test_a_clipped_solver_is_exact_for_weak_sources_and_gets_no_negative_value(build_channel, measure_channel_error):
    system = build_channel(clip=True)
    model = salto.train(system, **OPTIONS)
    assert min(system.inputs) >= 0
    assert model.description["limitations"] == []
    assert measure_channel_error(model, system) < 0.005
    lifted, exact = (model.predict([[3.2, 1.0]], [[3.0, 1e-5]], method)["anomaly"] for method in ("lifted", "solver"))
    assert lifted[0] == pytest.approx(exact[0], rel=2e-3)


def test_a_limiter_trains_and_the_model_names_the_lost_guarantee(build_channel, measure_channel_error, tmp_path):
    system = build_channel(limiter=True)
    model = salto.train(system, **OPTIONS)
    assert "does not vanish as a source becomes weak" in model.description["limitations"][0]
    assert {"cascade", "kernel"} <= set(model.description["candidates"])
    assert (error := measure_channel_error(model, system)) < 0.02
    model.save(tmp_path / "model")
    assert measure_channel_error(salto.load(tmp_path / "model", system=system), system) == error


def test_extra_runs_follow_until_the_model_is_accurate(build_channel, measure_channel_error, monkeypatch):
    monkeypatch.setattr("salto.lift.training._DEFAULT_TRAJECTORIES", 20)
    monkeypatch.setattr("salto.lift.selection._DEFAULT_ENCODER", "kernel")
    system = build_channel(limiter=True)
    model = salto.train(system, steps=8, progress=False)
    assert 40 <= model.description["training"]["trajectories"] < 1600
    assert measure_channel_error(model, system) < 0.01
    assert measure_channel_error(model, system, time=1.5) < 0.02


def test_a_small_budget_is_met_and_a_larger_one_reuses_its_runs(build_channel, measure_channel_error):
    system = build_channel()
    model = salto.train(system, budget=60, progress=False)
    assert sum(system.calls) <= 60
    assert measure_channel_error(model, system) < 0.01
    system.calls.clear()
    salto.train(system, budget=60, progress=False)
    assert sum(system.calls) < 20


def test_a_linear_solver_trains(build_channel, measure_channel_error):
    system = build_channel(rate=0.0)
    assert measure_channel_error(salto.train(system, **OPTIONS | {"trajectories": 20}), system) < 2e-3


def test_all_times_come_from_one_call(build_channel):
    stepping, whole = build_channel(), build_channel(all_times=True)
    models = [salto.train(system, encoder="kernel", **OPTIONS) for system in (stepping, whole)]
    assert len(whole.calls) < len(stepping.calls) / 4
    first, second = (model.predict([[3.2, 0.7], [4.0, 1.2]], [[3.0, 0.8]])["anomaly"] for model in models)
    np.testing.assert_allclose(first, second, rtol=1e-6)


def test_a_solver_that_fails_on_clusters_trains_and_the_error_there_is_large(build_channel):
    system = build_channel()
    system.step = lambda state, *times: system.solve_interval(state, *times) * (np.nan if state.max() > 2 else 1)
    model = salto.train(system, **OPTIONS)
    prediction = model.predict([[3.2, 0.5]], [[3.0, 1.5]] * 4, "lifted")
    exact = build_channel().solve_interval(6 * np.exp(-0.5 * ((CENTERS - 3) / 0.4) ** 2), 0, 0.5)[19]
    assert abs(prediction["anomaly"][0] - exact) < 10 * prediction["model_error"][0]
    sensors = [[x, t] for x in CENTERS[12:30:3] for t in (0.25, 0.5, 1)]
    readings = model.predict(sensors, [[3.0, 1.5], [3.1, 1.5]]).drop(columns="model_error")
    assert set(salto.invert(model, readings, 2, noise=0.01, progress=False).verdicts.values()) != {"found"}


def test_a_correction_that_is_worse_than_none_is_dropped(build_channel):
    class Misleading(salto.Encoder):
        centered = True

        def __init__(self, context):
            super().__init__()
            self.steps = context.steps

        def forward(self, perturbations):
            return perturbations**2

        def decode(self, observables):
            return 100 * observables[:, None].roll(9, -1).expand(-1, self.steps, -1, -1)

    class Idle(salto.Propagator):
        def __init__(self, context):
            super().__init__()
            self.steps = context.steps

        def fit(self, observables, residuals):
            self.register_buffer("gains", torch.zeros(residuals.shape[1], 1, 1))

        def forward(self, observables):
            return self.gains * observables[:, None]

    model = salto.train(build_channel(), encoder=Misleading, propagator=Idle, **OPTIONS | {"trajectories": 16})
    lifted, linear = (
        model.predict([[3.2, 0.7]], [[3.0, 0.8]], method)["anomaly"][0] for method in ("lifted", "linear")
    )
    assert lifted == linear
    assert "equals that" in model.description["limitations"][0]
    assert "Raise trajectories=" in model.description["limitations"][1]


@pytest.fixture(scope="module")
def channel_file(build_channel, tmp_path_factory):
    path = tmp_path_factory.mktemp("channel") / "model"
    salto.train(build_channel(), encoder="kernel", **OPTIONS | {"trajectories": 16}).save(path)
    return path


@pytest.mark.parametrize("twelfth", range(12))
def test_an_edit_anywhere_in_the_domain_is_detected(build_channel, channel_file, twelfth):
    with pytest.raises(SaltoError, match="outputs have changed"):
        salto.load(channel_file, system=build_channel(np.where(np.arange(36) // 3 == twelfth, 1.01, 1)))


def test_an_edit_past_the_horizon_or_of_the_source_family_is_detected(build_channel, channel_file):
    salto.load(channel_file, system=build_channel())
    edited = build_channel()
    field = edited.source.field
    edited.source.field = lambda sources: field(sources) * torch.where(sources[:, :1, None] > 5.5, 1.01, 1)
    for system in (build_channel(rate_after_horizon=1.01), edited):
        with pytest.raises(SaltoError, match="outputs have changed"):
            salto.load(channel_file, system=system)


def test_zeros_inside_a_cached_run_are_detected(build_channel, tmp_path):
    options = OPTIONS | {"trajectories": 16, "encoder": "kernel"}
    expected = salto.train(build_channel(), **options).description["validation"]
    for path in (tmp_path / "cache").glob("*.simulation"):
        content = path.read_bytes()
        path.write_bytes(content[:-600] + bytes(500) + content[-100:])
    assert salto.train(build_channel(), **options).description["validation"] == expected
