"""Errors of solver runs."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor

from salto.errors import SaltoError
from salto.sources.family import SourceFamily


class BudgetExceededError(SaltoError):
    """The budget of solver runs is exhausted."""


class SolverError(SaltoError):
    """A solver call raised or diverged. `row` is the failed state's index in its batch, if that identifies an event."""

    def __init__(self, message: str, row: int | None = None) -> None:
        super().__init__(message)
        self.row = row


@contextmanager
def annotate_solver_error(family: SourceFamily, events: Tensor) -> Iterator[None]:
    """Add the parameters of the failed event to a `SolverError` from a batch that runs `events` in order."""
    try:
        yield
    except SolverError as error:
        if error.row is None:
            raise
        sources = [source for source in events[error.row].tolist() if source[family.intensity_index]]
        labels = [", ".join(map("{}={:.6g}".format, family.names, source)) for source in sources]
        raise SolverError(f"The run with a source at {' and one at '.join(labels)} failed. {error}") from error
