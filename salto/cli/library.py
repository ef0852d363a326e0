"""Library calls that several commands share, with keywords taken from the parsed options."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from salto.io.format import Format

if TYPE_CHECKING:
    from salto.api.model import Model

type Options = Mapping[str, Any]


def select_keywords(options: Options, *names: str) -> dict[str, Any]:
    """Select the options in `names` that have a value, so that the library's defaults apply to the others."""
    return {name: options[name] for name in names if options[name] is not None}


def build_format(options: Options) -> Format:
    names = [field.name for field in dataclasses.fields(Format) if field.name in options]
    return Format(**select_keywords(options, *names))


def build_inference_keywords(options: Options) -> dict[str, Any]:
    """Build the keywords that `invert` and `sample` share."""
    names = ("method", "sensors", "noise", "offsets", "prior", "sites", "release", "solver_runs", "scheduler", "seed")
    return select_keywords(options, *names, "proportional_noise", "drift") | {"format": build_format(options)}


def validate_output_directory(output_directory: Path, options: Options, extra_file_names: Sequence[str] = ()) -> None:
    """Raise `SaltoError` if writing the results and `extra_file_names` would overwrite a user's file."""
    from salto.io.writing import check_output_directory

    input_paths = (*(options["readings"] or ()), options["sensors"], options["sites"])
    check_output_directory(output_directory, *input_paths, extra_files=extra_file_names)


def load_model(model_path: Path, options: Options) -> "Model":
    from salto.api.training import load

    return load(model_path, system=options["system"], device=options["device"])


def train_model(options: Options) -> "Model":
    from salto.api.training import train

    names = ("settings", "encoder", "propagator", "channels", "trajectories", "steps", "iterations", "learning_rate")
    keywords = select_keywords(options, *names, "budget", "simulations", "workers", "scheduler", "seed", "device")
    return train(options["system"], check=not options["no_check"], **keywords)
