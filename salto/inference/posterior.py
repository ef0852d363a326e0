"""The posterior of a batch of cases with one number of sources, corrected by solver runs."""

from dataclasses import replace

import torch
from torch import Tensor

from salto.forward.base import ErrorCovariance, ForwardMap
from salto.forward.regression import Examples, KernelRidgeRegression, RandomFourierFeatures
from salto.inference.config import InferenceConfig
from salto.inference.emulated_target import EmulatedTarget
from salto.inference.error_likelihoods import build_likelihood
from salto.inference.estimation import Estimates
from salto.inference.iteration import Status
from salto.inference.likelihood import Likelihood, NoiseParameters
from salto.inference.mcmc.importance import ImportanceState, sample_without_replacement
from salto.inference.mcmc.kernel import run_chains
from salto.inference.problem import predict_anomalies
from salto.inference.results import CasePosterior, CaseResult
from salto.inference.target import PosteriorTarget
from salto.inference.verdict import Verdict, VerdictConfig, classify_fit
from salto.parameters.label_switching import compute_distance

_MAX_CHI_SQUARE_GAP = 80.0  # behind twice the best, beyond which a mode has no posterior mass
_MIN_REUSABLE_ESS = 50  # below this, a reweighted round cannot be used to refit the proposal


def build_target(
    estimates: Estimates, likelihood: Likelihood, variance: Tensor, is_shifted: Tensor, config: InferenceConfig
) -> PosteriorTarget:
    """Where `is_shifted`, the solver's defect at the best mode is added to every prediction."""
    problem = estimates.problem
    defects = Examples(estimates.modes.points[:, :1], estimates.defects[:, None], is_shifted[:, None])
    error_weights = problem.observations.weights / variance.sqrt()[:, None]
    target = PosteriorTarget(problem, likelihood, RandomFourierFeatures(problem.space), defects, error_weights)
    return (
        EmulatedTarget.from_target(target, config.emulator)
        if problem.maps.allows_emulator and not problem.is_tabulated
        else target
    )


def sample_posteriors(
    estimates: Estimates,
    results: list[CaseResult],
    solver: ForwardMap | None,
    budget: Tensor,
    keys: Tensor,
    target_ess: int,
    config: InferenceConfig,
) -> list[CaseResult]:
    """Add each case's posterior to its result. `budget` (cases,) limits the solver runs that correct it."""
    problem, noise, sampler = estimates.problem, estimates.compute_noise_parameters(), config.importance_sampler
    space, pivots, widened = problem.space, estimates.modes.points[:, 0], noise.variance * noise.inflation
    defect_misfits = (estimates.defects * problem.observations.weights).square().sum(1)
    error = (defect_misfits + problem.compute_error_misfits(pivots[:, None])[:, 0]) / widened
    is_corrected = (
        (budget >= config.correction.min_run_count) & (error >= config.correction.min_chi_square) & (solver is not None)
    )
    target = build_target(
        estimates,
        build_likelihood(config.likelihood, problem.observations, noise),
        noise.variance,
        is_corrected,
        config,
    )
    modes = estimates.uncorrected.replace_where(is_corrected | bool(space.distributions), estimates.modes)
    has_mass = modes.misfits < 2 * modes.misfits[:, :1] + _MAX_CHI_SQUARE_GAP * widened[:, None]
    state = sampler.init(target, target.build_laplace_mixture(modes.points, has_mass), keys)
    if solver is not None:
        state, run_counts = _correct_with_solver(
            state, solver, noise, modes.points, has_mass, budget * is_corrected, config
        )
        totals = (estimates.solver_runs + run_counts).tolist()
        results = [replace(result, solver_runs=total) for result, total in zip(results, totals, strict=True)]
    results = list(results)
    for chains in run_chains(
        config.kernel, config.kernel.init(state, sampler), pivots, space, target_ess, config.convergence
    ):
        best = pivots[chains.cases, None, None]
        far_shares = (
            (compute_distance(space, chains.draws[:, :, ::4], best) > config.verdict.far_distance).double().mean((1, 2))
        )
        # The estimate is wrapped into the family's bounds, which can put it a period from its draws.
        events = space.build_events(chains.draws, wrap=False) + (
            space.build_events(best) - space.build_events(best, wrap=False)
        )
        values = (
            each.tolist()
            for each in (chains.cases, far_shares, chains.ess, chains.r_hat, chains.status, chains.evaluation_count)
        )
        for draws, case, far_share, ess, r_hat, status, evaluation_count in zip(events.cpu(), *values, strict=True):
            posterior = CasePosterior(draws, ess, r_hat, Status(status), evaluation_count)
            reason = (
                f"{far_share:.0%} of the posterior lies far from the best fit."
                if far_share > config.verdict.max_far_share
                else None
            )
            results[case] = reclassify_result(replace(results[case], posterior=posterior), reason, config.verdict)
    return results


