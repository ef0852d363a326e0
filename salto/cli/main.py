"""The `salto` command group, and its exit statuses."""

import errno
import importlib
import io
import os
import re
import signal
import sys
from collections.abc import Sequence

import click
from click.shell_completion import shell_complete

from salto.cli.termination import TerminationSignal, raise_on_termination
from salto.errors import SaltoError, escape_control_characters, use_command_line_syntax

# The module `salto.cli.NAME` defines each as `command`. The help lists them in this order.
COMMAND_NAMES = (
    "run",
    "train",
    "predict",
    "invert",
    "sample",
    "forecast",
    "place",
    "evaluate",
    "reproduce",
    "plugins",
    "check",
    "new",
)
_COMPLETION_VARIABLE = "_SALTO_COMPLETE"
_TORCH_ALLOCATION_ERROR = re.compile("DefaultCPUAllocator|CUDA out of memory")


class _LazyGroup(click.Group):
    """A group that imports a command's module on first use."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMAND_NAMES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return importlib.import_module(f"salto.cli.{cmd_name}").command if cmd_name in COMMAND_NAMES else None


@click.group(
    "salto",
    cls=_LazyGroup,
    no_args_is_help=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
@click.version_option(package_name="salto-pde", message="%(prog)s %(version)s")
def cli() -> None:
    """Find sources in nonlinear flows from a few sensors."""


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line and return its exit status.

    Args:
        argv: The arguments after the program's name. The default is `sys.argv[1:]`.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with raise_on_termination():
            exit_status = _invoke_command(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
    except click.UsageError as error:
        path = error.ctx.command_path if error.ctx else "salto"
        message = " ".join(error.format_message().split())
        _print_error(f"{path}: {message}{'' if message.endswith(('.', '?', '?)')) else '.'} See `{path} --help`.")
        return 2
    except SaltoError as error:
        _print_error(f"salto: {error}")
        return 1
    except KeyboardInterrupt as interrupt:
        _print_error("salto: interrupted. Earlier results are intact, and completed simulations are cached.")
        return 128 + (interrupt.signal_number if isinstance(interrupt, TerminationSignal) else signal.SIGINT)
    except BrokenPipeError:  # the reader, such as `head`, closed the pipe
        _discard_output()
        return 0
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        _discard_output()
        _print_error(f"salto: Cannot write {error.filename or 'the output'}: {error.strerror}. Free some disk space.")
        return 1
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not _TORCH_ALLOCATION_ERROR.search(str(error)):
            raise
        _print_error("salto: Out of memory. Use a coarser grid, or fewer trajectories, readings or cases.")
        return 1
    return exit_status


def _invoke_command(arguments: list[str]) -> int:
    # `cli.main` would exit with status 1 on a broken pipe, and report any EOFError as an interrupt.
    if instruction := os.environ.get(_COMPLETION_VARIABLE):
        return shell_complete(cli, {}, "salto", _COMPLETION_VARIABLE, instruction)
    try:
        with use_command_line_syntax(), cli.make_context("salto", arguments) as context:
            cli.invoke(context)
    except click.exceptions.Exit as exit_request:
        return exit_request.exit_code
    return 0


def _discard_output() -> None:
    """Redirect standard output to the null device, so that the flush at exit does not fail again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _print_error(message: str) -> None:
    print(escape_control_characters(message), file=sys.stderr)
