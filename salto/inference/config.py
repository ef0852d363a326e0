"""The settings of every inference algorithm, in one frozen object."""

from dataclasses import dataclass, field
from typing import Any

from salto.forward.tables.tabulated import TableConfig
from salto.inference.correlation import CorrelationConfig
from salto.inference.emulated_target import EmulatorConfig
from salto.inference.faults import FaultConfig
from salto.inference.likelihood import LikelihoodFactory, build_gaussian_likelihood
from salto.inference.mcmc.importance import ImportanceSampler
from salto.inference.mcmc.independence import IndependenceMetropolis
from salto.inference.mcmc.kernel import ConvergenceCriteria, Kernel
from salto.inference.optimize.defect_correction import DefectCorrection
from salto.inference.optimize.grid_search import GridSearchConfig
from salto.inference.optimize.search import GlobalSearch
from salto.inference.verdict import VerdictConfig


@dataclass(frozen=True)
class CorrectionConfig:
    """How solver runs correct a posterior.

    Attributes:
        min_chi_square: The model error that is worth correcting.
        first_run_count: The runs of the first round. Each later round doubles the total, by at most `pilot_ess`.
        min_run_count: The remaining budget below which no correction is attempted.
        pilot_ess: The effective draws, from at most `max_pilot_draws`, among which the runs are placed.
    """

    min_chi_square: float = 0.04
    first_run_count: int = 10
    min_run_count: int = 4
    pilot_ess: int = 100
    max_pilot_draws: int = 3000


@dataclass(frozen=True)
class ModelSelectionConfig:
    """How the number of sources is chosen.

    Attributes:
        pilot_ess: The effective draws, from at most `max_pilot_draws`, of each count's first evidence estimate.
        final_ess: The same, from at most `max_final_draws`, where that estimate is uncertain and matters: its standard
            error is over `max_standard_error`, and it is within `max_log_evidence_gap` of the best other count's.
        solver_run_share: The share of the solver's budget that checks each count.
        surplus_component_count: The proposal components that place a source of zero intensity at random.
    """

    max_source_count: int = 3
    pilot_ess: int = 150
    max_pilot_draws: int = 3000
    final_ess: int = 500
    max_final_draws: int = 30_000
    max_standard_error: float = 0.15
    max_log_evidence_gap: float = 5.0
    solver_run_share: float = 1 / 8
    surplus_component_count: int = 6


@dataclass(frozen=True)
class TaskConfig:
    """The most cases in one task: enough to share the cost of each call, and few enough to spread over a cluster.

    `costly_case_count` applies on any device where there is no table, or the solver takes one state at a time.
    """

    cpu_case_count: int = 40
    accelerator_case_count: int = 1000
    costly_case_count: int = 10


@dataclass(frozen=True)
class InferenceConfig:
    """The algorithms of `invert` and `sample`, with their tolerances. The defaults need no tuning.

    Attributes:
        tables: The accuracy of the interpolation tables.
        grid_search: The lattice from which a search starts.
        search: The global least-squares search.
        defect_correction: The refinement of each mode against the solver.
        correlation: The detection of residuals that are correlated in time.
        likelihood: A function from observations and noise parameters to a `Likelihood`.
        emulator: When a regression replaces the encoder during sampling.
        importance_sampler: The adaptation of the proposal, which also estimates the evidence.
        kernel: The Markov kernel that draws the posterior.
        convergence: When that kernel stops.
        correction: The correction of a posterior by solver runs.
        model_selection: The choice of the number of sources.
        verdict: The thresholds of the verdicts.
        tasks: The number of cases that are processed together.
        faults: The exclusion of outliers and faulty sensors. It applies only with the default `likelihood`.
    """

    tables: TableConfig = field(default_factory=TableConfig)
    grid_search: GridSearchConfig = field(default_factory=GridSearchConfig)
    search: GlobalSearch = field(default_factory=GlobalSearch)
    defect_correction: DefectCorrection = field(default_factory=DefectCorrection)
    correlation: CorrelationConfig = field(default_factory=CorrelationConfig)
    likelihood: LikelihoodFactory = build_gaussian_likelihood
    emulator: EmulatorConfig = field(default_factory=EmulatorConfig)
    importance_sampler: ImportanceSampler = field(default_factory=ImportanceSampler)
    kernel: Kernel[Any] = field(default_factory=IndependenceMetropolis)
    convergence: ConvergenceCriteria = field(default_factory=ConvergenceCriteria)
    correction: CorrectionConfig = field(default_factory=CorrectionConfig)
    model_selection: ModelSelectionConfig = field(default_factory=ModelSelectionConfig)
    verdict: VerdictConfig = field(default_factory=VerdictConfig)
    tasks: TaskConfig = field(default_factory=TaskConfig)
    faults: FaultConfig = field(default_factory=FaultConfig)
