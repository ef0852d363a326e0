"""Choosing the encoder and the propagator: the defaults, and their comparison on held-out runs."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from salto.dynamics.checks.suite import require_checks
from salto.errors import SaltoError, format_option
from salto.lift import checks, fitting
from salto.lift.components import select_settings
from salto.lift.config import TrainingConfig
from salto.lift.context import Context
from salto.lift.encoder import Encoder, compute_observables
from salto.lift.propagator import Propagator
from salto.lift.stacking import StackedEncoder
from salto.lift.trajectories import Trajectories
from salto.lift.wavenumbers import shift_folds
from salto.registry.spec import ComponentFactory, ComponentSpec, resolve_component
from salto.runtime.progress import print_note

type ComponentLike = str | ComponentFactory | None

_DEFAULT_ENCODER, _FALLBACK_ENCODER, _GENERAL_PROPAGATOR = "cascade", "kernel", "low-rank"
_PEAK_TRAJECTORY_COPIES = 8  # in memory during a fit
_SUFFICIENT_ERRORS = (2e-3, 0.03)  # the median and the worst, within which no other candidate is tried
_WORST_ERROR_WEIGHT = 0.25  # in a candidate's score, beside the geometric mean
_MIN_IMPROVEMENT = 1.1  # of the score, for a later candidate to replace an earlier one
_MIN_SETTLED_COUNT = 200  # trajectories from which later rounds reuse the default encoder, and drop the candidates...
_MAX_SCORE_RATIO = 1.7  # ...whose score is this many times the best
_STACKED_NORM_RATIO = 1.0  # of the stacked observables to the base's


@dataclass(frozen=True)
class Candidate:
    """A fitted encoder and propagator, with each trajectory's held-out relative error.

    `specs` has those of `encoder`, `propagator` and, if there is one, `stacked_encoder`.
    """

    specs: dict[str, ComponentSpec]
    encoder: Encoder
    propagator: Propagator
    errors: Tensor

    @property
    def name(self) -> str:
        return " + ".join(spec.name for spec in self.specs.values() if spec.kind == "encoder")

    @property
    def score(self) -> float:
        log_errors = self.errors.nan_to_num(torch.inf).clamp(min=1e-9).log()
        return math.exp(torch.lerp(log_errors.mean(), log_errors.max(), _WORST_ERROR_WEIGHT).nan_to_num(50))

    def get_base_encoder(self) -> Encoder:
        return self.encoder.base if isinstance(self.encoder, StackedEncoder) else self.encoder

    def summarize_errors(self) -> dict[str, float]:
        errors = self.errors.nan_to_num(1e9)
        return {"median": float(errors.median()), "worst": float(errors.max())}


def choose_components(
    context: Context, encoder: ComponentLike, propagator: ComponentLike, settings: Mapping[str, Any]
) -> tuple[ComponentSpec, ComponentSpec]:
    """Apply the default encoder and propagator, and check that the pair is compatible and fits in memory."""
    value_count = context.trajectories * (context.steps + 1) * math.prod(context.grid.state_shape)
    hint = f"Reduce the grid's size, {format_option('trajectories')} or {format_option('steps')}."
    context.require_memory(4 * _PEAK_TRAJECTORY_COPIES * value_count, "Training", hint)
    encoder_spec = resolve_component("encoder", encoder or _DEFAULT_ENCODER, select_settings("encoder", settings))
    instance = encoder_spec.build(context)
    default = (
        "wavenumber" if instance.spatial and shift_folds(context.grid, context.symmetries) else _GENERAL_PROPAGATOR
    )
    propagator_spec = resolve_component("propagator", propagator or default, select_settings("propagator", settings))
    propagator_spec.build(context).check(instance)
    return encoder_spec, propagator_spec


@dataclass(frozen=True)
class Selector:
    """Fits the components that the user named. Without an encoder, it fits several and keeps the best."""

    encoder: ComponentLike
    propagator: ComponentLike
    settings: Mapping[str, Any]
    config: TrainingConfig

    def fit_candidates(self, context: Context, trajectories: Trajectories, earlier: list[Candidate]) -> list[Candidate]:
        """Return the candidates, best first. `earlier` are those of the previous round, if there was one."""
        first, *others = self._generate_candidates(context, trajectories, earlier)
        scores = [first.score / _MIN_IMPROVEMENT, *(each.score for each in others)]
        return [each for _, each in sorted(zip(scores, [first, *others], strict=True), key=lambda pair: pair[0])]

    def _generate_candidates(
        self, context: Context, trajectories: Trajectories, earlier: list[Candidate]
    ) -> Iterator[Candidate]:
        encoder_spec, propagator_spec = choose_components(context, self.encoder, self.propagator, self.settings)
        specs = {"encoder": encoder_spec, "propagator": propagator_spec}
        general = None if self.encoder else self._choose_general_propagator(context, propagator_spec)
        if general is None:
            yield self._fit_candidate(context, trajectories, specs, self._prepare_encoder(context, trajectories, specs))
            return
        fallback = {"encoder": resolve_component("encoder", _FALLBACK_ENCODER, {}), "propagator": general}
        stacked_specs = {"encoder": encoder_spec, "stacked_encoder": fallback["encoder"], "propagator": general}
        is_settled = bool(earlier) and len(earlier[0].errors) >= _MIN_SETTLED_COUNT
        competitive = [each for each in earlier if is_settled and each.score < _MAX_SCORE_RATIO * earlier[0].score]
        base = next((each.get_base_encoder() for each in competitive if each.specs["encoder"] == encoder_spec), None)
        if not is_settled:
            first = None
            with suppress(SaltoError, torch.linalg.LinAlgError):  # type: ignore[attr-defined]  # it can diverge
                first = self._fit_candidate(
                    context, trajectories, specs, self._prepare_encoder(context, trajectories, specs)
                )
            if first is not None:
                yield first
                median, worst = first.summarize_errors().values()
                if median <= _SUFFICIENT_ERRORS[0] and worst <= _SUFFICIENT_ERRORS[1]:
                    return
                base = first.encoder if median < 1 else None
        elif base is not None and any(each.specs == specs for each in competitive):
            yield self._fit_candidate(context, trajectories, specs, base)
        if not is_settled or any(each.specs == fallback for each in competitive):
            yield self._fit_candidate(
                context, trajectories, fallback, self._prepare_encoder(context, trajectories, fallback)
            )
        if base is not None:
            stacked = self._prepare_encoder(context, fitting.subtract_decoded(base, trajectories), fallback)
            yield self._fit_candidate(
                context, trajectories, stacked_specs, _stack_encoders(base, stacked, trajectories)
            )

    def _choose_general_propagator(self, context: Context, chosen: ComponentSpec) -> ComponentSpec | None:
        """The propagator for observables that are not fields, or None if the user's does not accept them."""
        try:
            chosen.build(context).check(Encoder())
        except SaltoError:
            return None if self.propagator else resolve_component("propagator", _GENERAL_PROPAGATOR, {})
        return chosen

    def _prepare_encoder(
        self, context: Context, trajectories: Trajectories, specs: dict[str, ComponentSpec]
    ) -> Encoder:
        encoder, config = specs["encoder"].build(context).to(context.device), self.config
        encoder.prepare(trajectories)
        if config.check and self.encoder is not None:
            skipped = () if context.is_smooth else ("centering",)
            applicable = {name: check for name, check in checks.ENCODER_CHECKS.items() if name not in skipped}
            require_checks("encoder", applicable, encoder, trajectories.states[:4, 0])
        propagator = specs["propagator"].build(context).to(context.device)
        fitting.train_encoder(encoder, propagator, trajectories, config.iterations, config.learning_rate)
        return encoder

    def _fit_candidate(
        self, context: Context, trajectories: Trajectories, specs: dict[str, ComponentSpec], encoder: Encoder
    ) -> Candidate:
        propagator = specs["propagator"].build(context).to(context.device)
        candidate = Candidate(specs, encoder, propagator, fitting.fit_propagator(encoder, propagator, trajectories))
        observables = compute_observables(encoder, trajectories.states[:4, 0])
        checks.check_propagator_shape(propagator, observables, trajectories.residuals)
        median, worst = candidate.summarize_errors().values()
        print_note(f"Fitted {candidate.name}: the median held-out error is {median:.2%}, and the worst {worst:.1%}.")
        return candidate


def _stack_encoders(base: Encoder, stacked: Encoder, trajectories: Trajectories) -> StackedEncoder:
    encoder, sample = StackedEncoder(base, stacked).to(trajectories.states.device), trajectories.states[::4, 0]
    first, second = (compute_observables(each, sample) for each in (base, stacked))
    norms = [each.flatten(1).norm(dim=1).median() for each in (first, second)]
    encoder.base_shape, encoder.weight = first.shape[1:], _STACKED_NORM_RATIO * norms[0] / norms[1]
    return encoder
