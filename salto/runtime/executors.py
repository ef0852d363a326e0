"""Executors, which run independent tasks in this process, in a process pool or on a cluster."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from importlib.util import find_spec
from numbers import Integral

from salto.errors import build_option_error, format_option


class Executor(ABC):
    """Runs independent tasks."""

    @property
    @abstractmethod
    def worker_count(self) -> int:
        """The number of tasks that can run at the same time, at least one."""

    @abstractmethod
    def map_tasks[Shared, Item, Result](
        self, function: Callable[[Shared, Item], Result], shared: Shared, items: Sequence[Item]
    ) -> list[Callable[[], Result]]:
        """Return, for each item, a callable that returns `function(shared, item)` or raises its error.

        A task may start at once or when its callable is called. Large data belongs in `shared`, which is sent once.
        """


class SerialExecutor(Executor):
    """Runs each task in this process, when its result is requested."""

    worker_count = 1

    def map_tasks[Shared, Item, Result](
        self, function: Callable[[Shared, Item], Result], shared: Shared, items: Sequence[Item]
    ) -> list[Callable[[], Result]]:
        return [partial(function, shared, item) for item in items]


@contextmanager
def connect_executor(scheduler: str | None, workers: int | None = None) -> Iterator[Executor]:
    """Yield an executor for a dask.distributed scheduler's address, for a number of processes, or else a serial one."""
    if workers is not None:
        if isinstance(workers, bool) or not isinstance(workers, Integral) or workers < 1:
            raise build_option_error("workers", workers, "must be an integer of at least 1.")
        if scheduler is not None:
            raise build_option_error("workers", workers, f"cannot be combined with {format_option('scheduler')}.")
    if scheduler is not None:
        if find_spec("distributed") is None:
            raise build_option_error("scheduler", scheduler, "dask.distributed is missing. Install salto-pde[cluster].")
        from salto.runtime.dask_executor import DaskExecutor

        with closing(DaskExecutor(scheduler)) as cluster_executor:
            yield cluster_executor
    elif workers is not None and workers > 1:
        from salto.runtime.pool_executor import PoolExecutor

        with closing(PoolExecutor(int(workers))) as pool_executor:
            yield pool_executor
    else:
        yield SerialExecutor()
