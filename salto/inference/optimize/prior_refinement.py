"""From least-squares modes to the maxima of the posterior density, where a parameter has a distribution."""

from dataclasses import replace

from torch import Tensor

from salto.inference.optimize.modes import Modes, suppress_duplicate_modes
from salto.inference.optimize.successive_halving import SuccessiveHalving
from salto.inference.problem import Problem

_MAX_STEPS = 60


def maximize_posterior(problem: Problem, modes: Modes, variance: Tensor, halving: SuccessiveHalving) -> Modes:
    """Refit and rank the modes with `variance` (cases,) times the prior's penalty added to their misfits.

    A mode keeps the difference between its given misfit and the forward map's, which the solver may have measured.
    """
    cases, slots = modes.misfits.isfinite().nonzero().T
    penalized, starts = replace(problem, penalty_weights=variance)[cases], modes.points[cases, slots]
    shifts = modes.misfits[cases, slots] - penalized.observations.compute_misfits(penalized.predict(starts))
    found = halving.optimizer.solve(penalized, starts, _MAX_STEPS)
    found = replace(found, misfits=found.misfits + shifts)
    modes = modes.map_tensors(lambda old, new: old.index_put((cases, slots), new), found)
    return suppress_duplicate_modes(problem.space, modes, modes.points.shape[1], halving.min_distance)
