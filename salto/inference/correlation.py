"""How much residuals that are correlated in time inflate the variances of a least-squares fit."""

from dataclasses import dataclass

import torch
from torch import Tensor

from salto.inference.observations import Observations


@dataclass(frozen=True)
class CorrelationConfig:
    """Attributes:
    min_record_length: The fewest readings of one sensor from which a correlation is estimated.
    min_significance: The lag-one correlation, in standard errors, below which a record counts as white.
    """

    min_record_length: int = 8
    min_significance: float = 2.5


def compute_inflation(
    observations: Observations, residuals: Tensor, jacobian: Tensor, config: CorrelationConfig
) -> Tensor:
    """Each case's factor on its parameters' variances, from weighted residuals and their Jacobian.

    Each sensor's record is modelled as a first-order autoregressive series, and the sandwich formula gives the fit's
    covariance. The result is the largest ratio to the variance for independent readings: one for white residuals.
    """
    operator, dimension_count = observations.operator, jacobian.shape[1]
    is_used = observations.weights > 0
    lengths = observations.sum_by_sensor(is_used.long())
    long_lengths = lengths[lengths >= config.min_record_length].unique().tolist()
    if not dimension_count or not long_lengths:
        return torch.ones_like(residuals[:, 0])
    order = operator.times.argsort(stable=True)
    order = order[operator.sensor_index[order].argsort(stable=True)]
    readings = order[is_used[:, order].nonzero()[:, 1]]  # by case, then sensor, then time
    starts = lengths.flatten().cumsum(0).view_as(lengths) - lengths
    fitted_counts = dimension_count + is_used.sum(1) - observations.reading_counts
    fitted_shares = fitted_counts / (lengths * (lengths >= config.min_record_length)).sum(1).clamp(min=1)
    normal, excess = jacobian @ jacobian.mT, jacobian.new_zeros(len(jacobian), dimension_count, dimension_count)
    for length in long_lengths:
        cases, sensors = (lengths == length).nonzero().T
        rows = readings[starts[cases, sensors, None] + torch.arange(length, device=cases.device)]
        kernels = _estimate_kernels(residuals[cases[:, None], rows], cases, fitted_shares, config)
        derivatives = jacobian.mT[cases[:, None], rows].mT
        spectrum = torch.fft.rfft(derivatives, n=2 * length) * torch.fft.rfft(kernels)[:, None]
        excess.index_add_(0, cases, torch.fft.irfft(spectrum)[..., :length] @ derivatives.mT)
    sizes = normal.diagonal(dim1=1, dim2=2).sqrt().clamp(min=1e-150)
    scaling = sizes[:, None] * sizes[..., None]
    naive = torch.linalg.pinv(normal / scaling, hermitian=True)
    added, variances = (each.diagonal(dim1=1, dim2=2) for each in (naive @ (excess / scaling) @ naive, naive))
    ratios = 1 + (added / variances.clamp(min=1e-300)).amax(1)
    return ratios.minimum(observations.reading_counts / (dimension_count + 2)).clamp(min=1)


def _estimate_kernels(records: Tensor, cases: Tensor, fitted_shares: Tensor, config: CorrelationConfig) -> Tensor:
    """Each record's circular autocorrelation kernel (records, 2 length), less the identity.

    The records of one case are pooled, since equal lengths imply a common sampling rate.
    """
    length = records.shape[1]
    _, pool_index, pool_sizes = cases.unique_consecutive(return_inverse=True, return_counts=True)
    power = torch.view_as_real(torch.fft.rfft(records, n=2 * length)).square().sum(-1)
    covariances = torch.fft.irfft(power.new_zeros(len(pool_sizes), length + 1).index_add_(0, pool_index, power))
    correlations = covariances[:, :length] / covariances[:, :1].clamp(min=1e-300)
    lag_one = correlations[:, 1]
    is_significant = lag_one * (pool_sizes * length).sqrt() >= config.min_significance
    summed = 2 * (correlations * (correlations > 0).cumprod(1)).sum(1) - 1
    times = summed.maximum((1 + lag_one) / (1 - lag_one))[pool_index, None]
    # The fit has absorbed part of the residuals' slow component.
    retained = (1 - fitted_shares[cases, None] * times).clamp(min=0.4)
    times = (times / retained).clamp(max=length)
    lags = torch.arange(2 * length, device=records.device)
    kernels = ((times - 1) / (times + 1)) ** lags.minimum(2 * length - lags) / retained - (lags == 0).double()
    return torch.where(is_significant[pool_index, None], kernels, 0)
