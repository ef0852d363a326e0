import os
import signal
import subprocess
import sys
import threading

import psutil
import pytest
import torch

import salto
from salto.errors import build_option_error, use_command_line_syntax
from salto.runtime.executors import connect_executor

# A ctypes handle cannot be pickled, so a worker has to import this file.
SYSTEM_FILE = """
import ctypes, os, pathlib
from salto_reaction_diffusion.system import ReactionDiffusion

HANDLE = ctypes.CDLL(None)

class Logged(ReactionDiffusion):
    def advance(self, states, start, stop):
        pathlib.Path(__file__).with_name(f"{HANDLE.getpid()}.pid").touch()
        return super().advance(states, start, stop)

system = Logged(dimensions=1, n=24)
"""

# It has no `__main__` guard, and its task is a function of `__main__`.
BLOCKING_SCRIPT = """
import os, signal, time
from salto.runtime.executors import connect_executor

signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell ignores it in background jobs

def block(seconds, item):
    os.write(1, f"{os.getpid()}\\n".encode())
    time.sleep(seconds)

try:
    with connect_executor(None, 2) as executor:
        executor.map_tasks(block, 600, range(8))[0]()
except KeyboardInterrupt:
    print("interrupted")
"""


def test_training_with_workers_gives_the_same_model(tmp_path, monkeypatch):
    (tmp_path / "logged.py").write_text(SYSTEM_FILE)
    models = []
    for workers in (None, 2):
        monkeypatch.setenv("SALTO_CACHE", str(tmp_path / f"cache-{workers}"))
        system = f"{tmp_path / 'logged.py'}:system"
        models.append(salto.train(system, trajectories=60, channels=1, workers=workers, progress=False))
    worker_pids = {int(path.stem) for path in tmp_path.glob("*.pid")} - {os.getpid()}
    assert worker_pids
    assert not any(map(psutil.pid_exists, worker_pids))
    torch.testing.assert_close(*(model.lift.state_dict() for model in models))
    assert models[0].description["training"]["runs"] == models[1].description["training"]["runs"]


def test_a_pool_loads_shared_data_once_and_reports_each_failure(monkeypatch):
    def count_calls(calls, item):
        calls.append(item)
        return os.getpid(), len(calls), torch.get_num_threads()

    def raise_error(parameter, value):
        raise build_option_error(parameter, value, "too small.")

    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    with connect_executor(None, 2) as executor, use_command_line_syntax():
        results = [get_result() for get_result in executor.map_tasks(count_calls, [], range(12))]
        assert sum({pid: call_count for pid, call_count, _ in results}.values()) == 12
        assert {thread_count for *_, thread_count in results} == {1}
        with pytest.raises(salto.SaltoError, match="--budget 3: too small"):
            executor.map_tasks(raise_error, "budget", [3])[0]()
        with pytest.raises(salto.SaltoError, match=r"--workers 2: cannot pickle the system .*lock"):
            executor.map_tasks(max, threading.Lock(), [1])
        for _ in range(2):  # the second submission finds the pool broken
            with pytest.raises(salto.SaltoError, match="--workers 2: a worker process was killed"):
                executor.map_tasks(lambda status, _: os._exit(status), 1, [0])[0]()


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL], ids=["interrupt", "kill"])
def test_workers_end_with_their_parent(signal_number, tmp_path):
    (tmp_path / "script.py").write_text(BLOCKING_SCRIPT)
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, tmp_path / "script.py"], env=environment, **options) as process:
        assert len({int(process.stdout.readline()) for _ in range(2)}) == 2
        (os.killpg if signal_number == signal.SIGINT else os.kill)(process.pid, signal_number)
        output = process.communicate(timeout=120)  # returns when the workers have closed the pipes too
    if signal_number == signal.SIGINT:
        assert output == ("interrupted\n", "")
    assert not list(tmp_path.glob("salto-*"))


@pytest.mark.parametrize(
    ("scheduler", "workers", "message"),
    [
        (None, 0, "at least 1"),
        (None, 1.5, "an integer"),
        (None, 10**6, "Use fewer workers"),
        ("x", 2, "cannot be combined with scheduler="),
    ],
)
def test_an_invalid_worker_count_is_refused(scheduler, workers, message):
    with pytest.raises(salto.SaltoError, match=f"workers={workers}.*{message}"):
        salto.train("burgers", scheduler=scheduler, workers=workers)
