"""Effective sample size and R-hat."""

import torch
from torch import Tensor


def compute_ess_and_rhat(draws: Tensor) -> tuple[Tensor, Tensor]:
    """Each case's least bulk effective sample size and greatest R-hat, from draws (cases, chains, draws, dimensions).

    Both are computed on split chains of normalised ranks (Vehtari et al., 2021), as in ArviZ.
    """
    half = draws.shape[2] // 2
    split = torch.cat([draws[:, :, :half], draws[:, :, -half:]], dim=1).permute(0, 3, 1, 2).flatten(0, 1).contiguous()
    bulk, median = _normalize_ranks(split)
    scores = torch.stack([bulk, _normalize_ranks((split - median).abs())[0]])
    within = scores.var(3).mean(2)
    pooled = within * (half - 1) / half + scores.mean(3).var(2)
    spectrum = torch.fft.rfft(bulk - bulk.mean(2, keepdim=True), n=2 ** (2 * half).bit_length())
    covariances = torch.fft.irfft(torch.view_as_real(spectrum).square().mean(1).sum(-1))[:, : half - half % 2] / half
    correlations = 1 - (within[0, :, None] - covariances) / pooled[0, :, None]
    correlations[:, 0] = 1
    # Geyer's initial monotone sequence: the sum stops at the first negative pair of lags, and no pair may increase.
    pairs = correlations.unflatten(1, (-1, 2)).sum(2).cummin(1).values.clamp(min=0)
    following = correlations.gather(1, (2 * (pairs > 0).sum(1, keepdim=True)).clamp(max=correlations.shape[1] - 1))
    ess = bulk[0].numel() / (2 * pairs.sum(1) - 1 + following[:, 0].clamp(min=0)).clamp(min=0.5)
    r_hat = (pooled / within).sqrt().nan_to_num(torch.inf, torch.inf).amax(0)
    return ess.nan_to_num(0).view(len(draws), -1).amin(1), r_hat.view(len(draws), -1).amax(1)


def _normalize_ranks(values: Tensor) -> tuple[Tensor, Tensor]:
    """Normal scores of values (variables, chains, draws), with ties sharing their mean rank, and the medians."""
    ordered, order = values.flatten(1).sort(1)
    count = ordered.shape[1]
    groups = torch.nn.functional.pad(ordered.diff(dim=1) > 0, (1, 0)).cumsum(1)
    sizes = torch.zeros_like(ordered).scatter_add_(1, groups, torch.ones_like(ordered))
    ranks = (sizes.cumsum(1) - (sizes - 1) / 2).gather(1, groups)
    scores = (2 * (ranks - 3 / 8) / (count + 1 / 4) - 1).erfinv() * 2**0.5
    medians = ordered[:, count // 2 - 1 : count // 2 + 1].mean(1)
    return torch.empty_like(scores).scatter_(1, order, scores).view_as(values), medians[:, None, None]
