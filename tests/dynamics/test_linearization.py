"""Every combination of declared derivatives, against the closed-form tangent of logistic growth."""

import pytest
import torch

import salto
from salto import Perturbation, SaltoError
from salto.conformance.problems import PowerEncoder
from salto.dynamics.derivatives import create_linearization
from salto.dynamics.failure import BudgetExceededError
from salto.dynamics.integrator import Integrator, get_final_state
from salto.lift.adjoint import Adjoint
from salto.observation.points import PointSensors

CPU, BACKGROUND = torch.device("cpu"), 0.1
DECLARATIONS = [(True, True), (True, False), (False, True), (False, False)]


class Logistic(salto.System):
    """Logistic growth, while the state rotates by one point in each call."""

    horizon = 1.0

    def __init__(self, has_tangent=True, has_adjoint=True):
        self.grid = salto.Grid([salto.Axis.circle(8, 1.0)])
        self.source = salto.GaussianSource(self.grid, 0.1, 0.5)
        self.has_tangent, self.has_adjoint, self.calls = has_tangent, has_adjoint, set()

    def initial_state(self):
        return torch.full((1, 8), BACKGROUND, dtype=torch.float64)

    def advance(self, states, start, stop):
        self.calls.add("advance")
        return (states / (states + (1 - states) * torch.e ** (start - stop))).roll(1, -1)

    def tangent(self, reference, perturbations, start, stop):
        self.calls.add("tangent")
        return (perturbations * compute_gain(reference, stop - start)).roll(1, -1)

    def adjoint(self, reference, cotangents, start, stop):
        self.calls.add("adjoint")
        return cotangents.roll(-1, -1) * compute_gain(reference, stop - start)


def compute_gain(state, duration):
    return torch.e**-duration / (state + (1 - state) * torch.e**-duration) ** 2


def train_lift(system):
    return salto.train(system, encoder=PowerEncoder, trajectories=16, steps=2, check=False, progress=False).lift


def sample_states(seed):
    return torch.randn(3, 1, 8, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize(("has_tangent", "has_adjoint"), DECLARATIONS)
def test_the_factory_uses_only_the_declared_derivatives(has_tangent, has_adjoint):
    system, initial = Logistic(has_tangent, has_adjoint), sample_states(0)
    linearization = create_linearization(Integrator(system, CPU))
    final = get_final_state(linearization.solve_tangent(Perturbation(initial), [0.0, 0.3, 1.0]))
    torch.testing.assert_close(final, initial.roll(2, -1) * compute_gain(BACKGROUND, 1.0), rtol=1e-5, atol=1e-6)
    assert ("tangent" in system.calls, linearization.supports_adjoint) == (has_tangent, has_adjoint)


@pytest.mark.parametrize(("has_tangent", "has_adjoint"), DECLARATIONS)
def test_a_trained_linearization_passes_the_dot_test(has_tangent, has_adjoint):
    system, vectors, cotangents = Logistic(has_tangent, has_adjoint), sample_states(0), sample_states(1)
    lift = train_lift(system)
    times = lift.time_grid.times
    lift.integrator.compute_reference(times)
    system.calls.clear()
    forward = lift.linearization.apply_tangent(vectors, times, 1)
    backward = lift.linearization.apply_adjoint(cotangents, times, 1)
    assert (forward * cotangents).sum().item() == pytest.approx((vectors * backward).sum().item(), rel=1e-4)
    assert system.calls == (
        {"adjoint", "tangent"} if has_tangent and has_adjoint else {"adjoint"} if has_adjoint else set()
    )


@pytest.mark.parametrize("member", ["forcing_coefficients", "parameter_offsets"])
@pytest.mark.parametrize("has_derivatives", [True, False])
def test_an_unsupported_part_of_a_perturbation_is_never_ignored(member, has_derivatives):
    lift = train_lift(Logistic(has_derivatives, has_derivatives))
    perturbation, one = Perturbation(sample_states(0), **{member: torch.ones(3, 1)}), torch.ones(1, dtype=torch.float64)
    adjoint = Adjoint(lift, PointSensors(lift.integrator.system.grid, 0.5 * one[None], one, torch.tensor([0])))
    for solve in (lift.integrator.solve, lift.linearization.solve_tangent, lift.solve):
        with pytest.raises(SaltoError, match=member):
            next(solve(perturbation, [0.0, 0.5]))
    for apply in (adjoint, adjoint.apply_linear, adjoint.apply_correction):
        with pytest.raises(SaltoError, match=member):
            apply(perturbation)


def test_training_uses_the_familys_perturbation():
    system = Logistic()
    system.source.build_perturbation = lambda events: Perturbation(system.source.release(events), events[:, 0])
    with pytest.raises(SaltoError, match="forcing_coefficients"):
        train_lift(system)


def test_the_budget_covers_isolated_usage_and_ends_with_its_block():
    integrator, perturbation = Integrator(Logistic(), CPU), Perturbation(0.01 * sample_states(0))
    with integrator.limit_runs(5):
        get_final_state(integrator.solve(perturbation, [0.0, 1.0]))
        with pytest.raises(BudgetExceededError, match="budget="), integrator.isolate_usage():
            get_final_state(integrator.solve(perturbation, [0.0, 1.0]))
    get_final_state(integrator.solve(perturbation, [0.0, 1.0]))
    assert (integrator.usage.cost, integrator.usage.counts["solver"]) == (7, 7)
