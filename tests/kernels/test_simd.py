"""The stand-ins for AVX-512's instructions give their bits."""

import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gbdt_kernels.cpu import without_avx512
from gbdt_kernels.cpu.simd import count_true, lanes, store_chosen
from gbdt_kernels.rules.primitives import cast


@pytest.fixture(params=[True, False], autouse=True)
def either_way(request, monkeypatch):
    monkeypatch.setattr(without_avx512, "applies", lambda _: request.param)


def converted(values, kind):
    @numba.njit
    def convert(values, result):
        for first in range(0, len(values), 8):
            result[lanes(first, 8)] = cast(values[lanes(first, 8)], kind)

    convert(values, result := np.empty(len(values), kind))
    return result


def of_every_size():
    """Vectors of like sizes and of mixed ones, with ties for float32 and their neighbours."""
    rng = np.random.default_rng(0)
    powers = 1 << np.arange(63).repeat(8)
    ties = [powers + (powers >> 24) + step for step in (-1, 0, 1)]
    sizes = np.concatenate([powers, powers - 1, *ties, rng.integers(powers)])
    return np.concatenate([sizes, -sizes, rng.permutation(sizes)])


def test_integers_round_once_to_float32():
    integers = of_every_size()
    assert_array_equal(converted(integers, np.float32), integers.astype(np.float32))


def test_floats_lose_their_fractions():
    floats = of_every_size().astype(np.float32) / np.float32(3)
    assert_array_equal(converted(floats, np.int64), floats.astype(np.int64))


def test_chosen_lanes_keep_their_order():
    @numba.njit
    def choose(values, flags, result):
        count = 0
        for first in range(0, len(values), 16):
            chosen = flags[lanes(first, 16)] > 0
            store_chosen(result, count, values[lanes(first, 16)], chosen)
            count += count_true(chosen)
        return count

    flags = np.unpackbits(np.r_[0:256, 1:256, 0].astype(np.uint8))
    values = np.arange(len(flags), dtype=np.uint32)
    count = choose(values, flags, result := np.empty_like(values))
    assert_array_equal(result[:count], np.flatnonzero(flags))
