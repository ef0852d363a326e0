import numpy as np
import torch

import salto


class LogisticGrowth(salto.System):
    has_tangent = has_adjoint = False
    horizon = 1.0
    grid = salto.Grid([salto.Axis.circle(24, 24.0)])
    source = salto.GaussianSource(grid, 2.0, 0.5)

    def initial_state(self):
        return torch.full((1, 24), 0.2, dtype=torch.float64)

    def advance(self, states, start, stop):
        values = states.numpy()
        return torch.from_numpy(values / (values + (1 - values) * np.exp(start - stop)))


def test_a_numpy_solver_passes_and_is_told_to_use_the_cpu():
    report = salto.check(LogisticGrowth)
    report.require()
    (finding,) = (finding for finding in report.findings if finding.check == "devices")
    assert "device='cpu'" in finding.detail
