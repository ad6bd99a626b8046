"""SHAP values against their definition, on both devices."""

import itertools
import math
import tracemalloc
from dataclasses import replace

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal

from gbdt_gpu import Dataset, GBDTClassifier, GBDTRegressor, import_model, prediction
from gbdt_gpu.backends import open_backend
from gbdt_gpu.binning.mapper import BinMapper
from gbdt_gpu.tables import as_source, read_table
from gbdt_gpu.tables.derived import CategoryLookup, ColumnCopy
from gbdt_kernels.rules.routing import goes_right
from support import feature_columns

SMALL = {"n_estimators": 3, "max_leaf_nodes": 12, "min_samples_leaf": 3, "device": "cpu"}


def mixed(rows=300):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 5))
    X[:, 3:] = rng.integers(0, 6, (rows, 2))
    y = X[:, 0] * X[:, 1] + np.sin(3 * X[:, 0]) + (X[:, 3] % 2) * X[:, 2] + (X[:, 4] % 3 == 1)
    X[rng.random(X.shape) < 0.1] = np.nan
    return X, y


def fitted(X, y, kind=GBDTRegressor, offset=None, **settings):
    return kind(**SMALL | settings, categorical_features=[3, 4]).fit(X, y, offset=offset)


def changed(estimator, **fields):
    estimator._fit = replace(estimator._fit, model=replace(estimator._fit.model, **fields))
    return estimator


def with_derived(estimator):
    """Moves splits of the first column to a copy of it, an encoding and a pair's encoding."""
    model, rng = estimator._fit.model, np.random.default_rng(1)
    derived = (
        ColumnCopy((0,)),
        CategoryLookup((3,), np.arange(7), rng.normal(size=7)),
        CategoryLookup((3, 4), np.arange(49), rng.normal(size=49)),
    )
    splits = model.forest.splits.copy()
    moved = splits["feature"] == 0
    splits["feature"][moved] = np.resize([7, 5, 6, 0], moved.sum())
    assert {5, 6, 7} <= set(splits["feature"])
    edges = BinMapper.of(map(model.bin_mapper.edges_of, [0, 1, 2, 3, 4, 0, 0, 0]))
    forest = model.forest._replace(splits=splits)
    return changed(estimator, derived=derived, bin_mapper=edges, forest=forest)


def expected_score(model, bins, known):
    """Of one row's outputs, when only the features made from the `known` columns are seen."""
    seen = [columns in known for columns in feature_columns(model)]

    def walk(tree, at):
        if at < 0:
            covers = tree.counts if model.leaf_counts.any() else tree.hessians
            return tree.values[~at], covers[~at]
        split = tree.splits[at]
        values, covers = zip(walk(tree, split.left), walk(tree, split.right), strict=True)
        if seen[split.feature]:
            return values[int(goes_right(split, np.int64(bins[split.feature])))], sum(covers)
        shares = [cover / sum(covers) if sum(covers) else 0.5 for cover in covers]
        return shares[0] * values[0] + shares[1] * values[1], sum(covers)

    scores = model.base_scores.copy()
    for tree in model.trees():
        scores[tree.output] += walk(tree, 0 if len(tree.splits) else ~0)[0]
    return scores


def subsets(items):
    for size in range(len(items) + 1):
        yield from map(frozenset, itertools.combinations(items, size))


def shapley_index(worth, players, group):
    """The Shapley value of one player, or the Shapley interaction index of two."""
    others, total = [player for player in players if player not in group], 0
    for known in subsets(others):
        change = sum((-1) ** (len(group) - len(s)) * worth[known | s] for s in subsets(group))
        total += change / (len(others) + 1) / math.comb(len(others), len(known))
    return total


