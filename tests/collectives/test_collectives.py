"""Work on divided rows gives what NumPy gives on the whole."""

import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gbdt_gpu.collectives import statistics
from gbdt_gpu.collectives.communicator import ALONE
from gbdt_gpu.collectives.groups import Groups, count_distinct, renumbered
from gbdt_gpu.collectives.partition import RowGroups, RowPartition, Sample
from gbdt_gpu.collectives.stretches import overlapping
from workers import dealt, on_rows, on_workers

ROWS = 1500
divisions = pytest.mark.parametrize(("workers", "seed"), [(1, 0), (2, 1), (3, 2), (5, 3)])


@pytest.mark.parametrize("spread", [0, 5, 300])
def test_a_sum_is_right_to_its_last_bits_in_any_order(spread):
    rng = np.random.default_rng(spread)
    values = rng.normal(size=ROWS) * 10.0 ** rng.uniform(-spread, spread, ROWS)
    values = np.r_[values, -values[:700], 5e-324]
    total = statistics.exact_sum(ALONE, values)
    assert total == pytest.approx(math.fsum(values), rel=5e-16)
    assert statistics.exact_sum(ALONE, np.array([values[::-1], values])).tolist() == [total] * 2


@pytest.mark.parametrize(
    ("values", "total"),
    [
        ([], 0.0),
        ([1e300, 1.0, -1e300], 1.0),
        ([5e-324, 5e-324], 1e-323),
        ([1.7e308, 1.7e308, -1.7e308], 1.7e308),
        ([-1.7e308, -1.7e308], -np.inf),
        ([1.0, np.inf], np.inf),
        ([np.inf, -np.inf], np.nan),
        ([1.0, -np.nan], np.nan),
    ],
)
def test_sums_at_the_ends_of_the_floats(values, total):
    assert_array_equal(statistics.exact_sum(ALONE, np.array(values)), total)


@divisions
@pytest.mark.parametrize("decimals", [0, 9])
def test_sums_and_quantiles(workers, seed, decimals, monkeypatch):
    monkeypatch.setattr(statistics, "GATHERED", 20)
    rng = np.random.default_rng(seed)
    values, repeats = rng.standard_cauchy(ROWS).round(decimals), rng.integers(1, 4, ROWS)
    levels = [0.0, 0.013, 0.5, 0.75, 1.0]

    def check(partition, rows):
        talk, own = partition.communicator, values[rows]
        assert statistics.exact_sum(talk, own) == statistics.exact_sum(ALONE, values)
        by_group = statistics.exact_bincount(talk, repeats[rows], own, 4)
        assert by_group == pytest.approx(np.bincount(repeats, values), rel=1e-12)
        assert statistics.median(talk, own) == np.median(values)
        assert_array_equal(statistics.largest(talk, own, 7), np.sort(values)[-7:])
        found = [statistics.quantile(talk, own, level, repeats[rows] / 4) for level in levels]
        assert_array_equal(
            found, np.quantile(values.repeat(repeats), levels, method="inverted_cdf")
        )

    on_rows(dealt(ROWS, workers, seed), workers, check)


@divisions
@pytest.mark.parametrize("kinds", [3, 10**12])
def test_groups(workers, seed, kinds):
    rng, holders = np.random.default_rng(seed), dealt(ROWS, workers, seed)
    keys, amounts = rng.choice(rng.integers(kinds, size=600), ROWS), rng.integers(-9, 9, ROWS)
    equal, distinct = keys[:, None] == keys, np.unique(keys)

    def check(partition, rows):
        talk, own = partition.communicator, amounts[rows]
        groups = Groups(talk, keys[rows])
        assert groups.count() == count_distinct(talk, keys[rows]) == len(distinct)
        assert_array_equal(groups.numbers(), distinct.searchsorted(keys[rows]))
        assert_array_equal(groups.sizes(), equal[rows].sum(axis=1))
        assert_array_equal(groups.sums(own), equal[rows] @ amounts)
        assert_array_equal(groups.least(own), np.where(equal[rows], amounts, 9).min(axis=1))
        assert_array_equal(groups.below(own), (keys[rows, None] > keys) @ amounts)
        earlier = equal[rows] @ (amounts * (holders < talk.rank))
        assert_array_equal(groups.earlier(own)[groups.of_items], earlier)

    on_rows(holders, workers, check)


def test_neither_a_common_key_nor_many_keys_overload_a_worker():
    def received(talk):
        keys = np.r_[np.zeros(20_000), np.random.default_rng(talk.rank).exponential(size=5000)]
        return len(Groups(talk, keys).owned_keys), talk.largest

    owned, largest = np.transpose(on_workers(4, received))
    assert owned.max() < 1.1 * 5000
    assert largest.max() < 1.2 * 8 * 5000


@divisions
def test_subsets_moves_samples_and_neighbours(workers, seed):
    rng = np.random.default_rng(seed)
    values, uses, targets = rng.normal(size=ROWS), *rng.integers([[3], [workers]], size=(2, ROWS))

    def check(partition, rows):
        assert (partition.n_rows, partition.n_own) == (ROWS, len(rows))
        assert_array_equal(partition.rows, rows)
        assert_array_equal(rows[partition.find(np.arange(0, ROWS, 7))], rows[rows % 7 == 0])
        sample = Sample(partition, np.arange(len(rows)).repeat(uses[rows]))
        assert_array_equal(sample.of(values[rows]), values.repeat(uses))
        assert_array_equal(RowPartition.end_to_end([partition] * 2).rows, np.r_[rows, rows + ROWS])
        moved, route = partition.moved(targets[rows])
        assert_array_equal(moved.rows, np.flatnonzero(targets == partition.communicator.rank))
        assert_array_equal(route.send(values[rows]), values[moved.rows])
        assert_array_equal(route.back(values[moved.rows]), values[rows])
        first, stretch = overlapping(partition, values[rows], 1)
        assert_array_equal(stretch, values[first:][: len(stretch)])
        return len(np.diff(stretch))

    assert sum(on_rows(dealt(ROWS, workers, seed), workers, check)) == ROWS - 1


@divisions
def test_ids_of_any_type_are_numbered_in_order_of_appearance(workers, seed):
    ids = np.array([1, 1.0, np.int64(1), "1", 2**70, 2**70 + 1, 0.5, b"1", *range(40)], object)
    ids = ids[np.random.default_rng(seed).integers(len(ids), size=200)]
    numbers = renumbered(ids)

    def check(partition, rows):
        groups = RowGroups.by(partition, ids[rows])
        assert_array_equal(groups.ids, numbers[rows])
        assert groups.n_groups == numbers.max() + 1
        return rows[groups.firsts]

    firsts = np.concatenate(on_rows(dealt(200, workers, seed), workers, check))
    assert_array_equal(np.sort(firsts), np.unique(numbers, return_index=True)[1])
