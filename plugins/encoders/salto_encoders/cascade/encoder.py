"""The cascade encoder: fitting of the pointwise term, and its time integration."""

from collections.abc import Iterator, Sequence
from itertools import islice

import torch
from torch import Tensor

from salto import Context, Encoder, SaltoError, Shift, Trajectories
from salto_encoders.cascade.coefficients import Coefficients
from salto_encoders.cascade.defects import fit_term
from salto_encoders.cascade.filters import apply_filter_bank
from salto_encoders.cascade.fourier import FourierBasis
from salto_encoders.cascade.modal import ModalBasis
from salto_encoders.cascade.schemes import StepFunction, integrate_adams, integrate_runge_kutta
from salto_encoders.cascade.term import PointwiseTerm

_SCHEMES = ("auto", "adams", "runge-kutta")
_MAX_ADAMS_ERROR = 0.02  # relative, on the strongest events, above which Runge-Kutta is considered
_STABILITY_MARGIN = 1.4  # about the ratio of the intensity's bound to its training range
_MAX_SCHEME_DIFFERENCE = 0.3  # relative, above which one of the schemes is unstable
_MIN_TEST_COUNT = 26  # of the strongest events, on which the schemes are compared
_MAX_FIT_COUNT, _MAX_REFITTED_ERROR = 3, 0.05  # fits of a term with a median error below this and a divergent event
_NONSMOOTH_TOLERANCE = 2e-3  # a finer basis does not pay with an approximate tangent
_MAX_SNAPSHOTS = 3000
_MAX_SNAPSHOT_ELEMENTS = 2**25
_LATE_WEIGHT = 0.3  # of snapshots past the horizon, in the choice of the basis


