import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from salto_reaction_diffusion.system import ReactionDiffusion

from salto.parameters.assembly import build_parameter_space
from salto.parameters.label_switching import align_sources, compute_distance, relabel_and_unwrap, sort_by_intensity
from salto.parameters.layout import ParameterLayout

SYSTEM, CPU = ReactionDiffusion(), torch.device("cpu")


def sample_uniform(*shape, seed=0):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(1, 4), st.integers(0, 2), st.integers(1, 4))
def test_packing_inverts_unpacking_and_labels_name_the_columns(source_name_count, shared_name_count, source_count):
    layout = ParameterLayout(tuple("abcd"[:source_name_count]), tuple("yz"[:shared_name_count]), source_count)
    points = torch.tensor([[float(ord(label)) for label in layout.labels]]) + sample_uniform(5, layout.dimension_count)
    events = layout.pack_events(*layout.unpack(points))
    assert torch.equal(layout.pack(*layout.unpack_events(events)), points)
    assert (events.floor() == torch.tensor([ord(name) for name in layout.names])).all()
    assert len(layout.build_permutations().unique(dim=0)) == math.factorial(source_count)


def test_sites_and_a_release_time_become_event_columns():
    sites = torch.tensor([[1.0, 2.0], [3.0, 4.0]], dtype=torch.float64)
    space = build_parameter_space(SYSTEM, CPU, {"intensity": (1, 2)}, sites, (-1, 1)).with_count(2)
    assert space.layout.labels == ["site", "intensity", "site", "intensity", "release_time"]
    events = space.build_events(torch.tensor([0.9, 0.25, 0.1, 1.0, 0.75], dtype=torch.float64))
    assert events.tolist() == [[3, 4, 1.25, 0.5], [1, 2, 2, 0.5]]


def test_a_range_across_a_periodic_boundary_is_wrapped():
    space = build_parameter_space(SYSTEM, CPU, {"x": (6, 1)})
    positions = space.build_events(torch.tensor([[0.0, 0.5, 0.5], [1.0, 0.5, 0.5]], dtype=torch.float64))[:, 0, 0]
    assert positions.tolist() == pytest.approx([6, 1]) and space.is_periodic.tolist() == [False, True, False]


@pytest.mark.parametrize("source_count", [2, 3, 4])
def test_label_switching_is_undone(source_count):
    space = build_parameter_space(SYSTEM, CPU, release=(0, 1)).with_count(source_count)
    pivots = sample_uniform(2, space.dimension_count)
    pivots[:, 0] = 0.9995
    draws = pivots[:, None] + 0.002 * (sample_uniform(2, 300, space.dimension_count, seed=1) - 0.5)
    orders = space.permutations[torch.arange(300) % len(space.permutations)].expand(2, -1, -1)
    shuffled = torch.where(space.is_periodic, draws % 1, draws).gather(2, orders)
    torch.testing.assert_close(relabel_and_unwrap(space, shuffled, pivots), draws)
    assert compute_distance(space, shuffled, draws).max() < 1e-9
    ordered = sort_by_intensity(space, shuffled)
    assert (space.compute_intensities(ordered[:, 0]).diff() <= 0).all()
    torch.testing.assert_close(ordered, align_sources(space, ordered, ordered[:, :1]))
