"""Binning and predicting on a GPU: the CPU's bits, and how little a small call asks of it."""

import copy
import gc
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from gbdt_gpu import Dataset, GBDTClassifier
from gbdt_gpu.backends import open_backend
from gbdt_gpu.binning.fitting import fit_bin_mapper
from gbdt_gpu.tables import as_source, learn_table
from gbdt_gpu.tables.derived import (
    CategoryLookup,
    ColumnCopy,
    Derivations,
    Pair,
    Projection,
    WithDerived,
    table_of,
)
from support import problem, table

ROWS, COLUMNS, CATEGORICAL = 600, 19, [2, 17]


def awkward_table(dtype):
    """Categories with and without gaps, and numbers that the card's own arithmetic would spoil."""
    rng = np.random.default_rng(0)
    X = rng.normal(0, 50, (ROWS, COLUMNS))
    X[:, 2], X[:, 17] = rng.integers(0, 9, ROWS), rng.integers(-9, 9, ROWS) * 7
    if np.dtype(dtype).kind == "f":
        X[:, 3] *= 1e-43
        for value in (np.nan, np.inf, -0.0, 0.0, 1e-42):
            X[rng.random(X.shape) < 0.02] = value
        X[:50, CATEGORICAL] = X[:50, CATEGORICAL].clip(-99, 99).round()
    return X.astype(dtype)


def every_recipe(schema):
    rng = np.random.default_rng(1)
    first, second = (len(schema.columns[column].categories) + 1 for column in CATEGORICAL)
    effects = np.zeros(2), rng.normal(size=2), rng.normal(size=first), rng.normal(size=second)
    ranges, keys = np.array([[-60, 1.5, 70], [-9, 0.1, 99]]), np.arange(0, first * second, 3)
    return [
        *(Pair((0, 3), operation) for operation in "-*/"),
        None,
        ColumnCopy((18,)),
        CategoryLookup((2,), np.arange(1, first - 2), rng.normal(size=first - 3), 0.25),
        CategoryLookup((2, 17), keys, rng.normal(size=len(keys))),
        Projection((5, 1, 2, 17), "score", ranges, rng.normal(size=2), effects, np.ones(4) / 4),
    ]


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8"])
@pytest.mark.parametrize("form", ["rows", "columns", "frame", "on the GPU", "strided", "alone"])
def test_every_form_of_table_gets_the_hosts_bins(gpu, monkeypatch, form, dtype):
    import cupy

    monkeypatch.setattr("gbdt_gpu.backends.base.CELLS_PER_TILE", 7000)
    monkeypatch.setattr("gbdt_gpu.backends.cuda.staging.UNDIVIDED_CELLS", 100)
    X, seen = awkward_table(dtype), np.arange(50)  # which leaves some categories unseen
    given = {
        "columns": np.asfortranarray,
        "frame": pd.DataFrame,
        "on the GPU": cupy.asarray,
        "strided": lambda X: cupy.asarray(np.ascontiguousarray(X.repeat(2, axis=1).T)).T[:, ::2],
    }.get(form, np.asarray)(X)
    host = learn_table(as_source(X), CATEGORICAL, seen)
    derivations = Derivations(host.schema, every_recipe(host.schema))
    expected = WithDerived(host, derivations, alone=form == "alone")
    blocks = expected.blocks(slice(0, ROWS), slice(0, expected.first_derived + len(derivations)))
    mapper = fit_bin_mapper(table_of(np.hstack([b for _, b in blocks]).T), None, 255, 1)
    features = WithDerived(
        learn_table(as_source(given), CATEGORICAL, seen), derivations, alone=form == "alone"
    )
    rows, used = slice(7, ROWS), np.arange(len(mapper)) != len(mapper) - 5
    with open_backend("cpu", 1) as cpu, open_backend("cuda:0", 2) as cuda:
        found = cuda.bin(features, rows, mapper).get()
        assert_array_equal(found[used], cpu.bin(expected, rows, mapper)[used])


