"""A guard that refuses the events on which a model was not validated."""

from typing import Any

import torch
from torch import Tensor

from salto.errors import SaltoError, format_option, format_setting
from salto.forward.base import ErrorCovariance, ForwardMap
from salto.lift.design import MAX_SOURCES
from salto.sources.family import Parameter, SourceFamily

ROUNDING = 1e-6  # of a range, whose ends a file may have rounded
_PERIODIC_MARGIN = 0.5  # in periods: a posterior is unwrapped about its mode, so its median can lie this far outside


def compute_accepted_range(parameter: Parameter) -> tuple[float, float]:
    low, high = parameter.bounds
    margin = (ROUNDING + _PERIODIC_MARGIN * parameter.periodic) * (high - low)
    return low - margin, high + margin


def describe_bounds_violation(parameter: Parameter, value: float) -> tuple[str, str]:
    """The cause and the correction, for a `value` outside the accepted range."""
    (low, high), subject = parameter.bounds, f"{parameter.name} = {value:g}"
    if parameter.periodic:
        return f"{subject} is far outside its period, {low:g} to {high:g}", "Check its units, or wrap it"
    setting = "min_intensity" if parameter.setting == "max_intensity" and value < low else parameter.setting
    hint = f"Train with {format_setting(setting) if setting else 'wider bounds'} to cover it"
    return f"{subject} is outside the validated bounds, {low:g} to {high:g}", hint


class BoundedMap(ForwardMap):
    """A transparent proxy of `forward` that validates events first. It has that map's attributes and class."""

    def __init__(self, forward: ForwardMap, family: SourceFamily) -> None:
        self.operator, self._forward, self._family = forward.operator, forward, family
        ranges = forward.operator.times.new_tensor(list(map(compute_accepted_range, family.parameters)))
        self._low, self._high = ranges.T.contiguous()

    def __call__(self, events: Tensor) -> Tensor:
        return self._forward(self._validate_events(events))

    def compute_jacobian(
        self, events: Tensor, tangents: Tensor, anomalies: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        return self._forward.compute_jacobian(self._validate_events(events), tangents, anomalies)

    def compute_error_covariance(self, events: Tensor, *, diagonal_only: bool = False) -> ErrorCovariance:
        return self._forward.compute_error_covariance(self._validate_events(events), diagonal_only=diagonal_only)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._forward, name)

    @property  # type: ignore[misc]
    def __class__(self) -> type[Any]:
        return type(self._forward)

    def __reduce__(self) -> tuple[Any, ...]:
        return BoundedMap, (self._forward, self._family)

    def _validate_events(self, events: Tensor) -> Tensor:
        family, values = self._family, events.detach()
        if values.ndim != 3 or values.shape[2] != len(family.names):
            expected = f"(batch, sources, {len(family.names)}), with the parameters {', '.join(family.names)}"
            raise SaltoError(f"Events must have shape {expected}, not {tuple(values.shape)}.", "events")
        clamped = values.clamp(self._low, self._high)
        if values.shape[1] <= MAX_SOURCES and torch.equal(clamped, values.to(clamped)):
            return events
        is_present = values[..., family.intensity_index] != 0
        is_invalid = ((clamped != values) & is_present[..., None]) | ~values.isfinite()
        for event, source, index in is_invalid.nonzero()[:1].tolist():
            problem, hint = describe_bounds_violation(family.parameters[index], float(values[event, source, index]))
            raise SaltoError(f"events[{event}, {source}]: {problem}. {hint}.", "events")
        for (event,) in (is_present.sum(1) > MAX_SOURCES).nonzero()[:1].tolist():
            problem = f"has more than the {MAX_SOURCES} sources that a model is validated for"
            raise SaltoError(f"events[{event}] {problem}. Use {format_option('method', 'solver')}.", "events")
        return events
