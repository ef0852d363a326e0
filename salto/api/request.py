"""The validated inputs of `invert` and `sample`, and the job that runs them."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import pandas as pd
import torch

from salto.api.results import Estimate
from salto.dynamics.system import System
from salto.errors import build_option_error, format_option
from salto.forward.methods import get_method
from salto.inference.case_results import name_faults, name_sensor_sigmas
from salto.inference.config import InferenceConfig
from salto.inference.inversion import Inversion, prepare_inversion
from salto.inference.problem import Problem
from salto.inference.results import CaseResult
from salto.io.binding import bind_sensors, bind_sites
from salto.io.cases import CaseBatch, NoiseLevel, build_case_batches
from salto.io.format import Format
from salto.io.reading import TableLike, read_readings
from salto.io.reading.censoring import CENSORED
from salto.io.reading.messages import raise_for_invalid_rows
from salto.io.reading.sensors import read_positions
from salto.lift.design import MAX_SOURCES
from salto.lift.trained import TrainedLift
from salto.parameters.assembly import PriorLike, build_parameter_space, describe_priors
from salto.parameters.space import ParameterSpace
from salto.report.plotted_case import PlottedCase
from salto.runtime.executors import Executor, connect_executor
from salto.runtime.progress import enable_progress

_MAX_SOLVER_RUNS = 10**9
_PER_SENSOR = "per-sensor"

type Readings = TableLike | Sequence[TableLike]


@dataclass(frozen=True, kw_only=True)
class InferenceRequest:
    """The arguments that `invert` and `sample` share, as documented there."""

    count: int = 1
    method: str = "lifted"
    sensors: TableLike | None = None
    format: Format = Format()
    noise: float | str | None = None
    proportional_noise: float | str | None = None
    offsets: bool = False
    drift: bool = False
    prior: Mapping[str, PriorLike] | None = None
    sites: TableLike | None = None
    release: tuple[float, float] | None = None
    solver_runs: int = 64
    scheduler: str | None = None
    seed: int = 0
    progress: bool = True
    config: InferenceConfig | None = None

    def __post_init__(self) -> None:
        get_method(self.method)
        if not (isinstance(self.count, Integral) and 1 <= self.count <= MAX_SOURCES):
            raise build_option_error("count", self.count, f"must be from 1 to {MAX_SOURCES}.")
        if not isinstance(self.format, Format):
            raise build_option_error("format", self.format, "give a salto.Format.")
        if not 0 <= self.solver_runs <= _MAX_SOLVER_RUNS:
            raise build_option_error("solver_runs", self.solver_runs, "cannot be negative, or more than a billion.")
        self._parse_noise()
        self._parse_proportional_noise()

    def _parse_noise(self) -> NoiseLevel | None:
        return None if self.noise is None or self.noise == _PER_SENSOR else NoiseLevel.parse(self.noise)

    def _parse_proportional_noise(self) -> float:
        text = str(self.proportional_noise or 0).strip()
        with suppress(ValueError):
            if 0 <= (share := float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)) < 1:
                return share
        raise build_option_error("proportional_noise", self.proportional_noise, "give a share below 1, such as 5%.")

    def build_space(self, system: System, device: torch.device) -> ParameterSpace:
        sites = None
        if self.sites is not None:
            sites = bind_sites(read_positions(self.sites, self.format, system.grid.coordinates), system)
        return build_parameter_space(system, device, self.prior, sites, self.release).with_count(int(self.count))

    def read_table(self, readings: Readings, system: System) -> pd.DataFrame:
        """Read the readings, and refuse those that the noise options cannot describe."""
        frame = read_readings(readings, self.sensors, self.format, coordinates=system.grid.coordinates)
        if self.noise == _PER_SENSOR:
            hint = f"Remove the sigma column, or {format_option('noise', _PER_SENSOR)}"
            raise_for_invalid_rows(frame[frame["sigma"].notna()], "sigma is given, so it cannot be inferred", hint)
        lacks_sigma = frame["sigma"].isna() & (self._parse_noise() is None)
        hint = f"Give a sigma column, or a standard error with {format_option('noise')}"
        if self._parse_proportional_noise():
            problem = f"{format_option('proportional_noise')} needs the standard error at zero anomaly"
            raise_for_invalid_rows(frame[lacks_sigma], problem, hint)
        if CENSORED in frame:
            is_censored = frame[CENSORED] != ""
            raise_for_invalid_rows(frame[is_censored & lacks_sigma], "a censored reading needs a known sigma", hint)
            hint = (
                f"Subtract the offsets yourself, and remove {format_option('drift' if self.drift else 'offsets', True)}"
            )
            problem = "a censored reading cannot have an unknown offset"
            raise_for_invalid_rows(frame[is_censored & bool(self.offsets or self.drift)], problem, hint)
        return frame

    def validate_inputs(self, system: System, readings: Readings | None) -> None:
        """Raise, without a model, the errors that `run_inference` would raise for these readings and options."""
        self.build_space(system, torch.device("cpu"))
        if readings is not None:
            bind_sensors(self.read_table(readings, system), system, self.release)

    @torch.no_grad()
    def run_inference[Result: Estimate](
        self,
        result_type: type[Result],
        model: TrainedLift,
        readings: Readings,
        solve: Callable[[Inversion, list[str], Executor], list[CaseResult]],
        settings: Mapping[str, Any],
    ) -> Result:
        """Apply `solve` to each batch of cases that share their sensors. `settings` are added to the summary."""
        if not isinstance(model, TrainedLift):
            raise build_option_error("model", model, "give a model from salto.train or salto.load.")
        space, frame = self.build_space(model.system, model.device), self.read_table(readings, model.system)
        noise, notes = self._parse_noise(), list(frame.attrs["notes"])
        results, locations, config = (
            dict[str, CaseResult](),
            dict[str, tuple[Problem, CaseBatch, int]](),
            self.config or InferenceConfig(),
        )
        with enable_progress(self.progress), connect_executor(self.scheduler) as executor:
            for batch in build_case_batches(
                frame,
                model,
                noise,
                self.release,
                offsets=self.offsets,
                drift=self.drift,
                has_sensor_levels=self.noise == _PER_SENSOR,
                proportional_noise=self._parse_proportional_noise(),
            ):
                inversion = prepare_inversion(
                    model, batch.observations, space, get_method(self.method), self.solver_runs, self.seed, config
                )
                named = map(name_faults, solve(inversion, batch.case_names, executor), batch.sensor_names)
                results |= zip(batch.case_names, map(name_sensor_sigmas, named, batch.sensor_names), strict=True)
                locations |= {name: (inversion.problem, batch, index) for index, name in enumerate(batch.case_names)}
                notes += batch.notes

        def get_plotted_case(name: str) -> PlottedCase:
            (problem, batch, index), result = locations[name], results[name]
            return PlottedCase.from_result(
                name,
                result,
                model,
                problem[index : index + 1],
                batch.sensor_names[index],
            )

        metadata = {
            "method": self.method,
            **settings,
            "seed": self.seed,
            "noise": self.noise,
            "proportional_noise": self._parse_proportional_noise(),
            "offsets": self.offsets or self.drift,
            "drift": self.drift,
            **describe_priors(self.prior or {}, space),
            "sites": None if space.sites is None else space.sites.tolist(),
            "release": None if self.release is None else tuple(map(float, self.release)),
            "geographic_origin": self.format.geographic_origin,
            "crs": self.format.crs,
            "most_solver_runs": self.solver_runs,
            "readings_left_out": int(frame.attrs["left_out"]),
            "notes": list(dict.fromkeys(notes)),
            "model": model.description,
        }
        ordered = {name: results[name] for name in frame["case"].unique()}
        return result_type(ordered, space.event_layout.names, metadata, self.format, get_plotted_case)
