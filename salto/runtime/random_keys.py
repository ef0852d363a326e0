"""Counter-based random numbers with one stream for each case.

A `torch.Generator` has one stream for a whole batch, which would make a case's draws depend on the other cases. Here
each number is the SplitMix64 hash (Steele, Lea and Flood, 2014) of a case's key and a counter, on any device.
"""

import hashlib
import math
from collections.abc import Sequence

import torch
from torch import Tensor

# The published unsigned constants, as int64.
_INCREMENT, _FIRST_MULTIPLIER, _SECOND_MULTIPLIER = (
    constant - 2**64 for constant in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)


def create_keys(seed: int, names: Sequence[str], device: torch.device) -> Tensor:
    """One int64 key for each case name."""
    digests = (hashlib.blake2b(ascii((seed, name)).encode(), digest_size=8).digest() for name in names)
    return torch.tensor([int.from_bytes(digest, signed=True) for digest in digests], device=device)


def split_keys(keys: Tensor, count: int = 2) -> tuple[Tensor, ...]:
    """Derive `count` independent keys from each key. Use a key either to split or to generate, and only once."""
    return hash_counters(keys, count).unbind(1)


def generate_uniform(keys: Tensor, *shape: int) -> Tensor:
    """Uniform float64 numbers (cases, *shape), strictly between 0 and 1."""
    signed = (hash_counters(keys, math.prod(shape)) >> 12).double()
    return signed.mul_(2.0**-52).add_(0.5 + 2.0**-53).view(len(keys), *shape)


def hash_counters(keys: Tensor, count: int) -> Tensor:
    """The first `count` outputs (cases, count) of SplitMix64 from each key."""
    bits = keys[:, None] + torch.arange(1, count + 1, device=keys.device) * _INCREMENT
    for shift, multiplier in ((30, _FIRST_MULTIPLIER), (27, _SECOND_MULTIPLIER)):
        bits = _xor_shift(bits, shift).mul_(multiplier)
    return _xor_shift(bits, 31)


def _xor_shift(bits: Tensor, shift: int) -> Tensor:
    # The mask turns int64's arithmetic shift into a logical one.
    return bits.bitwise_xor_((bits >> shift).bitwise_and_(2 ** (64 - shift) - 1))
