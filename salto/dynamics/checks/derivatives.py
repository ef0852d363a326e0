"""Checks of a system's tangent and adjoint."""

import math
from collections.abc import Callable

from salto.dynamics.checks.fixture import SkipCheck, SolverFixture, require_condition
from salto.dynamics.derivatives import FiniteDifferenceLinearization
from salto.dynamics.failure import BudgetExceededError
from salto.dynamics.system import System
from salto.errors import SaltoError

type Check = Callable[[SolverFixture], str]

_NO_TANGENT = "the solver has no tangent at the reference, so training uses an approximate one"


def skip_without_tangent(check: Check) -> Check:
    """Skip a check, and clear `fixture.is_differentiable`, if it fails only because no tangent exists."""

    def run_check(fixture: SolverFixture) -> str:
        if not fixture.is_differentiable:
            raise SkipCheck(_NO_TANGENT)
        try:
            return check(fixture)
        except SaltoError as error:
            if isinstance(error, BudgetExceededError) or _is_fault_of_system(fixture, error):
                raise
        fixture.is_differentiable = False
        raise SkipCheck(_NO_TANGENT)

    return run_check


def _is_fault_of_system(fixture: SolverFixture, error: SaltoError) -> bool:
    """Whether the system's own tangent raised an exception, or is hand-written and wrong for a smooth solver."""
    if not fixture.system.has_tangent:
        return False
    if error.__cause__ is not None:
        return True
    if type(fixture.system).tangent is System.tangent:
        return False
    differences = SolverFixture(FiniteDifferenceLinearization(fixture.integrator))
    try:
        _measure_taylor_remainder(differences)
        _measure_superposition_error(differences)
    except SaltoError:
        return False
    return True


def _compute_tolerance(fixture: SolverFixture) -> float:
    """Compute the relative error of a tangent that the solver's noise can explain."""
    return 1e-6 + 10 * math.sqrt(fixture.integrator.noise.level)


def _measure_superposition_error(fixture: SolverFixture) -> str:
    first, second = fixture.fields.split(1)
    expected = fixture.solve_tangent(first) - 2 * fixture.solve_tangent(second)
    error = fixture.compute_error(fixture.solve_tangent(first - 2 * second), expected)
    require_condition(
        error < 1e-4 + 10 * _compute_tolerance(fixture),
        f"The tangent is not linear: the superposition error is {error:.1e}.",
    )
    return f"the superposition error is {error:.0e}"


def _measure_taylor_remainder(fixture: SolverFixture) -> str:
    """The difference between a response and its linearization must be of second order in the amplitude."""
    field, amplitude = fixture.fields[:1], max(1e-5, 10 * math.sqrt(fixture.integrator.noise.level))
    linear = fixture.solve_tangent(field)
    larger, smaller = (fixture.solve_nonlinear(scale * field) / scale for scale in (10 * amplitude, amplitude))
    remainder = fixture.compute_error(linear, smaller)
    order = 1 + math.log10((fixture.compute_error(linear, larger) + 1e-16) / (remainder + 1e-16))
    if order > 1.8:
        return f"the remainder has order {order:.2f}"
    hint = "Look for a missing term, or a wrong factor or time."
    if min(fixture.compute_error(-linear[:, step], smaller[:, step]) for step in (0, 1)) < 0.1:
        hint = "Its sign is reversed."
    require_condition(
        remainder < _compute_tolerance(fixture),
        f"The tangent is not the solver's derivative: the remainder has order {order:.2f}, not 2, and is "
        f"{remainder:.1e} of a small response. {hint}",
    )
    return f"the remainder, {remainder:.0e}, is within the solver's noise"


check_taylor_remainder = skip_without_tangent(_measure_taylor_remainder)
check_linearity = skip_without_tangent(_measure_superposition_error)


def check_adjoint(fixture: SolverFixture) -> str:
    linearization, times = fixture.linearization, fixture.times
    if not fixture.is_differentiable:
        raise SkipCheck(_NO_TANGENT)
    if not linearization.supports_adjoint:
        raise SkipCheck("the core transposes this solver's tangent")
    scales = fixture.integrator.noise.scales
    vector, cotangent = fixture.sample_white_noise(0) * scales, fixture.sample_white_noise(1) / scales
    forward, backward = linearization.apply_tangent(vector, times, 1), linearization.apply_adjoint(cotangent, times, 1)
    error = abs(float((forward * cotangent).sum() - (vector * backward).sum())) / fixture.compute_norm(forward)
    untransposed = linearization.apply_tangent(cotangent, times, 1)
    is_tangent = fixture.compute_error(backward * scales**2, untransposed * scales**2) < 1e-6
    hint = "It applies the tangent itself." if is_tangent else "Look for cell weights, or steps in the wrong order."
    require_condition(
        error < 10 * _compute_tolerance(fixture),
        f"The adjoint is not the tangent's unweighted transpose: <Lq, h> and <q, L'h> differ by {error:.1e}. {hint}",
    )
    return f"<Lq, h> and <q, L'h> differ by {error:.0e}"