def brute_force(model, X):
    """Interaction values [row, column, column, output], from every coalition."""
    with open_backend("cpu", 1) as backend:
        table = model.features_of(read_table(as_source(X), model.schema))
        bins = backend.bin(table, slice(0, len(X)), model.bin_mapper)
    players, width = sorted(set(feature_columns(model))), X.shape[1]
    shares = np.array([[(c in own) / len(own) for c in range(width)] for own in players])
    result = np.zeros((len(X), width + 1, width + 1, model.n_outputs))
    for row in range(len(X)):
        worth = {known: expected_score(model, bins[:, row], known) for known in subsets(players)}
        matrix = np.zeros((len(players), len(players), model.n_outputs))
        for (i, a), (j, b) in itertools.permutations(enumerate(players), 2):
            matrix[i, j] = shapley_index(worth, players, [a, b]) / 2
        for i, a in enumerate(players):
            matrix[i, i] = shapley_index(worth, players, [a]) - matrix[i].sum(axis=0)
        result[row, :-1, :-1] = np.einsum("ia,ijk,jb->abk", shares, matrix, shares)
        result[row, -1, -1] = worth[frozenset()]
    return result[..., 0] if model.n_outputs == 1 else result


def with_empty_leaves(estimator):
    counts = estimator._fit.model.leaf_counts
    return changed(estimator, leaf_counts=counts * (np.arange(len(counts)) % 3 == 0))


def without_counts(estimator):
    return changed(estimator, leaf_counts=0 * estimator._fit.model.leaf_counts)


MODELS = {
    "regression": fitted,
    "three classes": lambda X, y: fitted(X, np.digitize(y, [0, 1]), GBDTClassifier, n_estimators=1),
    "stumps": lambda X, y: fitted(X, y, max_depth=1),
    "no split": lambda X, y: fitted(X, y, min_samples_leaf=1000),
    "one output unsplit": lambda X, y: fitted(X, np.column_stack([0 * y, y])),
    "empty leaves": lambda X, y: with_empty_leaves(fitted(X, y)),
    "no counts": lambda X, y: without_counts(fitted(X, y > 1, GBDTClassifier, learning_rate=1.0)),
    "derived": lambda X, y: with_derived(fitted(X, y)),
}


@pytest.mark.parametrize("name", MODELS)
def test_values_and_interactions_match_every_coalition(name):
    X, y = mixed()
    estimator, rows = MODELS[name](X, y), X[:6]
    wanted = brute_force(estimator._fit.model, rows)
    interactions = estimator.shap_interaction_values(rows)
    assert_allclose(interactions, wanted, rtol=0, atol=1e-13)
    assert_allclose(estimator.shap_values(rows), wanted.sum(axis=2), rtol=0, atol=1e-13)


def test_imported_models_get_their_own_libraries_values():
    X, y = mixed()
    settings = {"num_leaves": 20, "min_data_in_leaf": 3, "num_threads": 1, "verbose": -1}
    booster = lightgbm.train(settings, lightgbm.Dataset(X, y, weight=1 + np.abs(y)), 5)
    wanted = booster.predict(X, pred_contrib=True)
    assert_allclose(import_model(booster).shap_values(X), wanted, rtol=0, atol=1e-12)
    data = xgboost.DMatrix(X, y > 1)
    booster = xgboost.train({"objective": "binary:logistic", "nthread": 1}, data, 5)
    wanted = booster.predict(data, pred_interactions=True)
    assert_allclose(import_model(booster).shap_interaction_values(X), wanted, rtol=0, atol=1e-5)


@pytest.mark.parametrize("name", ["three classes", "no split", "empty leaves", "derived"])
def test_both_devices_give_the_same_bits(gpu, monkeypatch, name):
    if not gpu.real:  # so that three classes' runs of trees take several launches
        monkeypatch.setattr("gbdt_gpu.backends.memory.SHAP_SCRATCH_BYTES", 8000)
    X, y = mixed()
    estimator, rows = MODELS[name](X, y), np.resize(X, (gpu.size(20, 300_000), 5))
    wanted = estimator.shap_values(rows), estimator.shap_interaction_values(rows)
    estimator.set_params(device="cuda")
    assert estimator.shap_values(rows).tobytes() == wanted[0].tobytes()
    assert estimator.shap_interaction_values(rows).tobytes() == wanted[1].tobytes()


