"""An executor for a pool of processes on this machine."""

import os
import tempfile
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, Future
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path

import loky
import torch

from salto.errors import SaltoError, build_option_error, format_option
from salto.runtime.devices import require_memory
from salto.runtime.executors import Executor
from salto.runtime.payload import dump_payload, find_module_files
from salto.runtime.pool_worker import initialize_worker, run_task

_WORKER_BYTES = 3e8  # an idle interpreter with torch
_THREAD_LIBRARIES = ("OMP_NUM", "MKL_NUM", "OPENBLAS_NUM", "BLIS_NUM", "VECLIB_MAXIMUM", "NUMBA_NUM", "NUMEXPR_NUM")
_WORKER_ENVIRONMENT = {f"{library}_THREADS": "1" for library in _THREAD_LIBRARIES} | {
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e18"  # loky would restart a worker whose solver allocates over 300 MB
}


class PoolExecutor(Executor):
    """Submits all tasks at once to `worker_count` single-threaded processes, which start with the first task."""

    def __init__(self, worker_count: int) -> None:
        subject = format_option("workers", worker_count)
        require_memory(worker_count * _WORKER_BYTES, torch.device("cpu"), subject, "Use fewer workers.")
        self._worker_count, self._cleanup = worker_count, ExitStack()
        self._build_error = partial(build_option_error, "workers", worker_count)

    @property
    def worker_count(self) -> int:
        return self._worker_count

    def map_tasks[Shared, Item, Result](
        self, function: Callable[[Shared, Item], Result], shared: Shared, items: Sequence[Item]
    ) -> list[Callable[[], Result]]:
        if not items:
            return []
        payload = dump_payload(function, shared, self._build_error)
        try:
            # A task holds only this path, and each worker reads the file once.
            payload_path = Path(self._payload_directory, uuid.uuid4().hex)
            payload_path.write_bytes(payload)
        except OSError as error:
            problem = f"cannot write a temporary file ({error.strerror}). Set TMPDIR to a directory with free space."
            raise self._build_error(problem) from None
        try:
            return [partial(self._get_result, self._pool.submit(run_task, payload_path, item)) for item in items]
        except BrokenExecutor:
            raise self._build_killed_error() from None

    def close(self) -> None:
        self._cleanup.close()

    @cached_property
    def _payload_directory(self) -> str:
        return self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="salto-"))

    @cached_property
    def _pool(self) -> loky.ProcessPoolExecutor:
        dtype = str(torch.get_default_dtype()).removeprefix("torch.")
        pool = loky.ProcessPoolExecutor(
            self._worker_count,
            initializer=initialize_worker,
            initargs=(os.getpid(), self._payload_directory, find_module_files(), dtype),
            env=_WORKER_ENVIRONMENT,
        )
        self._cleanup.callback(pool.shutdown, kill_workers=True)
        return pool

    def _get_result[Result](self, future: Future[Result]) -> Result:
        try:
            return future.result()
        except BrokenExecutor:
            raise self._build_killed_error() from None

    def _build_killed_error(self) -> SaltoError:
        return self._build_error(
            "a worker process was killed, by a crash of the solver or for lack of memory. Use fewer workers, or "
            f"omit {format_option('workers')} to debug the solver."
        )
