from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.optimize import least_squares

from salto.inference.iteration import Status
from salto.inference.optimize.levenberg_marquardt import LevenbergMarquardt

TRUTH = {"a": [(2.2, 4.1, 1.4)], "b": [(4.0, 1.0, 0.3)], "c": [(1.0, 1.0, 3.3)]}
STARTS = torch.tensor([[0.38, 0.62, 0.3], [0.6, 0.2, 0.4], [0.18, 0.14, 0.6]], dtype=torch.float64)


@pytest.fixture(scope="module")
def problem(small_model, sensor_table, simulate_readings, build_inversion):
    return build_inversion(small_model, simulate_readings(small_model, sensor_table, TRUTH), 1).problem


def test_minima_agree_with_scipy_including_one_on_a_bound(problem):
    solution = LevenbergMarquardt(tolerance=1e-8).solve(problem, STARTS, 60)
    for case, start in enumerate(STARTS.numpy()):
        single = problem[case : case + 1]

        def compute_residuals(point, single=single):
            return single.observations.compute_residuals(single.predict(torch.as_tensor(point)[None]))[0].numpy()

        expected = least_squares(compute_residuals, start, bounds=(0, 1), diff_step=1e-4)
        assert solution.points[case].numpy() == pytest.approx(expected.x, abs=2e-4)
        assert float(solution.misfits[case]) == pytest.approx(np.sum(expected.fun**2), rel=1e-3)
    assert solution.points[2, 2] == 1


def test_the_status_says_why_each_case_stopped(problem):
    optimizer = LevenbergMarquardt()
    assert optimizer.solve(problem, STARTS, 1).status.tolist() == [Status.MAX_STEPS] * 3
    assert optimizer.solve(problem, STARTS, 40).status.tolist() == [Status.CONVERGED] * 3
    assert replace(optimizer, tolerance=0).solve(problem, STARTS, 200).status.tolist() == [Status.STALLED] * 3


def test_a_finished_case_is_masked_while_the_others_continue(problem):
    optimizer = LevenbergMarquardt()
    state = optimizer.init(problem, STARTS)
    for _ in range(40):
        state, info = optimizer.step(state)
    assert not info.is_accepted.any()
    torch.testing.assert_close(state.current.points, optimizer.solve(problem, STARTS, 40).points, rtol=0, atol=1e-6)
