"""Features that share a byte give the trees that they would give alone."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gbdt_gpu import GBDTRegressor
from gbdt_gpu.training.layout import Features
from gbdt_kernels.cpu import words


@pytest.mark.parametrize("seed", range(40))
def test_sharing_changes_no_tree(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    kinds = rng.choice([1, 2, 2, 3, 5, 9, 15, 16, 17, 50, 128, 255], rng.integers(1, 6))
    levels = rng.choice(kinds, rng.integers(9, 90))
    X = rng.integers(0, levels, (rng.choice([200, 2304, 5000]), len(levels))).astype(np.float32)
    y = np.sin(X * rng.random(len(levels))).sum(axis=1)
    y[0] += 1e6 * (seed % 2)  # which widens the sums
    X[rng.random(X.shape) < rng.choice([0, 0, 0.1], len(levels)) * (seed % 3 > 0)] = np.nan
    model = GBDTRegressor(n_estimators=3, max_leaf_nodes=60, min_samples_leaf=2, n_jobs=2)
    shared = model.fit(X, y).predict(X)
    monkeypatch.setattr(words, "MAX_BLOCKS", 1)
    assert_array_equal(shared, model.fit(X, y).predict(X))


@pytest.mark.parametrize(
    ("levels", "expected"),
    [([255] * 10 + [2] * 44, 2), ([255] * 6 + [8, 7, 5], 1), ([16] * 16, 1), ([17] * 16, 2)],
)
def test_few_words_are_needed(levels, expected):
    every, no = np.arange(len(levels)), np.zeros(len(levels), bool)
    layout = Features(np.array(levels) + 1, no, no, no, every).layout(every)
    assert len(words.arrange(layout, len(levels), ~no, None).first_block) - 1 == expected
