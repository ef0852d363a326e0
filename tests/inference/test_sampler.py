"""The sampler on analytic targets, and its parts against outside references."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import pytest
import torch
from arviz_stats.base import array_stats
from salto_reaction_diffusion.system import ReactionDiffusion

from salto.inference.iteration import Status
from salto.inference.mcmc.diagnostics import compute_ess_and_rhat
from salto.inference.mcmc.importance import ImportanceSampler, Target
from salto.inference.mcmc.independence import IndependenceMetropolis, compute_chain_indices
from salto.inference.mcmc.kernel import ConvergenceCriteria, run_chains
from salto.inference.mcmc.mixture import Mixture
from salto.parameters.assembly import build_parameter_space
from salto.runtime.random_keys import create_keys

SPACE = build_parameter_space(ReactionDiffusion(), torch.device("cpu"))


@dataclass(frozen=True)
class AnalyticTarget(Target):
    function: Callable

    def compute_log_likelihood(self, points, mask):
        return self.function(points).masked_fill(~mask, -math.inf)


def compute_log_gaussian(space, points, centre, width):
    offsets = space.compute_difference(points, torch.tensor(centre, dtype=torch.float64)) / width
    return -0.5 * offsets.square().sum(-1) - len(centre) * math.log(width * math.sqrt(2 * math.pi))


def run_sampler(space, log_likelihood, centres, width, max_draws_per_ess=200):
    """Return one case's chains and log evidence."""
    centres, sampler, kernel = (
        torch.tensor([centres], dtype=torch.float64),
        ImportanceSampler(),
        IndependenceMetropolis(),
    )
    factors = torch.diag_embed(torch.full_like(centres, width))
    initial = Mixture(space, torch.full_like(centres[..., 0], 1 / centres.shape[1]), centres, factors)
    state = sampler.init(AnalyticTarget(log_likelihood), initial, create_keys(0, ["a"], space.device))
    criteria = ConvergenceCriteria(max_draws_per_ess=max_draws_per_ess)
    (chains,) = run_chains(kernel, kernel.init(state, sampler), centres[:, 0], space, 1000, criteria)
    return chains[0], float(sampler.run_until(state, 10_000, 1000 * max_draws_per_ess).history.estimate_evidence()[0])


def test_known_modes_and_their_evidence_are_recovered_including_one_that_no_search_found():
    modes = [([0.999, 0.3, 0.5], 0.01, 6.0), ([0.4, 0.6, 0.2], 0.003, 2.0), ([0.7, 0.1, 0.7], 0.05, 2.0)]

    def compute_components(points):
        return torch.stack(
            [compute_log_gaussian(SPACE, points, at, width) + math.log(mass) for at, width, mass in modes]
        )

    chains, log_evidence = run_sampler(
        SPACE, lambda points: compute_components(points).logsumexp(0), [modes[0][0], modes[1][0]], 0.02
    )
    assert chains.status == Status.CONVERGED and log_evidence == pytest.approx(math.log(10), abs=0.06)
    nearest = compute_components(chains.draws).argmax(0).flatten()
    assert (nearest.bincount() / len(nearest)).tolist() == pytest.approx([0.6, 0.2, 0.2], abs=0.045)
    unwrapped = chains.draws.flatten(0, 1)[nearest == 0, 0]
    assert (float(unwrapped.mean()), float(unwrapped.std())) == pytest.approx((0.999, 0.01), abs=0.0015)


def test_both_orders_of_two_sources_are_counted_and_one_is_reported():
    space, centre = SPACE.with_count(2), [0.2, 0.3, 0.5, 0.7, 0.99, 0.4]
    chains, log_evidence = run_sampler(
        space,
        lambda points: compute_log_gaussian(space, points[..., space.permutations], centre, 0.01).logsumexp(-1),
        [centre],
        0.03,
    )
    assert chains.status == Status.CONVERGED and log_evidence == pytest.approx(math.log(2), abs=0.08)
    assert chains.draws.std((0, 1)).tolist() == pytest.approx([0.01] * 6, rel=0.1)


def test_a_mode_on_a_bound_has_half_the_evidence_and_a_half_normal_posterior():
    centre = [0.5, 0.5, 0.0]
    chains, log_evidence = run_sampler(
        SPACE, lambda points: compute_log_gaussian(SPACE, points, centre, 0.01), [centre], 0.01
    )
    assert log_evidence == pytest.approx(math.log(0.5), abs=0.06)
    assert float(chains.draws[..., 2].mean()) == pytest.approx(0.01 * math.sqrt(2 / math.pi), rel=0.08)


def test_an_unresolved_posterior_is_not_reported_as_converged():
    chains, _ = run_sampler(
        SPACE, lambda points: -((((points - 0.5).norm(dim=-1) - 0.3) / 1e-5) ** 2), [[0.8, 0.5, 0.5]], 0.05, 3
    )
    assert chains.status == Status.MAX_STEPS


@pytest.mark.parametrize(("step_count", "spread"), [(1, 1), (2, 1), (63, 0.3), (64, 3), (65, 30), (500, 2)])
def test_chain_indices_equal_those_of_sequential_metropolis(step_count, spread):
    generator = torch.Generator().manual_seed(step_count)
    log_weights = spread * torch.randn(4, step_count, generator=generator)
    log_weights[:, 3::7] = -math.inf
    uniform = torch.rand(4, step_count, generator=generator)
    for weights, levels, chain in zip(log_weights, uniform, compute_chain_indices(log_weights, uniform), strict=True):
        expected = [0]
        for step in range(1, step_count):
            expected.append(step if levels[step] < (weights[step] - weights[expected[-1]]).exp() else expected[-1])
        assert chain.tolist() == expected


@pytest.mark.parametrize("step_count", [400, 901])
def test_diagnostics_agree_with_arviz_for_each_case(step_count):
    generator, cases = torch.Generator().manual_seed(0), []
    for spread, drift in ((0.3, 0), (1.2, 0), (0.5, 0.3)):
        points = torch.randn(4, step_count, 3, generator=generator, dtype=torch.float64)
        points *= (1 + drift * torch.arange(4.0))[:, None, None]
        indices = compute_chain_indices(spread * points[..., 0].abs(), torch.rand(4, step_count, generator=generator))
        cases.append(points.gather(1, indices[..., None].expand_as(points)))
    ess, r_hat = compute_ess_and_rhat(torch.stack(cases))
    values = [draws.permute(2, 0, 1).numpy() for draws in cases]
    assert ess.tolist() == pytest.approx([array_stats.ess(each).min() for each in values], rel=0.005)
    assert r_hat.tolist() == pytest.approx([array_stats.rhat(each).max() for each in values], abs=1e-6)
