"""Measures of error, and of agreement between posteriors."""

import math

import numpy as np
import pandas as pd
import torch
from torch import Tensor

import salto
from salto.inference.results import CaseResult
from salto.parameters.assembly import build_parameter_space
from salto.parameters.label_switching import relabel_and_unwrap
from salto.parameters.space import ParameterSpace

_QUANTILE_LEVELS = (0.025, 0.975)


def compute_rms(values: pd.Series) -> float:
    return float(values.pow(2).mean() ** 0.5)


def compute_median_error(actual: Tensor, expected: Tensor) -> float:
    """The median relative error of anomalies (events, readings). An event that diverged has an infinite error."""
    return float(((actual - expected).norm(dim=1) / expected.norm(dim=1)).nan_to_num(math.inf).median())


def format_interval_agreement(system: salto.System, actual: salto.Posterior, expected: salto.Posterior) -> str:
    """The share of 95% interval endpoints within four Monte Carlo errors of those of each case in `expected`.

    The endpoints of a case that did not converge in `actual` count as disagreeing.
    """
    single_space, agreements = build_parameter_space(system, torch.device("cpu")), []
    for name, reference in expected.results.items():
        result, space = actual.results[name], single_space.with_count(reference.source_count)
        quantiles, errors = _compute_quantiles(space, result, reference.points[0])
        expected_quantiles, expected_errors = _compute_quantiles(space, reference, reference.points[0])
        is_close = np.abs(quantiles - expected_quantiles) <= 4 * np.hypot(errors, expected_errors)
        agreements.append(is_close & result.is_reportable)
    return f"{np.mean(agreements):.1%} of {np.size(agreements)}"


def _compute_quantiles(space: ParameterSpace, result: CaseResult, pivot: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """Interval endpoints (2, dimensions) in the unit cube, and their Monte Carlo standard errors.

    Each result is relabelled and unwrapped about its own best fit, so a comparison needs a common `pivot`.
    """
    from arviz_stats.base.array import array_stats  # most checks run without the `benchmark` extra

    assert result.posterior is not None
    columns = zip(space.coordinates, result.posterior.draws.flatten(2).unbind(2), strict=True)
    points = torch.stack([coordinate.prior.inverse_transform(values) for coordinate, values in columns], dim=2)
    draws = relabel_and_unwrap(space, space.project_to_cube(points)[None], pivot[None])[0].permute(2, 0, 1).numpy()
    errors = [array_stats.mcse(draws, method="quantile", prob=level) for level in _QUANTILE_LEVELS]
    return np.quantile(draws, _QUANTILE_LEVELS, axis=(1, 2)), np.stack(errors)
