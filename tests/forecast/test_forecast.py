"""Forecasts against an analytic solution and against the solver."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from scipy import integrate, stats
from scipy.spatial import Delaunay

import salto
from salto import SaltoError
from salto.cli.main import main
from salto.inference.forecast import compute_prediction_band
from salto.io.posterior_file import build_posterior_tree

BAND = ["value_low", "value", "value_high"]
SPEED, DIFFUSIVITY, WIDTH, SIGMA, SOURCE_X = 1.0, 0.2, 0.5, 0.01, 2.0
RELEASED_MODEL = Path(__file__).parents[1] / "lift" / "format_1" / "burgers.salto"
RELEASED_POSTERIOR = Path(__file__).with_name("format_1")  # SALTO 0.1.0 sampled it for x = 2, intensity = 0.8


class AdvectionDiffusion(salto.System):
    """The exact solution on a circle. The reference is a decaying wave of the given amplitude."""

    def __init__(self, amplitude):
        self.grid, self.horizon, self.amplitude = salto.Grid([salto.Axis.circle(48, 2 * np.pi)]), 1.0, amplitude
        self.source = salto.GaussianSource(self.grid, WIDTH, 1.0)

    def initial_state(self):
        return self.amplitude * self.grid.mesh()[0].sin()[None]

    def advance(self, states, start, stop):
        k = torch.arange(25).to(states)
        return torch.fft.irfft(torch.fft.rfft(states) * (-(1j * SPEED * k + DIFFUSIVITY * k**2) * (stop - start)).exp())


def compute_response(x, t):
    """The anomaly of a source of unit intensity at `SOURCE_X`."""
    variance = WIDTH**2 + 2 * DIFFUSIVITY * np.maximum(t, 0)
    images = (np.exp(-0.5 * (x - SOURCE_X - SPEED * t + 2 * np.pi * n) ** 2 / variance) for n in range(-3, 6))
    return (t >= 0) * WIDTH / np.sqrt(variance) * sum(images)


def compute_reference(x, t):
    return 0.3 * np.exp(-DIFFUSIVITY * t) * np.sin(x - SPEED * t)


def train_linear_model(amplitude):
    options = {"trajectories": 32, "steps": 8, "check": False, "progress": False}
    return salto.train(AdvectionDiffusion(amplitude), encoder="kernel", **options)


def build_readings(release_time=0.0):
    x, t = (each.ravel() for each in np.meshgrid(np.arange(1.0, 5.0), [0.5, 1.0]))
    return pd.DataFrame({"x": x, "t": t, "anomaly": 0.8 * compute_response(x, t - release_time), "sigma": SIGMA})


@pytest.fixture(scope="module")
def linear_posterior():
    """With the position known, the intensity has a normal posterior. Returns the posterior and that deviation."""
    readings = build_readings()
    posterior = salto.sample(train_linear_model(0.3), readings, sites=[[SOURCE_X]], progress=False)
    return posterior, SIGMA / np.linalg.norm(readings["anomaly"] / 0.8)


@pytest.fixture(scope="module")
def mixed_posterior(small_model, sensor_table, simulate_readings):
    events = {"=one": [(6.27, 3, 1)], "none": [(2, 3, 0)], "two": [(1.5, 1.5, 1), (4.5, 4, 1.5)]}
    readings = simulate_readings(small_model, sensor_table, events)
    return salto.sample(small_model, readings, "auto", samples=200, progress=False), events


def assert_normal_band(actual, reference, responses, deviation):
    """`actual` is (readings, 3). The tolerance is three Monte Carlo errors of a 2.5% quantile of 400 draws."""
    intensities = 0.8 + deviation * stats.norm.ppf([0.025, 0.5, 0.975])
    errors = actual - reference[:, None] - responses[:, None] * intensities
    assert (abs(errors) <= 0.45 * deviation * responses[:, None] + 2e-4).all()


def test_readings_have_the_analytic_band_at_any_time(linear_posterior):
    posterior, deviation = linear_posterior
    t = np.array([0.0, 0.37, 1.0, 1.5, 2.2, 7.0])
    x = (SOURCE_X + SPEED * t + 0.2) % (2 * np.pi)
    table = posterior.forecast(np.c_[x, t], solver_runs=400, progress=False)
    assert list(table.columns) == ["case", "sensor", "x", "t", "value", *BAND[::2], "uses_solver", "verdict"]
    assert table["uses_solver"].tolist() == [False] * 4 + [True] * 2
    assert_normal_band(table[BAND].to_numpy(), compute_reference(x, t), compute_response(x, t), deviation)


def test_segments_and_windows_have_the_analytic_band(linear_posterior):
    posterior, deviation = linear_posterior
    sensors = pd.DataFrame([(2, 3.5, 0.2, 0.9), (3, 5, 1.2, 2.6)], columns=["x", "x_end", "t_start", "t"])
    reference, responses = (
        np.array(
            [
                integrate.dblquad(function, t0, t1, x0, x1)[0] / (x1 - x0) / (t1 - t0)
                for x0, x1, t0, t1 in sensors.values
            ]
        )
        for function in (compute_reference, compute_response)
    )
    table = posterior.forecast(sensors, solver_runs=400, progress=False)
    assert_normal_band(table[BAND].to_numpy(), reference, responses, deviation)


def test_fields_have_the_analytic_band_in_chunks(linear_posterior, monkeypatch):
    posterior, deviation = linear_posterior
    monkeypatch.setattr("salto.inference.forecast._MAX_CHUNK_VALUES", 400 * 200)
    dataset = posterior.forecast(times=[3.3, *np.linspace(0, 1.5, 10)], solver_runs=400, progress=False)
    assert dataset["value"].dims == ("case", "t", "x")
    table = dataset.to_dataframe().reset_index()
    x, t = table[["x", "t"]].to_numpy().T
    assert_normal_band(table[BAND].to_numpy(), compute_reference(x, t), compute_response(x, t), deviation)


def test_an_unknown_release_time_delays_each_draw():
    posterior = salto.sample(train_linear_model(0.0), build_readings(-0.3), release=(-0.5, 0.0), progress=False)
    sensors = pd.DataFrame({"x": [2.0, 2.9, 3.2, 4.0], "t": [-0.6, 0.2, 1.4, 2.5]})
    draws = {name: each.to_numpy().reshape(-1, 1) for name, each in posterior.draws["posterior"].items()}
    x, t = sensors.to_numpy().T
    values = draws["intensity"] * compute_response(x + SOURCE_X - draws["x"], t - draws["release_time"])
    table = posterior.forecast(sensors, solver_runs=400, progress=False)
    errors = table[BAND].to_numpy().T - np.quantile(values, [0.025, 0.5, 0.975], axis=0)
    assert (abs(errors) <= 0.5 * values.std(0) + 1e-6).all()
    assert table["uses_solver"].tolist() == [False, False, True, True]
    fields = posterior.forecast(times=[-0.6, 0.2, 2.5], progress=False).isel(case=0)
    expected = 0.8 * compute_response(fields["x"].to_numpy(), fields["t"].to_numpy()[:, None] + 0.3)
    assert ((fields["value_low"] <= expected) & (expected <= fields["value_high"])).all()


@pytest.mark.parametrize(
    ("count", "distribution"), [(4, "normal"), (16, "normal"), (39, "lognormal"), (64, "lognormal")]
)
def test_a_band_of_few_draws_covers_a_further_one(count, distribution):
    values = torch.tensor(getattr(np.random.default_rng(count), distribution)(size=(count + 1, 20_000)))
    _, low, high = compute_prediction_band(values[1:])
    assert float(((low <= values[0]) & (values[0] <= high)).double().mean()) == pytest.approx(0.953, abs=0.009)


def test_cases_with_different_counts_cover_the_solver(mixed_posterior, small_model, simulate_readings):
    posterior, events = mixed_posterior
    assert [case["count"] for case in posterior.summary["cases"]] == [1, 0, 2]
    sensors = np.random.default_rng(0).uniform(0, [6.2, 6.2, 2.25], (60, 3))
    table = posterior.forecast(sensors, progress=False)
    truth = simulate_readings(small_model, sensors, events, sigma=0.0)
    assert table["case"].tolist() == truth["case"].tolist()
    assert truth["value"].between(table["value_low"], table["value_high"]).groupby(table["case"]).mean().min() > 0.8
    widths = (table["value_high"] - table["value_low"]).groupby(table["case"]).max()
    assert widths["none"] < 1e-6 < widths["=one"] < 0.1


def test_the_solver_replaces_a_dominant_error_within_its_limit(mixed_posterior, small_model, monkeypatch):
    """With constant draws, as fixed parameters have, the band is the model's error alone."""
    posterior, sensors = pickle.loads(pickle.dumps(mixed_posterior[0])), [[2.0, 2.0, 1.1], [4.0, 4.0, 2.0]]
    posterior.draws = build_posterior_tree(posterior.results, posterior.parameter_names)
    for name, variable in posterior.draws["posterior"].items():
        variable.loc[{"case": "two"}] = posterior.sources.query("case == 'two'")[name].to_numpy()
    lifted, exact = (small_model.predict(sensors, posterior.sources, each)[2:] for each in ("lifted", "solver"))
    table = salto.forecast(small_model, posterior, sensors, solver_runs=0, progress=False)[4:]
    widths = (table["value_high"] - table["value_low"]).to_numpy()
    assert widths == pytest.approx(3.92 * lifted["model_error"].to_numpy(), rel=0.02)
    with small_model.lift.integrator.isolate_usage() as usage:
        table = salto.forecast(small_model, posterior, [*sensors, [1, 1, 3]], solver_runs=8, progress=False)[6:8]
    assert table["uses_solver"].all() and table["value"].to_numpy() == pytest.approx(exact["value"], abs=1e-9)
    assert 8 < usage.counts["solver"] <= 8 + 1 + 2  # the draws of the two cases, and the reference
    with pytest.raises(SaltoError, match="pickled"):
        posterior.forecast(sensors)


