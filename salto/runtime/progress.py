"""Progress bars and notes, on standard error."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import rich.progress
from rich.console import Console

from salto.errors import escape_control_characters

_progress_enabled = ContextVar("progress_enabled", default=True)


@contextmanager
def enable_progress(enabled: bool) -> Iterator[None]:
    """Within this block, show progress only if `enabled` is true and no enclosing block disables it."""
    token = _progress_enabled.set(enabled and _progress_enabled.get())
    try:
        yield
    finally:
        _progress_enabled.reset(token)


def print_note(text: str) -> None:
    if _progress_enabled.get():
        Console(stderr=True).print(
            escape_control_characters(text), markup=False, highlight=False, emoji=False, soft_wrap=True
        )


def track[Item](items: Sequence[Item], description: str) -> Iterable[Item]:
    """Iterate under a progress bar, if progress is enabled. Progress inside the loop is not shown.

    Args:
        items: The items to yield.
        description: The label of the bar. If standard error is not a terminal, it is printed once instead.
    """
    if not _progress_enabled.get() or len(items) < 2:
        yield from items
        return
    console = Console(stderr=True)
    if not console.is_interactive:
        print_note(description)
    bar = rich.progress.track(items, description, console=console, transient=True, disable=not console.is_interactive)
    for item in bar:
        with enable_progress(False):
            yield item
