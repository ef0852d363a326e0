"""The command-line options, model cache and table output that the benchmark scripts share."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import torch

import salto

type Check = Callable[[salto.Model, Namespace], None]

SYSTEMS = ("burgers", "reaction-diffusion", "kolmogorov", "kolmogorov-unsteady")


def build_parser(description: str | None, systems: Sequence[str] = SYSTEMS) -> ArgumentParser:
    parser = ArgumentParser(description=description)
    parser.add_argument("--models", type=Path, default=Path("models"), help="the directory that caches trained models")
    parser.add_argument(
        "--data-directory",
        type=Path,
        help="read SYSTEM/{sensors,sources,readings-FAMILY-LAYOUT}.csv from this directory instead of simulating them",
    )
    parser.add_argument("--systems", nargs="+", default=systems)
    return parser


def run_checks(parser: ArgumentParser, checks: Mapping[str, Check]) -> None:
    """Run the checks that the command line names on each system's default model."""
    parser.add_argument("checks", nargs="+", choices=list(checks))
    parser.add_argument("--cases", type=int, help="the number of cases of each kind")
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    for name in arguments.checks:
        print(checks[name].__doc__)
        for system_name in arguments.systems:
            print(system_name)
            checks[name](load_or_train_model(arguments.models, system_name), arguments)


def load_or_train_model(model_directory: Path, system_name: str, seed: int = 0) -> salto.Model:
    """Load the system's default model, after training it if `model_directory` has none for this seed."""
    path = model_directory / f"{system_name}-{seed}.salto"
    if not path.exists():
        salto.train(system_name, seed=seed).save(path)
    return salto.load(path)


def print_row(*cells: object, header: bool = False) -> None:
    """Print one row of a Markdown table, with floats to three significant digits."""
    print("|", " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)
    if header:
        print("|" + "---|" * len(cells))
