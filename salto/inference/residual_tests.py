"""Significance tests of whether the residuals of a fit are noise."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from salto.inference.observations import Observations
from salto.runtime.tensor_record import TensorRecord

TINY = 1e-300
_BLOCK_COUNT = 8  # a longer record is averaged to this length, which removes most of the correlation of its noise
_BLOCK_CORRELATION = 0.35  # between the block means of first-order noise whose correlation time is one block
_NORMAL_MEDIAN_SQUARE = 0.455
_MIN_VARIANCE_RATIO = 4.0  # over the robust estimate, below which heavy tails do not matter


@dataclass(frozen=True)
class ResidualTests(TensorRecord):
    """The p-values (cases,) of the hypothesis that weighted residuals are Gaussian noise of one level.

    Attributes:
        chi_square: Against a misfit too large for sigma. It is one without sigma.
        reading: Against one large residual, and `sensor` against one sensor with large residuals.
        serial: Against residuals that vary slowly over their records. It is one with sigma.
        scale: Against a mean square far above the typical square. It is one with sigma.
        robust_variance: The noise variance that the median square implies.
        square_inflation: The factor by which correlated noise raises the variance of a sum of squares.
        correlation_time: In readings, from the lag-one correlation. It is one for short records.
        has_long_records: Whether the records are long enough to tell correlated noise from misfit.
    """

    chi_square: Tensor
    reading: Tensor
    sensor: Tensor
    serial: Tensor
    scale: Tensor
    robust_variance: Tensor
    square_inflation: Tensor
    correlation_time: Tensor
    has_long_records: Tensor

    @property
    def least_p_value(self) -> Tensor:
        return torch.stack([self.chi_square, self.reading, self.sensor, self.serial, self.scale]).amin(0)


def compute_p_values(chi_squares: Tensor, degrees_of_freedom: Tensor | float) -> Tensor:
    """The upper tail of the chi-square distribution."""
    shapes = (torch.zeros_like(chi_squares) + degrees_of_freedom / 2).clamp(min=1e-3)
    return torch.special.gammaincc(shapes, chi_squares.clamp(0, 1e12) / 2)


def compute_gain_p_values(
    gains: Tensor, gain_counts: Tensor | float, misfits: Tensor, degrees_of_freedom: Tensor, has_sigma: Tensor
) -> Tensor:
    """The probability that `gain_counts` more parameters lower the misfit of noise by `gains`, to `misfits`.

    Without sigma this is the F-test, in Bartlett's chi-square approximation.
    """
    factors = (degrees_of_freedom + gain_counts / 2 - 1).clamp(min=0).minimum(2 * degrees_of_freedom.clamp(min=0))
    deviances = factors * (gains.clamp(min=0) / misfits.clamp(min=TINY)).clamp(max=1e30).log1p()
    return compute_p_values(torch.where(has_sigma, gains, deviances), gain_counts)


def run_residual_tests(observations: Observations, residuals: Tensor, parameter_count: int) -> ResidualTests:
    """Test the weighted residuals (cases, readings) of a fit of `parameter_count` parameters."""
    is_used, has_sigma, squares = observations.weights > 0, observations.has_sigma, residuals.square()
    used_counts, misfits = is_used.sum(1), squares.sum(1)
    degrees_of_freedom = (observations.reading_counts - parameter_count).clamp(min=1).double()
    variance = (misfits / degrees_of_freedom).clamp(min=TINY)
    # The fit can cancel as many residuals as it has unknowns, so the median is that of the others.
    ranks = (degrees_of_freedom.long() - 1) // 2
    median_squares = squares.sort(1, descending=True).values.gather(1, ranks[:, None])[:, 0]
    robust_variance = (median_squares / _NORMAL_MEDIAN_SQUARE).minimum(variance).clamp(min=TINY)
    records = Records(observations, residuals)
    inflation = records.compute_square_inflation(torch.where(has_sigma, 1, robust_variance))
    effective_count, largest = degrees_of_freedom / inflation, squares.amax(1)
    reading = compute_gain_p_values(
        largest, 1, (misfits - largest) / inflation, (degrees_of_freedom - 1) / inflation, has_sigma
    )
    energies, lengths = observations.sum_by_sensor(squares) / inflation[:, None], records.lengths / inflation[:, None]
    sensor = compute_gain_p_values(
        energies,
        lengths,
        energies.sum(1, keepdim=True) - energies,
        effective_count[:, None] - lengths,
        has_sigma[:, None],
    )
    # Chernoff's bound on the probability that half of the residuals are as small as the median.
    shares = (median_squares / variance / 2).sqrt().erf()
    scale = torch.where(
        _MIN_VARIANCE_RATIO * robust_variance < variance, (4 * shares * (1 - shares)) ** (effective_count / 2), 1
    )
    sensor_counts = (records.lengths > 0).sum(1)
    mean_lengths = records.lengths.square().sum(1) / used_counts
    is_long = mean_lengths >= _BLOCK_COUNT
    lag_one = (1 - records.compute_semivariance(1) / (misfits / used_counts).clamp(min=TINY)).clamp(0, 1 - 1e-9)
    is_exempt = has_sigma | (misfits == 0)
    return ResidualTests(
        compute_p_values(misfits / inflation, effective_count).masked_fill(~has_sigma, 1),
        reading * used_counts,
        sensor.amin(1) * sensor_counts,
        records.compute_serial_p_values(mean_lengths).masked_fill(is_exempt, 1),
        scale.masked_fill(is_exempt, 1),
        robust_variance,
        inflation,
        torch.where(is_long, ((1 + lag_one) / (1 - lag_one)).minimum(mean_lengths), 1),
        is_long,
    )


class Records:
    """Each case's residuals in order of sensor and time, with the unused readings last."""

    def __init__(self, observations: Observations, residuals: Tensor) -> None:
        operator, is_used = observations.operator, observations.weights > 0
        order = operator.times.argsort(stable=True)
        sensors = operator.sensor_index[order].expand_as(is_used).masked_fill(~is_used[:, order], operator.sensor_count)
        self._sensors, indices = sensors.sort(dim=1, stable=True)
        self._values, self._is_used = residuals[:, order].gather(1, indices), self._sensors < operator.sensor_count
        self.lengths = observations.sum_by_sensor(is_used.double())

    def compute_semivariance(self, lag: int) -> Tensor:
        """Half the mean square difference between readings `lag` apart in one record. It is inf if there are none."""
        sums, counts = (each.sum(1) for each in self._compute_pair_squares(lag))
        return torch.where(counts > 0, sums / (2 * counts), torch.inf)

    def compute_sensor_semivariances(self) -> Tensor:
        """The same (cases, sensors) for neighbouring readings of each sensor. It is zero if there are none."""
        sensors = self._sensors[:, 1:].clamp(max=self.lengths.shape[1] - 1)
        sums = torch.zeros_like(self.lengths).scatter_add_(1, sensors, self._compute_pair_squares(1)[0])
        return sums / (2 * (self.lengths - 1).clamp(min=1))

    def _compute_pair_squares(self, lag: int) -> tuple[Tensor, Tensor]:
        is_pair = (self._sensors[:, lag:] == self._sensors[:, :-lag]) & self._is_used[:, lag:]
        return (self._values[:, lag:] - self._values[:, :-lag]).square() * is_pair, is_pair

    def compute_square_inflation(self, variance: Tensor) -> Tensor:
        """The sum over all lags of the squared correlation of noise with this `variance` (cases,).

        A correlation is one less the semivariance over `variance`. Misfit can only add to the semivariance, so it
        cannot raise the result. Each power of two stands for the lags up to the next.
        """
        inflation, correlation = torch.ones_like(variance), torch.ones_like(variance)
        for power in range(int(self.lengths.max()).bit_length() - 1):
            correlation = correlation.minimum(1 - self.compute_semivariance(2**power) / variance).clamp(min=0)
            inflation += 2 ** (power + 1) * correlation.square()
        return inflation

    def compute_serial_p_values(self, mean_lengths: Tensor) -> Tensor:
        """Test the lag-one correlation of each record's block means, pooled over the sensors."""
        sensors = self._sensors.clamp(max=self.lengths.shape[1] - 1)
        lengths, starts = self.lengths.gather(1, sensors), (self.lengths.cumsum(1) - self.lengths).gather(1, sensors)
        ranks = torch.arange(sensors.shape[1], device=sensors.device) - starts
        blocks = (ranks * _BLOCK_COUNT / lengths.clamp(min=_BLOCK_COUNT)).long().clamp(max=_BLOCK_COUNT - 1)
        sums, counts = (
            each.new_zeros(len(each), self.lengths.shape[1] * _BLOCK_COUNT)
            .scatter_add_(1, sensors * _BLOCK_COUNT + blocks, each)
            .unflatten(1, (-1, _BLOCK_COUNT))
            for each in (self._values * self._is_used, self._is_used.double())
        )
        scores, is_pair = sums / counts.clamp(min=1).sqrt(), counts[..., 1:] > 0
        earlier, later, pair_counts = scores[..., :-1] * is_pair, scores[..., 1:], is_pair.sum((1, 2))
        norms = earlier.norm(dim=(1, 2)) * later.norm(dim=(1, 2))
        correlations = ((earlier * later).sum((1, 2)) / norms.clamp(min=TINY)).clamp(-0.999, 0.999)
        allowed = _BLOCK_CORRELATION * (mean_lengths / _BLOCK_COUNT - 1).clamp(0, 1)
        statistics = (correlations.atanh() - allowed.atanh()) * (pair_counts - 2).clamp(min=0).sqrt()
        return (statistics / math.sqrt(2)).erfc() / 2
