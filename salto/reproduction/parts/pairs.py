"""Two interacting sources: their estimates, and their joint posterior."""

from dataclasses import replace

import torch
from torch import Tensor

from salto.errors import SaltoError
from salto.forward.methods import METHODS, ForwardMaps
from salto.inference.config import InferenceConfig
from salto.inference.evaluation import EVENT_FAMILIES
from salto.inference.inversion import prepare_inversion
from salto.inference.optimize.levenberg_marquardt import LevenbergMarquardt
from salto.inference.problem import Problem
from salto.parameters.assembly import build_parameter_space
from salto.reproduction import plots, scoring
from salto.reproduction.experiment import Experiment
from salto.reproduction.measurements import CpuTimer, Measurement, Outputs, compute_percent_error, measure_median
from salto.reproduction.parts.inversion import COMPARED_METHODS

_FAMILIES = ("separated", "overlapping")
_MAX_POSITION_ERROR = 2  # grid cells, for a source to count as found: the spacing of the paper's candidates
_CLOSE_PAIR = replace(EVENT_FAMILIES["overlapping"], separation_range=(1.35, 1.45))
_PRIOR_HALF_WIDTH = 3  # source widths


def measure_estimates(experiment: Experiment) -> Outputs:
    """Estimates have no defect correction. The solver's starts from the truth, as a bound on any search."""
    solver, model, seed = experiment.build_solver_map("dense"), experiment.model, experiment.config.seed
    groups = [experiment.get_events(family)[: experiment.workload.pairs] for family in _FAMILIES]
    truth, sizes = torch.cat(groups), list(map(len, groups))
    exact, space = solver(truth), build_parameter_space(experiment.system, experiment.device).with_count(2)
    interactions = compute_percent_error(solver(truth[:, :1]) + solver(truth[:, 1:]), exact)
    for family, values in zip(_FAMILIES, interactions.split(sizes), strict=True):
        yield measure_median("interaction", "solver", family, values)
    observations = scoring.add_noise(solver.operator, exact, experiment.derive_seed("noise of pairs"))
    for method in COMPARED_METHODS[:3]:
        if method == "solver":
            events = _refine_events(Problem(ForwardMaps(solver), observations, space), truth)
        else:
            inversion = prepare_inversion(model, observations, space, METHODS[method], 0, seed, InferenceConfig())
            events = torch.stack([result.events[0] for result in inversion.estimate_cases()]).to(truth)
        errors = (each.split(sizes) for each in scoring.compute_source_errors(experiment, events, truth))
        for family, position_errors, intensity_errors in zip(_FAMILIES, *errors, strict=True):
            yield measure_median("pairs", method, f"{family}: cells", position_errors)
            yield measure_median("pairs", method, f"{family}: %", intensity_errors)
            success_rate = (position_errors <= _MAX_POSITION_ERROR).all(1).double().mean()
            yield Measurement("pairs", method, f"{family}: both found, %", 100 * float(success_rate))


def _refine_events(problem: Problem, events: Tensor) -> Tensor:
    space = problem.space
    values = space.layout.pack(*space.event_layout.unpack_events(events))
    columns = [each.prior.inverse_transform(values[:, index]) for index, each in enumerate(space.coordinates)]
    return space.build_events(LevenbergMarquardt().solve(problem, torch.stack(columns, dim=1), 30).points)


def measure_posteriors(experiment: Experiment) -> Outputs:
    """Run the same sampler with each method, with no correction by solver runs."""
    truth, solver = experiment.sample_events("close pair", 1, _CLOSE_PAIR), experiment.build_solver_map("dense")
    observations = scoring.add_noise(solver.operator, solver(truth), experiment.derive_seed("noise of the posterior"))
    prior = _build_prior(experiment, truth[0])
    space = build_parameter_space(experiment.system, experiment.device, prior).with_count(2)
    model, seed, deviations, seconds = experiment.model, experiment.config.seed, {}, {}
    for method in COMPARED_METHODS:
        timer = CpuTimer()
        try:
            inversion = prepare_inversion(model, observations, space, METHODS[method], 0, seed, InferenceConfig())
        except SaltoError as error:
            yield f"Omitted the {method} posterior. {error}"
            continue
        (result,) = inversion.sample_cases(["0"], experiment.workload.draws)
        seconds[method], posterior = timer.seconds, result.posterior
        assert posterior is not None
        if not result.is_reportable:
            yield f"The {method} posterior did not converge: R-hat is {posterior.r_hat:.3f}."
        draws = posterior.draws.flatten(0, 1).to(truth)
        deviations[method] = scoring.compute_matched_differences(experiment, draws, truth)
        (std, mean), (exact_std, exact_mean) = (torch.std_mean(deviations[name], 0) for name in (method, "solver"))
        shifts = (mean - exact_mean).abs() / exact_std
        columns: dict[str, Tensor | float] = {
            "largest shift of a mean, in the solver's standard deviations": shifts.max(),
            "width over the solver's": (std / exact_std).log().mean().exp(),
            "effective draws": posterior.ess,
            "CPU seconds": seconds[method],
            "speed-up": seconds["solver"] / seconds[method],
        }
        yield from (Measurement("posterior", method, column, float(value)) for column, value in columns.items())
    yield plots.plot_posteriors(experiment, truth[0], deviations)


def _build_prior(experiment: Experiment, pair: Tensor) -> dict[str, tuple[float, float]]:
    """Bounds on position about the pair's midpoint."""
    family, bounds = experiment.system.source, {}
    midpoint = (pair[0] + family.compute_difference(pair[1], pair[0]) / 2).tolist()
    for index in experiment.position_indices:
        parameter, half_width = family.parameters[index], _PRIOR_HALF_WIDTH * family.width
        low, high = (-torch.inf, torch.inf) if parameter.periodic else parameter.bounds
        bounds[parameter.name] = (max(low, midpoint[index] - half_width), min(high, midpoint[index] + half_width))
    return bounds
