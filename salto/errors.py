"""User-facing errors, and the spelling of options in their messages."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# True inside the `salto` command, where `solver_runs=8` is spelled `--solver-runs 8`.
_command_line_syntax = ContextVar("command_line_syntax", default=False)


class SaltoError(Exception):
    """An error that the user can correct. The message gives the cause and the correction.

    Args:
        message: The cause and the correction.
        parameter: The Python name of the keyword at fault, such as `budget`, if there is one.
    """

    def __init__(self, message: str, parameter: str | None = None) -> None:
        super().__init__(message)
        self.parameter = parameter


def build_option_error(parameter: str, value: object, problem: str) -> SaltoError:
    """Build the error `budget=3: problem`, which reads `--budget 3: problem` on the command line."""
    return SaltoError(f"{format_option(parameter, value)}: {problem}", parameter)


def format_option(parameter: str, value: object = None) -> str:
    """Spell an option, with its value if given, as the caller writes it: `budget=3` or `--budget 3`."""
    if not _command_line_syntax.get():
        return f"{parameter}={'' if value is None else repr(value)}"
    flag = parameter.replace("_", "-")
    if value is None or isinstance(value, bool):
        return f"--no-{flag}" if value is False else f"--{flag}"
    return f"--{flag} {_format_argument(value)}"


def format_setting(key: str, value: object = "...") -> str:
    """Spell a component's setting as the caller writes it: `settings={"n": 64}` or `--set n=64`."""
    return f"--set {key}={value}" if _command_line_syntax.get() else f'settings={{"{key}": {value}}}'


def _format_argument(value: object) -> str:
    match value:
        case dict():
            return " ".join(f"{key}={_format_argument(item)}" for key, item in value.items())
        case (int() | float() as low, int() | float() as high):
            return f"{low:g}:{high:g}"
    return shlex.quote(str(value))


@contextmanager
def use_command_line_syntax(enabled: bool = True) -> Iterator[None]:
    """Within this block, messages spell options as command-line flags."""
    token = _command_line_syntax.set(enabled)
    try:
        yield
    finally:
        _command_line_syntax.reset(token)


def is_command_line_syntax() -> bool:
    return _command_line_syntax.get()


def escape_control_characters(text: str) -> str:
    """Escape the control characters in users' text, so that it cannot send commands to a terminal."""
    return "".join(
        character if character.isprintable() or character == "\n" else ascii(character)[1:-1] for character in text
    )
