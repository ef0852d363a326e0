"""The posterior probability of each number of sources."""

from dataclasses import replace

import torch
from torch import Tensor

from salto.forward.base import ForwardMap
from salto.inference.config import InferenceConfig
from salto.inference.error_likelihoods import build_likelihood
from salto.inference.estimation import Estimates, verify_modes
from salto.inference.faults import FaultSearch
from salto.inference.iteration import Status
from salto.inference.likelihood import NoiseParameters
from salto.inference.mcmc.importance import ImportanceState
from salto.inference.optimize.grid_search import GridSearch
from salto.inference.optimize.modes import Modes
from salto.inference.optimize.search import is_within_noise
from salto.inference.posterior import build_target
from salto.inference.problem import Problem
from salto.runtime.random_keys import generate_uniform, split_keys


def search_each_count(problem: Problem, grid_search: GridSearch, seed: int, config: InferenceConfig) -> list[Modes]:
    """The modes for zero sources and for each further count."""
    search, observations = config.search, problem.observations
    null_misfits, has_sigma = observations.null_misfits[:, None], observations.has_sigma
    null = Modes(
        null_misfits[..., None][..., :0],
        null_misfits,
        torch.full_like(null_misfits, Status.CONVERGED, dtype=torch.long),
    )
    modes = [null, search.find_modes(problem.with_count(1), grid_search, seed)]
    for count in range(2, config.model_selection.max_source_count + 1):
        fewer, more = modes[-1], problem.with_count(count)
        # Without sigma, a case is taken as fitted once a source has hardly helped.
        is_fitted = torch.where(
            has_sigma,
            is_within_noise(problem.with_count(count - 1), fewer, margin=3),
            fewer.misfits[:, 0] > 0.5 * modes[-2].misfits[:, 0],
        )
        found = Modes.from_starts(null_misfits.new_zeros(*fewer.misfits.shape, more.space.dimension_count))
        for add_source, mask in ((search.add_surplus_source, is_fitted), (search.add_source, ~is_fitted)):
            if len(cases := mask.nonzero()[:, 0]):
                found = found.replace_cases(cases, add_source(more[cases], grid_search, fewer[cases], seed))
        modes.append(found)
    return modes


def exclude_faults_at_any_count(
    problem: Problem, modes: list[Modes], fault_search: FaultSearch, config: InferenceConfig
) -> tuple[Problem, list[Modes], Tensor]:
    """Exclude each case's faults at the least count that explains its other readings, and search that case again."""
    faults = torch.zeros_like(problem.observations.weights, dtype=torch.long)
    is_pending = torch.ones_like(problem.observations.has_sigma)
    is_suspect = [fault_search.screen_cases(problem.with_count(count), modes[count]) for count in range(1, len(modes))]
    for count, mask in enumerate(is_suspect, start=1):
        is_pending &= mask & ~faults.any(1)
        # Refits of several sources are costly, and not needed where the next count fits every reading.
        is_searched = is_pending & is_suspect[count] if 1 < count < len(is_suspect) else is_pending
        if len(cases := is_searched.nonzero()[:, 0]):
            faults[cases] = fault_search.exclude_faults(problem[cases].with_count(count), modes[count][cases]).faults
    if len(cases := faults.any(1).nonzero()[:, 0]):
        problem = problem.exclude_readings(faults > 0)
        found = search_each_count(problem[cases], fault_search.grid_search, fault_search.seed, config)
        modes = [old.replace_cases(cases, new) for old, new in zip(modes, found, strict=True)]
    return problem, modes, faults


def verify_each_count(
    problem: Problem, modes: list[Modes], solver: ForwardMap | None, solver_runs: int, config: InferenceConfig
) -> list[Estimates]:
    """The estimates for each count. Unverified, the model's own error could be taken for noise or for a source."""
    budget = torch.full_like(
        problem.observations.reading_counts, int(solver_runs * config.model_selection.solver_run_share)
    )
    return [verify_modes(problem.with_count(count), each, solver, budget, config) for count, each in enumerate(modes)]