def hard_columns(rows, dtype):
    """One column for each rule by which edges are chosen."""
    rng = np.random.default_rng(0)
    normal, share = rng.normal(size=rows), rng.random(rows)
    return np.column_stack([
        normal, normal.round(1), np.where(share < 0.4, 0, normal),
        np.where(share < 0.002, 9999, normal), np.where(share < 0.3, normal.round(2), normal),
        np.where(share < 0.5, np.nan, -normal * 1e-41),
        np.where(share < 0.01, np.inf, -0.0), share * np.nan, np.arange(rows) == rows // 2,
        np.arange(rows) * 255 // rows, np.arange(rows) * 256 // rows, rng.integers(0, 5, rows),
    ]).astype(dtype)  # fmt: skip


@pytest.mark.parametrize(
    ("form", "dtype", "sample", "max_bins"),
    [("array", "f4", 2000, 255), ("frame", "f8", 9999, 255), ("on the GPU", "f8", 1500, 40)],
)
def test_the_gpu_chooses_the_hosts_edges(gpu, monkeypatch, form, dtype, sample, max_bins):
    import cupy

    monkeypatch.setattr("gbdt_gpu.binning.fitting.SAMPLE_ROWS", gpu.size(sample, 200_000))
    monkeypatch.setattr("gbdt_gpu.backends.base.CELLS_PER_TILE", gpu.size(20_000, 1 << 20))
    monkeypatch.setattr("gbdt_gpu.backends.memory.SORTING_BYTES", gpu.size(1 << 18, 1 << 24))
    X = hard_columns(gpu.size(9000, 500_000), dtype)
    given = {"array": np.asarray, "frame": pd.DataFrame, "on the GPU": cupy.asarray}[form](X)
    rows = np.flatnonzero(np.arange(len(X)) % 3 == 0) if form == "frame" else None
    with open_backend("cuda:0", 2) as cuda:
        found = cuda.fit_bin_mapper(learn_table(as_source(given), [11]), rows, max_bins, True)
    expected = fit_bin_mapper(learn_table(as_source(X), [11]), rows, max_bins, 1)
    assert_array_equal(found.starts, expected.starts)
    assert found.edges.tobytes() == expected.edges.tobytes()


@pytest.mark.parametrize(("order", "divisor", "copies"), [("C", 4, 1), ("F", 4, 1), ("C", 1e9, 2)])
def test_a_table_is_sent_once_if_there_is_room(machine, monkeypatch, order, divisor, copies):
    monkeypatch.setattr("gbdt_gpu.backends.cuda.edges.LEAST_CELLS", 0)
    monkeypatch.setattr("gbdt_gpu.backends.cuda.staging.COLUMNS_PER_TILE", 2)
    monkeypatch.setattr("gbdt_gpu.backends.memory.TABLE_DIVISOR", divisor)
    X, sent = np.asarray(hard_columns(3000, "f4")[:, 3:6], order=order), []
    machine.listener = lambda kind, name, size: sent.append(size * name.endswith(", pinned"))
    found, expected = (Dataset(X, device=device).bins for device in ("cuda", "cpu"))
    assert sum(sent) == copies * X.nbytes
    assert found.bin_mapper == expected.bin_mapper
    assert_array_equal(found.X_binned.get(), expected.X_binned)


def assert_same_scores(model, X):
    import cupy

    assert_array_equal(model.decision_function(cupy.asarray(X)).get(), model.decision_function(X))


@pytest.mark.parametrize("rows", [1, 70, 1100])
@pytest.mark.parametrize("leaves", ["values", "vectors", "mixed"])
def test_every_division_of_rows_and_trees_gives_the_cpus_sums(machine, rows, leaves):
    """On so small a card, 70 rows have their bins staged, and the trees take several turns."""
    machine.facts["MultiProcessorCount"] = 1
    model, X, y = problem(
        "multiclass", 1100, 6, missing=0.1, levels=9, max_leaf_nodes=5, n_estimators=45,
        categorical_features=[0], target_encoding=False,
    )  # fmt: skip
    kinds = {"values": "one_output_per_tree", "vectors": "multi_output_tree"}
    fits = {name: model.set_params(multi_strategy=s).fit(X, y)._fit for name, s in kinds.items()}
    trees = [
        tree for name in kinds if leaves in (name, "mixed") for tree in fits[name].model.trees()
    ]
    model._fit = replace(model._fit, model=model._fit.model.with_trees(trees))
    assert_same_scores(model, X[:rows])


