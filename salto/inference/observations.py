"""The observed anomalies of a batch of cases, and weighted least-squares operations on them."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from salto.observation.operator import ObservationOperator
from salto.runtime.seeding import create_generator
from salto.runtime.tensor_record import TensorRecord


@dataclass(frozen=True)
class Observations(TensorRecord):
    """Cases that share one observation operator.

    Attributes:
        anomalies: The readings less the reference's, (cases, readings).
        weights: 1/sigma for each reading; one if its case has no sigma; zero if its case lacks that reading.
        has_sigma: Whether each case's noise level is known.
        has_offsets: Whether each sensor has an unknown constant offset.
        has_drift: Whether that offset also changes at an unknown constant rate.
        has_sensor_levels: Whether each sensor has its own unknown noise level. `weights` are then relative.
        proportional_noise: The share of a reading's anomaly that is added, in quadrature, to its sigma.
        floor_weights: 1/sigma without that share, if there is one.
        censoring: -1 where the anomaly is only known to be below the given one, 1 if above, and otherwise 0. It is
            None if nothing is censored. Censored readings need a known sigma, and no offsets.
    """

    operator: ObservationOperator
    anomalies: Tensor
    weights: Tensor
    has_sigma: Tensor
    has_offsets: bool = False
    has_drift: bool = False
    has_sensor_levels: bool = False
    proportional_noise: float = 0.0
    floor_weights: Tensor | None = None
    censoring: Tensor | None = None

    def __len__(self) -> int:
        return len(self.anomalies)

    @cached_property
    def reading_counts(self) -> Tensor:
        """Each case's number of readings, less the number of offsets that they determine."""
        return self.count_sensor_readings().sum(1) if self.has_offsets else (self.weights > 0).sum(1)

    @property
    def has_adaptive_weights(self) -> bool:
        """Whether the weights depend on the fit."""
        return self.has_sensor_levels or self.proportional_noise > 0

    def count_sensor_readings(self) -> Tensor:
        """`reading_counts` for each sensor (cases, sensors)."""
        counts = self.sum_by_sensor((self.weights > 0).long())
        if self.has_drift:
            counts = counts - (self.sum_by_sensor(self._trends.square()) > 0).long()
        return (counts - 1).clamp(min=0) if self.has_offsets else counts

    @cached_property
    def null_misfits(self) -> Tensor:
        """Each case's misfit with no source."""
        return self.compute_misfits(torch.zeros_like(self.anomalies))

    def apply_weights(self, values: Tensor) -> Tensor:
        """Weight values (cases, ..., readings), after removing what the offsets can explain."""
        centred = values - self.compute_backgrounds(values) if self.has_offsets else values
        return _broadcast_cases(self.weights, values) * centred

    def compute_residuals(self, predictions: Tensor) -> Tensor:
        """The weighted differences between predictions (cases, ..., readings) and the anomalies.

        The square of a censored reading's residual is -2 log of the probability that it lies beyond its limit.
        """
        residuals = self.apply_weights(predictions - _broadcast_cases(self.anomalies, predictions))
        if self.censoring is None:
            return residuals
        sides = _broadcast_cases(self.censoring * (self.weights > 0), predictions)
        return torch.where(sides == 0, residuals, -sides * (-2 * torch.special.log_ndtr(sides * residuals)).sqrt())

    def weight_jacobian(self, jacobian: Tensor, predictions: Tensor) -> Tensor:
        """The Jacobian (cases, dimensions, readings) of `compute_residuals`, from that of the predictions."""
        if self.censoring is None:
            return self.apply_weights(jacobian)
        margins = self.censoring * self.apply_weights(predictions - self.anomalies)
        slopes = compute_mills_ratios(margins) / (-2 * torch.special.log_ndtr(margins)).sqrt().clamp(min=1e-100)
        return self.apply_weights(jacobian) * torch.where(self.censoring == 0, 1, slopes)[:, None]

    def impute_censored(self, predictions: Tensor) -> "Observations":
        """Replace each limit by a reading drawn beyond it, given the predictions (cases, readings).

        The residuals are then standard normal if the predictions are right, so that every test of residuals applies.
        """
        if self.censoring is None:
            return self
        uniform = torch.rand(len(self.operator), generator=create_generator(0), dtype=torch.float64).to(predictions)
        margins = self.censoring * self.apply_weights(predictions - self.anomalies)
        scores = torch.special.ndtri(uniform * torch.special.log_ndtr(margins).exp())
        drawn = predictions - self.censoring * scores / self.weights
        is_drawn = (self.censoring != 0) & drawn.isfinite()  # otherwise the limit is so far off that it is the draw
        return replace(self, anomalies=torch.where(is_drawn, drawn, self.anomalies), censoring=None)

    def approximate_censored(self) -> "Observations":
        """Replace each limit by a rough reading with a wide sigma, which is enough to choose a search's starts."""
        if self.censoring is None:
            return self
        widths = self.censoring.abs() * self.anomalies.abs() / 2
        weights = self.weights / (1 + (widths * self.weights).square()).sqrt()
        return replace(self, anomalies=self.anomalies + self.censoring * widths, weights=weights, censoring=None)

    def compute_observed_signals(self) -> Tensor:
        """The size of each anomaly, without what the offsets can explain."""
        return (self.anomalies - self.compute_backgrounds(self.anomalies) if self.has_offsets else self.anomalies).abs()

    def add_proportional_noise(self, signals: Tensor) -> "Observations":
        """Set the weights for anomalies of the size `signals`. A censored reading's noise matters only at its limit."""
        floors = self.weights if self.floor_weights is None else self.floor_weights
        signals = signals if self.censoring is None else torch.where(self.censoring == 0, signals, self.anomalies)
        weights = floors / (1 + (self.proportional_noise * signals * floors).square()).sqrt()
        return replace(self, weights=weights * (self.weights > 0), floor_weights=floors)

    def compute_backgrounds(self, values: Tensor) -> Tensor:
        """The weighted least-squares fit of `values` (cases, ..., readings) by each sensor's offset and any drift."""
        means = self.compute_sensor_means(values)
        if not self.has_drift:
            return means
        trends, squares = _broadcast_cases(self._trends, values), _broadcast_cases(self.weights.square(), values)
        return means + trends * self.sum_by_sensor(values * trends * squares)[..., self.operator.sensor_index]

    @cached_property
    def _trends(self) -> Tensor:
        """Each reading's time about its sensor's mean, with a weighted norm of one. It is zero for a single time."""
        times = self.operator.times.expand_as(self.weights)
        centred, squares = times - self.compute_sensor_means(times), self.weights.square()
        spreads, sizes = (self.sum_by_sensor(squares * each.square()) for each in (centred, times))
        return centred * torch.where(spreads > 1e-24 * sizes, spreads.rsqrt(), 0)[:, self.operator.sensor_index]

    def compute_misfits(self, predictions: Tensor) -> Tensor:
        return self.compute_residuals(predictions).square().sum(-1)

    def compute_sensor_means(self, values: Tensor) -> Tensor:
        """For each reading, the weighted mean of `values` (cases, ..., readings) over its sensor's readings."""
        squares = _broadcast_cases(self.weights.square(), values)
        means = self.sum_by_sensor(values * squares) / self.sum_by_sensor(squares).clamp(min=1e-300)
        return means[..., self.operator.sensor_index]

    def compute_inner_products(self, responses: Tensor, squared_responses: Tensor) -> tuple[Tensor, Tensor]:
        """Weighted inner products (cases, responses) of responses with the anomalies, and with themselves."""
        squares = self.weights.square().to(responses)
        cross_products = (self.apply_weights(self.anomalies) * self.weights).to(responses) @ responses.T
        energies = squares @ squared_responses.T
        for sensor in range(self.operator.sensor_count if self.has_offsets else 0):
            rows = (self.operator.sensor_index == sensor).nonzero()[:, 0]
            totals = squares[:, rows].sum(1, keepdim=True).clamp(min=1e-30)
            energies -= (squares[:, rows] @ responses[:, rows].T).square() / totals
            if self.has_drift:
                energies -= ((squares[:, rows] * self._trends[:, rows]).to(responses) @ responses[:, rows].T).square()
        return cross_products, energies

    def pool_readings(self, operator: ObservationOperator, pool_index: Tensor) -> "Observations":
        """Replace the readings of each pool with their weighted mean, as one reading of `operator`."""
        squares = self.weights.square()
        anomalies = self.anomalies - self.compute_backgrounds(self.anomalies) if self.has_drift else self.anomalies
        totals, sums = (
            each.new_zeros(len(self), len(operator)).index_add_(1, pool_index, each)
            for each in (squares, squares * anomalies)
        )
        return replace(self, operator=operator, anomalies=sums / totals.clamp(min=1e-300), weights=totals.sqrt())

    def sum_by_sensor(self, values: Tensor) -> Tensor:
        totals = values.new_zeros(*values.shape[:-1], self.operator.sensor_count)
        return totals.index_add_(-1, self.operator.sensor_index, values)


def compute_mills_ratios(scores: Tensor) -> Tensor:
    """The standard normal density over its distribution function, which is the derivative of the latter's log."""
    return math.sqrt(2 / math.pi) / torch.special.erfcx(-scores / math.sqrt(2))


def _broadcast_cases(rows: Tensor, values: Tensor) -> Tensor:
    """Reshape (cases, readings) to broadcast against values (cases, ..., readings)."""
    return rows.reshape(len(rows), *[1] * (values.ndim - 2), rows.shape[-1])
