"""The pointwise nonlinear term, and its fit by adding channels."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from salto import track

_MAX_AUTO_CHANNELS = 6
_ITERATIONS = 300  # of L-BFGS, for each added channel
_ACCEPTABLE_ERROR = 0.1  # relative error below which another channel must reach `_REQUIRED_ERROR_RATIO`
_REQUIRED_ERROR_RATIO = 0.6  # of the errors of a larger and a smaller model, below which the larger is kept
_STALLED_ERROR_RATIO, _MIN_STALLED_ERROR = 0.97, 0.3  # a poor fit that a channel hardly improves is given up
_REACTION_TOLERANCE = 0.03  # relative error of a fit to the raw fields, below which no filtered feature is tried


class PointwiseTerm(nn.Module):
    """A sum of gated products `a b (sigmoid(g) + offset)`, whose value and derivative vanish at zero.

    The factors `a` and `b` are linear combinations, with coefficients `filters`, of the perturbation's features.
    The gate `g` is linear in all factors and in the reference, so that the term can represent cubic and saturating
    reactions. `mixing` maps the products to the fields.
    """

    filters: Tensor
    gates: Tensor
    reference_gates: Tensor
    offsets: Tensor
    mixing: Tensor

    def __init__(self, channels: int = 0, feature_count: int = 0, field_count: int = 0) -> None:
        super().__init__()
        filters = 0.3 * torch.randn(channels, 2, feature_count) / max(feature_count, 1) ** 0.5
        self.register_buffer("filters", filters)
        self.register_buffer("gates", torch.zeros(channels, channels, 2))
        self.register_buffer("reference_gates", torch.zeros(channels, field_count))
        self.register_buffer("offsets", torch.zeros(channels, 1))
        self.register_buffer("mixing", torch.randn(field_count, channels).sign())

    def forward(self, factors: Tensor, reference: Tensor, coefficients: Tensor | None = None) -> Tensor:
        """Return the term (batch, fields, points) from `factors` (batch, 2 * channels, points) and `reference`.

        `coefficients` (..., channels, points) multiply the products.
        """
        first, second = factors.unflatten(1, (-1, 2)).unbind(2)
        gate = torch.sigmoid(_mix_channels(self.gates.flatten(1), factors) + self.reference_gates @ reference)
        products = first * second * (gate + self.offsets)
        return _mix_channels(self.mixing, products if coefficients is None else products * coefficients)

    def compute_factors(self, features: Tensor) -> Tensor:
        return _mix_channels(self.filters.flatten(0, 1), features)

    def add_channel(self) -> "PointwiseTerm":
        """Return a copy of this term with one more channel, which has small random weights."""
        channels, _, feature_count = self.filters.shape
        candidate = PointwiseTerm(channels + 1, feature_count, len(self.mixing)).to(self.filters)
        for old, new in zip(self.buffers(), candidate.buffers(), strict=True):
            new[tuple(slice(size) for size in old.shape)] = old
        return candidate


def _mix_channels(matrix: Tensor, values: Tensor) -> Tensor:
    # `matrix @ values` would transpose and copy the values.
    return torch.bmm(matrix.expand(len(values), -1, -1), values)


def fit_pointwise_term(
    compute_misfit: Callable[[Tensor, PointwiseTerm], Tensor], features: Tensor, field_count: int, channels: int
) -> PointwiseTerm:
    """Fit a term to `features` (batch, features, points), whose first `field_count` entries are the raw fields.

    Fields correlate with their smoothed versions, so a fit to all features can overfit. A term in the
    raw fields alone is therefore fitted first, and replaced only if the full fit reaches `_REQUIRED_ERROR_RATIO`.
    """
    best_term, best_error = PointwiseTerm(), torch.inf
    for feature_count in (field_count, features.shape[1]):
        whitening = compute_whitening_matrix(features[:, :feature_count])
        empty_term = PointwiseTerm(0, len(whitening), field_count).to(features)
        term, error = _fit_channels_greedily(
            partial(compute_misfit, whitening @ features[:, :feature_count]), empty_term, channels
        )
        if not error >= _REQUIRED_ERROR_RATIO * best_error:
            term.filters = nn.functional.pad(term.filters @ whitening, (0, features.shape[1] - feature_count))
            best_term, best_error = term, error
        if best_error < _REACTION_TOLERANCE:
            break
    return best_term


def compute_whitening_matrix(features: Tensor) -> Tensor:
    """Return the matrix that decorrelates `features`. L-BFGS converges slowly on correlated features."""
    matrix = features.transpose(0, 1).flatten(1).double()
    variances, eigenvectors = torch.linalg.eigh(matrix @ matrix.T / matrix.shape[1])
    significant = variances > 1e-7 * variances[-1]
    return (eigenvectors[:, significant] / variances[significant].sqrt()).T.float()


def _fit_channels_greedily(
    compute_misfit: Callable[[PointwiseTerm], Tensor], empty_term: PointwiseTerm, channels: int
) -> tuple[PointwiseTerm, float]:
    """Add and fit `channels` channels one at a time. With 0, stop when another reduces the error too little."""
    term, error = empty_term, 1.0
    for _ in track(range(channels or _MAX_AUTO_CHANNELS), "Fitting the nonlinear term"):
        candidate = term.add_channel()
        candidate_error = minimize_misfit(partial(compute_misfit, candidate), list(candidate.buffers()), _ITERATIONS)
        if _ACCEPTABLE_ERROR < error < candidate_error:  # a local minimum: restart from random weights
            channel_count, _, feature_count = candidate.filters.shape
            candidate = PointwiseTerm(channel_count, feature_count, len(candidate.mixing)).to(candidate.filters)
            candidate_error = minimize_misfit(
                partial(compute_misfit, candidate), list(candidate.buffers()), _ITERATIONS
            )
        if not channels and error < _ACCEPTABLE_ERROR and not candidate_error < _REQUIRED_ERROR_RATIO * error:
            break
        is_stalled, term, error = candidate_error > _STALLED_ERROR_RATIO * error, candidate, candidate_error
        if is_stalled and not channels and error > _MIN_STALLED_ERROR:
            break
    return term, error


def minimize_misfit(compute_misfit: Callable[[], Tensor], weights: list[Tensor], iteration_count: int) -> float:
    """Optimize `weights` in place by L-BFGS, and return the final misfit."""
    weights = [weight.requires_grad_() for weight in weights]
    optimizer = torch.optim.LBFGS(
        weights, max_iter=iteration_count, history_size=50, tolerance_change=1e-5, line_search_fn="strong_wolfe"
    )

    def compute_loss() -> Tensor:
        optimizer.zero_grad()
        loss = (compute_misfit() + 1e-7).log()
        loss.backward()
        return loss

    optimizer.step(compute_loss)
    for weight in weights:
        weight.requires_grad_(False)
    return float(compute_misfit())
