"""What a trained model does not guarantee, and what limits its accuracy."""

from collections.abc import Iterator

from salto.errors import format_option
from salto.lift.design import count_sources
from salto.lift.discrepancy import Discrepancy
from salto.lift.lift import Lift

_ACCEPTABLE_ERROR = 0.01
_INACCURATE_ERROR = 0.05
_MAX_HALF_STEP_RATIO = 2.0  # of the errors between steps and at them


def describe_limitations(lift: Lift, discrepancy: Discrepancy, held_out_error: float) -> Iterator[str]:
    """Yield a sentence or two for each. `held_out_error` is the median for the single sources of training."""
    system, errors = lift.integrator.system, discrepancy.compute_median_errors(lift.integrator.system)
    if not system.has_solver:
        yield (
            "There is no solver, so results are not verified or corrected by it, and the model covers only one "
            "horizon and sources like those of the simulations."
        )
    if not lift.linearization.is_exact:
        yield (
            "The model is anchored to an approximate linear map, and not to the solver's derivative. Its relative "
            "error therefore does not vanish as a source becomes weak."
        )
    if not lift.correction_weight:
        yield "No correction improved on the classical adjoint, so the model equals that."
    single_error = errors.get("one source", {}).get("lifted", held_out_error)
    if held_out_error > _ACCEPTABLE_ERROR or single_error > 2 * _ACCEPTABLE_ERROR:
        yield f"The median error for one source is {single_error:.1%}. {_find_cause(lift, discrepancy, single_error)}"
    elif (pair_error := errors.get("two sources", {}).get("lifted", 0)) > _INACCURATE_ERROR:
        yield f"The median error for two sources is {pair_error:.0%}, so their results depend on solver runs."


def _find_cause(lift: Lift, discrepancy: Discrepancy, error: float) -> str:
    if lift.linearization.truncation > error / 3:
        return (
            f"The basis of the tangent omits {lift.linearization.truncation:.1%} of a source. Raise any "
            f"{format_option('budget')}, or narrow the sources' region."
        )
    is_single = count_sources(lift.integrator.system, discrepancy.events) == 1
    sizes = (discrepancy.peaks[is_single, : 2 * lift.time_grid.step_count, :, 0] / lift.scales.flatten()).norm(dim=2)
    if (sizes[:, ::2].sum(1) / sizes[:, 1::2].sum(1)).median() > _MAX_HALF_STEP_RATIO:
        return f"It is largest between the model's steps. Raise {format_option('steps')}, or store more output times."
    action = f"Raise {format_option('trajectories')} or any {format_option('budget')}"
    action = action if lift.integrator.system.has_solver else "Add simulations"
    return f"The number of runs limits it. {action}, or narrow the sources' bounds or the horizon."
