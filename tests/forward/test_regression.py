import pytest
import torch
from salto_reaction_diffusion.system import ReactionDiffusion

from salto.forward.regression import Examples, KernelRidgeRegression, RandomFourierFeatures
from salto.parameters.assembly import build_parameter_space

SPACE = build_parameter_space(ReactionDiffusion(), torch.device("cpu")).with_count(2)
FEATURES = RandomFourierFeatures(SPACE)
WEIGHTS = torch.ones(3, 2, dtype=torch.float64)


def sample_points(count, seed):
    noise = torch.randn(3, count, 6, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    return torch.tensor([0.2, 0.3, 0.5, 0.7, 0.6, 0.4]) + 0.004 * noise


def compute_values(points):
    sources = SPACE.layout.unpack(points)[0]
    return (sources[..., 2:] * (6 * sources[..., :2]).sin()).sum(-2)


def test_padding_does_not_change_a_fit():
    points, queries, counts = sample_points(40, 0), sample_points(50, 1), torch.tensor([40, 17, 1])
    is_used = torch.arange(40) < counts[:, None]
    examples = Examples(points, compute_values(points).masked_fill(~is_used[..., None], 1e6), is_used)
    values, errors = KernelRidgeRegression(FEATURES, examples, WEIGHTS).predict(FEATURES(queries))
    for case, count in enumerate(counts.tolist()):
        alone = KernelRidgeRegression(FEATURES, examples[case : case + 1].truncate_slots(count), WEIGHTS[:1])
        expected_values, expected_errors = alone.predict(FEATURES(queries[case : case + 1]))
        torch.testing.assert_close(values[case], expected_values[0], rtol=0, atol=1e-7)
        torch.testing.assert_close(errors[case], expected_errors[0], rtol=0.02, atol=1e-12)
    torch.testing.assert_close(values[2], examples.values[2, :1].expand(50, -1))


def test_the_expected_error_matches_the_actual_error():
    points, queries = sample_points(60, 0), sample_points(500, 1)
    examples = Examples(points, compute_values(points), torch.ones(3, 60, dtype=torch.bool))
    values, errors = KernelRidgeRegression(FEATURES, examples, WEIGHTS).predict(FEATURES(queries))
    actual = (values - compute_values(queries)).norm(dim=2).square().mean().sqrt()
    assert actual < 0.01 * compute_values(queries).std(1).mean()
    assert 1 / 3 < errors.square().mean().sqrt() / actual < 3


def test_features_do_not_depend_on_the_order_of_sources_or_the_period():
    points = sample_points(5, 0)
    assert FEATURES(points[..., SPACE.permutations[1]] + SPACE.is_periodic).numpy() == pytest.approx(
        FEATURES(points).numpy()
    )
