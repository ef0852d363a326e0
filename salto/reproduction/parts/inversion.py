"""The inversion of one source by each method: accuracy, cost, sensitivities and profile misfits."""

from salto.errors import SaltoError
from salto.forward.methods import METHODS, ForwardMaps, build_forward_maps
from salto.reproduction import plots, scoring
from salto.reproduction.experiment import Experiment
from salto.reproduction.measurements import CpuTimer, Measurement, Outputs

COMPARED_METHODS = ("solver", "lifted", "linear", "quadratic")  # the first is the reference of the others


def measure_single_source_inversion(experiment: Experiment) -> Outputs:
    sensors, timed_events = experiment.build_sensors("standard"), experiment.get_events("top").repeat(3, 1, 1)
    maps, estimates, search_seconds, event_seconds = dict[str, ForwardMaps](), {}, {}, {}
    for band in scoring.INVERTED_BANDS:
        experiment.get_exact_anomalies("standard", band)  # cached before any timer starts
    for method in COMPARED_METHODS:
        timer = CpuTimer()
        try:
            forward = build_forward_maps(experiment.model, sensors, METHODS[method]).forward
        except SaltoError as error:
            yield f"Omitted {method}. {error}"
            continue
        forward(timed_events[:1])
        setup_seconds = timer.seconds
        maps[method] = scoring.tabulate_map(experiment, forward)
        estimates[method] = scoring.invert_bands(experiment, maps[method])
        search_seconds[method], timer = timer.seconds, CpuTimer()
        forward(timed_events)
        event_seconds[method] = timer.seconds / len(timed_events)
        yield from scoring.measure_inversion_errors(experiment, method, estimates[method])
        columns = {
            "set-up, s": setup_seconds,
            "a candidate, µs": 1e6 * event_seconds[method],
            "speed-up a candidate": event_seconds["solver"] / event_seconds[method],
            "whole search, s": search_seconds[method],
            "speed-up of the search": search_seconds["solver"] / search_seconds[method],
        }
        yield from (Measurement("cost", method, column, value) for column, value in columns.items())
        if method == "quadratic":
            yield from scoring.measure_band_errors(experiment, method, forward)
            yield from scoring.measure_jacobian_errors(experiment, method, forward)
    if experiment.position_indices:
        yield plots.plot_sensitivities(experiment, maps)
        yield plots.plot_profile_misfits(experiment, maps, {name: each["top"][0] for name, each in estimates.items()})
