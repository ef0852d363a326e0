import numpy as np
import pytest
import torch
from scipy.interpolate import make_lsq_spline

from salto import Parameter
from salto.forward.base import FunctionMap
from salto.forward.lifted import LiftedMap
from salto.forward.tables.nodes import Nodes, SourceSpline
from salto.forward.tables.refinement import RefinementTarget, refine_nodes
from salto.forward.tables.singles import build_single_table
from salto.forward.tables.spline import fit_spline
from salto.forward.tables.tabulated import TableConfig, build_tabulated_map


def test_tables_match_the_exact_map(small_model, sensor_table):
    tabulated = small_model.forward_map(sensor_table, pairs=True)
    uniform = torch.rand(200, 2, 3, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    events = uniform * torch.tensor([6.28, 6.28, 3])
    for batch, tolerance in ((events[:, :1], 2e-4), (events[:, :1] * torch.tensor([1, 1, 1e-4]), 3e-5), (events, 3e-3)):
        errors = (tabulated(batch) - tabulated.exact(batch)).norm(dim=1) / tabulated.exact(batch).norm(dim=1)
        assert 0 < errors.median() < tolerance


def test_a_table_that_fails_its_check_is_dropped(small_model, sensor_table):
    class InconsistentMap(LiftedMap):
        """Its table is filled from whole fields, which lack this factor."""

        def compute_anomalies(self, perturbation):
            return 1.1 * super().compute_anomalies(perturbation)

    operator, solve_fields = small_model.forward_map(sensor_table).operator, small_model.lift.solve
    assert build_tabulated_map(small_model, LiftedMap(small_model, operator), solve_fields, TableConfig())
    assert build_tabulated_map(small_model, InconsistentMap(small_model, operator), solve_fields, TableConfig()) is None


@pytest.mark.parametrize("method", ["lifted", "solver"])
def test_an_event_of_no_sources_has_no_anomaly(small_model, sensor_table, method):
    anomalies = small_model.forward_map(sensor_table, method)(torch.zeros(2, 0, 3, dtype=torch.float64))
    assert anomalies.shape == (2, len(sensor_table)) and anomalies.abs().max() < 1e-12


def test_an_empty_batch_has_no_rows(small_model, sensor_table):
    assert small_model.forward_map(sensor_table)(torch.zeros(0, 1, 3, dtype=torch.float64)).shape == (
        0,
        len(sensor_table),
    )


@pytest.mark.parametrize(
    "distort",
    [lambda values: values.clamp(max=0.6), lambda values: values * (1 + 0.05 * (values > 0.3))],
    ids=["kink", "jump"],
)
def test_a_piecewise_smooth_response_gets_a_table_near_one_percent(small_model, sensor_table, distort):
    operator = small_model.forward_map(sensor_table, "solver").operator

    def compute_response(events):
        distances = torch.sin((events[:, :, :2] - operator.positions) / 2).square().sum(-1)
        return distort(torch.exp(-4 * distances) * events[:, :, 2])

    table = build_single_table(small_model.system, FunctionMap(operator, compute_response), 2.5e-3, 0.015)
    uniform = torch.rand(500, 3, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    sources = uniform * torch.tensor([6.28, 6.28, 3])
    expected = compute_response(sources[:, None])
    assert (table(sources) - expected).norm(dim=1).mean() < 0.015 * expected.norm(dim=1).mean()


@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize(("scale", "initial_count"), [(1, 20), (torch.nan, 20), (1, 3000)])
def test_refinement_of_noise_stops_after_few_evaluations(periodic, scale, initial_count):
    batch_sizes, generator = [], torch.Generator().manual_seed(0)

    def generate_noise(sources):
        batch_sizes.append(len(sources))
        return scale * torch.randn(len(sources), 3, generator=generator, dtype=torch.float64)

    axes = [Nodes(Parameter("x", (0, 1), periodic=periodic), initial_count), Nodes(Parameter("intensity", (0, 1)), 5)]
    target = RefinementTarget(torch.tensor(1.0, dtype=torch.float64), 5e-3, 0.02, max_node_count=10**7)
    assert refine_nodes(generate_noise, axes, target) is None
    assert sum(batch_sizes) < 10_000


def test_an_axis_of_many_chebyshev_nodes_interpolates_in_little_memory():
    # The Lagrange form would need 8,000 × 1,000² values, or 64 GB.
    nodes, targets = Nodes(Parameter("x", (0, 1)), 1000), torch.linspace(0, 1, 777, dtype=torch.float64)
    spline = SourceSpline([nodes], torch.sin(300 * nodes.points)[:, None], [2000], 3)
    torch.testing.assert_close(spline(targets[None])[:, 0].double(), torch.sin(300 * targets), atol=2e-5, rtol=0)


@pytest.mark.parametrize(("cell_count", "degree"), [(1, 3), (7, 2), (300, 3)])
def test_the_spline_fit_matches_scipy(cell_count, degree):
    points = (np.arange(4 * cell_count) + 0.5) / (4 * cell_count)
    expected = make_lsq_spline(
        points, abs(points - 0.3), np.arange(-degree, cell_count + degree + 1) / cell_count, degree
    )
    coefficients = fit_spline(lambda values: (values[:, None] - 0.3).abs(), cell_count, degree)
    assert coefficients[:, 0].numpy() == pytest.approx(expected.c, abs=1e-8)
