"""Counts of host synchronisations and of operations, on the simulated device."""

import pytest
import torch

import salto
from salto.inference.estimation import verify_modes
from salto.inference.optimize.levenberg_marquardt import Interaction, LevenbergMarquardt
from salto.inference.posterior import build_target
from salto.runtime.random_keys import create_keys

SOURCES = [(2, 2, 1.5), (4.5, 4, 1)]


@pytest.fixture
def build_device_inversion(
    simulated_device, small_model, small_model_file, sensor_table, simulate_readings, build_inversion
):
    def build(source_count, case_count=1):
        events = {str(case): SOURCES[:source_count] for case in range(case_count)}
        readings = simulate_readings(small_model, sensor_table[2::3], events)
        with torch.no_grad(), simulated_device.activate():
            return build_inversion(salto.load(small_model_file, device=simulated_device.device), readings, source_count)

    return build


@pytest.mark.parametrize("interaction", Interaction)
def test_the_optimizer_synchronises_only_at_its_check_interval(simulated_device, build_device_inversion, interaction):
    # With these settings no case finishes, so every step runs.
    optimizer, counts = LevenbergMarquardt(interaction, tolerance=0, secant_tolerance=0, max_damping=torch.inf), []
    problem = build_device_inversion(2).problem
    with torch.no_grad(), simulated_device.activate():
        points = torch.tensor([[0.3, 0.3, 0.4, 0.7, 0.6, 0.3]], dtype=torch.float64).to(simulated_device.device)
        for step_count in (1, 1, 16, 17, 33):  # the first call fills caches
            simulated_device.transfers.clear()
            optimizer.solve(problem, points, step_count)
            counts.append(len(simulated_device.transfers))
    assert counts[1:] == [0, 0, 1, 2]


def test_a_round_of_the_sampler_does_not_synchronise(simulated_device, build_device_inversion):
    inversion, counts = build_device_inversion(1, 3), []
    problem, config, sampler = inversion.problem, inversion.config, inversion.config.importance_sampler
    with torch.no_grad(), simulated_device.activate():
        no_runs = torch.zeros_like(problem.observations.reading_counts)
        estimates = verify_modes(
            problem, config.search.find_modes(problem, inversion.grid_search, 0), None, no_runs, config
        )
        likelihood = config.likelihood(problem.observations, estimates.compute_noise_parameters())
        target = build_target(estimates, likelihood, estimates.variance, no_runs > 0, config)
        initial = target.build_laplace_mixture(estimates.modes.points, estimates.modes.misfits.isfinite())
        state = config.kernel.init(
            sampler.init(target, initial, create_keys(0, "abc", simulated_device.device)), sampler
        )
        for _ in range(4):
            simulated_device.transfers.clear()
            state, info = config.kernel.step(state)
            counts.append(list(simulated_device.transfers))
        assert (info.evaluation_count > 3000).all()
    assert counts == [[]] * 4


@pytest.mark.parametrize("source_count", [1, 2])
def test_ten_times_the_cases_takes_at_most_twice_the_operations(simulated_device, build_device_inversion, source_count):
    counts = []
    for case_count in (2, 20):
        inversion = build_device_inversion(source_count, case_count)
        simulated_device.operations.clear()
        with torch.no_grad(), simulated_device.activate():
            results = inversion.sample_cases([str(case) for case in range(case_count)], 100)
        assert all(result.is_reportable for result in results)
        counts.append(len(simulated_device.operations))
    assert 0 < counts[1] <= 2 * counts[0]
