"""A Dataset from batches or Parquet files gives the model of the whole table."""

import gc
import pickle
import sys
import tempfile
import tracemalloc
from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from gbdt_gpu import Dataset, GBDTClassifier, GBDTRanker, GBDTRegressor, cross_validate
from gbdt_gpu import prediction as prediction_module
from gbdt_gpu.dataset.streams import parquet, spool
from support import saved_bytes, table

CUTS = [0, 0, 1, 40, 40, 333, 900]
QUICK = {"n_estimators": 5, "device": "cpu"}


def frame(rows=900, seed=0):
    rng = np.random.default_rng(seed)
    shop, place = rng.integers(0, 70, rows), np.arange(rows)
    X = pd.DataFrame(
        {
            "size": rng.normal(size=rows),
            "late": np.where(place < 50, np.nan, rng.normal(size=rows)),
            "shop": np.where(place % 31 == 0, None, np.char.add("s", shop.astype(str))),
            "kind": pd.Categorical(rng.integers(0, 4, rows)),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 99, rows), "D"),
            "id": 2**60 + rng.integers(0, 9, rows),
        }
    )
    y = X["size"] + 2 * np.sin(shop) + X["day"].dt.day / 9 + X["id"] % 2 + rng.normal(size=rows)
    return X, y.to_numpy()


def pieces(X, y, cuts=CUTS, **others):
    spans = [slice(*ends) for ends in pairwise(cuts)]
    return [(X[s], y[s], {name: values[s] for name, values in others.items()}) for s in spans]


def assert_same_model(make, streamed, X, y, **others):
    model = make().fit(streamed)
    assert saved_bytes(model) == saved_bytes(make().fit(X, y, **others))
    return model


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    """So that small tables are sampled, spooled to disk and read in several batches."""
    monkeypatch.setattr("gbdt_gpu.binning.fitting.SAMPLE_ROWS", 500)
    monkeypatch.setattr(spool, "BYTES_IN_MEMORY", 1000)
    monkeypatch.setattr(parquet, "CELLS_PER_BATCH", 1000)


