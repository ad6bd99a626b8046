"""A sparse matrix gives the model and the predictions of its dense form, bit for bit."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from emulator.compiling import check_compiles, kernels_in_source, recording
from gbdt_gpu import Dataset, GBDTRegressor
from support import saved_bytes

CATEGORICAL = [1, 6]


def table(rows=1500, columns=240, seed=0):
    """Every kind of column, from full to empty, and a target that needs each kind."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns))
    X[:, 1::5] = rng.integers(1, 9, (rows, 1))  # counts, which tie from column to column
    X[:, 2::5] = 1
    X[:, 3::5] = abs(X[:, 3::5])
    X[:, 4::5] = -abs(X[:, 4::5]).round(1)
    X[:, :40:3] = np.where(rng.random((rows, 14)) < 0.15, np.nan, X[:, :40:3])
    X[rng.random(X.shape) > 1.5 / np.arange(1, columns + 1)] = 0
    X[:, -1] = 0
    known = np.nan_to_num(X[:, :40], nan=2)
    y = np.sin(2 * known) @ rng.normal(size=40) + known[:, 0] * known[:, 2]
    return X, y + rng.normal(0, 0.3, rows)


def csr(X):
    matrix = sparse.csr_array(X)
    assert Dataset.unbinned(matrix, None).is_sparse
    return matrix


def assert_same_model(estimator, X, y, **options):
    """Returns the estimator, fitted on the sparse form."""
    device = estimator.device
    expected = saved_bytes(estimator.set_params(device="cpu").fit(X, y, **options))
    assert len(estimator._fit.model.forest.splits)
    assert saved_bytes(estimator.set_params(device=device).fit(csr(X), y, **options)) == expected
    return estimator


SETTINGS = {
    "plain": {},
    "small leaves": {"min_samples_leaf": 1, "max_leaf_nodes": 150},
    "large leaves": {"min_samples_leaf": 120, "min_child_weight": 130.0},
    "few bins": {"max_bins": 5, "max_depth": 4},
    "sampled": {"subsample": 0.6, "max_features": 0.5, "max_features_per_tree": 0.7},
    "penalties": {"l1_regularization": 3.0, "l2_regularization": 20.0, "min_split_gain": 0.5},
    "monotone": {"monotonic_cst": {c: c % 2 * 2 - 1 for c in range(40)}, "min_samples_leaf": 3},
    "interactions": {"interaction_cst": [range(0, 10), range(5, 30)]},
    "categories": {"categorical_features": CATEGORICAL, "max_features_per_tree": 0.8},
    "encodings": {"categorical_features": CATEGORICAL, "target_encoding": True},
    "line search": {"loss": "quantile", "quantile": 0.7, "subsample": 0.8},
    "held out": {"early_stopping": True, "n_iter_no_change": 2},
}


@pytest.mark.parametrize("n_jobs", [1, 3])
@pytest.mark.parametrize("name", SETTINGS)
def test_every_setting_gives_the_dense_model(name, n_jobs):
    X, y = table(6000 if n_jobs > 1 else 1500, seed=n_jobs)
    model = GBDTRegressor(n_estimators=6, learning_rate=0.5, device="cpu", n_jobs=n_jobs)
    assert_same_model(model.set_params(**SETTINGS[name]), X, y)
    assert_array_equal(model.predict(csr(X)), model.predict(X))


def tiny_table(gpu):
    """Few bins, since the emulator is slow. It has every kind of column all the same."""
    if gpu.real:
        return table(100_000, 2000)
    X, y = table(90, 240)
    X = X[:, :10].round().clip(-2, 3)
    X[np.random.default_rng(0).random(X.shape) < 0.3] = 0
    return X, y


GPU_SETTINGS = {
    "plain": {"max_leaf_nodes": 5},
    "sampled": {"subsample": 0.8, "max_features_per_tree": 0.7, "categorical_features": [1, 2]},
}


@pytest.fixture
def any_density(monkeypatch):
    monkeypatch.setattr("gbdt_gpu.sparse_values.MOST_DENSITY", 1)


@pytest.mark.parametrize("name", GPU_SETTINGS)
def test_the_gpu_finds_the_dense_model(gpu, any_density, name):
    X, y = tiny_table(gpu)
    model = GBDTRegressor(n_estimators=2, max_leaf_nodes=3, min_samples_leaf=2, device="cuda")
    model.set_params(**GPU_SETTINGS[name])
    assert_same_model(model, X, y, eval_set=[(csr(X), y)])
    results = model.predict(csr(X)), model.apply(csr(X))
    model.set_params(device="cpu")
    assert_array_equal(results[0], model.predict(X))
    assert_array_equal(results[1], model.apply(X))


def test_the_gpu_sums_both_children_when_its_pool_is_full(gpu, any_density, monkeypatch):
    monkeypatch.setattr("gbdt_gpu.backends.memory.POOL_BYTES", 0)
    model = GBDTRegressor(n_estimators=1, max_leaf_nodes=6, min_samples_leaf=2, device="cuda")
    assert_same_model(model, *tiny_table(gpu))


def test_the_kernels_compile(gpu, any_density):
    X, y = tiny_table(gpu)
    with recording() as launches:
        GBDTRegressor(n_estimators=1, max_leaf_nodes=2, device="cuda").fit(csr(X), y)
    own = {name for name in kernels_in_source() if name.startswith("sparse_")}
    assert len(own) == 2
    for name in (*own, "partition.partition", "leaves.sum_leaves"):
        assert ".f64" not in check_compiles(launches[name], "sm_89")
