import pickle
import subprocess
import sys

import pytest

from salto.dynamics.failure import SolverError
from salto.errors import build_option_error
from salto.runtime.executors import connect_executor


def test_a_serial_task_runs_only_when_its_result_is_requested():
    calls = []
    with connect_executor(None) as executor:
        results = executor.map_tasks(lambda log, item: log.append(item) or 2 * item, calls, [1, 2, 3])
    assert (executor.worker_count, calls) == (1, [])
    assert (results[1](), calls) == (4, [2])


@pytest.mark.parametrize("error", [build_option_error("budget", 3, "too small."), SolverError("Diverged.", row=7)])
def test_an_error_survives_pickling(error):
    restored = pickle.loads(pickle.dumps(error))
    assert (type(restored), str(restored), vars(restored)) == (type(error), str(error), vars(error))


def test_a_missing_dependency_is_named():
    code = "import sys, salto; sys.modules['distributed'] = None; salto.train('burgers', scheduler='x')"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "scheduler='x': dask.distributed is missing" in result.stderr