class Cascade(Encoder):
    """An encoder whose observables are the values of a learned nonlinear term along a reduced-order trajectory.

    The perturbation `q` is modelled as `dq/dt = L(t) q + N(q)`, where `L` is the solver's linearization and `N` is a
    `PointwiseTerm` whose coefficients may vary in space and time. This equation is integrated in a reduced basis, with
    the solver's tangent as the integrating factor, and every evaluation of `N` is an observable. The basis consists of
    Fourier modes if the system declares a shift along every axis, and of the trajectories' principal components
    otherwise. `N` is fitted by L-BFGS in `prepare`, so the encoder has no parameters for gradient training.

    Args:
        context: The problem that the model is trained for.
        channels: The number of gated products in `N`, at most 64. With 0, up to 6 are added while they reduce the
            error enough.
        rank: The maximum number of principal components per field. A Fourier basis ignores it.
        tolerance: The relative error with which the basis may represent the training trajectories. It is at least
            2e-3 for a solver with no tangent.
        scheme: The time integrator. `"adams"` evaluates `N` once per step. `"runge-kutta"` evaluates it twice and is
            more stable. `"auto"` selects Runge-Kutta if Adams is inaccurate or unstable on the strongest events.
            If both diverge, it evaluates `N` along the tangent's trajectory instead.
    """

    centered = True
    references: Tensor  # the normalized reference (steps + 1, fields, evaluation points)
    limits: Tensor  # the bound on each factor's magnitude

    def __init__(
        self, context: Context, channels: int = 0, rank: int = 320, tolerance: float = 1e-4, scheme: str = "auto"
    ) -> None:
        super().__init__()
        if not 0 <= channels <= 64:
            raise SaltoError(f"The setting encoder.channels of the cascade must be from 0 to 64, not {channels}.")
        if rank < 1:
            raise SaltoError(f"The setting encoder.rank must be positive, not {rank}.")
        if not 0 < tolerance < 1:
            raise SaltoError(f"The setting encoder.tolerance must be above 0 and below 1, not {tolerance}.")
        if scheme not in _SCHEMES:
            raise SaltoError(f"The setting encoder.scheme must be one of {', '.join(_SCHEMES)}, not {scheme!r}.")
        self.context = context
        self.scheme = scheme
        self.channels = channels
        tolerance = tolerance if context.is_smooth else max(tolerance, _NONSMOOTH_TOLERANCE)
        self.spatial = FourierBasis.is_applicable(context)
        # Model files store the reduced basis under the name `frame`.
        self.frame = FourierBasis(context, tolerance) if self.spatial else ModalBasis(context, rank, tolerance)
        if self.spatial:
            self.equivariance = [symmetry for symmetry in context.symmetries if isinstance(symmetry, Shift)]
        self.term, self.coefficients = PointwiseTerm(), Coefficients()
        self._use_runge_kutta = scheme == "runge-kutta"
        self._has_feedback = True
        self.register_buffer("references", torch.zeros(0))
        self.register_buffer("limits", torch.zeros(0))

    def forward(self, perturbations: Tensor) -> Tensor:
        return torch.cat(self._march(perturbations, self.context.steps), dim=1)

    def decode(self, observables: Tensor) -> Tensor:
        steps = self.context.steps
        residuals = self._integrate_terms(observables.chunk(self._count_evaluations(steps), dim=1), steps)
        return torch.stack([self.frame.reconstruct(residual) for residual in residuals], dim=1)

    def extrapolate(self, perturbations: Tensor) -> Tensor | None:
        """Continue the march past the horizon, and return the coordinates of the residuals there."""
        steps, step_count = self.context.steps, len(self.references) - 1
        if step_count == steps:  # about a steady reference, the core fits a closure instead
            return None
        residuals = list(self._integrate_terms(self._march(perturbations, step_count), step_count))
        propagated, late = residuals[steps - 1], []
        for step in range(steps, step_count):
            propagated = self.frame.apply_tangent(propagated, step)
            late.append(self.frame.encode_coordinates(residuals[step] - propagated))
        return torch.cat(late, dim=1)

    def decode_extrapolation(self, observables: Tensor) -> Tensor:
        chunks = observables.chunk(self.context.steps // 2, dim=1)
        return torch.stack([self.frame.reconstruct(self.frame.decode_term(chunk)) for chunk in chunks], dim=1)

    def _march(self, perturbations: Tensor, step_count: int) -> list[Tensor]:
        """Integrate the reduced equation, and return the observables of each evaluation of the term."""
        basis = self.frame
        # Clamping to full rows is several times faster than to a broadcast column.
        upper_bounds = self.limits.repeat(1, self.references.shape[-1])
        lower_bounds = -upper_bounds
        observables = []

        def evaluate_term(state: Tensor, step: int) -> Tensor:
            # The bounds lie far outside the training range, and only prevent overflow on extreme inputs.
            factors = basis.compute_factors(state).clamp(lower_bounds, upper_bounds)
            values = self.term(factors, self.references[step], self.coefficients(step))
            coordinates = basis.project_term(values)
            observables.append(basis.encode_term(values, coordinates))
            return coordinates if self._has_feedback else torch.zeros_like(coordinates)

        for _ in self._integrate(basis.project(basis.resample(perturbations)), evaluate_term, step_count):
            pass
        return observables

    def _count_evaluations(self, step_count: int) -> int:
        return 2 * step_count if self._use_runge_kutta else step_count + 2

    def _integrate_terms(self, observables: Sequence[Tensor], step_count: int) -> Iterator[Tensor]:
        terms = [self.frame.decode_term(chunk) for chunk in observables]
        return self._integrate(torch.zeros_like(terms[0]), lambda state, step: terms.pop(0), step_count)

    def _integrate(self, state: Tensor, evaluate_term: StepFunction, step_count: int) -> Iterator[Tensor]:
        integrate = integrate_runge_kutta if self._use_runge_kutta else integrate_adams
        return islice(integrate(state, evaluate_term, self.frame.apply_tangent, step_count), step_count)

    def get_extra_state(self) -> Tensor:
        return torch.tensor([self._use_runge_kutta, not self._has_feedback])

    def set_extra_state(self, state: Tensor) -> None:
        flags = state.flatten().tolist()
        self._use_runge_kutta, self._has_feedback = flags[0], not any(flags[1:])

    def prepare(self, trajectories: Trajectories) -> None:
        basis, context = self.frame, self.context
        # The march continues past the horizon unless a closure can do better.
        step_count = context.steps if context.is_steady else 3 * context.steps // 2
        snapshots, snapshot_steps = self._sample_snapshots(trajectories, step_count)
        # The weights lie between those of absolute and relative error, since weak sources have small residuals.
        norms = snapshots.flatten(1).norm(dim=1).clamp(min=1e-12)
        weights = norms**-0.5 * torch.where(snapshot_steps > context.steps, _LATE_WEIGHT, 1).to(norms)
        basis.fit(torch.einsum("b...,b->b...", snapshots, weights), 1 if context.is_steady else step_count)
        references = basis.resample(context.extended_reference[: step_count + 1]).flatten(2)
        references = references / references.abs().amax((0, 2), keepdim=True).clamp(min=1)
        for _ in range(_MAX_FIT_COUNT):
            self._fit_term(trajectories, references, snapshots, snapshot_steps)
            if self.scheme != "auto":
                return
            # A term that fits the defects can still be unstable on a few events. Another random start rarely is.
            errors = self._select_scheme(trajectories)
            if errors.max() < _MAX_SCHEME_DIFFERENCE or errors.median() > _MAX_REFITTED_ERROR:
                return

    def _fit_term(
        self, trajectories: Trajectories, references: Tensor, snapshots: Tensor, snapshot_steps: Tensor
    ) -> None:
        basis, context, norms = self.frame, self.context, snapshots.flatten(1).norm(dim=1).clamp(min=1e-12)
        self.term, self.coefficients = fit_term(basis, context, trajectories, references, self.channels)

        def apply_filters(fields: Tensor) -> Tensor:
            return self.term.compute_factors(apply_filter_bank(fields, basis.grid, context.source.width))

        def sample_term() -> Tensor:
            values = [
                self.term(apply_filters(basis.truncate(batch)), references[steps], self.coefficients(steps))
                for batch, steps in zip(snapshots.split(100), snapshot_steps.split(100), strict=True)
            ]
            return torch.cat(values) / norms[:, None, None]

        points = basis.precompute_operators(apply_filters, sample_term)
        self.references = references[:, :, points]
        self.coefficients.select_points(points)
        self.limits = 4 * basis.compute_factors(basis.project(basis.resample(snapshots))).abs().amax((0, 2))[:, None]

    def _sample_snapshots(self, trajectories: Trajectories, step_count: int) -> tuple[Tensor, Tensor]:
        """Random states and their steps. Those past the horizon are final states that the tangent has advanced."""
        steps, states = self.context.steps, trajectories.states
        count = min(_MAX_SNAPSHOTS, _MAX_SNAPSHOT_ELEMENTS // states[0, 0].numel())
        indices = torch.randperm(len(states) * (steps + 1))[:count]
        snapshots, snapshot_steps = [states[indices // (steps + 1), indices % (steps + 1)]], [indices % (steps + 1)]
        late = states[torch.randperm(len(states))[: max(4, count // (2 * steps))], -1]
        for step in range(steps, step_count):
            snapshots.append(late := self.context.tangent(late, step))
            snapshot_steps.append(torch.full((len(late),), step + 1))
        return torch.cat(snapshots), torch.cat(snapshot_steps).to(states.device)

    def _select_scheme(self, trajectories: Trajectories) -> Tensor:
        """Use Runge-Kutta if Adams is inaccurate or unstable on the strongest events, and no feedback if both are.

        Return the relative errors of the selected scheme on those events.
        """
        count = min(len(trajectories), max(_MIN_TEST_COUNT, len(trajectories) // 16 + 1))
        strongest = trajectories.states[:, 0].flatten(1).abs().amax(1).topk(count).indices
        initial, expected = trajectories.states[strongest, 0], trajectories.residuals[strongest, -1]
        norms = trajectories.states[strongest, -1].flatten(1).norm(dim=1)

        def predict(*, use_runge_kutta: bool, has_feedback: bool = True, amplitude: float = 1) -> Tensor:
            self._use_runge_kutta, self._has_feedback = use_runge_kutta, has_feedback
            return self.decode(self(amplitude * initial))[:, -1] / amplitude

        def compute_errors(first: Tensor, second: Tensor) -> Tensor:
            return ((first - second).flatten(1).norm(dim=1) / norms).nan_to_num(1e9)

        adams, runge_kutta = (compute_errors(predict(use_runge_kutta=each), expected) for each in (False, True))
        without_feedback = compute_errors(predict(use_runge_kutta=False, has_feedback=False), expected)
        amplified = [predict(use_runge_kutta=each, amplitude=_STABILITY_MARGIN) for each in (False, True)]
        is_unstable = compute_errors(*amplified).max() > _MAX_SCHEME_DIFFERENCE and adams.max() > runge_kutta.max()
        is_inaccurate = adams.median() > max(_MAX_ADAMS_ERROR, 1.5 * float(runge_kutta.median()))
        is_runge_kutta_stable = runge_kutta.max() < max(_MAX_SCHEME_DIFFERENCE, float(adams.max()))
        use_runge_kutta = bool(is_unstable or (is_inaccurate and is_runge_kutta_stable))
        errors = runge_kutta if use_runge_kutta else adams
        self._has_feedback = bool(errors.median() < without_feedback.median())
        self._use_runge_kutta = use_runge_kutta and self._has_feedback
        return errors if self._has_feedback else without_feedback