@pytest.mark.parametrize("wrap", [list, iter, lambda batches: lambda: iter(batches)])
def test_the_default_model_is_that_of_the_whole_table(wrap):
    X, y = frame()
    weights = np.random.default_rng(1).integers(0, 4, 900) * (np.arange(900) >= 40)
    others = {"sample_weight": weights, "groups": np.arange(900) // 7, "offset": y / 9}
    data = Dataset.from_batches(wrap(pieces(X, y, **others)))
    model = assert_same_model(GBDTRegressor, data, X, y, **others)
    assert model._fit.model.derived
    assert {codes.itemsize for codes in data.bins.codes.values()} == {1}
    assert_array_equal(model.predict(data), model.predict(X, offset=y / 9))


def test_vector_leaves_are_those_of_the_whole_table():
    X, y = frame()
    y, vector = np.digitize(y, [0, 2, 4]), QUICK | {"multi_strategy": "multi_output_tree"}
    assert_same_model(lambda: GBDTClassifier(**vector), Dataset.from_batches(pieces(X, y)), X, y)


CONTAINERS = {
    "array": np.asarray,
    "float32": np.float32,
    "masked": np.ma.masked_invalid,
    "rows": np.ndarray.tolist,
    "sparse": sparse.csr_array,
    "mapping": lambda X: {f"c{index}": column for index, column in enumerate(X.T)},
    "polars": lambda X: pl.DataFrame(X, orient="row"),
    "arrow": lambda X: pa.table({f"c{index}": column for index, column in enumerate(X.T)}),
}


@pytest.mark.parametrize("name", CONTAINERS)
@pytest.mark.parametrize("wrap", [list, iter])
def test_any_container_is_a_batch(name, wrap):
    X, y = table(900, 20, "classes", missing=0.1)
    X[:, 1], y, convert = X[:, 1].round(), np.array(["a", "bb", "ccc"])[y], CONTAINERS[name]
    batches = [(convert(part), labels) for part, labels, _ in pieces(X, y)]
    data = Dataset.from_batches(wrap(batches), categorical_features=[1], max_bins=50)
    settings = {"categorical_features": [1], "max_bins": 50, **QUICK}
    assert_same_model(lambda: GBDTClassifier(**settings), data, convert(X), y)


def test_a_generator_may_reuse_its_buffers_and_queries_may_span_batches():
    X, y = table(900, kind="classes")
    qid, buffers = np.arange(900) // 7, (np.empty((100, 4)), np.empty(100, int), np.empty(100, int))

    def batches():
        for start in range(0, 900, 100):
            for buffer, values in zip(buffers, (X, y, qid), strict=True):
                buffer[:] = values[start : start + 100]
            yield [*buffers[:2], {"qid": buffers[2]}]

    for given in (batches, batches()):
        assert_same_model(lambda: GBDTRanker(**QUICK), Dataset.from_batches(given), X, y, qid=qid)


def test_named_columns_of_a_csv_read_in_chunks(tmp_path):
    X, y = frame()
    whole = X.assign(y=np.where(y > 2, "high", "low"), w=np.arange(900) % 3)
    whole.to_csv(tmp_path / "rows.csv", index=False)
    whole = pd.read_csv(tmp_path / "rows.csv")
    with pd.read_csv(tmp_path / "rows.csv", chunksize=45) as chunks:
        data = Dataset.from_batches(chunks, target="y", sample_weight="w", drop=["day"])
    X, y, weights = whole.drop(columns=["y", "w", "day"]), whole["y"].to_numpy(), whole["w"]
    assert_same_model(lambda: GBDTClassifier(**QUICK), data, X, y, sample_weight=weights)


@pytest.mark.parametrize("wrap", [list, iter])
def test_it_serves_wherever_a_dataset_does(wrap, monkeypatch):
    (X, y), (X_other, y_other) = frame(), frame(seed=1)
    settings = {"target_encoding": True, **QUICK}
    data, whole = Dataset.from_batches(wrap(pieces(X, y))), Dataset(X, y)
    other = pickle.loads(pickle.dumps(Dataset.from_batches(wrap(pieces(X_other, y_other)))))

    model = GBDTRegressor(warm_start=True, **settings).fit(data[::2], eval_set=[other[100:]])
    expected = GBDTRegressor(warm_start=True, **settings)
    expected.fit(whole[::2], eval_set=[(X_other[100:], y_other[100:])])
    assert saved_bytes(model) == saved_bytes(expected)

    monkeypatch.setattr(prediction_module, "BYTES_PER_CHUNK", 5000)
    assert_array_equal(model.predict(other), model.predict(X_other))
    assert_array_equal(model.shap_values(other[[7, 3]]), model.shap_values(X_other.iloc[[7, 3]]))

    model.set_params(n_estimators=8).fit(other)
    assert saved_bytes(model) == saved_bytes(
        expected.set_params(n_estimators=8).fit(X_other, y_other)
    )
    folds = [cross_validate(GBDTRegressor(**settings), each, cv=2) for each in (data, whole)]
    assert_array_equal(folds[0].predictions, folds[1].predictions)


def test_a_long_prediction_reads_the_batches_once(monkeypatch):
    X, y = table(900)
    readings = []
    data = Dataset.from_batches(lambda: readings.append(1) or pieces(X, y))
    assert len(readings) == 3
    monkeypatch.setattr(prediction_module, "BYTES_PER_CHUNK", 1000)
    GBDTRegressor(**QUICK).fit(X[:99], y[:99]).predict(data)
    assert len(readings) == 4


def test_on_the_gpu(gpu):
    import cupy

    rows = gpu.size(120, 50_000)
    (X, y), (X_other, y_other) = table(rows), table(rows, seed=1)
    cuts, settings = [0, 50, rows], {"n_estimators": 2, "max_leaf_nodes": 3}
    batches = [(cupy.asarray(part), labels) for part, labels, _ in pieces(X, y, cuts)]
    data = Dataset.from_batches(iter(batches), device="cuda")
    other = Dataset.from_batches(pieces(X_other, y_other, cuts), device="cuda")
    model = GBDTRegressor(**settings).fit(data, eval_set=[other])
    expected = GBDTRegressor(device="cpu", **settings).fit(X, y, eval_set=[(X_other, y_other)])
    assert (model.device_, model.history_) == ("cuda:0", expected.history_)
    assert_array_equal(model.predict(other), expected.predict(X_other))


def changed(batches):
    X = batches[-1][0].copy()
    X.iloc[5, 2] = "s999"
    return [*batches[:-1], (X, *batches[-1][1:])]


@pytest.mark.parametrize(
    "change", [changed, lambda b: [], lambda b: b[:-1], lambda b: b[::-1], lambda b: b + b]
)
@pytest.mark.parametrize("good_readings", [1, 2])
def test_batches_that_change_are_refused(change, good_readings):
    batches = pieces(*frame())
    readings = iter([batches] * good_readings + [change(batches)])
    with pytest.raises(ValueError, match="differ from those that were read before"):
        Dataset.from_batches(lambda: next(readings))


ROW, NAMED = np.ones((1, 2)), {"a": [1], "y": [1]}


@pytest.mark.parametrize(
    ("batches", "options", "message"),
    [
        ([], {}, "no rows"),
        ([(ROW[:0], [])], {}, "no rows"),
        (7, {}, "an iterable or a function"),
        ([(ROW, [1], [1])], {}, "Batch 1: A batch must be"),
        ([(ROW, [1]), (ROW, [1, 2])], {}, "Batch 2: X and y have inconsistent"),
        ([(ROW, [1]), ROW], {}, r"Batch 2: Its labels are \[\]"),
        ([(ROW, [1]), (ROW, [[1, 2]])], {}, "y has different shapes"),
        ([(ROW, [1], {"weight": [1]})], {}, "no 'weight'"),
        ([(ROW, [1], {"sample_weight": [0]})], {}, "Every sample weight is zero"),
        ([ROW, sparse.csr_array(ROW)], {}, "every batch must be a sparse"),
        ([ROW, np.ones((1, 3))], {}, "part 2 has 3 columns"),
        ([NAMED], {"target": "z"}, r"no column named \['z'\]"),
        ([NAMED], {"target": "y", "groups": [1]}, "groups must be the name of a column"),
        ([(NAMED, [1])], {"target": "y"}, "comes with y"),
        ([NAMED], {"max_bins": 999}, "max_bins"),
    ],
)
def test_bad_batches_get_their_cause(batches, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Dataset.from_batches(batches, **options)


def test_the_spool_has_no_name_and_is_closed(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    data = Dataset.from_batches(iter(pieces(*frame())))
    file = data.store._parts._spool._file
    assert file._rolled
    assert sys.platform == "win32" or not list(tmp_path.iterdir())
    del data
    gc.collect()
    assert file.closed


def test_parquet_files_folders_and_lists(tmp_path):
    X, y = frame()
    X = X.drop(columns="kind")  # Parquet keeps a categorical type only for text
    whole = X.assign(y=y, who=np.arange(900) // 9, note=[[1]] * 900).set_axis(np.arange(900)[::-1])
    whole.to_parquet(tmp_path / "whole.parquet", index=True)
    (folder := tmp_path / "parts").mkdir()
    paths = [folder / f"part-{number}.parquet" for number in range(13)]
    for number, path in enumerate(paths):  # the last is empty
        whole.iloc[75 * number : 75 * number + 75, :: -1 if number == 3 else 1].to_parquet(path)
    (folder / "_SUCCESS").touch()
    for path in (tmp_path / "whole.parquet", str(folder), paths):
        data = Dataset.from_parquet(path, target="y", groups="who", drop="note")
        settings = {"early_stopping": True, **QUICK}
        assert_same_model(lambda s=settings: GBDTRegressor(**s), data, X, y, groups=whole["who"])

    X.to_parquet(paths[5])
    with pytest.raises(ValueError, match=r"part-5.parquet have different columns.*'who', 'y'"):
        Dataset.from_parquet(folder, target="y", drop=["note"])
    paths[5].write_text("x,y")
    with pytest.raises(ValueError, match=r"Cannot read .*part-5"):
        Dataset.from_parquet(folder, target="y", drop=["note"])
    with pytest.raises(ValueError, match=r"no column named \['notes'\]"):
        Dataset.from_parquet(folder, target="y", drop=["notes"])
    with pytest.raises(FileNotFoundError):
        Dataset.from_parquet(tmp_path / "absent", target="y")


def test_partition_folders_are_columns(tmp_path):
    X, y = table(90)
    whole = pd.DataFrame({"x": X[:, 0], "y": y, "year": np.repeat([9, 10, 11], 30)})
    whole["land"] = np.repeat(["a/b", "c", None], 30)
    whole.to_parquet(tmp_path, partition_cols=["year", "land"])
    data = Dataset.from_parquet(tmp_path, target="y")
    assert_same_model(lambda: GBDTRegressor(**QUICK), data, whole.drop(columns="y"), y)


def test_without_pyarrow_the_error_names_the_extra(tmp_path, monkeypatch):
    (tmp_path / "a.parquet").touch()
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(ImportError, match=r"gbdt-gpu\[parquet\]"):
        Dataset.from_parquet(tmp_path)


@pytest.mark.parametrize("once", [False, True])
def test_only_the_bins_are_held(once, monkeypatch):
    monkeypatch.setattr(
        "gbdt_gpu.binning.fitting.SAMPLE_ROWS", 200_000
    )  # every row is in the sample
    rows, columns, count = 1000, 200, 40

    def batches():
        for seed in range(count):
            X = np.random.default_rng(seed).random((rows, columns))
            yield X, X[:, 0]

    Dataset.from_batches(batches() if once else batches)  # loads the kernels
    tracemalloc.start()
    try:
        data = Dataset.from_batches(batches() if once else batches, n_jobs=1)
        kept, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    cells = len(data) * columns
    assert kept < 1.3 * cells
    assert peak < 2.5 * cells  # the floats take 8
