import importlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from salto_reaction_diffusion.system import ReactionDiffusion

import salto
from salto.errors import build_option_error, use_command_line_syntax
from salto.inference.config import TaskConfig
from salto.lift.components import build_system
from salto.runtime.executors import connect_executor

distributed = pytest.importorskip("distributed")

SCHEDULER_SCRIPT = """
import asyncio, distributed

async def serve():
    async with distributed.Scheduler(host="127.0.0.1", port=0, dashboard_address="127.0.0.1:0") as scheduler:
        print(scheduler.address, flush=True)
        await scheduler.finished()

asyncio.run(serve())
"""


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with distributed.LocalCluster(
        n_workers=2, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}, **options
    ) as cluster:
        yield cluster


def test_training_on_a_cluster_survives_a_killed_worker_and_gives_the_same_model(cluster, tmp_path, monkeypatch):
    parent_pid, marker = os.getpid(), str(tmp_path / "killed")

    class KillsWorkerOnce(ReactionDiffusion):
        def advance(self, states, start, stop):
            if os.getpid() != parent_pid and not Path(marker).exists():
                Path(marker).touch()
                os._exit(1)
            return super().advance(states, start, stop)

    models = []
    for scheduler in (None, cluster.scheduler_address):
        monkeypatch.setenv("SALTO_CACHE", str(tmp_path / str(len(models))))
        models.append(
            salto.train(
                KillsWorkerOnce(dimensions=1, n=24), trajectories=120, channels=1, scheduler=scheduler, progress=False
            )
        )
    assert Path(marker).exists()
    torch.testing.assert_close(*(model.lift.state_dict() for model in models))
    assert models[0].description["training"]["runs"] == models[1].description["training"]["runs"]


def test_cases_on_a_cluster_give_the_same_posteriors(cluster, small_model, sensor_table, simulate_readings):
    config = salto.InferenceConfig(tasks=TaskConfig(cpu_case_count=2))
    readings = simulate_readings(
        small_model, sensor_table, {name: [(x, 3, 1)] for name, x in zip("abc", (1, 3, 5), strict=True)}
    )
    local, remote = (
        salto.sample(small_model, readings, samples=100, scheduler=scheduler, progress=False, config=config).sources
        for scheduler in (None, cluster.scheduler_address)
    )
    assert remote["case"].tolist() == ["a", "b", "c"]
    assert remote.select_dtypes("number").to_numpy() == pytest.approx(
        local.select_dtypes("number").to_numpy(), abs=1e-4
    )


def test_a_bad_address_is_named():
    with pytest.raises(salto.SaltoError, match="scheduler='nonsense"):
        salto.train("burgers", scheduler="nonsense://127.0.0.1:1")


def test_a_workers_error_keeps_its_parameter_and_the_callers_syntax(cluster):
    def raise_error(parameter, value):
        raise build_option_error(parameter, value, "too small.")

    with connect_executor(cluster.scheduler_address) as executor, use_command_line_syntax():
        (get_result,) = executor.map_tasks(raise_error, "solver_runs", [3])
        with pytest.raises(salto.SaltoError, match="--solver-runs 3: too small") as raised:
            get_result()
    assert raised.value.parameter == "solver_runs"


@pytest.mark.filterwarnings("error:Sending large graph")
def test_large_shared_data_stays_out_of_the_graph_and_outlives_every_worker(cluster, tmp_path):
    def count_bytes(data, marker):
        if not marker.exists():
            marker.touch()
            os._exit(1)
        return len(data)

    variables = cluster.scheduler.extensions["variables"].variables
    with connect_executor(cluster.scheduler_address) as executor, cluster.get_client() as client:
        client.wait_for_workers(2)
        assert executor.worker_count == 2
        results = executor.map_tasks(count_bytes, bytes(12_000_000), [tmp_path / "first", tmp_path / "second"])
        assert [get_result() for get_result in results] == [12_000_000] * 2
        assert len(variables) == 1
        del results
        assert executor.map_tasks(max, 1, [2])[0]() == 2  # a round trip, which follows the deletion
        assert all(len(record["value"]) < 1000 for record in variables.values())


def test_a_system_that_cannot_be_pickled_is_reported(cluster):
    with (
        connect_executor(cluster.scheduler_address) as executor,
        pytest.raises(salto.SaltoError, match="cannot pickle"),
    ):
        executor.map_tasks(max, (value for value in "ab"), [1])


def test_a_module_that_a_worker_lacks_is_named(cluster, tmp_path, monkeypatch):
    (tmp_path / "only_here.py").write_text("def add(a, b):\n    return a + b\n")
    monkeypatch.syspath_prepend(tmp_path)
    function = importlib.import_module("only_here").add
    with connect_executor(cluster.scheduler_address) as executor:
        for task, item in ((function, 2), (lambda *_: 0, function)):  # in the payload, and in the task graph
            with pytest.raises(salto.SaltoError, match=r"cannot import.*only_here"):
                executor.map_tasks(task, 1, [item])[0]()


def test_a_worker_without_salto_is_reported_and_survives(cluster):
    def set_module(module_names, is_blocked):
        for name in module_names:
            sys.modules.pop(name, None)
            if is_blocked:
                sys.modules[name] = None

    module_names = ["salto.runtime.dask_executor", "salto.runtime.payload"]
    with connect_executor(cluster.scheduler_address) as executor, cluster.get_client() as client:
        client.run(set_module, module_names, True)
        with pytest.raises(salto.SaltoError, match=r"cannot import.*salto\.runtime"):
            executor.map_tasks(max, 1, [2])[0]()
        client.run(set_module, module_names, False)
        assert executor.map_tasks(max, 1, [2])[0]() == 2


def test_a_system_from_a_file_is_sent_by_value(cluster, tmp_path):
    code = "from salto_burgers.system import Burgers\nclass Mine(Burgers):\n    label = 'mine'\n"
    (tmp_path / "my_solver.py").write_text(code)
    system, _ = build_system(f"{tmp_path / 'my_solver.py'}:Mine", {})
    with connect_executor(cluster.scheduler_address) as executor:
        assert executor.map_tasks(getattr, system, ["label"])[0]() == "mine"


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_scheduler_that_stops_is_reported(signal_number, monkeypatch):
    monkeypatch.setattr("salto.runtime.dask_executor._POLL_SECONDS", 0.1)
    with subprocess.Popen([sys.executable, "-c", SCHEDULER_SCRIPT], stdout=subprocess.PIPE, text=True) as scheduler:
        try:
            with connect_executor(scheduler.stdout.readline().strip()) as executor:
                (get_result,) = executor.map_tasks(max, 1, [2])
                monkeypatch.setattr("salto.runtime.dask_executor._SCHEDULER_TIMEOUT_SECONDS", 0.5)
                scheduler.send_signal(signal_number)
                for request in (get_result, lambda: executor.map_tasks(max, 1, [2])):
                    with pytest.raises(salto.SaltoError, match="the scheduler has stopped"):
                        request()
        finally:
            scheduler.kill()
