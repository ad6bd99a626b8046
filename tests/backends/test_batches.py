"""A model is the same whichever batch, threads and search its trees came from."""

import numpy as np
import pytest

from gbdt_gpu import GBDTClassifier, GBDTRegressor
from gbdt_gpu.backends.base import Backend
from gbdt_gpu.backends.cpu.backend import CpuBackend
from gbdt_kernels.rules.draws import draw, shuffled


def table(rng, rows, columns=11):
    X = rng.normal(size=(rows, columns))
    X[:, 3], X[:, 4] = rng.integers(0, 40, rows), X[:, 4].round()
    y = X[:, 0] * X[:, 1] + np.sin(X[:, 3]) + rng.normal(size=rows) / 3
    X[:, :2][rng.random((rows, 2)) < 0.15] = np.nan
    return X, y + np.isnan(X[:, 0])


def trees_of(model):
    forest = model._fitted.model.forest
    return [
        forest.values.tobytes(),
        *(forest.splits[n].tobytes() for n in forest.splits.dtype.names),
    ]


@pytest.mark.parametrize("threads", [2, 3, 7])
def test_classes_and_folds_give_one_model_in_any_batch(threads, monkeypatch):
    X, y = table(np.random.default_rng(0), 400)
    y = np.digitize(y, [-1, 0, 0.5, 1.5])
    model = GBDTClassifier(learning_rate=0.5, device="cpu")
    together = trees_of(model.set_params(n_jobs=threads).fit(X, y))
    monkeypatch.setattr(CpuBackend, "together", Backend.together)
    assert trees_of(model.set_params(n_jobs=1).fit(X, y)) == together


@pytest.mark.parametrize("seed", range(24))
def test_a_search_by_rows_finds_the_splits_of_a_histogram(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    X, y = table(rng, rng.choice([90, 300, 900]))
    weights = np.exp(rng.normal(size=len(y)) * 6) if seed % 3 == 0 else None
    options = {
        "splitter": "random", "max_features": 0.5, "categorical_features": [3], "subsample": 0.8,
        "monotonic_cst": {0: 1, 1: -1}, "interaction_cst": [[0, 1], [1, 3]],
    }  # fmt: skip
    chosen = {name: value for name, value in options.items() if rng.random() < 0.4}
    model = GBDTRegressor(n_estimators=4, min_samples_leaf=1 + seed % 5, device="cpu", **chosen)
    found = []
    for most in (2047, 50, 0):
        monkeypatch.setattr("gbdt_gpu.backends.cpu.grower.most_rows", lambda *_, most=most: most)
        found.append(trees_of(model.fit(X, y, sample_weight=weights)))
    assert found[0] == found[1] == found[2]


@pytest.mark.parametrize("count", [2, 3, 10, 37])
def test_a_shuffle_offers_each_pair_of_features_equally_often(count):
    orders = [[shuffled(draw(0, node), i, count) for i in range(count)] for node in range(1500)]
    assert (np.sort(orders) == np.arange(count)).all()
    offered, half = (np.array(orders) < count // 2).astype(float), count // 2
    expected = np.full((count, count), half * (half - 1) / (count * (count - 1)))
    np.fill_diagonal(expected, half / count)
    np.testing.assert_allclose(offered.T @ offered / len(orders), expected, atol=0.05)
