"""`gbdt_gpu.runtime` gives the estimator's bits, with NumPy alone."""

import datetime as dt
import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import coo_array, csc_matrix, csr_array

import gbdt_gpu
from gbdt_gpu import GBDTClassifier, GBDTRanker, GBDTRegressor, runtime
from gbdt_gpu.runtime import predictor, walk
from support import PROBLEMS, problem, saved_bytes, table

RELEASED = sorted(Path(__file__).parents[1].glob("release_0_2/*.gbdt"))


@pytest.fixture(params=["test_all", "walk", "replay"])
def each_way(request, monkeypatch):
    """Take one way down the trees, whatever the sizes, in several chunks and blocks of trees."""
    monkeypatch.setattr(walk, "FEW_TESTS", np.inf if request.param == "test_all" else -1)
    monkeypatch.setattr(walk, "MIN_ROWS_REPLAYED", 0 if request.param == "replay" else np.inf)
    monkeypatch.setattr(walk, "ROWS_PER_CHUNK", 70)
    monkeypatch.setattr(walk, "CELLS_PER_STEP", 300)
    monkeypatch.setattr(predictor, "CELLS_PER_READ", 700)


def assert_same(model, X, same_as=None, **options):
    served = runtime.load(saved_bytes(model))
    for method in ("predict", "predict_proba", "decision_function"):
        if hasattr(model, method):
            expected = getattr(model, method)(X if same_as is None else same_as, **options)
            assert_array_equal(getattr(served, method)(X, **options), expected, strict=True)
    return served


def mixed(rows=900):
    rng = np.random.default_rng(0)
    shop, item = rng.integers(0, [[70], [5]], (2, rows))
    day = np.datetime64("2024-01-01", "s") + rng.integers(0, 400 * 86400, rows)
    price = np.where(rng.random(rows) < 0.1, np.nan, rng.normal(size=rows))
    y = np.nan_to_num(price, nan=2) + 3 * (shop % 2) + (item % 3 == 0) + (day > day[0])
    names = np.array(["tea", "jam", "oil", "rye", None])
    columns = {"price": price, "shop": shop, "item": names[item], "day": day, "new": item > 2}
    return pd.DataFrame(columns), y


@pytest.fixture(scope="module")
def shops():
    X, y = mixed()
    model = GBDTClassifier(n_estimators=8, target_encoding=True, categorical_features=["shop"])
    model.fit(X, np.array(["low", "mid", "top"])[np.digitize(y, [2, 4])])
    assert model._fit.model.derived
    assert model.feature_importances_[:4].all()
    return model, X


def as_json(X):
    return json.loads(X.to_json(orient="records", date_format="iso", double_precision=15))


@pytest.mark.parametrize("name", PROBLEMS)
def test_every_loss_with_an_offset_and_without(name, each_way):
    model, X, y = problem(name, missing=0.1, levels=12, categorical_features=[1])
    served = assert_same(model.fit(X, y), X)
    assert_same(model, X[:1])
    offset = np.random.default_rng(0).normal(0, 0.2, served.decision_function(X).shape)
    assert_same(model.fit(X, y, offset=offset), X, offset=offset)


def test_a_model_with_an_offset_needs_one():
    model, X, y = problem("normal")
    served = assert_same(model.fit(X, y, offset=y / 2), X, offset=y)
    with pytest.raises(ValueError, match="needs one to predict"):
        served.predict(X)
    assert not hasattr(served, "predict_proba")


