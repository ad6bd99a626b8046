"""Sparse partitions stay sparse, and give the single process's model. The workers are threads."""

# ruff: noqa: F811 - the fixture `client` is imported

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import TimeSeriesSplit

from gbdt_gpu import GBDTClassifier, GBDTRanker, GBDTRegressor
from gbdt_gpu.backends.cpu.sparse_cluster_grower import CpuSparseClusterGrower
from gbdt_gpu.tables.derived import FAMILIES
from sparse_support import CATEGORICAL, SETTINGS, table
from support import saved_bytes

pytest.importorskip("distributed")
from test_cluster import WORKERS, assert_same_fit, client, spread  # noqa: F401

from gbdt_gpu.cluster.channels import Channels


@pytest.fixture(autouse=True)
def grown_sparsely(monkeypatch):
    """Fail a test in which no worker grew a tree on entries."""
    finish, calls = CpuSparseClusterGrower._finish, []
    monkeypatch.setattr(CpuSparseClusterGrower, "_finish", lambda *a: calls.append(finish(*a)))
    yield
    assert calls


def matrix(rows=900, seed=0):
    X, y = table(rows, seed=seed)
    return sparse.csr_array(X), y


def regressor(**parameters):
    return GBDTRegressor(**{"n_estimators": 2, "learning_rate": 0.5, "device": "cpu"} | parameters)


@pytest.mark.parametrize(
    ("names", "workers", "n_jobs"),
    [
        (["sampled", "categories"], 3, 2),
        (["by gradient", "penalties", "monotone", "interactions"], 2, 1),
        (["random splits", "line search"], 3, 1),
    ],
)
def test_settings_workers_and_threads(client, names, workers, n_jobs, monkeypatch):
    monkeypatch.setattr("gbdt_gpu.backends.cpu.sparse_grower.ENTRIES_PER_STRIPE", 1)
    model = regressor(n_jobs=n_jobs, max_leaf_nodes=12)
    for name in names:
        model.set_params(**SETTINGS[name])
    assert_same_fit(client, model, *matrix(), workers=workers)


def test_the_defaults_with_wide_sums_and_a_sample_for_the_edges(client, monkeypatch):
    monkeypatch.setattr("gbdt_gpu.binning.fitting.SAMPLE_ROWS", 300)
    (X, y), weights = matrix(), np.arange(900) % 4 * (1 + 1e6 * (np.arange(900) == 5))
    model = GBDTClassifier(learning_rate=1.0, cv=2, n_iter_no_change=1, max_leaf_nodes=3)
    model.set_params(categorical_features=CATEGORICAL, device="cpu")
    assert_same_fit(client, model, X, y > 0, sample_weight=weights)


def test_a_ranker_whose_queries_span_workers(client):
    (X, y), qid = matrix(), np.random.default_rng(0).integers(30, size=900)
    model = GBDTRanker(n_estimators=2, early_stopping=True, derived_features=FAMILIES, device="cpu")
    model.set_params(max_leaf_nodes=4)
    assert_same_fit(client, model, X, np.digitize(y, [-1, 0, 1]), qid=qid)


def test_mixed_partitions_a_validation_set_on_one_worker_and_a_warm_start(client):
    (X, y), (other, other_y) = matrix(), matrix(300, seed=1)
    X[:300] = X[:300].astype(np.float32)
    forms = [lambda part: part.toarray().astype(np.float32), sparse.coo_array, sparse.csc_matrix]
    mixed = spread(client, X, (1 / 3, 2 / 3)).map_blocks(
        lambda part, block_id: forms[block_id[0]](part), meta=X[:0]
    )
    alone = regressor(warm_start=True, max_leaf_nodes=4, **SETTINGS["encodings"])
    together = clone(alone)
    for rounds in (2, 3):
        alone.set_params(n_estimators=rounds).fit(X, y, eval_set=[(other, other_y)])
        sets = [(spread(client, other, (), workers=1), other_y)]
        together.set_params(n_estimators=rounds).fit(mixed, y, eval_set=sets)
        assert saved_bytes(together) == saved_bytes(alone)

    assert_array_equal(together.predict(mixed).compute(), alone.predict(X))


def test_memory_and_traffic_follow_the_entries(client, monkeypatch):
    rows, columns, rng = 12_000, 30_000, np.random.default_rng(0)
    X = sparse.random_array((rows, columns), density=1e-4, format="csr", random_state=rng)
    y = X[:, : columns // 2].sum(axis=1)
    model, parts = regressor(min_samples_leaf=2, max_leaf_nodes=8), spread(client, X)
    alltoall, words = Channels.alltoall, []

    def counted(self, outgoing):
        if isinstance(outgoing[0], np.ndarray) and growing:
            words.extend(map(len, outgoing))
        return alltoall(self, outgoing)

    growing, growth = [], CpuSparseClusterGrower._growth
    monkeypatch.setattr(Channels, "alltoall", counted)
    monkeypatch.setattr(
        CpuSparseClusterGrower, "_growth", lambda *a: growing.append(0) or growth(*a)
    )
    model.fit(parts, y).predict(X[:100])  # loads the kernels
    growing.clear()
    words.clear()
    tracemalloc.start()
    model.fit(parts, y).predict(parts).compute()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < WORKERS * 400 * columns  # dense bins alone would take 12,000 a column
    assert 0 < 8 * sum(words) < 2 * 20 * X.nnz  # two trees
    assert saved_bytes(model) == saved_bytes(clone(model).fit(X, y))


def test_cards_give_the_cpus_model(client, gpu):
    X, y = matrix(400)
    model = regressor(device="cuda", max_leaf_nodes=4, subsample=0.6, sampling_method="gradient")
    model.set_params(early_stopping=True, cv=TimeSeriesSplit(2))  # so one worker trains on no row
    together = assert_same_fit(client, model, X, np.c_[y, -y * y], cuts=(0.3, 0.9))
    assert together.device_ == "cuda:0"
