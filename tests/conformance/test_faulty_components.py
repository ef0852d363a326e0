"""The kit must name the fault of each deliberately faulty encoder and propagator."""

import pytest
import torch
from salto_propagators.dense import Dense

import salto
from salto.conformance.problems import PeriodicSystem, PowerEncoder


def build_encoder_class(forward, **declared):
    return type("Faulty", (PowerEncoder,), {"forward": lambda self, q: forward(self, q), **declared})


class Unsaved(PowerEncoder):
    gain = 1.0

    def prepare(self, trajectories):
        self.gain = 2.0

    def forward(self, q):
        return self.gain * q**2


class Biased(Dense):
    def forward(self, observables):
        return super().forward(observables) + 1e-3


class Detached(Dense):
    def forward(self, observables):
        return 0.5 * (super().forward(observables) + super().forward(observables.detach()))


class ZeroOutput(Dense):
    def forward(self, observables):
        return 0 * super().forward(observables)


class LastStepOnly(Dense):
    def forward(self, observables):
        return super().forward(observables)[:, -1]


def describe_failure(**components):
    (finding,) = salto.check(PeriodicSystem, **components).failures
    return f"{finding.check}: {finding.detail}"


@pytest.mark.parametrize(
    ("faulty", "expected"),
    [
        (build_encoder_class(lambda self, q: (q**2).sum(0)), "'shapes'"),
        (build_encoder_class(lambda self, q: torch.dropout(q**2, 0.5, self.training)), "'determinism'"),
        (build_encoder_class(lambda self, q: q**2 / (1 + q.std())), "'batching'"),
        (build_encoder_class(lambda self, q: q.tanh()), "declares `centered`"),
        (build_encoder_class(lambda self, q: q.relu(), centered=False), "not differentiable at zero"),
        (
            build_encoder_class(lambda self, q: q**2 * torch.linspace(1, 2, 12)),
            "symmetries: The encoder declares Shift",
        ),
        (build_encoder_class(lambda self, q: q**2 * torch.ones(12)), "devices: It only runs on the CPU"),
        (Unsaved, "save and load"),
    ],
)
def test_an_encoders_fault_is_named(faulty, expected):
    assert expected in describe_failure(encoder=faulty)


@pytest.mark.parametrize(
    ("faulty", "expected"),
    [(Biased, "linearity"), (Detached, "dot test"), (ZeroOutput, "fit: "), (LastStepOnly, "must return (batch, steps")],
)
def test_a_propagators_fault_is_named(faulty, expected):
    assert expected in describe_failure(propagator=faulty)


def test_a_pair_that_rejects_every_problem_does_not_pass():
    (finding,) = salto.check(encoder="mlp", propagator="wavenumber").failures
    assert "rejected every problem" in finding.detail
