"""The ablations and the learned baselines, with the same measurements as the lifted model."""

from collections.abc import Callable, Generator
from functools import partial

from salto.forward.base import ForwardMap
from salto.reproduction import paper, scoring
from salto.reproduction.baselines.ablations import train_ablation
from salto.reproduction.baselines.direct import train_direct_cnn, train_direct_readout
from salto.reproduction.baselines.parameter_mlp import train_parameter_mlp
from salto.reproduction.baselines.surrogate import train_surrogate
from salto.reproduction.experiment import Experiment
from salto.reproduction.measurements import CpuTimer, Measurement, Outputs, Plot, measure_median


def _train_and_measure(
    experiment: Experiment, name: str, iterations: int, train: Callable[[Experiment], ForwardMap]
) -> Generator[Measurement | Plot | str, None, ForwardMap]:
    """Yield the cost of training and the errors by intensity band, and return the trained map."""
    trajectory_count, timer = len(experiment.trajectories), CpuTimer()
    forward = train(experiment)
    costs = {"trajectories": trajectory_count, "gradient steps": iterations, "CPU seconds": timer.seconds}
    yield from (Measurement("training", name, column, value) for column, value in costs.items())
    yield from scoring.measure_band_errors(experiment, name, forward)
    return forward


def measure_ablation(experiment: Experiment, name: str) -> Outputs:
    train = partial(train_ablation, name=name)
    forward = yield from _train_and_measure(experiment, name, experiment.workload.encoder_iterations, train)
    yield from scoring.measure_jacobian_errors(experiment, name, forward)
    estimates = scoring.invert_bands(experiment, scoring.tabulate_map(experiment, forward))
    yield from scoring.measure_inversion_errors(experiment, name, estimates)


def measure_surrogate(experiment: Experiment) -> Outputs:
    name, iterations = "neural surrogate", experiment.workload.surrogate_iterations
    forward = yield from _train_and_measure(experiment, name, iterations, train_surrogate)
    yield from scoring.measure_jacobian_errors(experiment, name, forward)


def measure_layouts(experiment: Experiment) -> Outputs:
    """Compare one lifted model on every layout with baselines that are refitted to each."""
    workload, layouts = experiment.workload, paper.LAYOUTS[:-1]
    for layout in layouts:
        yield from _measure_layout(experiment, "lifted", experiment.get_lifted_map(layout), layout)
    # The CNN is the most expensive to train, so it has only the two layouts that it has in the paper.
    baselines = [
        ("direct readout", train_direct_readout, 0, layouts),
        ("direct CNN", train_direct_cnn, workload.encoder_iterations, layouts[:2]),
        ("parameter MLP", train_parameter_mlp, workload.mlp_iterations, layouts),
    ]
    for name, train, iterations, (first, *others) in baselines:
        forward = yield from _train_and_measure(experiment, name, iterations, partial(train, layout=first))
        yield from _measure_layout(experiment, name, forward, first)
        for layout in others:
            yield from _measure_layout(experiment, name, train(experiment, layout), layout)


def _measure_layout(experiment: Experiment, name: str, forward: ForwardMap, layout: str) -> Outputs:
    yield measure_median("layouts", name, layout, scoring.compute_errors(experiment, forward, layout, "top"))
    if layout == "standard" and name != "parameter MLP":  # its input is one source
        errors = scoring.compute_errors(experiment, forward, layout, "overlapping")
        yield measure_median("layouts", name, "pairs", errors)
