"""The kit must name the fault of each deliberately faulty system, and pass the correct one."""

import math

import numpy as np
import pytest
import torch

import salto
from salto import Axis, GaussianSource, Grid, Reflection, SaltoError, Shift


class Drift(salto.System):
    """Advection on a periodic axis, with a growth rate that increases with time."""

    horizon = 1.0
    symmetries = (Shift("x"),)

    def __init__(self):
        self.grid = Grid([Axis.circle(24, 24.0)])
        self.source = GaussianSource(self.grid, 2.0, 1.0)

    def initial_state(self):
        return torch.full((1, 24), 0.2, dtype=torch.float64)

    def compute_rate(self, u, time):
        return 4 * (u.roll(1, -1) - u) + 8 * time * u * (1 - u)

    def advance(self, states, start, stop):
        count = math.ceil(40 * (stop - start))
        step = (stop - start) / count
        for time in (start + step * index for index in range(count)):
            states = states + step * self.compute_rate(
                states + step / 2 * self.compute_rate(states, time), time + step / 2
            )
        return states


class WrongSign(Drift):
    def tangent(self, reference, perturbations, start, stop):
        return (-1 if start else 1) * super().tangent(reference, perturbations, start, stop)


class AlwaysWrongSign(Drift):
    def tangent(self, *arguments):
        return -super().tangent(*arguments)


class SlightlyWrongTangent(Drift):
    def tangent(self, reference, *rest):
        return super().tangent(1.01 * reference, *rest)


class Untransposed(Drift):
    def adjoint(self, *arguments):
        return self.tangent(*arguments)


class FalseSymmetry(Drift):
    symmetries = (Shift("x"), Reflection(("x",)))


class MissingAxis(Drift):
    symmetries = (Shift("y"),)


class Random(Drift):
    def advance(self, states, start, stop):
        return super().advance(states, start, stop) + 1e-3 * torch.randn_like(states)


class BatchCoupled(Drift):
    def compute_rate(self, u, time):
        return super().compute_rate(u, time) + u.mean() - u


class IgnoresStart(Drift):
    def advance(self, states, start, stop):
        return super().advance(states, 0.0, stop - start)


class Quantized(Drift):
    def advance(self, states, start, stop):
        return super().advance(states, start, stop).round(decimals=2)


class Squeezed(Drift):
    def advance(self, states, start, stop):
        return super().advance(states, start, stop)[:, 0]


class Clipped(Drift):
    def compute_rate(self, u, time):
        return super().compute_rate(u, time) + (u - 0.2).clamp(min=0) - 8 * time * u * (1 - u)

    has_tangent = has_adjoint = False


class InNumpy(Drift):
    def advance(self, states, start, stop):
        return torch.as_tensor(np.array(super().advance(states, start, stop).numpy()))


class CpuOnly(Drift):
    def compute_rate(self, u, time):
        return super().compute_rate(u, time) * torch.ones(24)


class NonReproducible(Drift):
    def __init__(self):
        super().__init__()
        self.instance_count = NonReproducible.instance_count = getattr(NonReproducible, "instance_count", 0) + 1

    def initial_state(self):
        return super().initial_state() + 0.01 * self.instance_count


def test_the_correct_system_passes_every_check():
    report = salto.check(Drift)
    assert report
    assert {finding.status for finding in report.findings} == {"passed"}


@pytest.mark.parametrize(
    ("system", "check", "cause"),
    [
        (WrongSign, "Taylor test", "sign is reversed"),
        (AlwaysWrongSign, "Taylor test", "sign is reversed"),
        (SlightlyWrongTangent, "Taylor test", "missing term"),
        (Untransposed, "dot test", "applies the tangent itself"),
        (FalseSymmetry, "symmetries", "Reflection"),
        (MissingAxis, "symmetries", "axis that the grid lacks"),
        (Random, "determinism", "random numbers"),
        (BatchCoupled, "batching", "batch dimension"),
        (IgnoresStart, "pieces", "ignores `start`"),
        (Quantized, "noise floor", "float64"),
        (Squeezed, "shapes", "shape (1, 1, 24)"),
        (InNumpy, "Taylor test", "BlackBox"),
        (CpuOnly, "devices", ".to(states)"),
        (NonReproducible, "save and load", "constructor"),
    ],
)
def test_a_fault_is_named_with_its_cause(system, check, cause):
    report = salto.check(system)
    (failure,) = report.failures
    assert not report
    assert failure.check == check
    assert cause in failure.detail
    with pytest.raises(SaltoError, match=check):
        report.require()


def test_a_solver_with_no_tangent_passes_and_the_report_says_so():
    report = salto.check(Clipped)
    (finding,) = (each for each in report.findings if each.check == "linearity")
    assert report and finding.status == "skipped" and "no tangent" in finding.detail


def test_training_checks_first():
    with pytest.raises(SaltoError, match=r"fails the check 'dot test'.*check=False"):
        salto.train(Untransposed, progress=False)


def test_the_command_fails_with_the_check(capsys):
    from salto.cli.main import main

    assert main(["check", "--system", f"{__file__}:Drift"]) == 0
    assert main(["check", "--system", f"{__file__}:FalseSymmetry"]) == 1
    assert "failed  FalseSymmetry: symmetries" in capsys.readouterr().out
