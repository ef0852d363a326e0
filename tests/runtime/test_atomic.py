import os
import signal
import subprocess
import sys

import pytest

from salto import SaltoError
from salto.runtime.atomic import require_writable, write_atomically

WRITING_COMMAND = """
import sys, time
from salto.cli.main import cli, main
from salto.runtime.atomic import write_atomically

def write_and_block(**_):
    with write_atomically(sys.argv[1]) as temporary:
        temporary.write_text("partial")
        print("writing", flush=True)
        time.sleep(600)

cli.get_command(None, "plugins").callback = write_and_block
sys.exit(main(["plugins"]))
"""


def write_text(path, text):
    with write_atomically(path) as temporary:
        temporary.write_text(text)


@pytest.mark.parametrize(
    ("signal_number", "expected_status", "orphan_count"), [(signal.SIGTERM, 143, 0), (signal.SIGKILL, -9, 1)]
)
def test_the_temporary_file_of_a_killed_command_is_deleted(tmp_path, signal_number, expected_status, orphan_count):
    (tmp_path / ".mine.part").write_text("mine")
    command = [sys.executable, "-c", WRITING_COMMAND, tmp_path / "result"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "writing\n"
        write_text(tmp_path / "other", "concurrent")
        assert len(list(tmp_path.glob(".salto-*"))) == 1  # its writer is alive
        process.send_signal(signal_number)
        assert "Traceback" not in process.communicate()[1]
    assert (process.returncode, len(list(tmp_path.glob(".salto-*")))) == (expected_status, orphan_count)
    write_text(tmp_path / "result", "complete")
    assert {path.read_text() for path in tmp_path.iterdir()} == {"mine", "concurrent", "complete"}


def test_a_temporary_file_from_another_host_is_deleted_only_when_old(tmp_path):
    recent, old = (tmp_path / f".salto-0-{2**22 + 1}-{digit * 32}.part" for digit in "ab")
    recent.touch()
    old.touch()
    os.utime(old, (0, 0))
    write_text(tmp_path / "result", "")
    assert recent.exists() and not old.exists()


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        require_writable(path)
        write_text(path, "table")
        assert reader.read() == "table" and path.is_fifo()


def test_the_check_of_a_path_creates_nothing(tmp_path):
    require_writable(tmp_path / "new" / "result")
    with pytest.raises(SaltoError, match="too long"):
        require_writable(tmp_path / ("a" * 300))
    assert not list(tmp_path.iterdir())