def compute_count_probabilities(fits: list[Estimates], keys: Tensor, config: InferenceConfig) -> Tensor:
    """The probabilities (cases, counts) at equal prior odds, from importance-sampling estimates of the evidence."""
    sampler, settings, observations = config.importance_sampler, config.model_selection, fits[0].problem.observations
    noise = _choose_common_noise(fits[1:])
    likelihood, states = build_likelihood(config.likelihood, observations, noise), list[ImportanceState]()
    for fewer, fit, count_keys in zip(fits, fits[1:], split_keys(keys, len(fits) - 1), strict=False):
        surplus_keys, sampler_keys = split_keys(count_keys)
        surplus = _append_zero_intensity_source(fewer, surplus_keys, settings.surplus_component_count)
        modes = fit.modes.append_slots(Modes.from_starts(surplus))
        target = build_target(fit, likelihood, noise.variance, torch.ones_like(observations.has_sigma), config)
        state = sampler.init(target, target.build_laplace_mixture(modes.points, modes.misfits.isfinite()), sampler_keys)
        states.append(sampler.run_until(state, settings.pilot_ess, settings.max_pilot_draws))
    log_normalizers = [fit.problem.space.compute_log_normalizer() for fit in fits]
    null_evidence = likelihood.log_prob(likelihood.whiten(-observations.anomalies[:, None]))[:, 0]
    estimates = [state.history.estimate_evidence() for state in states]
    log_evidence = torch.stack([null_evidence, *(mean for mean, _ in estimates)], dim=1) - null_evidence.new_tensor(
        log_normalizers
    )
    for count, (state, (_, standard_errors)) in enumerate(zip(states, estimates, strict=True), start=1):
        best_other = torch.cat([log_evidence[:, :count], log_evidence[:, count + 1 :]], dim=1).amax(1)
        is_close = (log_evidence[:, count] - best_other).abs() < settings.max_log_evidence_gap
        if len(cases := (is_close & (standard_errors > settings.max_standard_error)).nonzero()[:, 0]):
            refined = sampler.run_until(state[cases], settings.final_ess, settings.max_final_draws)
            log_evidence[cases, count] = refined.history.estimate_evidence()[0] - log_normalizers[count]
    # Anomalies that are exactly zero give an unknown noise level no scale, so a source's evidence is undefined.
    is_zero = (observations.null_misfits == 0) & ~observations.has_sigma
    log_evidence[:, 1:] = log_evidence[:, 1:].masked_fill(is_zero[:, None], -torch.inf)
    return log_evidence.softmax(1)


def _choose_common_noise(fits: list[Estimates]) -> NoiseParameters:
    """The noise of the count with the least Bayesian information criterion, for the likelihood of every count.

    The model's error depends on how an event is divided into sources. With a likelihood of its own, a count could
    win by splitting a source in two, which lowers that error's estimate without fitting any better.
    """
    observations = fits[0].problem.observations
    # Too few sources leave residuals that look correlated, so the least inflation describes the noise.
    inflation = torch.stack([fit.inflation for fit in fits]).amin(0)
    misfits, reading_counts = (
        torch.stack([fit.modes.misfits[:, 0] for fit in fits]),
        observations.reading_counts.clamp(min=1),
    )
    deviances = (
        torch.where(observations.has_sigma, misfits, reading_counts * misfits.clamp(min=1e-300).log()) / inflation
    )
    dimension_counts = misfits.new_tensor([fit.problem.space.unknown_count for fit in fits])
    best = (deviances + dimension_counts[:, None] * reading_counts.log()).argmin(0)
    noise = fits[0].compute_noise_parameters()
    for index, fit in enumerate(fits[1:], start=1):
        noise = noise.replace_where(best == index, fit.compute_noise_parameters())
    return replace(noise, inflation=inflation)


def _append_zero_intensity_source(fewer: Estimates, keys: Tensor, count: int) -> Tensor:
    """The best fit of `fewer`, plus a source of no intensity at `count` random points: a ridge that no search finds."""
    space, single = fewer.problem.space, fewer.problem.space.with_count(1)
    added, shared = single.layout.unpack(single.sample(generate_uniform(keys, count, single.dimension_count)))
    added[..., single.intensity_index] = single.locate_intensities(added.new_zeros(()))
    if not space.source_count:
        return single.layout.pack(added, shared)
    sources, shared = space.layout.unpack(fewer.modes.points[:, :1].expand(-1, count, -1))
    return space.layout.pack(torch.cat([added, sources], dim=2), shared)
