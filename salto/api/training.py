"""Training and loading models."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch

from salto.api.model import Model
from salto.errors import build_option_error
from salto.lift.components import SystemLike
from salto.lift.config import TrainingConfig
from salto.lift.model_file import load_model
from salto.lift.trained import TrainedLift
from salto.lift.training import train_lift
from salto.registry.spec import ComponentFactory
from salto.runtime.devices import choose_device
from salto.runtime.executors import connect_executor
from salto.runtime.progress import enable_progress


def train(
    system: SystemLike,
    *,
    settings: Mapping[str, Any] | None = None,
    encoder: str | ComponentFactory | None = None,
    propagator: str | ComponentFactory | None = None,
    channels: int | None = None,
    trajectories: int | None = None,
    steps: int | None = None,
    iterations: int = TrainingConfig.iterations,
    learning_rate: float = TrainingConfig.learning_rate,
    seed: int = 0,
    budget: int | None = None,
    check: bool = True,
    simulations: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    device: str | torch.device = "auto",
    dtype: torch.dtype = torch.float32,
    progress: bool = True,
) -> Model:
    """Simulate a system, then fit and validate a model of it.

    Args:
        system: A registered name, `path/to/file.py:Name`, a `System`, or a class or function that returns one.
        settings: The system's settings, and those of another component with its kind as a prefix, as in
            `{"n": 160, "encoder.depth": 3}`.
        encoder: A registered name or a factory. By default, the system's preset, or else the best on held-out runs
            of `cascade`, `kernel` and both together.
        propagator: A registered name or a factory. By default, the system's preset, or else `wavenumber` where shift
            symmetry allows it and `low-rank` elsewhere.
        channels: The value of the setting `encoder.channels`.
        trajectories: The number of training simulations, from 16 to 20,000. By default, the system's preset, or
            else 400, and up to 1,600 if the default encoder is not accurate with fewer.
        steps: The even number of model steps up to the horizon. By default, the system's preset, or else the fewest
            that resolve the response in time.
        iterations: The number of gradient steps, for an encoder that has parameters.
        learning_rate: The peak learning rate of those steps.
        seed: The seed of every random choice.
        budget: The most solver runs to use, each one horizon long, and at least 50. Training plans its runs to meet it.
        check: Whether to run the fast conformance checks of the system and the encoder.
        simulations: NetCDF or NumPy files, or directories of them, with runs to train on. The solver then adds runs
            only to reach `trajectories`, and the system need not have one.
        workers: The number of processes on this machine that run the simulations. By default, this process runs them.
        scheduler: The address of a dask.distributed scheduler that runs the simulations, instead of `workers`.
        device: `cpu`, `cuda`, or `auto`, which selects a GPU if one is available.
        dtype: `torch.float32` or `torch.float64`, for the encoder and the propagator. The solver always uses float64.
        progress: Whether to show progress on standard error.

    Returns:
        The trained model.
    """
    settings = dict(settings or {}) | ({} if channels is None else {"encoder.channels": channels})
    config = TrainingConfig(trajectories, steps, iterations, learning_rate, seed, budget, check)
    _validate_dtype(dtype)
    read_runs = None
    if simulations is not None:
        from salto.io.simulations import read_simulations  # xarray is slow to import

        read_runs = partial(read_simulations, simulations)
    with enable_progress(progress), connect_executor(scheduler, workers) as executor:
        trained = train_lift(system, encoder, propagator, settings, config, choose_device(device), executor, read_runs)
    return _create_model(trained, dtype)


def load(
    path: str | os.PathLike[str],
    *,
    system: SystemLike | None = None,
    encoder: ComponentFactory | None = None,
    propagator: ComponentFactory | None = None,
    device: str | torch.device = "auto",
    dtype: torch.dtype = torch.float32,
) -> Model:
    """Load a saved model, and verify that the solver still gives the outputs that it was trained on.

    Args:
        path: The model file.
        system: The system, given as for `train`. It is required if the system is not a registered plugin.
        encoder: The encoder's factory, if it is not a registered plugin.
        propagator: The propagator's factory, if it is not a registered plugin.
        device: `cpu`, `cuda`, or `auto`, which selects a GPU if one is available.
        dtype: `torch.float32` or `torch.float64`, for the encoder and the propagator.

    Returns:
        The model.
    """
    _validate_dtype(dtype)
    return _create_model(load_model(path, choose_device(device), system, encoder, propagator), dtype)


def _validate_dtype(dtype: torch.dtype) -> None:
    if dtype not in (torch.float32, torch.float64):
        raise build_option_error("dtype", dtype, "must be torch.float32 or torch.float64.")


def _create_model(trained: TrainedLift, dtype: torch.dtype) -> Model:
    trained.lift.to(dtype)
    return Model(**vars(trained))
