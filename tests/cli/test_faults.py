"""Interruptions, full disks, unwritable paths, terminals and input limits."""

import io
import resource
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import salto
from salto.api.comparison import simulate_case
from salto.api.request import InferenceRequest
from salto.cli.main import cli, main
from salto.io.posterior_file import build_posterior_tree

RUN = "run --system reaction-diffusion --set dimensions=1 --set n=24 --trajectories 16 --channels 1 --figures 0"
WRITING_COMMANDS = [
    "run --system absent",
    "train --system absent",
    "predict absent --sensors absent --sources absent",
    "invert absent --readings absent",
    "sample absent --readings absent",
    "place absent --count 1",
    "reproduce --system absent",
    "new system new-system",
]


@contextmanager
def limit_file_size(byte_count):
    """Make writes fail as on a full disk, with EFBIG for ENOSPC."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def read_files(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def test_an_interrupted_run_can_be_repeated(run_command, monkeypatch, tmp_path):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("salto.report.page.render_report", raise_interrupt)
        assert run_command(f"{RUN} --out out")[0] == 130
    assert not list((tmp_path / "out").iterdir())
    assert run_command(f"{RUN} --out out")[0] == 0
    assert salto.load("out/model.salto").system.grid.shape == (24,)


@pytest.mark.parametrize("command_line", WRITING_COMMANDS)
def test_an_unwritable_output_is_refused_before_the_inputs_are_read(run_cli, command_line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("file").touch()
    status, _, errors = run_cli(f"{command_line} --out file/below")
    assert status == 1 and "file/below" in errors and "Not a directory" in errors
    with limit_file_size(0):
        status, _, errors = run_cli(f"{command_line} --out new")
    assert status == 1 and "File too large" in errors
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_a_disk_that_fills_up_leaves_the_earlier_results(run_command, tmp_path):
    command_line = "sample model --readings readings.csv --out out --figures 0 --samples 100"
    assert run_command(command_line)[0] == 0
    original_files = read_files(tmp_path)
    with limit_file_size(len(original_files[tmp_path / "out" / "posterior.nc"]) // 2):
        status, _, errors = run_command(f"{command_line} --seed 1")
    assert status == 1 and "Cannot write out/posterior.nc: File too large" in errors
    assert read_files(tmp_path) == original_files


def test_a_full_disk_under_standard_output_gives_one_message(capsys, monkeypatch, tmp_path):
    with (tmp_path / "output").open("w") as output, monkeypatch.context() as patch, limit_file_size(10):
        patch.setattr(sys, "stdout", output)
        assert main(["plugins"]) == 1
    assert capsys.readouterr().err == "salto: Cannot write the output: File too large. Free some disk space.\n"


@pytest.mark.parametrize("allocate", [np.empty, torch.empty])
def test_a_failed_allocation_gives_one_message(run_cli, monkeypatch, allocate):
    monkeypatch.setattr(cli.get_command(None, "plugins"), "callback", lambda **_: allocate(2**58))
    status, _, errors = run_cli("plugins")
    assert status == 1 and errors.startswith("salto: Out of memory")


def test_an_ascii_terminal_gets_escapes_and_a_redirected_table_keeps_its_names(run_command, monkeypatch):
    def run_with_ascii_output(command_line):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", output := io.TextIOWrapper(io.BytesIO(), "ascii"))
            assert main(command_line.split()) == 0
        return output.buffer.getvalue()

    pd.read_csv("events.csv")[:1].assign(case="Zürich").to_csv("events.csv", index=False)
    Path("named.csv").write_bytes(run_with_ascii_output("predict model --sensors sensors.csv --sources events.csv"))
    assert set(salto.read_readings("named.csv")["case"]) == {"Zürich"}
    assert run_with_ascii_output("invert model --readings named.csv --out out --figures 0").count(rb"Z\xfcrich") == 2


@pytest.mark.parametrize("system", ["burgers", "reaction-diffusion", "kolmogorov", "kolmogorov-unsteady", "kdv"])
@pytest.mark.parametrize(
    ("setting", "message"),
    [("n=1000000", "limit of 65,536"), ("time_step=1e-9", "limit of 1,000,000"), ("horizon=1e9", "limit of 1,000,000")],
)
def test_a_spectral_system_past_a_limit_is_refused(run_cli, system, setting, message):
    status, _, errors = run_cli(f"check --system {system} --set {setting}")
    assert status == 1 and message in errors and setting.partition("=")[0] in errors


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("plume --set n=1000000", "n=[nx,ny]"),
        ("plume --set n=[1000000,20]", "limit of 4,096"),
        ("plume --set horizon=1e9", "limit of 1,000,000"),
        ("plume --set rate=1e9", "limit of 1,000,000"),
        ("reaction-diffusion --set dimensions=3 --set n=1000", "16,777,216 in all"),
        ("reaction-diffusion --set dimensions=1000000000", "from 1 to 3"),
        ("kolmogorov --set waves=0", "must be positive"),
        ("kdv --set edge=0", "must be positive"),
        pytest.param(f"burgers --set horizon={10**400}", "largest number", id="overflow"),
        ("burgers --device cuda:x", "cuda:INDEX"),
    ],
)
def test_an_invalid_value_is_refused(run_cli, tmp_path, arguments, message):
    status, _, errors = run_cli(f"train --out {tmp_path / 'model'} --system {arguments}")
    assert status == 1 and message in errors


def test_arviz_summarizes_a_posterior_file_with_no_case(tmp_path):
    arviz = pytest.importorskip("arviz")
    build_posterior_tree({}, ["x", "intensity"]).to_netcdf(tmp_path / "posterior.nc", engine="h5netcdf")
    assert arviz.summary(arviz.from_netcdf(tmp_path / "posterior.nc")).empty


def test_the_noise_that_run_simulates_is_independent_of_its_event(small_model, monkeypatch):
    def predict_constant(_model, sensors, _sources, _method):
        return sensors.assign(value=0.0, anomaly=100.0, model_error=0.0)  # so that a value is its noise

    monkeypatch.setattr(salto.Model, "predict", predict_constant)
    cases = [simulate_case(small_model, InferenceRequest(seed=seed)) for seed in range(200)]
    events = np.array([sources[["x", "y", "intensity"]].iloc[0] for sources, _ in cases])
    noise = np.array([readings["value"][:4] for _, readings in cases])
    correlations = np.corrcoef(np.hstack([events, noise, noise**2]).T)[:3]
    assert np.abs(correlations - np.eye(3, 11)).max() < 0.28  # four standard errors