@pytest.fixture
def command_line(mixed_posterior, small_model_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mixed_posterior[0].save("results", figures=0)
    Path("sensors.csv").write_text("sensor,x,y,t\nnorth,1,2,0.7\nsouth,3,1,4\n")
    return f"forecast {small_model_file} --posterior results --out forecast --solver-runs 8"


def test_the_command_writes_what_python_returns(command_line, mixed_posterior):
    assert main(f"{command_line} --sensors sensors.csv".split()) == 0
    actual, expected = pd.read_csv("forecast"), mixed_posterior[0].forecast("sensors.csv", solver_runs=8)
    assert actual[BAND].to_numpy() == pytest.approx(expected[BAND].to_numpy(), abs=1e-9)
    assert actual["case"][0] == "'=one"
    assert main(f"{command_line} --time 2.5 0.5 --time=3 4".split()) == 0
    with xr.open_dataset("forecast") as dataset:
        assert dict(dataset["value"].sizes) == {"case": 3, "t": 4, "x": 20, "y": 20}
        node = dataset.isel(x=3, y=11)
        expected = mixed_posterior[0].forecast([[node["x"].item(), node["y"].item(), 4]], solver_runs=8)
        assert node["value"].sel(t=4).to_numpy() == pytest.approx(expected["value"], abs=1e-5)


def edit_summary(edit):
    summary = json.loads(Path("results/summary.json").read_text())
    edit(summary)
    Path("results/summary.json").write_text(json.dumps(summary))


def test_a_georeferenced_posterior_with_an_unconverged_case(command_line, capsys):
    edit_summary(lambda summary: summary.update(geographic_origin="40,-105"))
    edit_summary(lambda summary: summary["cases"][0]["sampling"].update(converged=False))
    Path("sensors.csv").write_text("latitude,longitude,t\n40.00002,-104.99998,1\n")
    assert main(f"{command_line} --sensors sensors.csv".split()) == 0
    table = pd.read_csv("forecast")
    assert table["value"].isna().tolist() == [True, False, False] and "'=one'" in capsys.readouterr().err
    assert table.loc[2, ["y", "latitude"]].tolist() == pytest.approx([2.2207, 40.00002], rel=1e-4)
    assert main(f"{command_line} --time 1 --geographic-origin 40.0,-105.0".split()) == 0
    assert xr.load_dataset("forecast")["latitude"][0, 0] == pytest.approx(40)
    assert main(f"{command_line} --time 1 --geographic-origin 41,-105".split()) == 1
    assert "sampled with 40,-105" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "prepare", "message"),
    [
        ("", None, "either --sensors or --time"),
        ("--time -1", None, "before the release"),
        ("--time nan", None, "finite"),
        ("--time 31", None, "limited to 20 horizons"),
        ("--time 1 --solver-runs 2", None, "at least 4"),
        ("--sensors sensors.csv --solver-runs 0", None, "row 3: t = 4 is later than the limit of 2.25"),
        ("--time 1 --out results/posterior.nc", None, "one of the inputs"),
        ("--time 1 --posterior absent", None, "Cannot read absent"),
        ("--time 1", lambda: Path("results/posterior.nc").unlink(), "has no posterior.nc"),
        ("--time 1", lambda: Path("results/posterior.nc").write_text("text"), "damaged"),
        ("--time 1", lambda: shutil.copy(RELEASED_POSTERIOR / "posterior.nc", "results"), "does not match"),
        ("--time 1", lambda: Path("results/summary.json").write_text("[]"), "not from SALTO"),
        ("--time 1", lambda: edit_summary(lambda summary: summary.update(format=2)), "Upgrade"),
        (f"--time 1 --posterior {RELEASED_POSTERIOR}", None, "another model"),
    ],
)
def test_invalid_input_is_refused_with_its_cause(command_line, capsys, options, prepare, message):
    if prepare:
        prepare()
    assert main(f"{command_line} {options}".split()) != 0
    assert message in capsys.readouterr().err
    assert not Path("forecast").exists()