def test_a_ranker(each_way):
    X, y = table(kind="classes")
    assert_same(GBDTRanker(n_estimators=4).fit(X, y, np.arange(len(y)) // 10), X)


@pytest.mark.parametrize("leaves", [2, 31, 400])
@pytest.mark.parametrize("rows", [1, 3, 30, 3000])
def test_each_size_of_tree_and_of_batch(leaves, rows):
    model, X, y = problem("binary", 3000, missing=0.1, max_leaf_nodes=leaves, min_samples_leaf=1)
    assert_same(model.fit(X, y), X[:rows])


def test_trees_with_no_split(each_way):
    X, y = table()
    assert_same(GBDTRegressor(n_estimators=3).fit(X, np.ones(len(X))), X)
    assert_same(GBDTRegressor(n_estimators=3).fit(X, np.column_stack([y, 0 * y])), X)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_values_at_each_edge_and_at_the_limits(each_way, dtype):
    rng = np.random.default_rng(0)
    values = np.array([-np.inf, -1e308, -0.0, 5e-324, 0.1, 0.3, 1e308, np.inf, np.nan])
    X = rng.choice(values, (900, 2))
    model = GBDTRegressor(n_estimators=8, min_samples_leaf=1).fit(X, rng.normal(size=900))
    with np.errstate(over="ignore"):
        near = np.append(model._fit.model.bin_mapper.edges, values).astype(dtype)
        near = np.concatenate([near, np.nextafter(near, np.inf), np.nextafter(near, -np.inf)])
    assert_same(model, rng.choice(near, (1000, 2)))


def test_an_imported_model_with_more_thresholds_and_categories_than_bins(each_way):
    X, y = table(4000, missing=0.1)
    X[:, 3] = np.arange(len(X)) % 400
    settings = {"max_bin": 2000, "min_data_in_leaf": 2, "min_data_per_group": 2, "verbose": -1}
    data = lightgbm.Dataset(X, y + X[:, 3] % 7 / 9, categorical_feature=[3], params=settings)
    model = gbdt_gpu.import_model(lightgbm.train(settings | {"num_leaves": 80}, data, 30))
    assert len({type(derived) for derived in model._fit.model.derived}) == 2
    assert_same(model, X[:300])


@pytest.mark.parametrize("container", [csr_array, csc_matrix, coo_array])
@pytest.mark.parametrize("density", [0.04, 0.5])
def test_sparse_tables(container, density, each_way):
    rng = np.random.default_rng(0)
    X = rng.integers(-3, 9, (600, 30)) * (rng.random((600, 30)) < density)
    model = GBDTRegressor(n_estimators=4, min_samples_leaf=2, categorical_features=[1])
    model.fit(container(X), X[:, 1] % 2 + X[:, 2:9].sum(axis=1) / 9)
    assert_same(model, container(X))
    assert_same(model, container(X[:1]))


CONTAINERS = {
    "pandas": lambda X: X,
    "reordered": lambda X: X.iloc[:, ::-1].assign(other=1),
    "polars": pl.from_pandas,
    "arrow": pa.Table.from_pandas,
    "columns": lambda X: X.to_dict("list"),
    "rows": lambda X: X.to_numpy().tolist(),
    "records": lambda X: X.to_dict("records"),
    "json": as_json,
}


@pytest.mark.parametrize("rows", [1, 400])
@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.filterwarnings("ignore:X has no column names")  # for the list of rows
def test_every_container(shops, container, rows):
    model, X = shops
    assert_same(model, CONTAINERS[container](X[:rows]), same_as=X[:rows])


@pytest.mark.parametrize("rows", [3, 400])
def test_an_absent_key_is_null_and_other_keys_are_ignored(shops, rows):
    model, X = shops
    X = X[:rows].assign(shop=np.nan)
    records = [
        {key: value for key, value in reversed(row.items()) if value is not None} | {"log": [{}]}
        for row in as_json(X)
    ]
    assert_same(model, records, same_as=X)
    assert_array_equal(model.predict(records), model.predict(X))


@pytest.mark.parametrize("rows", [1, 400])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"price": "1.5"}, "'price' holds text .* but it held numbers"),
        ({"item": 3}, "'item' holds numbers .* but it held text"),
        ({"price": [1.5]}, "'price' holds a list"),
        ({"item": {"a": 1}}, "'item' holds a dict"),
        ({"price": 10**400}, "'price' holds an integer that is too large"),
        ({"day": "Tuesday"}, "'day' holds text .* but it held dates"),
        ({"day": 1700000000}, "'day' holds numbers .* but it held dates"),
    ],
)
def test_a_wrong_cell_is_named(shops, rows, change, message):
    model, X = shops
    records = as_json(X[:rows])
    records[-1] |= change
    with pytest.raises((TypeError, ValueError), match=message):
        runtime.load(saved_bytes(model)).predict(records)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ([{"price": 1.0}, None], "row 1 is None"),
        ([{"price": 1.0}, {"features": {"price": 1.0}}], "Row 1 has none of the model's columns"),
        ([{"price": 1.0, "Shop ": 3}], "key 'Shop ', but the model spells that column 'shop'"),
        ({"price": 1.0}, "put it in a list"),
    ],
)
def test_rows_of_another_shape_are_refused(shops, X, message):
    with pytest.raises((TypeError, ValueError), match=message):
        runtime.load(saved_bytes(shops[0])).predict(X)


