"""Train every installed encoder with every compatible propagator, and print their errors and costs.

Models that are already in the directory are reused, so a second run only measures the time per candidate again.
"""

import argparse
import itertools
import sys
import time
import timeit
from functools import cache, partial
from pathlib import Path

import torch
from harness import print_row

import salto
from salto.inference.evaluation import EVENT_FAMILIES
from salto.registry.registry import get_registry

HEADER = ("encoder", "propagator", "one source, %", "two sources, %", "training, CPU s", "file, MB", "µs per candidate")
CANDIDATE_COUNT = 512

train_model = partial(salto.train, "reaction-diffusion", device="cpu", progress=False)


def list_component_names(kind: str) -> list[str]:
    return [entry.component.name for entry in get_registry().entries if entry.kind == kind]


@cache
def warm_simulation_cache(trajectory_count: int) -> None:
    """Run the training simulations once, so that no model's training time includes them."""
    train_model(trajectories=trajectory_count, encoder="mlp", channels=1, iterations=1)


def train_and_save(path: Path, encoder: str, propagator: str, trajectory_count: int, iteration_count: int) -> None:
    warm_simulation_cache(trajectory_count)
    start = time.process_time()
    model = train_model(
        encoder=encoder, propagator=propagator, trajectories=trajectory_count, iterations=iteration_count
    )
    model.description["training"]["cpu_seconds"] = time.process_time() - start
    model.save(path)


def measure_model(path: Path) -> list[str]:
    """Return the cells of `HEADER` that follow the component names."""
    model = salto.load(path, device="cpu")
    events = EVENT_FAMILIES["top"].sample_events(model.system, CANDIDATE_COUNT, 0)
    perturbations = model.system.source.release(events).float()
    with torch.no_grad():
        seconds = min(timeit.repeat(lambda: model.lift.observe(perturbations), number=1, repeat=5))
    return [
        *(f"{100 * model.description['validation'][kind]['lifted']:.3g}" for kind in ("one source", "two sources")),
        f"{model.description['training']['cpu_seconds']:.0f}",
        f"{path.stat().st_size / 1e6:.1f}",
        f"{1e6 * seconds / CANDIDATE_COUNT:.0f}",
    ]


def main() -> None:
    parser, encoders = argparse.ArgumentParser(description=__doc__), list_component_names("encoder")
    parser.add_argument("model_directory", type=Path, help="the directory that caches trained models")
    parser.add_argument("--encoders", nargs="+", choices=encoders, default=encoders)
    parser.add_argument("--trajectories", type=int, default=100)
    parser.add_argument("--iterations", type=int, default=60)
    arguments = parser.parse_args()
    arguments.model_directory.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    print_row(*HEADER, header=True)
    for encoder, propagator in itertools.product(arguments.encoders, list_component_names("propagator")):
        file_name = f"{encoder}-{propagator}-{arguments.trajectories}-{arguments.iterations}.salto"
        path = arguments.model_directory / file_name
        try:
            if not path.exists():
                train_and_save(path, encoder, propagator, arguments.trajectories, arguments.iterations)
            print_row(f"`{encoder}`", f"`{propagator}`", *measure_model(path))
        except salto.SaltoError as error:
            print(f"Skipped encoder {encoder} with propagator {propagator}: {error}", file=sys.stderr)


if __name__ == "__main__":
    main()