def test_a_table_on_the_gpu_is_explained_there(gpu):
    import cupy

    X, y = mixed(600)  # more rows than the emulated card has threads
    estimator = fitted(X, y, offset=y / 2, n_estimators=1, max_leaf_nodes=4)
    values = estimator.shap_values(cupy.asarray(X), offset=y / 2)
    assert isinstance(values, cupy.ndarray)
    assert_array_equal(values.get(), estimator.shap_values(X, offset=y / 2))


def test_a_chain_of_a_hundred_columns_keeps_its_precision():
    X = np.eye(100).repeat(2, axis=0)
    y = X @ 1.1 ** np.arange(100)
    estimator = GBDTRegressor(**SMALL | {"max_leaf_nodes": 100, "min_samples_leaf": 1}).fit(X, y)
    assert estimator.trees_to_dataframe()["depth"].max() > 70
    rows = np.vstack([X[::10], np.zeros(100), np.ones(100), np.arange(100) % 2])
    values = estimator.shap_values(rows)
    assert_allclose(values.sum(axis=1), estimator.predict(rows), rtol=1e-11)
    assert_allclose(estimator.shap_interaction_values(rows).sum(axis=2), values, atol=1e-9)


def test_trees_of_many_leaves_add_up_at_any_thread_count():
    X, y = mixed(3000)
    estimator = fitted(X, y, max_leaf_nodes=600, min_samples_leaf=1, n_jobs=1)
    assert estimator.apply(X).max() > 256
    values = estimator.shap_values(X)
    assert_allclose(values.sum(axis=1), estimator.predict(X), atol=1e-13)
    assert_allclose(values[:, -1], estimator.predict(X).mean())
    assert_array_equal(estimator.set_params(n_jobs=3).shap_values(X), values)
    assert_array_equal(estimator.shap_values(X[7:8]), values[7:8])


def test_the_bias_holds_the_offset():
    X, y = mixed()
    offset = np.linspace(-1, 1, len(y))
    estimator = fitted(X, np.abs(y), offset=offset, loss="poisson")
    values = estimator.shap_values(X, offset=offset)
    assert_allclose(np.exp(values.sum(axis=1)), estimator.predict(X, offset=offset))
    assert_array_equal(values[:, :-1], estimator.shap_values(X, offset=0 * offset)[:, :-1])
    data = Dataset(X, offset=offset, categorical_features=[3, 4], device="cpu")
    assert_array_equal(estimator.shap_values(data), values)
    with pytest.raises(ValueError, match="fitted with an offset"):
        estimator.shap_values(X)


def test_derived_features_are_named_after_their_columns():
    estimator = with_derived(fitted(*mixed()))
    splits = estimator.trees_to_dataframe()["column"].value_counts()
    assert splits.index.isin(
        ["x0", "x1", "x2", "x3", "x4", "encoding(x3)", "encoding(x3, x4)"]
    ).all()
    wanted = splits["x3"] + splits["encoding(x3)"] + splits["encoding(x3, x4)"] / 2
    assert estimator.importance("split")[[0, 3]].tolist() == [splits["x0"], wanted]


def test_values_follow_the_training_columns():
    X, y = mixed()
    frame = pd.DataFrame(X, columns=list("abcde"))
    estimator = fitted(frame, y)
    assert_array_equal(estimator.shap_values(frame[list("edcba")]), estimator.shap_values(frame))


@pytest.mark.parametrize("method", ["shap_values", "shap_interaction_values"])
def test_memory_beyond_the_result_does_not_grow(monkeypatch, method):
    monkeypatch.setattr(prediction, "BYTES_PER_CHUNK", 1 << 18)
    X, y = mixed()
    # With threads, the peak would depend on whether their chunks happened to overlap.
    explain, extra = getattr(fitted(X, y).set_params(n_jobs=1), method), []
    first = explain(X)
    for copies in (50, 200):
        rows = np.tile(X, (copies, 1))
        tracemalloc.start()
        result = explain(rows)
        extra.append(tracemalloc.get_traced_memory()[1] - result.nbytes)
        tracemalloc.stop()
        assert_array_equal(result[-len(X) :], first)
    assert extra[1] < 1.2 * extra[0]
