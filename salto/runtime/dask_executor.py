"""An executor for a dask.distributed cluster."""

import asyncio
import sys
import uuid
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle
from distributed import Client, KilledWorker, Variable

from salto.errors import SaltoError, build_option_error
from salto.runtime.executors import Executor
from salto.runtime.payload import dump_payload, find_module_files
from salto.runtime.progress import print_note

_POLL_SECONDS = 5.0
_SCHEDULER_TIMEOUT_SECONDS = 60.0


class DaskExecutor(Executor):
    """Submits all tasks at once to the scheduler at `address`."""

    def __init__(self, address: str) -> None:
        self._address, self._cleanup, self._has_workers = address, ExitStack(), True
        self._build_error = partial(build_option_error, "scheduler", address)
        self._is_connected = True
        try:
            self._client = Client(address, set_as_default=False)
        except (OSError, ValueError) as error:
            raise self._build_error(f"cannot connect ({error}). Is it running?") from None
        self._cleanup.callback(self._close_client)
        self._count_threads()

    @property
    def worker_count(self) -> int:
        return max(1, self._count_threads())

    def map_tasks[Shared, Item, Result](
        self, function: Callable[[Shared, Item], Result], shared: Shared, items: Sequence[Item]
    ) -> list[Callable[[], Result]]:
        if not items:
            return []
        with _pickle_path_modules_by_value():
            payload = dump_payload(function, shared, self._build_error)
        self._count_threads()
        # The scheduler stores the payload outside the task graph. Unlike scattered data, it outlives any worker.
        with self._report_disconnection():
            variable = Variable(f"salto-{uuid.uuid4().hex}", self._client)
            variable.set(payload)
            futures = _submit_tasks(self._client, variable.name, items)

        def get_result(future: Any) -> Result:
            return self._wait_for_result(future)

        # Free the payload when no result can be requested any more, or at the latest on closing.
        self._cleanup.callback(weakref.finalize(get_result, self._delete_variable, variable))
        return [partial(get_result, future) for future in futures]

    def close(self) -> None:
        self._cleanup.close()

    def _wait_for_result(self, future: Any) -> Any:
        while not future.done():
            with suppress(TimeoutError, CancelledError):
                future.exception(timeout=_POLL_SECONDS)
            if not future.done():
                self._count_threads()
        try:
            if future.status == "error":
                return future.result()
            with self._report_disconnection():
                return future.result()
        except KilledWorker:
            raise SaltoError("One task killed every worker that ran it. Give the workers more memory.") from None
        except ImportError as error:
            problem = f"a worker cannot import a module ({error}). Install it and SALTO on every worker."
            raise self._build_error(problem) from None

    def _count_threads(self) -> int:
        """Ask the scheduler for its workers' threads, which also verifies that it responds."""
        with self._report_disconnection():
            if self._client.scheduler is None:
                raise ConnectionError
            threads = self._client.sync(self._client.scheduler.ncores, callback_timeout=_SCHEDULER_TIMEOUT_SECONDS)
        if self._has_workers and not threads:
            print_note(f"The scheduler at {self._address} has no workers. Tasks start when one connects.")
        self._has_workers = bool(threads)
        return sum(threads.values())

    @contextmanager
    def _report_disconnection(self) -> Iterator[None]:
        try:
            yield
        except (Exception, asyncio.CancelledError) as error:
            if self._client.status == "running" and not isinstance(error, OSError | CancelledError):
                raise
            self._is_connected = False
            raise self._build_error(
                "the scheduler has stopped or does not respond. Restart it and try again: completed simulations are "
                "cached."
            ) from None

    def _delete_variable(self, variable: Variable) -> None:
        if self._is_connected and self._client.status == "running":
            variable.delete()

    def _close_client(self) -> None:
        with suppress(OSError, CancelledError):  # the scheduler may be gone
            self._client.close(timeout=_POLL_SECONDS)


@contextmanager
def _pickle_path_modules_by_value() -> Iterator[None]:
    """Send the code of a module that was loaded under another name than its file's, as FILE.py:NAME is."""
    with ExitStack() as stack:
        for name, file in find_module_files().items():
            is_registered = name in cloudpickle.list_registry_pickle_by_value()
            if Path(file).suffix == ".py" and Path(file).stem not in (name, "__init__") and not is_registered:
                cloudpickle.register_pickle_by_value(sys.modules[name])
                stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        yield


def _submit_tasks(client: Client, variable_name: str, items: Sequence[object]) -> list[Any]:
    # A worker exits if it cannot unpickle a task. So a task holds only bytes and local functions, which are pickled
    # by value, and a missing module, even SALTO, is an error of the task.
    def fetch_payload() -> bytes:
        return Variable(variable_name).get(timeout="60s")

    def run_task(payload: bytes, item: bytes) -> object:
        from salto.runtime.payload import load_payload

        # Each task unpickles its own copy, since a worker's threads would otherwise share caches.
        return load_payload(payload)(cloudpickle.loads(item))

    fetched = client.submit(fetch_payload, pure=False)
    return [client.submit(run_task, fetched, cloudpickle.dumps(item), pure=False) for item in items]
