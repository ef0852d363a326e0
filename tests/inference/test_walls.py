"""Sources on the walls of a domain, and domains that fill little of their bounds."""

import numpy as np
import pytest
import skfem
import torch
from scipy.stats import kstest

import salto
from salto.domain.mesh import Mesh
from salto.inference.evaluation import EventFamily
from salto.inference.optimize.feasibility import restore_feasibility
from salto.inference.placement import build_candidate_positions, sample_prior_points
from salto.lift.design import sample_validation_events
from salto.parameters.assembly import build_parameter_space


def build_system(points, cells):
    mesh = Mesh(points, cells)
    return salto.BlackBox(lambda u, *_: u, mesh, np.zeros(len(points)), salto.GaussianSource(mesh, 0.05, 1.0), 1.0)


@pytest.mark.parametrize("source_count", [1, 2])
def test_an_infeasible_trial_moves_near_the_constrained_minimum(source_count):
    system = build_system([[0, 0], [1, 0], [0, 1]], [[0, 1, 2]])  # x + y <= 1
    space = build_parameter_space(system, torch.device("cpu"), None).with_count(source_count)
    generator, size = torch.Generator().manual_seed(0), 3 * source_count
    roots = torch.randn(200, size, 2 * size, dtype=torch.float64, generator=generator)
    covariances, normal = roots @ roots.mT, torch.tensor([0] * (size - 3) + [1.0, 1, 0]).double()
    points, trials = torch.full((2, 200, size), 0.3, dtype=torch.float64)
    points[:, -3:-1], trials[:, -3:-1] = torch.tensor([0.45, 0.54]), torch.tensor([0.52, 0.5])
    restored = restore_feasibility(space, points, trials, covariances)
    moves = restored - trials
    distances = (moves * torch.linalg.solve(covariances, moves)).sum(1).sqrt()
    expected = 0.02 / (covariances @ normal @ normal).sqrt()  # to a half-space, in closed form
    assert space.contains(restored).all()
    assert 1 <= (distances / expected).median() < 1.6
    torch.testing.assert_close(restore_feasibility(space, points, points, covariances), points)


def test_a_narrow_channel_is_sampled_uniformly_and_has_enough_candidates():
    strip = skfem.MeshTri.init_tensor(np.linspace(0, 1, 20), np.array([0, 0.05]))
    system = build_system(strip.p.T @ [[1, 1], [0, 1]], strip.t.T)  # a diagonal that fills 5% of its bounds
    for events in (sample_validation_events(system, 64, 0), EventFamily((0.5, 1), 4).sample_events(system, 200, 0)):
        assert system.source.is_in_domain(events, system.grid).all()
    assert len(events) == 200
    assert kstest(events[..., 0].flatten(), "uniform").pvalue > 0.01
    assert 200 < len(build_candidate_positions(system, {}, 256)) <= 256
    assert len(sample_prior_points(build_parameter_space(system, torch.device("cpu"), None), 512, 0)) == 512
