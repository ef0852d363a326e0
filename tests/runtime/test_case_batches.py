from dataclasses import dataclass

import pytest
import torch
from scipy import stats

from salto.runtime.masking import group_cases, pack_mask
from salto.runtime.random_keys import create_keys, generate_uniform, hash_counters, split_keys
from salto.runtime.tensor_record import TensorRecord, concatenate_records

CPU = torch.device("cpu")


@dataclass(frozen=True)
class Inner(TensorRecord):
    values: torch.Tensor


@dataclass(frozen=True)
class Outer(TensorRecord):
    label: str
    index: torch.Tensor
    inner: Inner


def test_the_hash_is_splitmix64():
    # The first outputs of Vigna's reference implementation for the seed 1234567.
    expected = [6457827717110365317, 3203168211198807973, 9817491932198370423, 4593380528125082431]
    assert [value % 2**64 for value in hash_counters(torch.tensor([1234567]), 4)[0].tolist()] == expected


def test_a_stream_depends_only_on_its_seed_and_name():
    batch = generate_uniform(create_keys(0, ["a", "b", "c"], CPU), 1000)
    assert torch.equal(batch[1], generate_uniform(create_keys(0, ["b"], CPU), 1000)[0])
    assert not torch.equal(batch[1], generate_uniform(create_keys(1, ["b"], CPU), 1000)[0])


def test_split_streams_are_uniform_and_uncorrelated():
    streams = generate_uniform(torch.cat(split_keys(create_keys(0, ["1", "2"], CPU), 4)), 20_000)
    assert streams.min() > 0 and streams.max() < 1
    assert stats.kstest(streams.flatten().numpy(), "uniform").pvalue > 0.01
    assert (torch.corrcoef(streams) - torch.eye(8)).abs().max() < 4 / 20_000**0.5


def test_records_are_indexed_replaced_and_padded_by_case():
    first = Outer("kept", torch.arange(3), Inner(torch.ones(3, 1)))
    second = Outer("ignored", torch.tensor([9]), Inner(torch.full((1, 2), 5.0)))
    replaced = first.replace_cases(torch.tensor([1]), second)
    assert (replaced.label, replaced.index.tolist()) == ("kept", [0, 9, 2])
    assert replaced.inner.values.tolist() == [[1, 0], [5, 5], [1, 0]] and first.index.tolist() == [0, 1, 2]
    assert concatenate_records([first[2:], second]).inner.values.tolist() == [[1, 0], [5, 5]]


@pytest.mark.parametrize("exact", [False, True])
def test_groups_cover_each_nonempty_case_once(exact):
    sizes = torch.randint(0, 200, (300,), generator=torch.Generator().manual_seed(0))
    groups = list(group_cases(sizes, lambda size: 500 * size, exact=exact))
    assert sorted(torch.cat([cases for cases, _ in groups]).tolist()) == sizes.nonzero()[:, 0].tolist()
    assert all(sizes[cases].max() <= size <= (1 if exact else 1.5) * sizes[cases].min() for cases, size in groups)


def test_a_mask_is_packed_in_order():
    indices, is_used = pack_mask(torch.tensor([[0, 1, 0, 1], [0, 0, 1, 0]]).bool())
    assert indices[is_used].tolist() == [1, 3, 2] and is_used.tolist() == [[True, True], [True, False]]
