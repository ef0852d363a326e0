"""The client, against the reference implementation's server."""

import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import requests
from salto_umbridge.client import Client
from salto_umbridge.system import URL_VARIABLE, build_system

import salto
from salto import SaltoError

RING_SETTINGS = {"n": [24], "bounds": [[0, 1]], "periodic": True, "initial": 0.1, "horizon": 1.0}
RING_SETTINGS |= {"width": 0.12, "max_intensity": 0.5, "model": "plain"}


class Square(salto.Encoder):
    centered = True

    def __init__(self, context):
        super().__init__()

    def forward(self, q):
        return q**2


def train_ring_model(**settings):
    return salto.train(
        "umbridge", settings=RING_SETTINGS | settings, encoder=Square, trajectories=16, steps=4, progress=False
    )


@contextmanager
def run_server(max_runs="inf"):
    command = [sys.executable, Path(__file__).with_name("ring_server.py"), max_runs]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server, pytest.MonkeyPatch.context() as patch:
        try:
            patch.setenv(URL_VARIABLE, f"http://127.0.0.1:{int(server.stdout.readline())}")
            patch.setenv("no_proxy", "127.0.0.1")
            yield
        finally:
            server.kill()


@pytest.fixture(scope="module")
def server():
    with run_server():
        yield


@pytest.mark.parametrize(
    ("name", "derivatives"),
    [
        ("plain", set()),
        ("jacobian", {"ApplyJacobian"}),
        ("gradient", {"Gradient"}),
        ("jacobian and gradient", {"ApplyJacobian", "Gradient"}),
    ],
)
def test_passes_checks_and_uses_supported_derivatives(server, name, derivatives, monkeypatch, tmp_path):
    salto.check("umbridge", settings=RING_SETTINGS | {"model": name}).require()
    call_counts, call_model = Counter(), Client.call_model
    monkeypatch.setattr(
        Client,
        "call_model",
        lambda self, operation, *args, **kwargs: (
            call_counts.update([operation]) or call_model(self, operation, *args, **kwargs)
        ),
    )
    train_ring_model(model=name).save(tmp_path / "ring.salto")
    assert b"127.0.0.1" not in (tmp_path / "ring.salto").read_bytes()
    model, x = salto.load(tmp_path / "ring.salto", encoder=Square), np.array([0.55, 0.7, 0.8])
    sensors = pd.DataFrame({"sensor": list("abc"), "x": x, "t": 1.0})
    predictions = model.predict(sensors, pd.DataFrame({"x": [0.5], "intensity": [1e-4]}))
    derivative = np.exp(-1) / (0.1 + 0.9 * np.exp(-1)) ** 2
    assert predictions.anomaly.to_numpy() == pytest.approx(
        1e-4 * derivative * np.exp(-0.5 * ((x - 0.7) / 0.12) ** 2), rel=2e-3
    )
    assert set(call_counts) & {"ApplyJacobian", "Gradient"} == derivatives


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "other"}, "has the models plain, jacobian"),
        ({"n": [25]}, r"input sizes \[24\]"),
        ({"width": None}, "are all required"),
        ({"n": [10**9]}, "exceeds the limit"),
        ({"initial": "absent.npy"}, "no file absent.npy"),
        ({"config": {"raise": True}}, "status 500"),
        ({"config": {"hang": 1.5}, "timeout": 1.0}, "did not respond within 1 s"),
    ],
)
def test_invalid_setting_or_server_error_is_reported(server, settings, message):
    with pytest.raises(SaltoError, match=message):
        train_ring_model(**settings)


def test_server_crash_is_reported_and_training_resumes(tmp_path, monkeypatch):
    monkeypatch.setenv("SALTO_CACHE", str(tmp_path))
    with run_server("24"), pytest.raises(SaltoError, match=r"source at x=.*intensity=.*127.0.0.1:\d+ has stopped"):
        train_ring_model()
    cached_inodes = {path: path.stat().st_ino for path in tmp_path.iterdir()}
    assert cached_inodes
    with run_server():
        train_ring_model()
    assert all(path.stat().st_ino == inode for path, inode in cached_inodes.items())


def test_there_is_no_default_address(monkeypatch):
    monkeypatch.delenv(URL_VARIABLE, raising=False)
    with pytest.raises(SaltoError, match=URL_VARIABLE):
        build_system(**RING_SETTINGS)


def test_another_protocol_version_is_refused(server, monkeypatch):
    parse_json = requests.Response.json
    monkeypatch.setattr(requests.Response, "json", lambda self: parse_json(self) | {"protocolVersion": 2.0})
    with pytest.raises(SaltoError, match=r"protocol version 2\.0"):
        build_system(**RING_SETTINGS)