def test_dicts_need_a_model_with_names():
    model, X, y = problem("binary")
    with pytest.raises(ValueError, match="no names"):
        runtime.load(saved_bytes(model.fit(X, y))).predict([dict(enumerate(X[0]))])


def test_times_of_day_and_time_zones_as_text():
    hours = np.arange(96) % 24
    X = {
        "opens": [dt.time(hour) for hour in hours.tolist()],
        "at": np.datetime64("2024-01-01T00") + hours[::-1],
    }
    model = GBDTRegressor(n_estimators=9, max_features=1, min_samples_leaf=1).fit(X, hours)
    record = {"opens": "05:00:00", "at": "2024-01-01T20:00:00+02:00"}
    assert_same(model, [record], same_as={name: own[5:6] for name, own in X.items()})


def test_a_list_of_dicts_also_trains():
    X, y = mixed()
    from_records = GBDTRegressor(n_estimators=3).fit(X.to_dict("records"), y)
    assert saved_bytes(from_records) == saved_bytes(GBDTRegressor(n_estimators=3).fit(X, y))


@pytest.mark.parametrize("path", RELEASED, ids=lambda path: path.stem)
def test_files_of_an_earlier_release(path):
    with np.load(path.with_name("rows.npz")) as rows, np.load(path.with_name("others.npz")) as more:
        X = csr_array(more["sparse"]) if path.stem == "sparse" else dict(rows)
        offset = more["offset"] if path.stem == "offset" else None
    assert_array_equal(
        runtime.load(path).predict(X, offset), gbdt_gpu.load(path).predict(X, offset)
    )


def test_a_damaged_file_is_refused(shops):
    with pytest.raises(ValueError, match="damaged, or is not a gbdt_gpu model"):
        runtime.load(saved_bytes(shops[0])[:-40])


def test_it_pickles_and_threads_may_share_it(shops):
    model, X = shops
    served = pickle.loads(pickle.dumps(runtime.load(saved_bytes(model))))
    assert_array_equal(served.classes_, model.classes_)
    with ThreadPoolExecutor(4) as pool:
        each = list(pool.map(lambda row: served.predict_proba([row])[0], as_json(X)))
    assert_array_equal(each, model.predict_proba(X))


def test_it_needs_numpy_alone(shops, tmp_path):
    model, X = shops
    model.save(tmp_path / "model.gbdt")
    script = f"""
import sys
before = set(sys.modules)
import gbdt_gpu
assert "numpy" not in sys.modules
from gbdt_gpu.runtime import load
print(load(sys.argv[1]).predict_proba({as_json(X[:1])!r}).tolist())
added = {{name.partition(".")[0] for name in set(sys.modules) - before}} - sys.stdlib_module_names
assert added == {{"gbdt_gpu", "gbdt_kernels", "numpy"}}, added
"""
    command = [sys.executable, "-c", script, tmp_path / "model.gbdt"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == model.predict_proba(X[:1]).tolist()