def reclassify_result(result: CaseResult, ambiguity_reason: str | None, config: VerdictConfig) -> CaseResult:
    """Classify a sampled case, with the ambiguity that its posterior shows in place of its modes'."""
    diagnostics = replace(result.diagnostics, ambiguity_reason=ambiguity_reason)
    verdict, reason = classify_fit(diagnostics, config)
    if result.posterior and not result.is_reportable:
        failure = (
            f"Sampling reached {result.posterior.ess:.0f} effective draws and R-hat {result.posterior.r_hat:.3f}, "
            "so no posterior is given. Narrow the prior, lower the count or give sigma."
        )
        has_other_cause = (
            verdict == Verdict.NOT_EXPLAINED or diagnostics.degrees_of_freedom <= 0 or not diagnostics.null_misfit
        )
        verdict, reason = (verdict, f"{reason} {failure}") if has_other_cause else (Verdict.NOT_CONVERGED, failure)
    return replace(result, diagnostics=diagnostics, verdict=verdict, reason=reason)


def _correct_with_solver(
    state: ImportanceState,
    solver: ForwardMap,
    noise: NoiseParameters,
    centres: Tensor,
    has_mass: Tensor,
    budget: Tensor,
    config: InferenceConfig,
) -> tuple[ImportanceState, Tensor]:
    """Run the solver at draws of the posterior as that moves, until the regression of its defects is accurate."""
    sampler, settings, run_counts, total = config.importance_sampler, config.correction, torch.zeros_like(budget), 0
    cases = budget.nonzero()[:, 0]
    while len(cases):
        part = sampler.run_until(state[cases], settings.pilot_ess, settings.max_pilot_draws)
        if total:
            points, is_valid, part = sample_without_replacement(part, settings.pilot_ess // 2)
            errors = (_get_target(part).fit_correction()(points)[1].square() * is_valid).sum(1) / is_valid.sum(1)
            state = state.replace_cases(cases, part)
            rows = (errors / noise.inflation[cases] >= settings.min_chi_square).nonzero()[:, 0]
            if not len(rows):
                break
            part, cases = part[rows], cases[rows]
        count = min(max(total, settings.first_run_count), settings.pilot_ess)
        points, is_run, part = sample_without_replacement(part, count)
        is_run &= is_run.cumsum(1) <= (budget - run_counts)[cases, None]
        target, previous_ess = (
            _add_defects(_get_target(part), solver, points, is_run, noise[cases], config),
            part.history.ess[:, 0],
        )
        part = sampler.replace_target(part, target)
        if len(rows := (part.history.ess[:, 0] < (previous_ess / 4).clamp(min=_MIN_REUSABLE_ESS)).nonzero()[:, 0]):
            initial = target[rows].build_laplace_mixture(centres[cases[rows]], has_mass[cases[rows]])
            share = part.initial_share.index_copy(0, rows, 0.3 + 0.7 * part.initial_share[rows])
            part = replace(part, initial=part.initial.replace_cases(rows, initial), initial_share=share)
        state, total = state.replace_cases(cases, part), total + count
        run_counts[cases] += is_run.sum(1)
        cases = cases[run_counts[cases] < budget[cases]]
    return state, run_counts


def _add_defects(
    target: PosteriorTarget,
    solver: ForwardMap,
    points: Tensor,
    mask: Tensor,
    noise: NoiseParameters,
    config: InferenceConfig,
) -> PosteriorTarget:
    """Add solver runs to the regression. Its leave-one-out errors then replace the model's error in the likelihood."""
    problem, values = target.problem, target.error_weights.new_zeros(*mask.shape, len(solver.operator))
    values[mask] = predict_anomalies(solver, problem.space, points[mask]) - problem.predict(points[mask])
    defects = target.defects.append_used_slots(Examples(points, values, mask))
    errors = KernelRidgeRegression(target.features, defects, target.error_weights).compute_leave_one_out_errors()
    model_error = ErrorCovariance(torch.zeros_like(target.error_weights), errors / defects.counts.sqrt()[:, None, None])
    likelihood = build_likelihood(config.likelihood, problem.observations, replace(noise, model_error=model_error))
    return replace(target, likelihood=likelihood, defects=defects)


def _get_target(state: ImportanceState) -> PosteriorTarget:
    assert isinstance(state.target, PosteriorTarget)
    return state.target
