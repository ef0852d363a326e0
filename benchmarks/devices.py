"""Training, scoring and posteriors on the GPU and on the CPU, in one run."""

import os
import tempfile
from collections.abc import Callable, Iterator
from functools import partial

import pandas as pd
import torch
from cases import PAIR_FAMILIES, build_layout, load_or_simulate_cases, sample_events
from harness import build_parser, print_row
from timing import time_call

import salto
from salto.forward.base import ForwardMap

DEVICES = ("cpu", "cuda")


def train_without_cache(system_name: str, device: str) -> salto.Model:
    with tempfile.TemporaryDirectory() as directory:
        os.environ["SALTO_CACHE"] = directory
        return salto.train(system_name, device=device, progress=False)


def time_scoring(forward: ForwardMap, events: torch.Tensor) -> float:
    """Return the microseconds for one event: the best of three calls, each of which waits for the device."""
    events = events.to(forward.operator.times)
    return min(time_call(lambda: forward(events).cpu())[1] for _ in range(3)) / len(events) * 1e6


def generate_jobs(model: salto.Model, case_count: int) -> Iterator[tuple[str, Callable[[salto.Model], float]]]:
    """Yield each job's label, and a function that times it with a model on either device."""
    sensors = build_layout(model.system, "standard")
    for label, method, family, count in (
        ("table lookup", "lifted", "top", 2**17),
        ("encoder pass", "lifted", "separated", 2048),
        ("float64 solver run", "solver", "top", 512),
    ):
        events = sample_events(model.system, family, 512).repeat(count // 512, 1, 1)
        yield (
            f"{label}, µs",
            lambda each, method=method, events=events: time_scoring(each.forward_map(sensors, method), events),
        )
    singles = load_or_simulate_cases(model, "top", "series", 5 * case_count, None)[1]
    pairs = pd.concat(
        load_or_simulate_cases(model, family, "dense", case_count // 2, None)[1] for family in PAIR_FAMILIES
    )
    for label, readings, count in (
        ("1 posterior of one source", singles[singles["case"] == "top-0"], 1),
        (f"{5 * case_count:,} posteriors of one source", singles, 1),
        (f"{case_count:,} posteriors of two sources", pairs, 2),
    ):
        yield f"{label}, s", partial(time_posteriors, readings=readings, count=count)


def time_posteriors(model: salto.Model, readings: pd.DataFrame, count: int) -> float:
    return time_call(salto.sample, model, readings, count, progress=False)[1]


def main() -> None:
    parser = build_parser(__doc__, ["reaction-diffusion"])
    parser.add_argument("--cases", type=int, default=200, help="the number of two-source cases")
    parser.add_argument("--threads", type=int, default=2, help="the number of CPU threads")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("torch sees no GPU.")
    torch.set_num_threads(arguments.threads)
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {arguments.threads} CPU threads")
    for device in DEVICES:  # loads each device's libraries and kernels before anything is timed
        model = salto.train(
            "reaction-diffusion", settings={"n": 20, "width": 0.7}, trajectories=32, device=device, progress=False
        )
        time_posteriors(model, load_or_simulate_cases(model, "separated", "dense", 2, None)[1], 2)
    for system_name in arguments.systems:
        print_row(system_name, "CPU", "GPU", "ratio", header=True)
        models, seconds = zip(*(time_call(train_without_cache, system_name, device) for device in DEVICES), strict=True)
        print_row("training, s", *seconds, seconds[0] / seconds[1])
        for label, time_job in generate_jobs(models[1], arguments.cases):
            cpu_time, gpu_time = map(time_job, models)
            print_row(label, cpu_time, gpu_time, cpu_time / gpu_time)


if __name__ == "__main__":
    main()
