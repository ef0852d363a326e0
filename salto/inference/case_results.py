"""From a batch of verified estimates to the classified result of each case."""

from dataclasses import replace
from itertools import compress

import torch
from torch import Tensor

from salto.inference.assessment import FitAssessor
from salto.inference.estimation import Estimates
from salto.inference.iteration import Status
from salto.inference.results import CaseResult, Fault, FaultKind
from salto.inference.verdict import FitDiagnostics, classify_fit, is_detected
from salto.observation.operator import ObservationOperator
from salto.parameters.label_switching import compute_distance

_MAX_DESCRIBED_FAULTS = 5


def build_case_results(estimates: Estimates, faults: Tensor, assessor: FitAssessor) -> list[CaseResult]:
    """Classify each case, and copy its result to the host. `faults` has the `FaultKind` of each excluded reading."""
    config, (statistics, tests) = assessor.config.verdict, assessor.compute_statistics(estimates)
    observations, space, modes = estimates.problem.observations, estimates.problem.space, estimates.modes
    best, widened = modes.points[:, 0], estimates.variance * estimates.inflation
    is_listed = modes.misfits <= modes.misfits[:, :1] + config.max_chi_square_gap * widened[:, None]
    is_listed[:, 1:] &= compute_distance(space, modes.points[:, 1:], best[:, None]) > config.min_distance
    is_undetermined = ((estimates.standard_errors > config.min_distance * space.scale) & ~space.is_discrete).any(1)
    is_zero_intensity = (space.transform(best.round()) == 0) & space.is_intensity
    is_at_bound = ((best - 0.5).abs() > 0.5 - config.edge_share) & ~(
        space.is_periodic | space.is_discrete | is_zero_intensity
    )
    mode_counts, labels = is_listed.sum(1).tolist(), space.layout.labels
    statistics |= {
        "excluded_count": (faults > 0).sum(1),
        "reading_count": observations.reading_counts,
        "offset_count": (observations.weights > 0).sum(1) - observations.reading_counts,
        "has_sigma": observations.has_sigma,
        "misfit": modes.misfits[:, 0],
        "null_misfit": observations.null_misfits,
        "variance": estimates.variance,
        "inflation": estimates.inflation,
    }
    rows = zip(
        mode_counts, *(each.tolist() for each in (is_undetermined, is_at_bound, *statistics.values())), strict=True
    )
    diagnostics = [
        FitDiagnostics(
            parameter_count=space.unknown_count,
            parameters_at_bounds=sorted(set(compress(labels, at_bound))),
            ambiguity_reason=_describe_ambiguity(mode_count, undetermined),
            **dict(zip(statistics, values, strict=True)),
        )
        for mode_count, undetermined, at_bound, *values in rows
    ]
    if undetected := [case for case, fit in enumerate(diagnostics) if not is_detected(fit, config)]:
        cases = torch.tensor(undetected, device=space.device)
        for case, limit in zip(
            undetected, assessor.compute_intensity_limits(estimates[cases], tests[cases]), strict=True
        ):
            diagnostics[case] = replace(diagnostics[case], intensity_limit=limit)
    points = modes.points[is_listed]
    tensors = [each.cpu().split(mode_counts) for each in (space.build_events(points), points, modes.misfits[is_listed])]
    columns = (
        *tensors,
        estimates.fitted.cpu(),
        modes.status[:, 0].tolist(),
        diagnostics,
        estimates.solver_runs.tolist(),
        _list_faults(observations.operator, faults),
        observations.weights.cpu() if observations.has_adaptive_weights else [None] * len(faults),
    )
    return [
        CaseResult(
            events,
            points,
            misfits,
            fitted,
            Status(status),
            fit,
            *classify_fit(fit, config),
            runs,
            faults=listed,
            weights=weights,
        )
        for events, points, misfits, fitted, status, fit, runs, listed, weights in zip(*columns, strict=True)
    ]


def _describe_ambiguity(mode_count: int, is_undetermined: bool) -> str | None:
    if mode_count > 1:
        return f"{mode_count} different events fit about equally well."
    return "The readings leave a parameter undetermined." if is_undetermined else None


def name_sensor_sigmas(result: CaseResult, sensor_names: list[str]) -> CaseResult:
    """Add each sensor's inferred noise level. `sensor_names` has one name for each reading."""
    if result.weights is None or result.diagnostics.has_sigma:
        return result
    sigma, pairs = result.diagnostics.variance**0.5, zip(sensor_names, result.weights.tolist(), strict=True)
    return replace(result, sensor_sigmas={str(name): sigma / weight for name, weight in pairs if weight})


def name_faults(result: CaseResult, sensor_names: list[str]) -> CaseResult:
    """Name each fault's sensor from `sensor_names`, which has one name for each reading, and add them to the reason."""
    if not result.faults:
        return result
    faults = tuple(replace(fault, sensor=str(sensor_names[fault.readings[0]])) for fault in result.faults)
    described = [fault.description for fault in faults[:_MAX_DESCRIBED_FAULTS]]
    described += [f"{len(faults) - len(described)} more"] * (len(faults) > len(described))
    return replace(result, faults=faults, reason=f"{result.reason} Excluded from the fit: {'; '.join(described)}.")


def _list_faults(operator: ObservationOperator, kinds: Tensor) -> list[tuple[Fault, ...]]:
    """Each case's faults, whole sensors first, from `kinds` (cases, readings). A sensor is named by its index."""
    cases, readings = kinds.nonzero().T
    columns = (cases, readings, kinds[cases, readings], operator.sensor_index[readings], operator.times[readings])
    faults: list[dict[tuple[int, int], Fault]] = [{} for _ in range(len(kinds))]
    for case, reading, kind, sensor, time in zip(*(each.tolist() for each in columns), strict=True):
        key, time = ((1, reading), time) if kind == FaultKind.OUTLIER else ((0, sensor), None)
        faults[case].setdefault(key, Fault(FaultKind(kind), str(sensor), time, [])).readings.append(reading)
    return [tuple(each[key] for key in sorted(each)) for each in faults]
