import pytest

import salto
from salto.lift.cache import SimulationCache
from salto.lift.simulation import Simulator
from salto.runtime.executors import SerialExecutor


@pytest.fixture(scope="session")
def poor_model(small_model, small_model_file):
    """`small_model` with an error of a few per cent, which its discrepancy has measured."""
    model = salto.load(small_model_file)
    model.lift.propagator.weights *= 1.2
    model.lift.encoder.term.mixing *= 1.03
    simulator = Simulator(model.lift.integrator, SimulationCache({}, small_model.probe_outputs), SerialExecutor())
    times = model.lift.time_grid.refine_steps().extended_times
    model.discrepancy.measure_errors(model.lift, [simulator.solve_events(small_model.discrepancy.events, times)])
    return model
