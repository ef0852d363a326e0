"""The result of one case: CPU tensors and plain values, with no model or forward map inside."""

from dataclasses import dataclass
from enum import IntEnum

from torch import Tensor

from salto.inference.iteration import Status
from salto.inference.verdict import FitDiagnostics, Verdict


class FaultKind(IntEnum):
    """An `OUTLIER` is one reading. The other kinds apply to all the readings of a sensor."""

    OUTLIER = 1
    STUCK = 2
    DRIFTING = 3
    INCONSISTENT = 4


@dataclass(frozen=True)
class Fault:
    """Readings that were excluded from a fit, by their indices in its observations. Only an outlier has a `time`."""

    kind: FaultKind
    sensor: str
    time: float | None
    readings: list[int]

    @property
    def description(self) -> str:
        if self.time is None:
            return f"sensor {self.sensor} ({self.kind.name.lower()})"
        return f"the reading of sensor {self.sensor} at t = {self.time:.6g} (outlier)"


@dataclass(frozen=True)
class CasePosterior:
    """`draws` are events (chains, draws, sources, parameters), relabelled and unwrapped about the best fit."""

    draws: Tensor
    ess: float
    r_hat: float
    status: Status
    evaluation_count: int


@dataclass(frozen=True)
class CaseResult:
    """The best fit of one case, its alternative modes, its verdict and any posterior.

    Attributes:
        events: The best fit and then the alternative modes, (modes, sources, parameters), strongest source first.
        points: The same modes in the parameter space's unit cube.
        misfits: Each mode's misfit, through the solver if that checked it.
        fitted: The anomalies (readings,) of the best fit, likewise.
        status: How the optimizer ended at the best fit.
        count_probabilities: The probability of each number of sources from zero, if that was inferred.
        faults: The outliers and faulty sensors that the fit excludes.
        weights: The weights (readings,) of the fit, if they depend on it.
        sensor_sigmas: Each sensor's noise level by name, if those were inferred.
    """

    events: Tensor
    points: Tensor
    misfits: Tensor
    fitted: Tensor
    status: Status
    diagnostics: FitDiagnostics
    verdict: Verdict
    reason: str
    solver_runs: int
    posterior: CasePosterior | None = None
    count_probabilities: list[float] | None = None
    faults: tuple[Fault, ...] = ()
    weights: Tensor | None = None
    sensor_sigmas: dict[str, float] | None = None

    @property
    def source_count(self) -> int:
        return self.events.shape[1]

    @property
    def excluded_readings(self) -> list[int]:
        return [reading for fault in self.faults for reading in fault.readings]

    @property
    def is_reportable(self) -> bool:
        """False if sampling did not converge, in which case no estimate is given either."""
        return self.posterior is None or self.posterior.status == Status.CONVERGED
