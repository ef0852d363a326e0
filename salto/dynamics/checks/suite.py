"""The checks of a system that training runs. A fault is reported by the first check that it affects."""

from collections.abc import Callable, Mapping

from salto.dynamics.checks import derivatives, solver
from salto.dynamics.checks.fixture import SkipCheck
from salto.dynamics.failure import BudgetExceededError, SolverError
from salto.errors import SaltoError, format_option

TANGENT_CHECKS: dict[str, derivatives.Check] = {
    "Taylor test": derivatives.check_taylor_remainder,
    "linearity": derivatives.check_linearity,
}
SYSTEM_CHECKS: dict[str, derivatives.Check] = {
    "shapes": solver.check_shapes,
    "determinism": solver.check_determinism,
    "batching": solver.check_batching,
    "noise floor": solver.check_noise_floor,
    "pieces": solver.check_split_interval,
    "symmetries": solver.check_symmetries,
    **TANGENT_CHECKS,
    "dot test": derivatives.check_adjoint,
}


def require_checks(kind: str, checks: Mapping[str, Callable[..., str]], *arguments: object) -> None:
    """Run `checks` in order, and raise `SaltoError` at the first failure."""
    for name, check in checks.items():
        try:
            check(*arguments)
        except SkipCheck:
            continue
        except (SolverError, BudgetExceededError):
            raise
        except SaltoError as error:
            hint = f"{format_option('check', False)} skips the checks."
            raise SaltoError(f"The {kind} fails the check {name!r}. {error} ({hint})") from error
