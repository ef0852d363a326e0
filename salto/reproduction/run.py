"""Running experiments part by part, with a checkpoint of each finished part."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, astuple, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from salto.errors import SaltoError, build_option_error
from salto.report.plotting import encode_base64_png, use_style
from salto.reproduction import paper
from salto.reproduction.baselines.ablations import ABLATIONS
from salto.reproduction.config import ExperimentConfig
from salto.reproduction.experiment import Experiment
from salto.reproduction.measurements import CpuTimer, Measurement, Outputs, Plot
from salto.reproduction.output import PartResult, write_results
from salto.reproduction.parts import accuracy, fields, inversion, learned_models, pairs
from salto.runtime.atomic import write_atomically
from salto.runtime.progress import print_note

_CHECKPOINT_KEYS = ("cells", "pictures", "remarks", "seconds")  # the stored name of each field of PartResult


@dataclass(frozen=True)
class Part:
    """`name` is in the checkpoint's file name. The paper has this part for a system if it has `table` for it."""

    name: str
    measure: Callable[[Experiment], Outputs]
    table: str = "bands"


PARTS = (
    Part("accuracy", accuracy.measure_accuracy),
    Part("few trajectories", accuracy.measure_small_training_set, "late"),
    Part("single sources", inversion.measure_single_source_inversion),
    Part("rollout", fields.measure_rollout),
    Part("blocks", fields.plot_blocks),
    *(Part(name, partial(learned_models.measure_ablation, name=name), "gradient") for name in ABLATIONS),
    Part("posterior", pairs.measure_posteriors, "posterior"),
    Part("pairs", pairs.measure_estimates, "pairs"),
    Part("layouts", learned_models.measure_layouts, "layouts"),
    Part("neural surrogate", learned_models.measure_surrogate, "gradient"),
    Part("channels", accuracy.measure_channel_counts),
)


@torch.no_grad()
def run_experiments(
    configs: Sequence[ExperimentConfig], directory: Path, parts: Sequence[Part] = PARTS
) -> list[dict[str, Any]]:
    """Write the results to `directory`, and return the measurements. An interrupted run writes its finished parts."""
    if directory.exists() and not directory.is_dir():
        raise build_option_error("out", str(directory), "it is a file. Give a directory.")
    experiments = [Experiment(config, directory / "models") for config in configs]
    jobs = [(experiment, part) for part in parts for experiment in experiments]
    # The parts that the paper has run first.
    jobs.sort(key=lambda job: job[1].table not in paper.PUBLISHED_TABLES.get(job[0].config.published_name, {}))
    results = {(each.slug, part.name): _load_checkpoint(directory, each, part) for each in configs for part in parts}
    try:
        for number, (experiment, part) in enumerate(jobs, start=1):
            if results[experiment.config.slug, part.name] is None:
                print_note(f"Part {number} of {len(jobs)}: {experiment.config.slug}, {part.name}")
                results[experiment.config.slug, part.name] = _run_part(directory, experiment, part)
    finally:
        ordered = [(config, {part.name: results[config.slug, part.name] for part in parts}) for config in configs]
        rows = write_results(directory, ordered) if any(results.values()) else []
    return rows


def _get_checkpoint_path(directory: Path, config: ExperimentConfig, part: Part) -> Path:
    key = config.compute_key(asdict(config.workload))
    return directory / "parts" / f"{config.slug}-{part.name.replace(' ', '-')}-{key}.json"


def _load_checkpoint(directory: Path, config: ExperimentConfig, part: Part) -> PartResult | None:
    with suppress(OSError, ValueError, TypeError, KeyError):
        stored = json.loads(_get_checkpoint_path(directory, config, part).read_bytes())
        return PartResult(*(stored[key] for key in _CHECKPOINT_KEYS))
    return None


def _run_part(directory: Path, experiment: Experiment, part: Part) -> PartResult:
    """A part that raises `SaltoError` is skipped with no checkpoint, so the next run retries it."""
    timer, result = CpuTimer(), PartResult()
    experiment.model  # noqa: B018  # an error in training must stop the run, not skip the part
    try:
        with use_style():
            for output in part.measure(experiment):
                if isinstance(output, Measurement):
                    result.measurements.append(asdict(output))
                elif isinstance(output, Plot):
                    result.plots[output.name] = [output.caption, encode_base64_png(output.figure)]
                else:
                    print_note(output)
                    result.notes.append(output)
    except SaltoError as error:
        print_note(reason := f"Skipped {part.name}. {error}")
        return PartResult(notes=[reason])
    result.seconds = timer.seconds
    with write_atomically(_get_checkpoint_path(directory, experiment.config, part)) as path:
        path.write_text(json.dumps(dict(zip(_CHECKPOINT_KEYS, astuple(result), strict=True))), encoding="utf-8")
    return result
