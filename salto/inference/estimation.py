"""From the modes of a search to each case's verified least-squares estimate."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from salto.forward.base import ForwardMap
from salto.inference.config import InferenceConfig
from salto.inference.correlation import compute_inflation
from salto.inference.likelihood import NoiseParameters
from salto.inference.optimize.modes import Modes, suppress_duplicate_modes
from salto.inference.optimize.prior_refinement import maximize_posterior
from salto.inference.problem import Problem, predict_anomalies
from salto.parameters.label_switching import sort_by_intensity
from salto.runtime.tensor_record import TensorRecord


@dataclass(frozen=True)
class Estimates(TensorRecord):
    """The estimates of a batch of cases.

    Attributes:
        uncorrected: The modes of the forward map, and `modes` those that the solver has verified.
        fitted: The best mode's anomalies, and `defects` their excess over the forward map's.
        jacobian: The weighted Jacobian at the best mode.
        variance: The divisor that turns misfits into chi-squares.
    """

    problem: Problem
    uncorrected: Modes
    modes: Modes
    fitted: Tensor
    defects: Tensor
    jacobian: Tensor
    variance: Tensor
    inflation: Tensor
    solver_runs: Tensor

    @property
    def misfits(self) -> Tensor:
        return self.modes.misfits[:, 0]

    @property
    def imputed_residuals(self) -> Tensor:
        """The weighted residuals of the best mode, with a drawn reading in place of each limit."""
        return self.problem.observations.impute_censored(self.fitted).compute_residuals(self.fitted)

    @property
    def standard_errors(self) -> Tensor:
        """Of the best mode's coordinates, in the linear approximation."""
        covariances = self.problem.compute_covariances(self.jacobian, self.variance * self.inflation)
        return covariances.diagonal(dim1=1, dim2=2).sqrt()

    def compute_noise_parameters(self) -> NoiseParameters:
        events = self.problem.space.build_events(self.modes.points[:, 0])
        return NoiseParameters(
            self.variance, self.inflation, self.problem.maps.forward.compute_error_covariance(events)
        )


def verify_modes(
    problem: Problem, modes: Modes, solver: ForwardMap | None, budget: Tensor, config: InferenceConfig
) -> Estimates:
    """Refine the modes with at most `budget` (cases,) runs of the solver, and measure the noise of the best."""
    observations, space = problem.observations, problem.space
    verified, fitted, solver_runs = modes, None, torch.zeros_like(budget)
    if solver is not None and space.source_count and budget.all():
        available = (budget - (1 if space.distributions else 0)).clamp(
            min=1
        )  # the last run is for the posterior's maximum
        verified, fitted, solver_runs = config.defect_correction.solve(problem, solver, modes, available)
        verified = suppress_duplicate_modes(space, verified, modes.points.shape[1], config.search.halving.min_distance)
    verified = Modes(sort_by_intensity(space, verified.points), verified.misfits, verified.status)
    anomalies, jacobian = problem.linearize(verified.points[:, 0])
    fitted = anomalies if fitted is None else fitted
    jacobian, imputed = observations.weight_jacobian(jacobian, fitted), observations.impute_censored(fitted)
    variance = problem.estimate_noise_variance(verified.misfits[:, 0])
    inflation = compute_inflation(imputed, imputed.compute_residuals(fitted), jacobian, config.correlation)
    estimates = Estimates(
        problem, modes, verified, fitted, fitted - anomalies, jacobian, variance, inflation, solver_runs
    )
    return _apply_distributions(estimates, solver, budget, config) if space.distributions else estimates


def _apply_distributions(
    estimates: Estimates, solver: ForwardMap | None, budget: Tensor, config: InferenceConfig
) -> Estimates:
    """Move the modes to the maxima of the posterior density, and run the solver at the best."""
    problem, observations = estimates.problem, estimates.problem.observations
    corrected = problem.with_anomalies(observations.anomalies - estimates.defects)
    modes = maximize_posterior(
        corrected, estimates.modes, estimates.variance * estimates.inflation, config.search.halving
    )
    modes = replace(modes, points=sort_by_intensity(problem.space, modes.points))
    anomalies, jacobian = problem.linearize(modes.points[:, 0])
    fitted, is_run = anomalies + estimates.defects, (estimates.solver_runs > 0) & (estimates.solver_runs < budget)
    if solver is not None:
        fitted[is_run] = predict_anomalies(solver, problem.space, modes.points[is_run, 0])
    # The best mode's misfit is again that of the readings alone. The others keep their gaps in posterior density.
    misfits = modes.misfits - modes.misfits[:, :1] + observations.compute_misfits(fitted)[:, None]
    return replace(
        estimates,
        modes=replace(modes, misfits=misfits),
        fitted=fitted,
        defects=fitted - anomalies,
        jacobian=observations.weight_jacobian(jacobian, fitted),
        solver_runs=estimates.solver_runs + is_run,
    )
