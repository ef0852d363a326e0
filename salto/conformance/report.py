"""The results of conformance checks."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from salto.dynamics.checks.fixture import SkipCheck
from salto.errors import SaltoError


@dataclass(frozen=True)
class Finding:
    """One check's result. `detail` is the measurement, the reason for skipping, or the fault and its likely cause."""

    subject: str
    check: str
    status: Literal["passed", "skipped", "failed"]
    detail: str

    def __str__(self) -> str:
        return f"{self.status:8}{self.subject}: {self.check}: {self.detail}"


@dataclass
class CheckReport:
    """The result of `salto.check`. It is true if no check failed.

    Args:
        findings: The result of each check, with its `subject`, `check`, `status` and `detail`.
    """

    findings: list[Finding] = field(default_factory=list)

    @property
    def failures(self) -> list[Finding]:
        """The findings whose status is `failed`."""
        return [finding for finding in self.findings if finding.status == "failed"]

    def __bool__(self) -> bool:
        return not self.failures

    def __repr__(self) -> str:
        return "\n".join(map(str, self.findings))

    def require(self) -> None:
        """Raise `SaltoError` with the failures, if there are any."""
        if self.failures:
            raise SaltoError("\n".join(map(str, self.failures)))

    def run_checks(self, subject: str, checks: Mapping[str, Callable[[], str]]) -> bool:
        """Record checks up to the first failure, which later ones would mostly repeat. Return whether none failed.

        Args:
            subject: The name of the component.
            checks: Functions by name, which return what they measured or raise an exception.
        """
        for name, check in checks.items():
            try:
                self.findings.append(Finding(subject, name, "passed", check()))
            except SkipCheck as reason:
                self.findings.append(Finding(subject, name, "skipped", str(reason)))
            except Exception as error:
                detail = str(error) if isinstance(error, SaltoError) else f"It raised {type(error).__name__}: {error}"
                self.findings.append(Finding(subject, name, "failed", detail))
                return False
        return True
