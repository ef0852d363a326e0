"""Atomic file writes: an interruption leaves the previous file intact."""

import os
import re
import socket
import tempfile
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from salto.errors import SaltoError

_DEFAULT_HINT = "Choose another path."
_TEMPORARY_NAME = re.compile(r"\.salto-(?P<host>\d+)-(?P<pid>\d+)-[0-9a-f]{32}\.part")
_MAX_TEMPORARY_AGE_SECONDS = 24 * 3600  # for a writer on another host, whose process cannot be looked up


@contextmanager
def write_atomically(path: str | os.PathLike[str], hint: str = _DEFAULT_HINT) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block completes. `hint` ends the message of a failure."""
    if _TEMPORARY_NAME.fullmatch(Path(path).name):  # an enclosing block commits it, and reports a failure
        yield Path(path)
        return
    with _report_write_error(path, hint):
        if _is_stream(Path(path)):
            yield Path(path)
            return
        target = Path(path).resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        _remove_orphaned_files(target.parent)
        temporary = target.with_name(f".salto-{_compute_host_id()}-{os.getpid()}-{uuid.uuid4().hex}.part")
        try:
            yield temporary
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)


def require_writable(path: str | os.PathLike[str]) -> None:
    """Raise the `SaltoError` that `write_atomically` would raise for a small file, but create nothing."""
    with _report_write_error(path, _DEFAULT_HINT):
        if _is_stream(Path(path)):
            return
        target = Path(path).resolve()
        with suppress(FileNotFoundError):
            target.stat()  # raises for a name that is too long, a file among the parents or a loop of links
        directory = next(parent for parent in target.parents if parent.exists())
        _remove_orphaned_files(directory)  # they may be what fills the disk
        with tempfile.TemporaryFile(dir=directory, buffering=0) as file:
            file.write(b"\0")


@contextmanager
def _report_write_error(path: str | os.PathLike[str], hint: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SaltoError(f"Cannot write {path}: {error.strerror or error}. {hint}") from None


def _is_stream(path: Path) -> bool:
    """A pipe or a device, such as /dev/null, must be written to and never replaced."""
    return path.is_fifo() or path.is_char_device()


def _compute_host_id() -> int:
    return zlib.crc32(os.fsencode(socket.gethostname()))


def _remove_orphaned_files(directory: Path) -> None:
    """Delete the temporary files of processes that were killed while they wrote."""
    for path in directory.glob(".salto-*.part"):
        if match := _TEMPORARY_NAME.fullmatch(path.name):
            with suppress(OSError):
                has_exited = int(match["host"]) == _compute_host_id() and not psutil.pid_exists(int(match["pid"]))
                if has_exited or time.time() - path.stat().st_mtime > _MAX_TEMPORARY_AGE_SECONDS:
                    path.unlink()