def test_a_tree_with_more_splits_than_a_packed_word_can_name(gpu):
    X = np.random.default_rng(0).random((34_000, 4), np.float32)
    y = np.random.default_rng(1).random(len(X))
    model = problem("squared_error", n_estimators=1, max_leaf_nodes=33_000, min_samples_leaf=1)[0]
    model.set_params(l2_regularization=0, min_child_weight=0, max_bins=64).fit(X, y)
    assert len(model._fit.model.forest.splits) > 1 << 15
    expected = model.predict(X[:600])
    assert_array_equal(model.set_params(device="cuda").predict(X[:600]), expected)


def test_a_forest_with_no_splits_leaves_room_for_the_next_ones_bins(gpu, monkeypatch):
    """It launches the same kernel without shared memory, whose limit is set at loading."""
    monkeypatch.setattr("gbdt_kernels.cuda.device._functions", {})
    model, X, y = problem("binary", 60, n_estimators=2)
    for least in (60, 3):
        assert_same_scores(model.set_params(min_samples_leaf=least).fit(X, y), X)


@pytest.fixture(scope="module")
def served():
    """A model with categories, encodings and formulas, as a default fit gives; and its table."""
    X, _ = table(1500, 5, levels=70)
    y = (X[:, 0] % 2 + (X[:, 1] - X[:, 2]) / 30 + X[:, 3] * X[:, 4] / 2000) > 1
    model = GBDTClassifier(
        n_estimators=5, max_leaf_nodes=6, categorical_features=[0], target_encoding=True,
        derived_features=["projections", "pairs"], device="cpu", verbose=False,
    ).fit(X, y)  # fmt: skip
    assert {*map(type, model._fit.model.derived_in_use.values())} >= {CategoryLookup, Projection}
    return model, X


def test_a_small_prediction_allocates_only_its_result_and_waits_only_for_its_stream(
    machine, served
):
    import cupy

    (model, X), calls, sizes = served, Counter(), []
    rows, usual = cupy.asarray(X[:4]), cupy.cuda.get_allocator()
    model.predict_proba(rows)
    machine.listener = lambda kind, name, size: calls.update([(kind, name)] * (kind != "launch"))
    with cupy.cuda.using_allocator(lambda size: sizes.append(size) or usual(size)):
        result = model.predict_proba(rows)
    assert calls == {("allocation", "by the driver"): 1, ("wait", "for a stream"): 1}
    assert [size for size in sizes if size] == [result.nbytes]
    assert_array_equal(result.get(), model.predict_proba(X[:4]))


def test_threads_predict_on_their_own_streams(gpu, served):
    import cupy

    model, X = served

    def predict(start):
        with cupy.cuda.Stream(non_blocking=True):
            return model.predict_proba(cupy.asarray(X[start : start + 5])).get()

    with ThreadPoolExecutor(4) as pool:
        found = np.concatenate(list(pool.map(predict, range(0, 40, 5))))
    assert_array_equal(found, model.predict_proba(X[:40]))


def test_a_model_leaves_the_gpu_when_it_goes(machine, served):
    import cupy

    from emulator.heap import heap

    model, rows = copy.deepcopy(served[0]), cupy.asarray(served[1][:4])
    gc.collect()
    before = heap.taken
    model.predict(rows), model.shap_values(rows)
    kept = heap.taken
    model.predict(rows), model.shap_values(rows)
    assert heap.taken == kept > before
    del model
    assert heap.taken == before
