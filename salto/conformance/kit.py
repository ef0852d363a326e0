"""Running the checks that apply to a system, an encoder or a propagator."""

import json
from collections.abc import Mapping
from functools import cache, partial
from typing import Any

import torch

from salto.conformance.model_checks import MODEL_CHECKS, ModelFixture
from salto.conformance.problems import PeriodicSystem, PowerEncoder, WalledSystem
from salto.conformance.report import CheckReport, Finding
from salto.dynamics.checks.fixture import SolverFixture, require_condition
from salto.dynamics.checks.solver import check_devices
from salto.dynamics.checks.suite import SYSTEM_CHECKS
from salto.dynamics.derivatives import create_linearization
from salto.dynamics.integrator import Integrator
from salto.errors import SaltoError, format_option
from salto.lift.budget import MIN_TRAJECTORIES
from salto.lift.checks import ENCODER_CHECKS
from salto.lift.components import SystemLike, build_system, select_settings
from salto.lift.config import TrainingConfig
from salto.lift.context import Context
from salto.lift.fingerprint import compute_solver_fingerprint, get_system_metadata, is_same_fingerprint
from salto.lift.model_file import load_model
from salto.lift.selection import choose_components
from salto.lift.time_grid import TimeGrid
from salto.lift.training import train_lift
from salto.registry.spec import ComponentFactory, resolve_component
from salto.runtime.executors import SerialExecutor
from salto.runtime.progress import enable_progress

_CPU = torch.device("cpu")
_STEP_COUNT = 4
_TRAJECTORY_COUNT = 2 * MIN_TRAJECTORIES
_CONFIG = TrainingConfig(trajectories=_TRAJECTORY_COUNT, steps=_STEP_COUNT, iterations=3)


@torch.no_grad()
def check(
    system: SystemLike | None = None,
    *,
    encoder: str | ComponentFactory | None = None,
    propagator: str | ComponentFactory | None = None,
    settings: Mapping[str, Any] | None = None,
) -> CheckReport:
    """Check components against their contracts. In a test, write `salto.check(encoder="mine").require()`.

    Args:
        system: A system to check, given as for `train`. An encoder or a propagator is briefly trained on it.
            Without it, they are trained on a periodic problem and on one with walls.
        encoder: The name or the factory of an encoder to check.
        propagator: The name or the factory of a propagator to check.
        settings: The settings of the components, as for `train`.

    Returns:
        The findings. The checks of each subject stop at its first failure.
    """
    report, settings = CheckReport(), dict(settings or {})
    components = {
        kind: value for kind, value in (("encoder", encoder), ("propagator", propagator)) if value is not None
    }
    if system is None and not components:
        options = ", ".join(map(format_option, ("system", "encoder", "propagator")))
        raise SaltoError(f"Name what to check, with at least one of {options}.")
    subject = " with ".join(
        resolve_component(kind, value, select_settings(kind, settings)).name for kind, value in components.items()
    )
    with enable_progress(False):
        if system is not None and not _check_system(report, system, select_settings("system", settings)):
            return report
        problems = (
            {"the system": system} if system else {"a periodic box": PeriodicSystem, "a walled box": WalledSystem}
        )
        for label, problem in problems.items() if components else ():
            _check_lift(report, f"{subject}, on {label}", problem, components, settings)
    if components and all(finding.status == "skipped" for finding in report.findings if finding.check == "training"):
        detail = f"It rejected every problem. Name one that it supports with {format_option('system')}."
        report.findings.append(Finding(subject, "training", "failed", detail))
    return report


def _check_system(report: CheckReport, system: SystemLike, settings: dict[str, Any]) -> bool:
    instance, description = build_system(system, settings)
    fixture = SolverFixture(create_linearization(Integrator(instance, _CPU)))
    checks = SYSTEM_CHECKS | {"devices": check_devices}
    checks["save and load"] = partial(_check_rebuild, system, description)
    return report.run_checks(description["name"], {name: partial(run, fixture) for name, run in checks.items()})


def _check_rebuild(system: SystemLike, description: dict[str, Any], fixture: SolverFixture) -> str:
    """Loading a model rebuilds the system from its stored settings, and rejects it if its outputs differ."""
    settings, metadata = json.loads(json.dumps([description["settings"], get_system_metadata(fixture.system)]))
    rebuilt, events = Integrator(build_system(system, settings)[0], _CPU), fixture.sources[:1, None]
    fingerprints = (compute_solver_fingerprint(integrator, events, [2]) for integrator in (rebuilt, fixture.integrator))
    require_condition(
        get_system_metadata(rebuilt.system) == metadata and is_same_fingerprint(*fingerprints),
        "Rebuilt from the same settings, the system gives different outputs, so its models could never be loaded. "
        "Its constructor draws random numbers, or reads something that changes.",
    )
    return "rebuilt, it gives the same outputs"


def _check_lift(
    report: CheckReport, subject: str, problem: SystemLike, components: dict[str, Any], settings: dict[str, Any]
) -> None:
    encoder, propagator = components.get("encoder", PowerEncoder), components.get("propagator")
    if reason := _find_rejection_reason(problem, encoder, propagator, settings):
        report.findings.append(Finding(subject, "training", "skipped", reason))
        return

    @cache
    def get_fixture() -> ModelFixture:
        model = train_lift(problem, encoder, propagator, settings, _CONFIG, _CPU, SerialExecutor())
        factories = {kind: value for kind, value in (components | {"encoder": encoder}).items() if callable(value)}
        return ModelFixture(model, partial(load_model, system=problem, **factories))

    def check_training() -> str:
        return f"{_TRAJECTORY_COUNT} trajectories, propagator {get_fixture().model.description['propagator']['name']}"

    if report.run_checks(subject, {"training": check_training}):
        fixture = get_fixture()
        fields = (fixture.fields / fixture.lift.scales).float()
        encoder_checks = {name: partial(run, fixture.lift.encoder, fields) for name, run in ENCODER_CHECKS.items()}
        model_checks = {name: partial(run, fixture) for name, run in MODEL_CHECKS.items()}
        report.run_checks(subject, (encoder_checks if "encoder" in components else {}) | model_checks)


def _find_rejection_reason(
    problem: SystemLike,
    encoder: str | ComponentFactory,
    propagator: str | ComponentFactory | None,
    settings: dict[str, Any],
) -> str:
    """Return the reason for which the components reject a problem, or an empty string."""
    system = build_system(problem, select_settings("system", settings))[0]
    linearization, time_grid = create_linearization(Integrator(system, _CPU)), TimeGrid(system.horizon, _STEP_COUNT)
    context = Context(linearization, time_grid, torch.ones(len(system.grid.fields)), _TRAJECTORY_COUNT)
    try:
        choose_components(context, encoder, propagator, settings)
    except Exception as error:  # any other exception is a fault, which the training check reports
        return str(error) if isinstance(error, SaltoError) else ""
    return ""
