import runpy
from pathlib import Path

import pandas as pd
import pytest
import torch
from salto_kdv.system import KdV
from scipy.io import loadmat

import salto


def test_a_soliton_keeps_its_shape_and_speed():
    system, height = KdV(time_step=0.1), 0.1

    def compute_soliton(time):
        return height / torch.cosh((0.75 * height) ** 0.5 * (system.grid.mesh()[0] - (1 + height / 2) * time)) ** 2

    torch.testing.assert_close(
        system.advance(compute_soliton(0)[None, None], 0, 60)[0, 0], compute_soliton(60), rtol=0, atol=1e-6
    )


def test_the_solver_matches_the_published_solution(shared_directory):
    data = loadmat(shared_directory / "data" / "solutions" / "KdV_sine.mat")
    solution = torch.as_tensor(data["usol"].real.T.copy())
    system = KdV(n=512, length=40.0, start=-20.0, speed=0.0, steepening=1.0, dispersion=1.0, time_step=0.005)
    assert (system.advance(solution[0][None, None], 0, data["t"].max())[0, 0] - solution[-1]).abs().max() < 1e-6


def test_the_example_reads_the_original_gauge_files(shared_directory):
    directory = shared_directory / "data" / "hammack-segur"
    readings = runpy.run_path(Path(__file__).parents[3] / "examples" / "wave_tank.py")["read_gauge_files"](directory)
    pd.testing.assert_frame_equal(readings, pd.read_csv(directory / "readings.csv"), check_dtype=False, rtol=1e-4)


def test_the_first_gauge_locates_the_piston(shared_directory):
    """Uses a shortened tank and horizon. The experiment had x from -7.1 to -6.1, half-width 6.1 and depth 0.050."""
    model = salto.train(
        "kdv", settings={"n": 256, "length": 192.0, "start": -80.0, "horizon": 80.0}, channels=1, progress=False
    )
    readings = salto.read_readings(shared_directory / "data" / "hammack-segur" / "readings.csv").query(
        "sensor == 'b' and t <= 80"
    )
    source = salto.invert(model, readings, progress=False).sources.iloc[0]
    assert source[["x", "half_width"]].tolist() == pytest.approx([-6.6, 6.1], abs=1)
    assert source["intensity"] == pytest.approx(0.05, rel=0.15)
