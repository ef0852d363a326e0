import pytest
import torch

from salto.reproduction import scoring
from salto.reproduction.baselines.direct import RidgeReadout
from salto.reproduction.config import QUICK_WORKLOAD, ExperimentConfig
from salto.reproduction.experiment import Experiment
from salto.reproduction.measurements import measure_median


@pytest.fixture
def experiment(tmp_path):
    return Experiment(ExperimentConfig("kolmogorov", workload=QUICK_WORKLOAD, device="cpu"), tmp_path)


def test_bootstrap_interval_matches_theory():
    values = torch.special.ndtri((torch.arange(400) + 0.5) / 400)
    median = measure_median("table", "model", "column", values)
    assert median.value == pytest.approx(0, abs=1e-6)
    assert median.high - median.low == pytest.approx(2 * 1.96 * 1.253 / 400**0.5, rel=0.1)


def test_a_failed_case_counts_as_the_worst():
    assert measure_median("table", "model", "column", torch.tensor([1.0, 2.0, torch.nan])).value == 2


def test_bands_are_the_papers(experiment):
    for band, (low, high) in {"tiny": (0.999e-3, 1.001e-3), "faint": (0.01, 0.1), "top": (1, 4)}.items():
        intensities = experiment.get_events(band)[..., -1]
        assert low <= intensities.min() <= intensities.max() < high


def test_jacobian_is_per_width_and_relative_intensity(experiment):
    jacobians = experiment.compute_jacobians(lambda events: events[:, 0], "top")
    intensity = experiment.get_events("top")[0, 0, -1].item()
    torch.testing.assert_close(jacobians[0], torch.diag(jacobians.new_tensor([0.5, 0.5, intensity])))


def test_sources_are_matched_in_any_order_and_across_periodic_boundaries(experiment):
    truth = torch.tensor([[[0.0, 1.0, 2.0], [3.0, 3.0, 1.0]]], dtype=torch.float64)
    estimate = truth.new_tensor([[[3.0, 3.0, 1.1], [2 * torch.pi - experiment.cell_size, 1.0, 2.0]]])
    position, intensity = scoring.compute_source_errors(experiment, estimate, truth)
    assert position[0].tolist() == pytest.approx([1, 0])
    assert intensity[0].tolist() == pytest.approx([0, 10])


def test_readout_recovers_a_linear_map():
    generator = torch.Generator().manual_seed(0)
    inputs, matrix = (torch.randn(shape, generator=generator, dtype=torch.float64) for shape in ((40, 8), (8, 3)))
    readout = RidgeReadout()
    readout.fit(inputs[:30], inputs[:30] @ matrix)
    torch.testing.assert_close(readout(inputs[30:]), inputs[30:] @ matrix, atol=1e-3, rtol=0)