def test_a_posterior_of_the_released_version_covers_its_source():
    model, sensors = salto.load(RELEASED_MODEL), [[1.0, 0.7], [2.5, 1.5], [3.0, 2.2]]
    table = salto.forecast(model, RELEASED_POSTERIOR, sensors, progress=False)
    truth = model.predict(sensors, [[2.0, 0.8]], "solver")["value"]
    assert truth.between(table["value_low"], table["value_high"]).all()
    assert (table["value_high"] - table["value_low"]).max() < 0.03


def test_a_mesh_with_no_solver_is_forecast_up_to_its_horizon(tmp_path):
    """Two fields decay independently at each node, so that the solution is the source's field times a factor."""
    points = np.stack(np.meshgrid(*[np.linspace(0, 1, 5)] * 2), axis=-1).reshape(-1, 2)
    mesh = salto.Mesh(points, Delaunay(points).simplices, fields=("u", "v"))
    source, times = salto.GaussianSource(mesh, 0.4, 1.0), np.linspace(0, 1, 9)
    sources = np.random.default_rng(0).uniform(0, [1, 1, 1.5], (60, 3)) * np.c_[np.ones((60, 2)), np.arange(60) > 0]
    states = source.field(torch.tensor(sources)).numpy()[:, None] * np.exp(-times)[:, None, None]
    np.savez(tmp_path / "runs.npz", t=times, states=states, **dict(zip(source.names, sources.T, strict=True)))
    system = salto.BlackBox(None, mesh, np.zeros((2, 25)), source, 1.0)
    model = salto.train(system, simulations=tmp_path / "runs.npz", encoder="kernel", progress=False)
    truth = source.field(torch.tensor([[0.4, 0.6, 0.8]], dtype=torch.float64))[0].numpy()
    readings = pd.DataFrame(points, columns=["x", "y"]).assign(t=0.5, field="u", value=truth[0] * np.exp(-0.5))
    posterior = salto.sample(model, readings, noise=0.01, samples=200, progress=False)
    dataset = posterior.forecast(times=0.9, progress=False)
    assert dataset["value"].dims == ("case", "t", "field", "node") and not dataset["uses_solver"].any()
    assert np.array_equal(dataset["cell_nodes"], mesh.cells) and np.array_equal(dataset["x"], points[:, 0])
    assert dataset["value"][0, 0].to_numpy() == pytest.approx(truth * np.exp(-0.9), abs=0.005)
    with pytest.raises(SaltoError, match="no solver"):
        posterior.forecast(times=1.2)


def test_the_report_shows_a_forecast_for_a_case_with_a_source(mixed_posterior, tmp_path):
    mixed_posterior[0].save(tmp_path, figures=1)
    assert (tmp_path / "report.html").read_text().count("<figcaption>The forecast") == 1


def test_the_summary_is_committed_first(mixed_posterior, tmp_path, monkeypatch):
    committed, replace = [], Path.replace
    monkeypatch.setattr(Path, "replace", lambda path, target: committed.append(target.name) or replace(path, target))
    mixed_posterior[0].save(tmp_path, figures=0)
    assert committed[0] == "summary.json" and len(committed) == 5
