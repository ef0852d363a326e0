"""Operators that are defined only in this file work through the adjoint and the discrepancy."""

from dataclasses import dataclass

import pytest
import torch
from torch import Tensor

import salto
from salto.lift.adjoint import Adjoint, AdjointConfig
from salto.lift.discrepancy import SensorDiscrepancy
from salto.observation.points import PointSensors

NODE_COUNT = 5
FRACTIONS = (torch.arange(NODE_COUNT, dtype=torch.float64) + 0.5) / NODE_COUNT
STARTS = torch.tensor([[1.0, 1.5], [2.0, 3.5], [1.0, 1.5], [1.0, 1.5]], dtype=torch.float64)
ENDS = torch.tensor([[3.0, 2.5], [2.5, 1.0], [3.0, 2.5], [1.0, 3.0]], dtype=torch.float64)
TIMES = torch.tensor([0.4, 1.5, 2.1, 0.93], dtype=torch.float64)
FIELD_INDEX = torch.zeros(4, dtype=torch.long)
EVENTS = torch.tensor([[[2, 2, 1.5], [2.5, 3, 1]], [[1.5, 2, 2], [0, 0, 0]]], dtype=torch.float64)


@dataclass(frozen=True, eq=False)
class PathAverage(salto.ObservationOperator):
    """The mean along a segment, by the midpoint rule. It has no `positions`."""

    domain: salto.Domain
    starts: Tensor
    ends: Tensor
    times: Tensor
    field_index: Tensor

    def build_nodes(self):
        positions = torch.lerp(self.starts[:, None], self.ends[:, None], FRACTIONS[:, None]).flatten(0, 1)
        times, field_index = (column.repeat_interleave(NODE_COUNT) for column in (self.times, self.field_index))
        return PointSensors(self.domain, positions, times, field_index)

    def build_weights(self):
        return self.build_nodes().build_weights().unflatten(0, (-1, NODE_COUNT)).mean(1)


@dataclass(frozen=True, eq=False)
class TimeAverage(PointSensors):
    """The mean from `start_times` to `times`, by the midpoint rule."""

    start_times: Tensor

    def build_nodes(self):
        times = torch.lerp(self.start_times[:, None], self.times[:, None], FRACTIONS).flatten()
        positions, field_index = (
            column.repeat_interleave(NODE_COUNT, 0) for column in (self.positions, self.field_index)
        )
        return PointSensors(self.domain, positions, times, field_index)

    def expand_samples(self):
        return self.build_nodes()

    def reduce_samples(self, values):
        return average_nodes(values)


def average_nodes(values):
    return values.unflatten(-1, (-1, NODE_COUNT)).mean(-1)


@pytest.fixture(params=["path", "time"])
def operator(request, small_model):
    if request.param == "path":
        return PathAverage(small_model.system.grid, STARTS, ENDS, TIMES, FIELD_INDEX)
    return TimeAverage(small_model.system.grid, STARTS, TIMES, FIELD_INDEX, 0.5 * TIMES)


def solve_readings(model, operator):
    times = model.lift.time_grid.build_timeline(operator.sample_times)
    history = model.lift.integrator.solve(model.system.source.build_perturbation(EVENTS), times)
    return operator.apply_to_history(history, times)


@pytest.mark.parametrize("count", [7, 300])  # the larger operator is applied in several batches of rows
def test_apply_adjoint_passes_the_dot_test(count):
    grid = salto.Grid([salto.Axis.circle(64, 1.0), salto.Axis.cells(33, 0.0, 1.0)], ("u", "v"))
    generator = torch.Generator().manual_seed(0)
    starts, ends, states, values = (
        torch.rand(shape, dtype=torch.float64, generator=generator)
        for shape in ((count, 2), (count, 2), (3, *grid.state_shape), (3, count))
    )
    times, field_index = torch.ones(count, dtype=torch.float64), torch.arange(count) % 2
    for operator in (
        PathAverage(grid, starts, ends, times, field_index),
        PointSensors(grid, starts, times, field_index),
    ):
        forward, backward = operator.apply(states) * values, states * operator.apply_adjoint(values)
        torch.testing.assert_close(forward.sum(1), backward.flatten(1).sum(1))


def test_a_path_average_of_a_linear_field_is_its_value_at_the_midpoint():
    grid = salto.Grid([salto.Axis.cells(9, 0.0, 4.0)] * 2, ("u", "v"))
    field_index = torch.tensor([0, 1, 1, 0])
    actual = PathAverage(grid, STARTS, ENDS, TIMES, field_index).apply(torch.stack(grid.mesh())[None])[0]
    torch.testing.assert_close(actual, ((STARTS + ENDS) / 2)[torch.arange(4), field_index])


def test_readings_share_a_sensor_only_if_they_differ_in_time_alone(small_model):
    operator = PathAverage(small_model.system.grid, STARTS, ENDS, TIMES, FIELD_INDEX)
    assert (operator.sensor_index.tolist(), operator.sensor_count) == ([1, 2, 1, 0], 3)
    assert torch.equal(operator[1:3].to(torch.device("cpu")).ends, ENDS[1:3])


@pytest.mark.parametrize("config", [AdjointConfig(), AdjointConfig(max_block_size=0)])
def test_the_lifted_adjoint_predicts_an_average(small_model, operator, config):
    perturbation, nodes = small_model.system.source.build_perturbation(EVENTS), operator.build_nodes()
    adjoint, exact = Adjoint(small_model.lift, operator, config), average_nodes(solve_readings(small_model, nodes))
    expected = average_nodes(Adjoint(small_model.lift, nodes)(perturbation))
    torch.testing.assert_close(adjoint(perturbation), expected, rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(solve_readings(small_model, operator), exact)
    assert (
        (adjoint(perturbation) - exact).norm()
        < 0.01 * exact.norm()
        < 0.1 * (adjoint.apply_linear(perturbation) - exact).norm()
    )


def test_the_discrepancy_of_an_average_is_the_average_of_the_discrepancy(small_model, operator):
    averaged, pointwise = (
        SensorDiscrepancy(small_model.discrepancy, small_model.lift, observation)
        for observation in (operator, operator.build_nodes())
    )
    diagonal, factor = averaged.compute_covariance(EVENTS)
    expected = average_nodes(pointwise.compute_covariance(EVENTS)[1])
    assert (diagonal.shape, factor.shape) == ((2, 4), (2, len(small_model.discrepancy.events), 4))
    assert (factor - expected).norm() < 1e-5 * expected.norm()
    predicted = Adjoint(small_model.lift, operator)(small_model.system.source.build_perturbation(EVENTS))
    scores = (predicted - solve_readings(small_model, operator)) / averaged.compute_standard_error(EVENTS)
    assert 0.1 < scores.square().mean().sqrt() < 4


def test_the_covariance_of_a_case_is_independent_of_its_batch_and_matches_the_standard_error(small_model):
    operator = PathAverage(small_model.system.grid, STARTS, ENDS, TIMES, FIELD_INDEX)
    discrepancy = SensorDiscrepancy(small_model.discrepancy, small_model.lift, operator)
    diagonal, factor = discrepancy.compute_covariance(EVENTS)
    torch.testing.assert_close(
        discrepancy.compute_covariance(EVENTS[1:]), (diagonal[1:], factor[1:]), rtol=1e-9, atol=0
    )
    variance = discrepancy.compute_standard_error(EVENTS).square()
    torch.testing.assert_close(diagonal + factor.square().sum(1), variance, rtol=1e-9, atol=0)
