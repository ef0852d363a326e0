"""Generated layouts of point sensors."""

from collections.abc import Sequence

import torch
from torch import Tensor

from salto.domain.domain import Domain
from salto.errors import SaltoError
from salto.observation.points import PointSensors
from salto.runtime.seeding import create_sobol_engine


def build_scattered_sensors(domain: Domain, position_count: int, times: Sequence[float], seed: int) -> PointSensors:
    """Quasi-random positions in the domain, each of which reads every field at every time."""
    low, high = torch.tensor(domain.bounds, dtype=torch.float64).T
    positions = low + (high - low) * create_sobol_engine(len(low), seed).draw(64 * position_count, dtype=torch.float64)
    positions = positions[domain.contains(positions)][:position_count]
    return build_product_sensors(domain, positions, times, range(len(domain.fields)))


def build_product_sensors(
    domain: Domain, positions: Tensor, times: Sequence[float], fields: Sequence[int]
) -> PointSensors:
    """One reading for each position, field and time, in that order of nesting."""
    if not len(positions):
        raise SaltoError("The region for sensors lies outside the domain.")
    position, field, time = torch.cartesian_prod(*map(torch.arange, (len(positions), len(fields), len(times)))).T
    return PointSensors(
        domain, positions[position], torch.tensor(times, dtype=torch.float64)[time], torch.tensor(fields)[field]
    )
