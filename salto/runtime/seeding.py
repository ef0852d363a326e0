"""Random and quasi-random numbers from any integer seed."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch.quasirandom import SobolEngine

_SEED_MODULUS = 2**63  # torch rejects seeds that overflow 64 bits


@contextmanager
def seed_global_generators(seed: int) -> Iterator[None]:
    """Seed torch's global generators, which initialize modules, and restore their state afterwards."""
    with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
        torch.manual_seed(seed % _SEED_MODULUS)
        yield


def create_generator(seed: int, device: str | torch.device = "cpu") -> torch.Generator:
    return torch.Generator(device).manual_seed(seed % _SEED_MODULUS)


def create_sobol_engine(dimensions: int, seed: int) -> SobolEngine:
    return SobolEngine(dimensions, scramble=True, seed=seed % _SEED_MODULUS)
