"""Packing histograms for a network."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gbdt_gpu.backends.communicator import Communicator
from gbdt_gpu.backends.histogram_sums import HistogramSums


class Mirror(Communicator):
    """One of two workers, of which the other sends back whatever it is sent."""

    rank, size = 0, 2

    def alltoall(self, outgoing):
        self.sent = outgoing[1].copy()
        return [None, self.sent]


@pytest.mark.parametrize("lines", [0, 1, 7, 8, 9, 300])
@pytest.mark.parametrize("bits", [0, 1, 20, 31, 62])
def test_sums_of_every_size_arrive_whole(lines, bits):
    rng = np.random.default_rng(lines + bits)
    histogram = rng.integers(1 - 2**bits, 2**bits, (lines, 3, 8))
    histogram >>= rng.integers(0, bits + 1, (lines // 20 + 1, 3, 1)).repeat(20, axis=0)[:lines]
    histogram[:2, 0] = np.array([[2**bits - 1], [1 - 2**bits]])[:lines]
    total = histogram.copy()
    HistogramSums(Mirror()).add_up(total)
    assert_array_equal(total, 2 * histogram)


def test_a_message_takes_little_more_than_the_bits_of_the_bins():
    histogram = np.random.default_rng(0).integers(0, 2**9, (1000, 3, 8)).cumsum(axis=0)
    HistogramSums(communicator := Mirror()).add_up(histogram)
    assert 8 * communicator.sent.nbytes < 10.5 * histogram.size
