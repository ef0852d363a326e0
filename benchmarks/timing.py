"""Wall-clock timing of function calls and of whole commands."""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable


def time_call[**Parameters, Result](
    function: Callable[Parameters, Result], *args: Parameters.args, **kwargs: Parameters.kwargs
) -> tuple[Result, float]:
    """Return the function's result and the elapsed seconds."""
    start = time.perf_counter()
    return function(*args, **kwargs), time.perf_counter() - start


def time_command(*arguments: object, working_directory: str | None = None) -> tuple[float, float]:
    """Return the seconds and peak gigabytes of a `salto` command, with an empty simulation cache.

    A process inherits its parent's peak memory, so this file runs as a small intermediate process.
    """
    with tempfile.TemporaryDirectory() as cache_directory:
        command = [sys.executable, __file__, *map(str, arguments)]
        environment = os.environ | {"SALTO_CACHE": cache_directory}
        return tuple(json.loads(subprocess.check_output(command, cwd=working_directory, env=environment)))


def get_peak_gigabytes(who: int = resource.RUSAGE_SELF) -> float:
    return resource.getrusage(who).ru_maxrss / 1e6


def main() -> None:
    process, seconds = time_call(subprocess.run, [sys.executable, "-m", "salto", *sys.argv[1:]], capture_output=True)
    if process.returncode:
        raise SystemExit(process.stderr.decode())
    print(json.dumps([seconds, get_peak_gigabytes(resource.RUSAGE_CHILDREN)]))


if __name__ == "__main__":
    main()
