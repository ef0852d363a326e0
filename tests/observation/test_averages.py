"""Means along segments and over time windows, against analytic integrals and dense point readings."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure
from scipy.spatial import Delaunay

import salto
from salto import SaltoError
from salto.forward.time_interpolation import TimeInterpolatedMap
from salto.io.binding import bind_sensors
from salto.observation.averages import build_averaging_sensors
from salto.observation.points import PointSensors
from salto.observation.segments import Segments
from salto.report.plotting import mark_sensors

SOURCE = pd.DataFrame({"x": [2.4], "y": [2.9], "intensity": [1.3]})
EVENTS = torch.tensor(SOURCE.to_numpy())[None]
MIXED = pd.DataFrame(
    [
        ("point", 2.0, 2.0, 1.0, None, None, None),
        ("beam", 0.5, 1.0, 0.7, 5.0, 4.0, None),
        ("window", 3.0, 3.5, 1.2, None, None, 0.0),
        ("window", 3.0, 3.5, 1.2, None, None, 1.19),
        ("both", 1.0, 4.0, 1.9, 4.0, 2.0, 0.9),
        ("drone", 1.5, 3.0, 0.5, None, None, None),
        ("drone", 3.0, 1.5, 0.9, None, None, 0.8),
    ],
    columns=["sensor", "x", "y", "t", "x_end", "y_end", "t_start"],
)


def predict_from_points(model, sensors, sources=SOURCE, method="lifted", node_count=10):
    """The mean of point readings on a Gauss-Legendre product rule, whose times start at the release."""
    nodes, weights = np.polynomial.legendre.leggauss(node_count)
    release, tables = sources.get("release_time", [0])[0], []
    for row in sensors.reindex(columns=MIXED.columns).itertuples():
        is_segment, is_window = not pd.isna(row.x_end), not pd.isna(row.t_start)
        space, time = (
            pd.DataFrame(
                {"fraction": (nodes + 1) / 2, "weight": weights / 2} if is_mean else [{"fraction": 1, "weight": 1}]
            )
            for is_mean in (is_segment, is_window)
        )
        rule, start = space.merge(time, how="cross"), min(max(row.t_start, release), row.t) if is_window else row.t
        end = (row.x_end, row.y_end) if is_segment else (row.x, row.y)
        x, y = (low + rule["fraction_x"] * (high - low) for low, high in zip((row.x, row.y), end, strict=True))
        weight = rule["weight_x"] * rule["weight_y"] * ((row.t - start) / (row.t - row.t_start) if is_window else 1)
        t = start + rule["fraction_y"] * (row.t - start)
        tables.append(pd.DataFrame({"x": x, "y": y, "t": t, "weight": weight, "reading": row.Index}))
    points = pd.concat(tables, ignore_index=True)
    anomalies = model.predict(points[["x", "y", "t"]], sources, method)["anomaly"]
    return (anomalies * points["weight"]).groupby(points["reading"]).sum().to_numpy()


@pytest.mark.parametrize(
    "axes",
    [
        [salto.Axis.circle(24, 2.0)],
        [salto.Axis.circle(16, 2.0), salto.Axis.cells(48, 0.0, 0.01)],
        [salto.Axis.circle(256, 100.0), salto.Axis.circle(8, 1.0)],
        [salto.Axis.circle(12, 1.0), salto.Axis.circle(10, 3.0), salto.Axis(torch.linspace(1, 2, 40) ** 2)],
    ],
)
def test_the_mean_of_a_travelling_wave_matches_its_integral(axes):
    grid, generator = salto.Grid(axes, ("u", "v")), torch.Generator().manual_seed(0)
    low, high = torch.tensor(grid.bounds, dtype=torch.float64).T
    starts, ends = low + (high - low) * torch.rand(2, 20, len(axes), generator=generator, dtype=torch.float64)
    times, shares = torch.rand(2, 20, generator=generator, dtype=torch.float64)
    durations, field_index, frequency = times * shares * (torch.arange(20) % 3 > 0), torch.arange(20) % 2, 15.0
    ends[::4] = starts[::4]
    wavenumber = 2 * math.pi * torch.tensor([len(axis) // 6 if axis.periodic else 1 for axis in axes]) / (high - low)
    operator = build_averaging_sensors(PointSensors(grid, starts, times, field_index), ends, durations, 0.1)
    phases = torch.stack(grid.mesh(), dim=-1) @ wavenumber
    history = (
        torch.stack([(phases - frequency * t + field).cos() for field in (0, 1)])[None] for t in operator.sample_times
    )
    expected = ((starts + ends) / 2 @ wavenumber - frequency * (times - durations / 2) + field_index).cos()
    expected *= ((ends - starts) @ wavenumber / (2 * math.pi)).sinc() * (frequency * durations / (2 * math.pi)).sinc()
    torch.testing.assert_close(
        operator.apply_to_history(history, operator.sample_times)[0], expected, rtol=0, atol=1e-5
    )


@pytest.mark.parametrize("method", ["lifted", "linear", "solver"])
def test_averages_match_dense_point_readings(small_model, method):
    expected = predict_from_points(small_model, MIXED, method=method, node_count=12)
    assert small_model.predict(MIXED, SOURCE, method)["anomaly"].to_numpy() == pytest.approx(expected, abs=1e-5)


def test_the_quadratic_method_and_the_adjoint_predict_averages(small_model):
    sensors, weak = MIXED[1:4], SOURCE.assign(intensity=0.02)
    exact, linear, quadratic = (
        small_model.predict(sensors, weak, method)["anomaly"] for method in ("solver", "linear", "quadratic")
    )
    assert np.linalg.norm(quadratic - exact) < 0.1 * np.linalg.norm(linear - exact)
    fields = small_model.system.source.release(EVENTS).requires_grad_()
    anomalies = small_model.adjoint(MIXED)(fields)[0]
    assert anomalies.requires_grad
    assert anomalies.tolist() == pytest.approx(small_model.predict(MIXED, SOURCE)["anomaly"].tolist(), abs=1e-6)


@pytest.mark.parametrize("release_time", [0.0, 0.85, 1.195])
def test_a_window_averages_only_what_follows_the_release(small_model, release_time):
    sources = SOURCE.assign(release_time=release_time)
    expected = predict_from_points(small_model, MIXED, sources, node_count=12)
    assert small_model.predict(MIXED, sources)["anomaly"].to_numpy() == pytest.approx(expected, abs=1e-5)


def build_long_record(window_count):
    edges = np.linspace(0, 2.25, window_count + 1)
    positions = pd.DataFrame({"x": [1.0, 1.4, 3.3, 4.6, 5.0], "y": [1.2, 4.0, 2.6, 5.0, 1.0]})
    return positions.merge(pd.DataFrame({"t": edges[1:], "t_start": edges[:-1]}), how="cross")


def test_a_long_record_of_windows_shares_its_sample_times(small_model):
    sensors = build_long_record(2000)
    forward = small_model.forward_map(sensors)
    assert isinstance(forward, TimeInterpolatedMap) and len(forward.knot_map.operator) < 300
    expected = predict_from_points(small_model, sensors[::777], node_count=2)
    assert small_model.predict(sensors, SOURCE)["anomaly"][::777].to_numpy() == pytest.approx(expected, abs=2e-5)


def test_a_long_track_is_interpolated_between_shared_times(small_model):
    times = np.linspace(0, 2.25, 400)
    track = pd.DataFrame({"sensor": "drone", "x": 3 + 2 * np.cos(9 * times), "y": 3 + np.sin(7 * times), "t": times})
    forward = small_model.forward_map(track, "solver")
    assert len(forward.knot_map.operator.sample_times) < 50
    expected = small_model.predict(track[::21], SOURCE, "solver")["anomaly"]
    assert forward(EVENTS)[0, ::21].numpy() == pytest.approx(expected.to_numpy(), abs=2e-5)


def test_windows_about_an_unsteady_reference_average_the_reference_too(burgers_model):
    sensors = pd.DataFrame({"x": [2.0, 3.0], "t_start": [0.1, 0.0], "t": [0.5, 1.0]})
    nodes, weights = np.polynomial.legendre.leggauss(16)
    points = [(x, start + (end - start) * (node + 1) / 2) for x, start, end in sensors.to_numpy() for node in nodes]
    averaged, pointwise = (burgers_model.predict(each, [[2.2, 0.6]], "solver")["value"] for each in (sensors, points))
    assert averaged.to_numpy() == pytest.approx(pointwise.to_numpy().reshape(2, -1) @ weights / 2, abs=1e-5)


def test_a_mixed_table_reads_back_and_locates_its_source(small_model, simulate_readings, tmp_path):
    simulate_readings(small_model, MIXED, {"a": SOURCE.to_numpy()}, sigma=1e-3).to_csv(tmp_path / "r.csv", index=False)
    posterior = salto.sample(small_model, tmp_path / "r.csv", samples=300, progress=False)
    assert posterior.sources.loc[0, list(SOURCE)].tolist() == pytest.approx([2.4, 2.9, 1.3], abs=0.02)
    posterior.save(tmp_path / "result")
    assert "data:image/png" in (tmp_path / "result" / "report.html").read_text()


def test_the_release_time_is_inferred_from_windows(small_model):
    readings = small_model.predict(build_long_record(12), SOURCE.assign(release_time=0.3))
    estimate = salto.invert(small_model, readings, release=(0, 0.6), solver_runs=0, progress=False).sources
    assert estimate.loc[0, [*SOURCE, "release_time"]].tolist() == pytest.approx([2.4, 2.9, 1.3, 0.3], abs=1e-3)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"x_end": 7.0, "y_end": 1.0}, "row 0: the segment's end at x_end = 7, y_end = 1 is outside the domain"),
        ({"t_start": -0.5}, "row 0: t_start = -0.5 is before the release"),
    ],
)
def test_an_average_outside_the_model_is_refused(small_model, columns, message):
    with pytest.raises(SaltoError, match=message):
        small_model.predict({"x": 1.0, "y": 1.0, "t": 1.0} | columns, SOURCE)


def test_a_segment_may_pass_an_obstacle_but_not_cross_it(small_model):
    inside = torch.ones(40, 40, dtype=torch.bool)
    inside[20, :20] = False
    grid = salto.Grid([salto.Axis.cells(40, 0.0, 4.0)] * 2, inside=inside)
    starts, ends = torch.tensor([[[0.1, 1.0], [0.1, 2.1]], [[3.9, 1.3], [3.9, 2.2]]], dtype=torch.float64)
    assert Segments(grid, starts, ends).is_in_domain().tolist() == [False, True]
    system = pickle.loads(pickle.dumps(small_model.system))
    system.grid = grid
    table = salto.read_sensors(
        pd.DataFrame(torch.cat([starts, ends], 1).numpy(), columns=["x", "y", "x_end", "y_end"]).assign(t=1)
    )
    with pytest.raises(SaltoError, match=r"row 0: the segment from x = 0.1, y = 1 to .* crosses an obstacle"):
        bind_sensors(table, system)
    field = torch.where(inside, grid.mesh()[0] ** 2, 1e6)[None, None]
    assert bind_sensors(table[1:], system).apply(field).item() == pytest.approx((3.9**3 - 0.1**3) / 3 / 3.8)


@pytest.mark.parametrize("coordinates", [("x", "y"), ("y",)])
def test_maps_show_segments_and_tracks(small_model, coordinates):
    axes = Figure().subplots()
    mark_sensors(axes, bind_sensors(salto.read_sensors(MIXED), small_model.system), coordinates)
    _, beams, _, tracks, markers = axes.collections
    assert (len(beams.get_segments()), len(tracks.get_segments())) == (2, 1)
    assert tracks.get_segments()[0][:, 0].tolist() == ([1.5, 3.0] if "x" in coordinates else [3.0, 1.5])
    assert len(markers.get_offsets()) == 5


@pytest.mark.parametrize("location", ["nodes", "cells"])
def test_segments_on_a_mesh_with_a_hole(location):
    points = np.mgrid[0:1:21j, 0:1:21j].reshape(2, -1).T
    cells = Delaunay(points).simplices
    mesh = salto.Mesh(points, cells[np.abs(points[cells].mean(1) - 0.5).max(1) > 0.1], location=location)
    starts, ends = torch.tensor([[[0.1, 0.1], [0.0, 0.2]], [[0.9, 0.8], [1.0, 0.35]]], dtype=torch.float64)
    assert Segments(mesh, starts, ends).is_in_domain().tolist() == [False, True]
    x, y = mesh.mesh()
    mean = Segments(mesh, starts[1:], ends[1:]).weights.get_like(x) @ (2 * x - y)
    assert mean.item() == pytest.approx(2 * 0.5 - 0.275)
