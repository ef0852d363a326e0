"""Checks of a system's sources and of its `advance`."""

import torch

from salto.domain.grid import require_grid
from salto.domain.symmetry import Shift
from salto.dynamics.checks.fixture import SkipCheck, SolverFixture, require_condition, run_on_meta_device
from salto.dynamics.derivatives import create_linearization
from salto.dynamics.integrator import Integrator, get_final_state
from salto.errors import SaltoError, format_option
from salto.sources.perturbation import Perturbation

# All are relative to the response.
_ROUNDING_TOLERANCE = 1e-5  # exceeds the effect of reordering float64 sums
_MAX_NOISE = 1e-4
_SPLIT_TOLERANCE = 0.02
_SYMMETRY_TOLERANCE = 1e-3


def check_shapes(fixture: SolverFixture) -> str:
    family, fields = fixture.system.source, fixture.fields
    expected = (len(fixture.sources), *fixture.system.grid.state_shape)
    require_condition(
        fields.shape == expected,
        f"The source family's fields have shape {tuple(fields.shape)}, not (batch, fields, *grid.shape) = {expected}.",
    )
    require_condition(
        fields.isfinite().all() and fields.flatten(1).any(1).all(),
        "A strong source's field is zero or not finite. Is it narrower than the grid's cells, or outside the grid?",
    )
    zero_sources = fixture.sources.clone()
    zero_sources[:, family.intensity_index] = 0
    require_condition(not family.field(zero_sources).any(), "The field of a source of zero intensity must be zero.")
    return f"states of shape {tuple(fixture.responses.shape[2:])}"


def check_determinism(fixture: SolverFixture) -> str:
    error = fixture.compute_error(fixture.solve_nonlinear(fixture.fields), fixture.responses)
    require_condition(
        error < _ROUNDING_TOLERANCE,
        f"Two runs from the same state differ by {error:.1e} of the response. The solver draws random numbers, or "
        "keeps hidden state between calls: fix its seed, and store all of its state in the fields.",
    )
    return f"a second run differs by {error:.0e}"


def check_batching(fixture: SolverFixture) -> str:
    if fixture.integrator.states_per_call == 1:
        raise SkipCheck("states are run one at a time")
    error = fixture.compute_error(fixture.solve_nonlinear(fixture.fields[1:]), fixture.responses[1:])
    require_condition(
        error < _ROUNDING_TOLERANCE,
        f"A state run alone differs from the same state in a batch by {error:.1e} of the response. Look for a sum, "
        "maximum or shift over the batch dimension, such as a time step chosen from the whole batch.",
    )
    return f"a run alone differs by {error:.0e}"


def check_noise_floor(fixture: SolverFixture) -> str:
    level = fixture.integrator.noise.level
    require_condition(
        level < _MAX_NOISE,
        f"The solver's noise is {level:.1e} of its response to a strong source, too large to measure its tangent. "
        "Compute and pass states in float64, tighten the tolerances of its iterations, and use a fixed time step.",
    )
    return f"{level:.0e} of the response"


def check_split_interval(fixture: SolverFixture) -> str:
    integrator, stop, perturbation = fixture.integrator, fixture.times[-1], Perturbation(fixture.fields[:1])
    (unsplit, reference), (split, split_reference) = (
        (get_final_state(integrator.solve(perturbation, times)), integrator.compute_reference(times))
        for times in ([0.0, stop], [0.0, 0.37 * stop, stop])
    )
    scale = fixture.compute_norm(reference[-1] - reference[0]) + fixture.compute_norm(unsplit)
    drift = fixture.compute_norm(split_reference[-1] - reference[-1]) / scale
    error = max(fixture.compute_error(split, unsplit), drift)
    require_condition(
        error < _SPLIT_TOLERANCE,
        f"Splitting an interval in two changes the result by {error:.1%}. The solver ignores `start`, rounds the "
        "interval to whole steps, keeps hidden state, or takes steps that are too long.",
    )
    return f"splitting an interval changes the result by {error:.0e}"


def check_symmetries(fixture: SolverFixture) -> str:
    if not fixture.system.symmetries:
        raise SkipCheck("none are declared")
    grid, errors = require_grid(fixture.system.grid, "A symmetry"), []
    periodic = [name for name, axis in zip(grid.coordinates, grid.axes, strict=True) if axis.periodic]
    for symmetry in fixture.system.symmetries:
        require_condition(
            symmetry.axis in periodic if isinstance(symmetry, Shift) else set(symmetry.axes) <= set(grid.coordinates),
            f"{symmetry} names an axis that the grid lacks, or shifts one that is not periodic.",
        )
        transformed = fixture.solve_nonlinear(symmetry.apply(fixture.fields, grid))
        errors.append(fixture.compute_error(transformed, symmetry.apply(fixture.responses, grid)))
        require_condition(
            errors[-1] < _SYMMETRY_TOLERANCE,
            f"{symmetry} is declared, but the solver's equivariance error is {errors[-1]:.1%}. The forcing, the "
            "initial state, a boundary or the grid's size breaks the symmetry: remove the declaration.",
        )
    return f"{len(errors)} hold to {max(errors):.0e}"


def check_devices(fixture: SolverFixture) -> str:
    try:
        return _compare_devices(fixture)
    except (SaltoError, TypeError) as error:
        if "tensor to numpy" not in str(error):  # torch's message for a tensor that is not on the CPU
            raise
        raise SkipCheck(
            f"it converts tensors to NumPy, so a machine with a GPU needs {format_option('device', 'cpu')}"
        ) from None


def _compare_devices(fixture: SolverFixture) -> str:
    system, stop = fixture.system, fixture.times[1]
    states = (fixture.integrator.compute_reference(fixture.times)[0] + fixture.fields).cpu()
    hint = "Move the solver's tensors with `.to(states)`, and create new ones with methods such as `states.new_zeros`."
    dtype = system.advance(states, 0.0, stop).dtype
    require_condition(dtype == torch.float64, f"The solver converted float64 states to {dtype}. {hint}")
    if torch.cuda.is_available():
        gpu_fixture = SolverFixture(create_linearization(Integrator(system, torch.device("cuda"))))
        error = fixture.compute_error(fixture.responses, gpu_fixture.responses.to(fixture.fields))
        require_condition(
            error < _ROUNDING_TOLERANCE, f"The GPU differs from the CPU by {error:.1e}. Look for float32 arithmetic."
        )
        return f"the GPU differs from the CPU by {error:.0e}"
    state, sources = states[:1].to("meta"), fixture.sources.to("meta")
    return run_on_meta_device(lambda: system.advance(state + system.source.field(sources), 0.0, stop), hint)
