"""A UM-Bridge model that advances a state."""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from salto import Axis, BlackBox, GaussianSource, Grid, SaltoError, SourceFamily
from salto_umbridge.client import Client

URL_VARIABLE = "SALTO_UMBRIDGE_URL"
_MAX_CELL_COUNT = 2**24


class UMBridge(BlackBox):
    """A solver on a UM-Bridge server.

    The model's single input and single output are the state, flattened with the last axis varying fastest. If the
    model supports them, `ApplyJacobian` is used as the tangent and `Gradient` as the adjoint.

    Args:
        url: The server's URL, starting with `http://` or `https://`.
        grid: The solver's grid and fields.
        initial: The state at time zero, without a source.
        source: The family of sources to infer.
        horizon: The final time of the training simulations.
        model: The model's name, which is required if the server has several models.
        config: Entries for the model's config. The times `start` and `stop` are added in each call.
        timeout: The time limit of one request, in seconds.
    """

    def __init__(
        self,
        url: str,
        grid: Grid,
        initial: ArrayLike,
        source: SourceFamily,
        horizon: float,
        *,
        model: str = "",
        config: Mapping[str, Any] | None = None,
        timeout: float = 3600.0,
    ) -> None:
        super().__init__(self._evaluate, grid, initial, source, horizon)
        self.client = client = Client(url, model, timeout)
        self.config = dict(config or {})
        self.has_tangent = client.supported_operations.get("ApplyJacobian", False)
        self.has_adjoint = client.supported_operations.get("Gradient", False)
        expected, config_with_times = [math.prod(grid.state_shape)], self.config | {"start": 0.0, "stop": horizon}
        for direction in ("Input", "Output"):
            sizes = client.call_model(f"{direction}Sizes", f"{direction.lower()}Sizes", config=config_with_times)
            if sizes != expected:
                raise SaltoError(
                    f"The model {client.model!r} has {direction.lower()} sizes {sizes}, and a state of shape "
                    f"{grid.state_shape} needs {expected}. Give the model's own grid and fields."
                )

    def tangent(self, reference: Tensor, perturbations: Tensor, start: float, stop: float) -> Tensor:
        return self._apply_derivative("ApplyJacobian", "vec", reference, perturbations, start, stop)

    def adjoint(self, reference: Tensor, cotangents: Tensor, start: float, stop: float) -> Tensor:
        return self._apply_derivative("Gradient", "sens", reference, cotangents, start, stop)

    def _evaluate(self, state: NDArray[np.float64], start: float, stop: float) -> ArrayLike:
        # A null, which some JSON libraries write for NaN, becomes NaN again.
        return np.array(self._call_model("Evaluate", state, start, stop), dtype=np.float64).reshape(state.shape)

    def _apply_derivative(
        self, operation: str, key: str, state: Tensor, vectors: Tensor, start: float, stop: float
    ) -> Tensor:
        rows = vectors.flatten(1).tolist()
        outputs = [self._call_model(operation, state, start, stop, inWrt=0, outWrt=0, **{key: row}) for row in rows]
        return torch.as_tensor(np.array(outputs, dtype=np.float64)).reshape(vectors.shape).to(vectors)

    def _call_model(
        self, operation: str, state: Tensor | NDArray[np.float64], start: float, stop: float, **arguments: Any
    ) -> Any:
        config = self.config | {"start": start, "stop": stop}
        return self.client.call_model(operation, "output", input=[state.flatten().tolist()], config=config, **arguments)


def build_system(
    model: str = "",
    n: list[int] | None = None,
    bounds: list[tuple[float, float]] | None = None,
    periodic: bool = False,
    fields: list[str] | None = None,
    initial: float | str | None = None,
    horizon: float | None = None,
    width: float | None = None,
    max_intensity: float | None = None,
    min_intensity: float = 0.0,
    region: list[tuple[float, float]] | None = None,
    config: dict[str, Any] | None = None,
    timeout: float = 3600.0,
) -> UMBridge:
    """Build the registered system `umbridge`: a uniform grid with a Gaussian source in the first field.

    The URL comes from the environment variable `SALTO_UMBRIDGE_URL`, so that a model file never determines which
    host is contacted.

    Args:
        model: The model's name, which is required if the server has several models.
        n: The number of cells along each axis. Required.
        bounds: The interval `[low, high]` of each axis. Required.
        periodic: Whether all axes are periodic.
        fields: The names of the state's fields. The default is one field, `u`.
        initial: The initial state, as a constant or the path of a `.npy` file. The default is zero.
        horizon: The final time of the training simulations. Required.
        width: The standard deviation of the Gaussian source. Required.
        max_intensity: The largest typical source amplitude. Required.
        min_intensity: Zero, or a negative amplitude to allow sinks.
        region: The interval `[low, high]` of the source's centre along each axis. The default is the whole domain.
        config: Entries for the model's config.
        timeout: The time limit of one request, in seconds.
    """
    if URL_VARIABLE not in os.environ:
        raise SaltoError(f"Set the environment variable {URL_VARIABLE} to the URL of your UM-Bridge server.")
    if n is None or bounds is None or horizon is None or width is None or max_intensity is None:
        raise SaltoError(
            "The settings n, bounds, horizon, width and max_intensity are all required, for example n=[30,20], "
            "bounds=[[0,3],[0,2]], horizon=1.5, width=0.25 and max_intensity=1."
        )
    if math.prod(n) > _MAX_CELL_COUNT:
        raise SaltoError(f"The setting n={n} exceeds the limit of {_MAX_CELL_COUNT:,} cells. Use a coarser grid.")
    axes = [
        Axis.circle(count, high - low, low) if periodic else Axis.cells(count, low, high)
        for count, (low, high) in zip(n, bounds, strict=True)
    ]
    grid = Grid(axes, fields or ["u"])
    if isinstance(initial, str) and not Path(initial).is_file():
        raise SaltoError(f"There is no file {initial}. The setting initial must be a number or a .npy file.")
    state = np.load(initial) if isinstance(initial, str) else np.full(grid.state_shape, initial or 0.0)
    source = GaussianSource(grid, width, max_intensity, min_intensity=min_intensity, region=region)
    return UMBridge(os.environ[URL_VARIABLE], grid, state, source, horizon, model=model, config=config, timeout=timeout)
