"""Adding up the workers' histograms, which are packed for a network."""

import contextlib
import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gbdt_gpu.backends.histogram_sums import HistogramSums, owned_blocks
from gbdt_gpu.collectives.recycler import Recycler


def scattered(histograms, cuts):
    """Run every worker's side. Return their totals, and the most bytes that one was sent."""
    owned = [range(*ends) for ends in itertools.pairwise([0, *cuts, len(histograms[0])])]
    pools, slots = [np.stack([own[::-1], own + 1, own]) for own in histograms], np.array([2, 0])
    sums = [HistogramSums(owned, rank, Recycler()) for rank in range(len(pools))]
    jobs = [own.reduce_scatter(pool, slots) for own, pool in zip(sums, pools, strict=True)]
    received, sent = 0, [next(job) for job in jobs]

    def answered(job, incoming):
        with contextlib.suppress(StopIteration):
            return job.send(incoming)

    while sent[0]:
        by_receiver = list(zip(*sent, strict=True))
        received += np.array([sum(message.nbytes for message in own) for own in by_receiver])
        sent = list(map(answered, jobs, by_receiver))
    assert_array_equal([pool[1] for pool in pools], np.add(histograms, 1))
    totals = [pool[2, lines] for pool, lines in zip(pools, owned, strict=True)]
    return totals, received.max() / len(slots)


@pytest.mark.parametrize("lines", [0, 1, 7, 8, 9, 300])
@pytest.mark.parametrize("bits", [0, 1, 20, 31, 62])
def test_sums_of_every_size_arrive_whole(lines, bits):
    rng = np.random.default_rng(lines + bits)
    histogram = rng.integers(1 - 2**bits, 2**bits, (lines, 3, 8))
    histogram >>= rng.integers(0, bits + 1, (lines // 20 + 1, 3, 1)).repeat(20, axis=0)[:lines]
    histogram[:2, 0] = np.array([[2**bits - 1], [1 - 2**bits]])[:lines]
    assert_array_equal(scattered([histogram] * 2, [lines])[0][0], 2 * histogram)


def test_a_message_takes_little_more_than_the_bits_of_the_bins():
    histogram = np.random.default_rng(0).integers(0, 2**9, (1000, 3, 8)).cumsum(axis=0)
    assert 8 * scattered([histogram] * 2, [1000])[1] < 10.5 * histogram.size


@pytest.mark.parametrize("workers", [1, 2, 3, 8, 40])
@pytest.mark.parametrize("bins", [[3], [256], [256, 256, 30, 2], [256] * 9])
def test_each_block_is_totalled_on_one_worker(workers, bins):
    first_line = np.cumsum([0, *bins])
    owned = owned_blocks(first_line, workers, 0)
    assert [block for own in owned for block in own] == list(range(len(bins)))
    assert owned_blocks(first_line, workers, 1) == owned[1:] + owned[:1]
    histograms = np.random.default_rng(0).integers(-99, 99, (workers, sum(bins), 3, 8))
    cuts = [first_line[own.start] for own in owned[1:]]
    expected = np.split(histograms.sum(axis=0), cuts)
    for total, right in zip(scattered(histograms, cuts)[0], expected, strict=True):
        assert_array_equal(total, right)


def test_the_few_owners_among_many_workers_are_not_swamped():
    histogram = np.random.default_rng(0).integers(0, 2**9, (2000, 3, 8))
    one = scattered([histogram] * 2, [2000])[1]
    assert scattered([histogram] * 16, [2000] * 15)[1] < 3 * one


def test_a_messages_memory_is_lent_again_only_when_no_view_of_it_is_left():
    recycler = Recycler()
    view = recycler.vector(10_000)[:5].view(np.uint8)
    address, other = view.ctypes.data, recycler.vector(10_000)
    assert not np.shares_memory(view, other)
    del view
    assert recycler.vector(9_000).ctypes.data == address
