"""Gradient descent, for the baselines that have no closed-form fit."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from salto.runtime.progress import track


def train_network(
    network: nn.Module, compute_loss: Callable[[], Tensor], iterations: int, learning_rate: float
) -> None:
    """Minimize the mean of `compute_loss()` by AdamW, with a one-cycle learning rate schedule."""
    optimizer = torch.optim.AdamW(network.parameters(), betas=(0.9, 0.99), weight_decay=1e-2)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, learning_rate, iterations + 1, cycle_momentum=False)
    for _ in track(range(iterations), "Training a baseline"):
        optimizer.zero_grad()
        with torch.enable_grad():
            compute_loss().mean().backward()
        optimizer.step()
        schedule.step()
