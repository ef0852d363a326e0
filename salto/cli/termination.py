"""Signals that end a command."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


class TerminationSignal(KeyboardInterrupt):
    """Unwinds the stack as an interrupt does, so that temporary files are deleted and workers are stopped."""

    def __init__(self, signal_number: int) -> None:
        super().__init__()
        self.signal_number = signal_number


@contextmanager
def raise_on_termination() -> Iterator[None]:
    """Within this block, SIGTERM and SIGHUP raise `TerminationSignal`, unless they are ignored or handled already."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")):
                if signal.getsignal(number) == signal.SIG_DFL:
                    stack.callback(signal.signal, number, signal.signal(number, _raise_termination))
        yield


def _raise_termination(signal_number: int, _frame: object) -> None:
    raise TerminationSignal(signal_number)
