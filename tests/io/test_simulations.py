"""Training from simulations on disk, with and without a solver."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import salto
from salto import SaltoError
from salto.cli.main import main
from salto.io.simulations import read_simulations

CENTERS, TIMES = (np.arange(36) + 0.5) / 6, np.linspace(0, 1, 9)
SENSORS = [[x, t] for x in (1.5, 2.5, 3.5, 4.5) for t in (0.3, 0.6, 1.0)]


@pytest.fixture(scope="module")
def arrays(build_channel):
    """Runs on a lattice of sources. The first is the reference."""
    x, intensity = (each.ravel() for each in np.meshgrid(np.linspace(0, 6, 24), np.linspace(0.15, 1.5, 5)))
    x, intensity = np.append(0, x), np.append(0, intensity)
    initial = intensity[:, None] * np.exp(-0.5 * ((CENTERS - x[:, None]) / 0.4) ** 2)
    states = np.array([build_channel().solve_times(state, TIMES) for state in initial])
    return {"t": TIMES, "x": x, "intensity": intensity, "u": states}


def build_dataset(arrays):
    variables = {"source_x": ("run", arrays["x"]), "intensity": ("run", arrays["intensity"])}
    return xr.Dataset(variables | {"u": (("run", "time", "x"), arrays["u"])}, {"time": TIMES, "x": CENTERS})


def write_directory(arrays, path):
    path.mkdir()
    for index, states in enumerate(arrays["u"]):
        np.savez(
            path / f"{index:03}.npz",
            Time=TIMES,
            states=states,
            X=arrays["x"][index],
            intensity=arrays["intensity"][index],
        )


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("runs.nc", lambda arrays, path: build_dataset(arrays).to_netcdf(path, engine="h5netcdf")),
        (
            "classic.nc",
            lambda arrays, path: build_dataset(arrays).transpose("x", "time", "run").to_netcdf(path, engine="scipy"),
        ),
        (
            "reversed.NC",
            lambda arrays, path: build_dataset(arrays).sortby("x", ascending=False).to_netcdf(path, engine="h5netcdf"),
        ),
        ("directory", write_directory),
    ],
)
def test_every_layout_gives_the_same_runs(arrays, build_channel, tmp_path, name, write):
    write(arrays, tmp_path / name)
    runs = read_simulations(tmp_path / name, build_channel())
    np.testing.assert_array_equal(runs.states[:, :, 0], arrays["u"])
    np.testing.assert_array_equal(runs.events[:, 0], np.c_[arrays["x"], arrays["intensity"]])


def test_a_model_with_no_solver_locates_a_source(arrays, build_channel, measure_channel_error, tmp_path):
    np.savez(tmp_path / "runs.npz", **arrays)
    system = build_channel(solver=False)
    salto.train(system, simulations=tmp_path / "runs.npz", encoder="kernel", progress=False).save(tmp_path / "model")
    model = salto.load(tmp_path / "model", system=system)
    assert "There is no solver" in model.description["limitations"][0]
    assert measure_channel_error(model, system) < 0.01
    states = system.solve_times(0.8 * np.exp(-0.5 * ((CENTERS - 2.2) / 0.4) ** 2), [0, 0.3, 0.6, 1])[1:]
    readings = [
        [CENTERS[cell], time, states[row, cell]] for cell in (9, 14, 19) for row, time in enumerate((0.3, 0.6, 1))
    ]
    posterior = salto.sample(model, pd.DataFrame(readings, columns=["x", "t", "value"]), noise=0.003, progress=False)
    posterior.save(tmp_path / "results")
    (estimate,) = posterior.sources.to_dict("records")
    assert estimate["x_low"] < 2.2 < estimate["x_high"] < estimate["x_low"] + 0.1
    assert estimate["verdict"] == "found"
    with pytest.raises(SaltoError, match="more than 1 horizon"):
        model.predict([[3.0, 1.2]], [[2.0, 1.0]])
    with pytest.raises(SaltoError, match="needs the solver"):
        model.predict(SENSORS, [[2.0, 1.0]], "solver")


def test_the_error_is_stated_for_events_unlike_the_stored_ones(arrays, build_channel, tmp_path):
    rows = arrays["x"] < 3
    np.savez(tmp_path / "runs.npz", **{key: value if key == "t" else value[rows] for key, value in arrays.items()})
    system = build_channel(solver=False)
    model = salto.train(system, simulations=tmp_path / "runs.npz", encoder="kernel", progress=False)
    for event in ([[3.6, 1.0]], [[4.5, 1.0]], [[1.0, 0.9], [2.5, 1.0]]):
        initial = sum(intensity * np.exp(-0.5 * ((CENTERS - x) / 0.4) ** 2) for x, intensity in event)
        table = model.predict([[x, 1.0] for x in CENTERS], event)
        error = np.linalg.norm(table["anomaly"] - system.solve_interval(initial, 0, 1))
        assert error < 10 * np.linalg.norm(table["model_error"])


def test_a_solver_makes_no_training_runs_beside_them(arrays, build_channel, measure_channel_error, tmp_path):
    np.savez(tmp_path / "runs.npz", **arrays)
    system = build_channel()
    model = salto.train(system, simulations=tmp_path / "runs.npz", encoder="kernel", progress=False)
    assert model.description["training"]["trajectories"] == 120
    assert sum(system.calls) < 70
    assert measure_channel_error(model, system) < 0.01


@pytest.mark.parametrize(
    ("edit", "has_solver", "message"),
    [
        (lambda a: a | {"x": a["x"] + 0.1}, False, "run .*: the state at t = 0 differs"),
        (lambda a: a | {"t": 2 * TIMES}, True, "differs from the solver's run"),
        (lambda a: a | {"t": TIMES / 2}, False, "before the horizon"),
        (lambda a: a | {"t": 1000 * TIMES}, False, "in the horizon's unit"),
        (lambda a: a | {"t": 60 * TIMES}, True, "in the horizon's unit"),
        (lambda a: a | {"t": TIMES + 1}, False, "increase from 0"),
        (lambda a: a | {"x": CENTERS}, False, "add 'source_x'"),
        (lambda a: a | {"u": a["u"][..., 1:]}, False, r"the system needs \(runs, 9, 36\)"),
        (lambda a: a | {"u": np.where(a["u"] > 1.49, np.nan, a["u"])}, False, "missing or infinite"),
        (lambda a: {key: value for key, value in a.items() if key != "intensity"}, False, "no 'source_intensity' or"),
        (lambda a: {key: value if key == "t" else value[1:] for key, value in a.items()}, False, "zero intensity"),
        (lambda a: {key: value if key == "t" else value[:9] for key, value in a.items()}, False, "at least 16"),
    ],
)
def test_a_faulty_file_is_rejected_with_its_cause(arrays, build_channel, tmp_path, edit, has_solver, message):
    np.savez(tmp_path / "runs.npz", **edit(arrays))
    with pytest.raises(SaltoError, match=message):
        salto.train(build_channel(solver=has_solver), simulations=tmp_path / "runs.npz", progress=False)


def test_the_command_names_an_unreadable_file(tmp_path, capsys):
    (tmp_path / "runs.npz").write_text("not an archive")
    assert main(["train", "--system", "burgers", "--simulations", str(tmp_path), "--out", str(tmp_path / "model")])
    assert "runs.npz: the file cannot be read" in capsys.readouterr().err
