"""The code that runs in a process of the pool. It imports torch late, after it has disabled SIGINT."""

import os
import shutil
import signal
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path
from typing import Any

import psutil

_PARENT_POLL_SECONDS = 0.5


class _FileFinder:
    """Finds the modules that the parent loaded from a path outside `sys.path`, such as that of FILE.py:NAME."""

    def __init__(self, module_files: Mapping[str, str]) -> None:
        self._module_files = module_files

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return spec_from_file_location(name, self._module_files[name]) if name in self._module_files else None


def initialize_worker(parent_pid: int, payload_directory: str, module_files: Mapping[str, str], dtype: str) -> None:
    """Reproduce the parent's modules and default `dtype`, and exit when the parent does."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles an interrupt, and kills the workers
    threading.Thread(target=_exit_with_parent, args=(parent_pid, payload_directory), daemon=True).start()
    sys.meta_path.append(_FileFinder(module_files))
    import torch

    torch.set_default_dtype(getattr(torch, dtype))


def run_task(payload_path: Path, item: object) -> object:
    return _load_task(payload_path)(item)


@lru_cache(maxsize=1)  # tasks arrive in the order of submission
def _load_task(payload_path: Path) -> Callable[[Any], Any]:
    from salto.runtime.payload import load_payload

    return load_payload(payload_path.read_bytes())


def _exit_with_parent(parent_pid: int, payload_directory: str) -> None:
    """Clean up after a parent that was killed, which would otherwise leave its workers running."""
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(parent_pid)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_PARENT_POLL_SECONDS)
    shutil.rmtree(payload_directory, ignore_errors=True)
    for child in psutil.Process().children(recursive=True):  # an external solver
        with suppress(psutil.Error):
            child.kill()
    os._exit(1)
