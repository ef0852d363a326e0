"""The lifted model's accuracy: by intensity, past the horizon, with few trajectories and with few channels."""

from salto.dynamics.integrator import get_final_state
from salto.forward.lifted import LiftedMap, LinearMap
from salto.inference.evaluation import EventFamily
from salto.reproduction import scoring
from salto.reproduction.experiment import Experiment
from salto.reproduction.measurements import Outputs, compute_percent_error, measure_median

_FIELD_INTENSITIES = (0.1, 0.3, 1)  # fractions of the top band's upper edge


def measure_accuracy(experiment: Experiment) -> Outputs:
    for layout in ("standard", "late"):
        lifted = experiment.get_lifted_map(layout)
        for name, forward in {"lifted": lifted, "linear": LinearMap(lifted.model, lifted.operator)}.items():
            yield from scoring.measure_band_errors(experiment, name, forward, layout)
            if layout == "standard":
                yield from scoring.measure_jacobian_errors(experiment, name, forward)
    lift = experiment.model.lift
    for fraction in _FIELD_INTENSITIES:
        intensity = fraction * experiment.bands["top"][1]
        events = experiment.sample_events("field", experiment.workload.gradient_cases, EventFamily((intensity,) * 2))
        perturbation = experiment.system.source.build_perturbation(events)
        solvers = (lift.integrator.solve, lift.solve, lift.linearization.solve_tangent)
        exact, *predictions = (get_final_state(solve(perturbation, lift.time_grid.times)) for solve in solvers)
        for name, predicted in zip(("lifted", "linear"), predictions, strict=True):
            yield measure_median("fields", name, str(fraction), compute_percent_error(predicted, exact))


def measure_small_training_set(experiment: Experiment) -> Outputs:
    count = experiment.workload.few_trajectories
    model = experiment.load_or_train_model(trajectories=count)
    for layout in ("standard", "late"):
        forward = LiftedMap(model, experiment.build_sensors(layout))
        yield from scoring.measure_band_errors(experiment, f"lifted, {count} trajectories", forward, layout)


def measure_channel_counts(experiment: Experiment) -> Outputs:
    for count in experiment.workload.channels:
        model = experiment.load_or_train_model(trajectories=experiment.workload.few_trajectories, channels=count)
        forward, bands = LiftedMap(model, experiment.build_sensors("standard")), ("tiny", "top", "beyond")
        errors = {band: scoring.compute_errors(experiment, forward, "standard", band) for band in bands}
        events = scoring.invert_bands(experiment, scoring.tabulate_map(experiment, forward), ("trained",))["trained"]
        source_errors = scoring.compute_source_errors(experiment, events, experiment.get_events("trained"))
        errors |= zip(("position, cells", "intensity, %"), source_errors, strict=True)
        yield from (measure_median("channels", str(count), column, values) for column, values in errors.items())
