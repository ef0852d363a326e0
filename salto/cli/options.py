"""Decorators for the options that several commands share. Each value is named after the library's keyword."""

import dataclasses
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import Any

import click

from salto.cli.parameter_types import (
    FILE_PATH,
    ComponentName,
    DirectoryPath,
    OpenChoice,
    parse_interval,
    parse_prior,
    parse_setting,
)
from salto.cli.sections import SectionOption
from salto.io.format import Format

type Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

_training_option = partial(click.option, cls=SectionOption, section="Training")
_inference_option = partial(click.option, cls=SectionOption, section="Inference")
_format_option = partial(click.option, cls=SectionOption, section="File format")


def combine_decorators(*decorators: Decorator) -> Decorator:
    """Return one decorator that is equivalent to `decorators` stacked in this order."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def build_mapping_option(*names: str, **attributes: Any) -> Decorator:
    """Build a repeatable option whose `type` parses key-value pairs, which the command receives as a dictionary."""
    return click.option(*names, multiple=True, callback=lambda context, parameter, pairs: dict(pairs), **attributes)


def build_list_option(*names: str, **attributes: Any) -> Decorator:
    """Build a repeatable option, which the command receives as a list, or as None if it is absent."""
    return click.option(
        *names, multiple=True, callback=lambda context, parameter, values: list(values) or None, **attributes
    )


def build_format_options(*, exclude: Collection[str] = ()) -> Decorator:
    """Build one option for each field of `Format` that is not in `exclude`."""
    return combine_decorators(
        *(
            _format_option(f"--{field.name.replace('_', '-')}", multiple=field.default == (), **field.metadata)
            for field in dataclasses.fields(Format)
            if field.name not in exclude
        )
    )


json_option = click.option("--json", "as_json", is_flag=True, help="print the result as JSON")
device_option = click.option(
    "--device", type=OpenChoice("auto", "cpu", "cuda"), default="auto", help="auto selects a GPU if there is one"
)
seed_option = click.option("--seed", default=0, show_default=True, metavar="N", help="seeds every random choice")
common_options = combine_decorators(seed_option, device_option, json_option)

scheduler_option = click.option(
    "--scheduler", metavar="ADDRESS", help="a dask.distributed scheduler that distributes the work"
)
output_directory_option = click.option(
    "--out", "output_directory", type=DirectoryPath(), required=True, metavar="DIR", help="the results directory"
)
source_count_option = click.option(
    "--count", type=click.Choice(range(1, 5)), default=1, show_default=True, help="sources in each case"
)
method_option = click.option(
    "--method",
    type=OpenChoice("lifted", "linear", "quadratic", "solver"),
    default="lifted",
    show_default=True,
    help="the forward map",
)
prior_option = build_mapping_option(
    "--prior",
    type=parse_prior,
    metavar="NAME=PRIOR",
    help="VALUE, LOW:HIGH, normal:MEAN:SIGMA, lognormal:MEDIAN:FACTOR, loguniform:LOW:HIGH or exponential:MEAN",
)
settings_option = build_mapping_option(
    "--set",
    "settings",
    type=parse_setting,
    metavar="KEY=VALUE",
    help="a setting of the system, or encoder.KEY or propagator.KEY",
)

model_system_option = click.option(
    "--system", type=ComponentName("system"), metavar="FILE.py:NAME", help="the model's system, if it is not a plugin"
)
model_parameters = combine_decorators(
    click.argument("model_path", type=FILE_PATH, metavar="MODEL"), model_system_option
)

training_options = combine_decorators(
    _training_option(
        "--system", type=ComponentName("system"), required=True, help="see `salto plugins`; or FILE.py:NAME"
    ),
    settings_option,
    _training_option("--encoder", type=ComponentName("encoder"), help="default: the best on held-out runs"),
    _training_option(
        "--propagator", type=ComponentName("propagator"), help="default: wavenumber where shifts allow, else low-rank"
    ),
    _training_option("--channels", type=int, metavar="N", help="the encoder's width"),
    _training_option("--trajectories", type=int, metavar="N", help="runs to fit (default: 400, or as needed)"),
    _training_option("--steps", type=int, metavar="N", help="the model's steps to the horizon (default: as needed)"),
    _training_option("--iterations", type=int, metavar="N", help="for encoders trained by gradient (default: 150)"),
    _training_option("--learning-rate", type=float, metavar="RATE", help="for the same encoders (default: 0.01)"),
    _training_option("--budget", type=int, metavar="N", help="maximum number of solver runs, each one horizon long"),
    build_list_option(
        "--simulations",
        cls=SectionOption,
        section="Training",
        type=click.Path(path_type=Path),
        metavar="PATH",
        help="train on runs in these .nc or .npz files or directories",
    ),
    _training_option("--workers", type=int, metavar="N", help="processes that run the simulations (default: 1)"),
    _training_option("--no-check", is_flag=True, help="skip the components' quick conformance checks"),
)


def build_inference_options(*, require_readings: bool = True) -> Decorator:
    """Build the options that `run`, `invert` and `sample` share."""
    return combine_decorators(
        build_list_option(
            "--readings",
            cls=SectionOption,
            section="Inference",
            type=FILE_PATH,
            required=require_readings,
            metavar="FILE",
            help="may be repeated",
        ),
        _inference_option("--sensors", type=FILE_PATH, metavar="FILE", help="positions by sensor name"),
        _inference_option(
            "--noise",
            metavar="SIGMA",
            help="the readings' standard error, such as 0.02 or 1%; per-sensor infers one for each sensor",
        ),
        _inference_option("--proportional-noise", metavar="SHARE", help="further noise, such as 5% of each anomaly"),
        _inference_option("--offsets", is_flag=True, help="give each sensor an unknown constant offset"),
        _inference_option("--drift", is_flag=True, help="give each sensor an unknown offset that is linear in time"),
        _inference_option("--sites", type=FILE_PATH, metavar="FILE", help="the only positions that a source can have"),
        _inference_option(
            "--release", type=parse_interval, metavar="LOW:HIGH", help="infer the release time within this interval"
        ),
        _inference_option(
            "--solver-runs", type=int, metavar="N", help="maximum number of runs that verify each case (default: 64)"
        ),
        _inference_option(
            "--figures", "figure_count", default=2, show_default=True, metavar="N", help="cases plotted in the report"
        ),
        prior_option,
        method_option,
        build_format_options(),
    )
