"""One system's models, test events and sensors, which all the parts of an experiment share."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from salto.api.model import Model
from salto.api.training import load, train
from salto.domain.grid import require_grid
from salto.dynamics.system import MAX_HORIZON_RATIO
from salto.errors import SaltoError
from salto.forward.lifted import LiftedMap
from salto.forward.methods import build_solver_map
from salto.forward.solver import SolverMap
from salto.inference.evaluation import EVENT_FAMILIES, EventFamily
from salto.lift.cache import SimulationCache
from salto.lift.components import build_system, select_settings
from salto.lift.context import Context
from salto.lift.design import sample_training_events
from salto.lift.simulation import Simulator
from salto.lift.trajectories import Trajectories
from salto.observation.layouts import build_product_sensors, build_scattered_sensors
from salto.observation.points import PointSensors
from salto.reproduction import paper
from salto.reproduction.config import ExperimentConfig
from salto.runtime.devices import choose_device
from salto.runtime.executors import SerialExecutor

_SENSORS_PER_AXIS = {"standard": (8, 3, 2), "dense": (16, 4, 3)}  # by the number of dimensions
_HORIZON_RATIOS = {"early": 0.5, "late": MAX_HORIZON_RATIO}
_SCATTERED_SENSOR_COUNT = 25
_DIFFERENCE_STEP = 1e-3


class Experiment:
    """Models are trained on first use and cached in `model_directory`. `bands` holds relative intensities."""

    def __init__(self, config: ExperimentConfig, model_directory: Path) -> None:
        self.config, self.workload, self.model_directory = config, config.workload, model_directory
        self.system = build_system(config.system, select_settings("system", config.settings))[0]
        self.device = choose_device(config.device)
        self.position_indices = self.system.source.get_position_indices(self.system.grid)
        axes = require_grid(self.system.grid, "The reproduction").axes
        self.cell_size = sum(axis.length / len(axis) for axis in axes) / len(axes)
        tiny, *edges = paper.BAND_EDGES.get(config.published_name, paper.BAND_EDGES[paper.SYSTEMS[0]])
        ranges = zip((*paper.BANDS, "trained"), [(tiny, tiny), *pairwise(edges), (edges[1], edges[-2])], strict=True)
        self.bands = {band: (low / edges[-1], high / edges[-1]) for band, (low, high) in ranges}
        self.get_events = cache(self._sample_test_events)
        self.get_exact_anomalies = cache(lambda layout, family: self.build_solver_map(layout)(self.get_events(family)))
        self.get_lifted_map = cache(lambda layout: LiftedMap(self.model, self.build_sensors(layout)))

    @cached_property
    def model(self) -> Model:
        return self.load_or_train_model()

    def load_or_train_model(self, **overrides: int) -> Model:
        """The configured model, with `overrides` of the keywords of `salto.train`."""
        config = self.config
        path = self.model_directory / f"{config.compute_key(self.workload.trajectories, overrides)}.salto"
        with suppress(SaltoError):  # absent, corrupt or outdated
            return load(path, system=config.system, device=self.device)
        keywords: dict[str, Any] = {"trajectories": self.workload.trajectories, **config.training, **overrides}
        model = train(config.system, settings=config.settings, seed=config.seed, device=self.device, **keywords)
        model.save(path)
        return model

    @cached_property
    def training_events(self) -> Tensor:
        count = self.model.description["training"]["trajectories"]
        return sample_training_events(self.system, count, self.config.seed).to(self.device)

    @cached_property
    def trajectories(self) -> Trajectories:
        """The model's training trajectories, in its scaled units."""
        lift, simulations = self.model.lift, SimulationCache(self.model.description["system"], self.model.probe_outputs)
        simulator = Simulator(lift.integrator, simulations, SerialExecutor())
        runs = simulator.solve_events(self.training_events, lift.time_grid.times, lift.linearization)
        return runs.convert_to_trajectories(lift.linearization, lift.scales)

    @cached_property
    def context(self) -> Context:
        lift = self.model.lift
        return Context(lift.linearization, lift.time_grid, lift.scales, len(self.training_events))

    @cached_property
    def exact_jacobians(self) -> dict[str, Tensor]:
        return {band: self.compute_jacobians(self.build_solver_map("standard"), band) for band in paper.BANDS[1:]}

    def derive_seed(self, label: str) -> int:
        return zlib.crc32(f"{self.config.seed} {label}".encode())

    def build_sensors(self, layout: str) -> PointSensors:
        """All layouts but `scattered` are lattices. `early` and `late` are `standard` at other times."""
        domain, times = self.system.grid, [_HORIZON_RATIOS.get(layout, 1) * self.system.horizon]
        if layout == "scattered":
            return build_scattered_sensors(domain, _SCATTERED_SENSOR_COUNT, times, self.config.seed).to(self.device)
        count = _SENSORS_PER_AXIS.get(layout, _SENSORS_PER_AXIS["standard"])[len(domain.coordinates) - 1]
        fractions = (torch.arange(count, dtype=torch.float64) + 0.5) / count
        positions = torch.cartesian_prod(*(low + (high - low) * fractions for low, high in domain.bounds))
        positions, fields = positions.view(-1, len(domain.coordinates)), range(len(domain.fields))
        return build_product_sensors(domain, positions[domain.contains(positions)], times, fields).to(self.device)

    def build_solver_map(self, layout: str) -> SolverMap:
        return build_solver_map(self.model, self.build_sensors(layout))

    def sample_events(self, label: str, count: int, family: EventFamily) -> Tensor:
        """Sample up to `count` events, with a seed that depends on `label`."""
        events = family.sample_events(self.system, count, self.derive_seed(label))
        if not len(events):
            raise SaltoError(f"The source family's bounds are too narrow for {label} events.")
        return events.to(self.device)

    def compute_jacobians(self, forward: Callable[[Tensor], Tensor], band: str) -> Tensor:
        """Central differences (cases, parameters, readings), per source width, own intensity or parameter range."""
        family, events = self.system.source, self.get_events(band)[: self.workload.gradient_cases]
        low, high = family.get_bounds(events)
        units = (high - low).expand_as(events).clone()
        units[..., self.position_indices] = family.width
        units[..., family.intensity_index] = events[..., family.intensity_index]
        steps = _DIFFERENCE_STEP * torch.diag_embed(units[:, 0])
        upper, lower = (forward((events + sign * steps).flatten(0, 1)[:, None]) for sign in (1, -1))
        return ((upper - lower) / (2 * _DIFFERENCE_STEP)).unflatten(0, steps.shape[:2])

    def _sample_test_events(self, name: str) -> Tensor:
        """The test events of an intensity band, or the `overlapping` or `separated` pairs."""
        family = EventFamily(self.bands[name]) if name in self.bands else EVENT_FAMILIES[name]
        return self.sample_events(name, self.workload.cases, family)
