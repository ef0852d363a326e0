"""Results as the tables sources.csv and modes.csv, and as the cases of summary.json."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from salto.inference.results import CaseResult

SUMMARY_FORMAT = 1


def build_source_table(results: Mapping[str, CaseResult], names: Sequence[str], *, has_intervals: bool) -> pd.DataFrame:
    """One joint solution for each case, with 95% intervals if there are posteriors."""
    rows = []
    for case, result in results.items():
        columns = result.events[0].numpy()
        if result.posterior:
            ends = np.quantile(result.posterior.draws.numpy(), (0.025, 0.975), axis=(0, 1))
            columns = np.hstack([columns, np.moveaxis(ends, 0, -1).reshape(len(columns), -1)])
        if result.is_reportable:
            rows += [
                [case, number, *values, result.verdict.value] for number, values in enumerate(columns.tolist(), start=1)
            ]
    interval_names = [f"{name}_{end}" for name in names for end in ("low", "high") if has_intervals]
    return pd.DataFrame(rows, columns=["case", "source", *names, *interval_names, "verdict"])


def build_mode_table(results: Mapping[str, CaseResult], names: Sequence[str]) -> pd.DataFrame:
    """Every event that fits about as well as the best, which is mode 1."""
    rows = [
        [case, mode, number, *values, misfit / result.diagnostics.variance]
        for case, result in results.items()
        if result.is_reportable
        for mode, (event, misfit) in enumerate(
            zip(result.events.tolist(), result.misfits.tolist(), strict=True), start=1
        )
        for number, values in enumerate(event, start=1)
    ]
    return pd.DataFrame(rows, columns=["case", "mode", "source", *names, "chi_square"])


def summarize_case(case: str, result: CaseResult, sources: list[dict[str, float]]) -> dict[str, Any]:
    fit = result.diagnostics
    summary: dict[str, Any] = {
        "case": case,
        "verdict": result.verdict.value,
        "reason": result.reason,
        "count": result.source_count,
        "sources": sources,
        "modes": len(result.events),
        "readings": fit.reading_count + fit.offset_count,
        "degrees_of_freedom": fit.degrees_of_freedom,
        "chi_square": fit.misfit if fit.has_sigma else None,
        "inferred_sigma": None if fit.has_sigma else math.sqrt(fit.variance),
        "relative_misfit": fit.relative_misfit,
        "correlation_inflation": fit.inflation,
        "optimizer_status": result.status.name.lower(),
        "solver_runs": result.solver_runs,
        "faults": [
            {"kind": fault.kind.name.lower(), "sensor": fault.sensor, "t": fault.time, "readings": len(fault.readings)}
            for fault in result.faults
        ],
    }
    if limit := fit.intensity_limit:
        summary |= {
            "intensity_upper_limit": limit.maximum,
            "median_intensity_upper_limit": limit.median,
            "blind_share": limit.blind_share,
        }
    if result.sensor_sigmas:
        summary["sensor_sigmas"] = result.sensor_sigmas
    if result.count_probabilities:
        summary["count_probabilities"] = {str(count): each for count, each in enumerate(result.count_probabilities)}
    if posterior := result.posterior:
        summary["sampling"] = {
            "converged": result.is_reportable,
            "effective_samples": posterior.ess,
            "r_hat": posterior.r_hat if math.isfinite(posterior.r_hat) else None,
            "evaluations": posterior.evaluation_count,
        }
    return summary
