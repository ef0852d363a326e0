"""Meshes and obstacles on an accelerator."""

import pytest
import skfem
import torch

import salto
from salto.domain.mesh import Mesh
from salto.inference.optimize.feasibility import restore_feasibility
from salto.parameters.assembly import build_parameter_space


@pytest.fixture(params=["nodes", "cells", "grid"])
def domain(request):
    if request.param == "grid":
        return salto.Grid(
            [salto.Axis.cells(8, -1, 1)] * 2, inside=(torch.arange(8) < 4) | (torch.arange(8) < 4)[:, None]
        )
    shape = skfem.MeshTri.init_lshaped().refined(3)
    return Mesh(shape.p.T, shape.t.T, location=request.param)


def test_domain_operations_agree_with_the_cpu(accelerator, domain):
    def compute_results(positions):
        fields = salto.GaussianSource(domain, 0.3, 1.0).field(torch.cat([positions, positions[:, :1]], dim=1))
        matrix = domain.build_interpolation_matrix(-positions[:5].abs().clamp(max=1))
        smoothed = [domain.smooth_values(fields.float(), length) for length in (0.05, 0.5)]
        return [domain.contains(positions), matrix, domain.compute_gradient(fields), *smoothed]

    positions = 2.2 * torch.rand(300, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(0)) - 1.1
    expected = compute_results(positions)
    with accelerator.activate():
        actual = [result.cpu() for result in compute_results(positions.to(accelerator.device))]
    torch.testing.assert_close(actual, expected)


def test_contains_does_not_synchronize(simulated_device, domain):
    with simulated_device.activate():
        positions = torch.zeros(50, 2).to(simulated_device.device)
        domain.contains(positions)
        simulated_device.transfers.clear()
        domain.contains(positions)
    assert not simulated_device.transfers


def test_trials_are_restored_on_the_device(accelerator, domain):
    system = salto.BlackBox(lambda u, *_: u, domain, 0 * domain.weights, salto.GaussianSource(domain, 0.3, 1.0), 1.0)
    points, trials = torch.tensor([[[0.45, 0.8, 0.5]], [[0.55, 0.7, 0.6]]], dtype=torch.float64)
    with accelerator.activate():
        space = build_parameter_space(system, accelerator.device, None)
        arguments = [each.to(accelerator.device) for each in (points, trials, torch.eye(3)[None].double())]
        restored = restore_feasibility(space, *arguments).cpu()
    assert restored[0].tolist() == pytest.approx([0.49, 0.7, 0.6], abs=0.06)
    assert restored[0, 0] <= 0.5
