"""Schemas, categories, names and arrays."""

import datetime as dt
import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from gbdt_gpu.tables import Schema, as_source, learn_table, read_table

NAN = np.nan


def dense(table, rows=None):
    rows = slice(0, table.n_rows) if rows is None else rows
    width = len(table.schema.columns)
    result = np.full((len(np.arange(table.n_rows)[rows]), width), -777.0)
    for first, block in table.blocks(rows, slice(0, width)):
        assert type(block) is np.ndarray
        assert block.dtype in (np.float32, np.float64)
        assert block.flags.aligned
        result[:, first : first + block.shape[1]] = block
    return result


def learn(X, *args, **kwargs):
    return learn_table(as_source(X), *args, **kwargs)


def read(X, schema):
    return dense(read_table(as_source(X), schema))


def frames(array):
    """One Arrow column in every container that can hold it."""
    table = pa.table({"x": array})
    padded = pa.concat_tables([table, table.slice(0, 1), table.slice(1)]).slice(len(table))
    yield from (table, padded, table.to_batches()[0], pl.from_arrow(table))
    if array.type != pa.string_view():
        yield table.to_pandas(types_mapper=pd.ArrowDtype)
    yield table.to_pandas(integer_object_nulls=True)
    yield {"x": array.to_pylist()}


def assert_reads_as(X, expected, kind, listed=None):
    """Training, prediction, row subsets and single rows all give the same floats."""
    table = learn(X, listed)
    expected = np.array(expected, float)[:, None]
    assert table.schema.columns[0].kind == kind
    for each in (table, read_table(as_source(X), table.schema)):
        assert_array_equal(dense(each), expected)
        assert_array_equal(dense(each, np.array([0, 2, 3])), expected[[0, 2, 3]])
        assert_array_equal(dense(each, slice(1, 3)), expected[1:3])
    for row in range(3):
        one = {"x": X["x"][row : row + 1]} if isinstance(X, dict) else X[row : row + 1]
        assert_array_equal(read(one, table.schema), expected[row : row + 1])
    return table.schema


DAY = dt.date(2024, 3, 1)
NOON = dt.datetime(2024, 3, 1, 12, 0, 0, 250000)
NOON_SECONDS = 1709294400.25


@pytest.mark.parametrize(
    ("dtype", "values", "expected", "kind"),
    [
        (pa.int8(), [-128, 127], [-128, 127], "number"),
        (pa.uint16(), [0, 65535], [0, 65535], "number"),
        (pa.int32(), [1700000000, 1700000001], [1700000000, 1700000001], "number"),
        (pa.int64(), [2**53, -(2**53)], [2**53, -(2**53)], "number"),
        (pa.float32(), [0.5, np.inf], [0.5, np.inf], "number"),
        (pa.float64(), [0.1, -np.inf], [0.1, -np.inf], "number"),
        (pa.bool_(), [True, False], [1, 0], "number"),
        (pa.decimal128(9, 2), [Decimal("0.07"), Decimal(3)], [0.07, 3], "number"),
        (pa.date32(), [DAY, dt.date(1969, 12, 31)], [1709251200, -86400], "datetime"),
        (pa.date64(), [DAY, DAY], [1709251200] * 2, "datetime"),
        (pa.timestamp("ms"), [NOON, NOON], [NOON_SECONDS] * 2, "datetime"),
        (pa.timestamp("ns"), [NOON, NOON], [NOON_SECONDS] * 2, "datetime"),
        (pa.timestamp("us", "Asia/Tokyo"), [NOON, NOON], [NOON_SECONDS] * 2, "datetime"),
        (pa.duration("ms"), [1500, -1], [1.5, -1 + 0.999], "duration"),
        (pa.time32("s"), [dt.time(0, 1), dt.time(1)], [60, 3600], "time"),
        (pa.time64("us"), [dt.time(0, 0, 1, 500000), dt.time(0)], [1.5, 0], "time"),
        (pa.string(), ["b", ""], [1, 0], "category"),
        (pa.string_view(), ["b", "a"], [1, 0], "category"),
        (pa.binary(), [b"b", b"a"], [1, 0], "category"),
        (pa.dictionary(pa.int8(), pa.string()), ["b", "a"], [1, 0], "category"),
        (pa.null(), [None, None], [NAN, NAN], "empty"),
        (pa.string(), [None, None], [NAN, NAN], "empty"),
        (pa.float64(), [None, None], [NAN, NAN], "empty"),
    ],
    ids=str,
)
@pytest.mark.parametrize("null", [False, True])
def test_every_type_reads_alike_in_every_frame(dtype, values, expected, kind, null):
    array = pa.array([*values, *[None] * null] * 5, dtype)
    schemas = {assert_reads_as(X, [*expected, *[NAN] * null] * 5, kind) for X in frames(array)}
    assert len(schemas) == 1


@pytest.mark.parametrize("dtype", ["Int8", "Int64", "UInt64", "Float32", "Float64", "boolean"])
def test_pandas_nullable_types(dtype):
    X = pd.DataFrame({"x": pd.array([1, None, 0] * 4, dtype=dtype)}, index=range(50, 38, -1))
    assert_reads_as(X, [1, NAN, 0] * 4, "number")


def test_other_pandas_and_polars_types():
    values = [1.5, NAN, 0] * 4
    assert_reads_as(pd.DataFrame({"x": pd.arrays.SparseArray(values)}), values, "number")
    cut = pd.DataFrame({"x": pd.cut(values, [-1, 1, 2])})
    assert_reads_as(cut, [1, NAN, 0] * 4, "category")
    for dtype in (pl.Int128, pl.Float16, pl.Object):
        X = pl.DataFrame(pl.Series("x", [1, None, 0] * 4, dtype))
        assert_reads_as(X, [1, NAN, 0] * 4, "number")


@pytest.mark.parametrize("others", [{}, {"z": [0.5] * 4}])
@pytest.mark.parametrize("levels", [[2**60 + 1, 2**60 + 2], pd.interval_range(0, 2)])
def test_a_null_does_not_change_the_categories_beside_it(levels, others):
    X = pd.DataFrame({"x": pd.Categorical.from_codes([0, -1, 1, 0], levels), **others})
    assert_array_equal(read(X, learn(X).schema)[:, 0], [0, NAN, 1, 0])


def test_categories_ignore_container_level_order_and_unused_levels():
    values = ["q", "p", None, "r", "r"] * 2
    levels = ["unused", "r", "q", "p"]
    containers = [
        pd.DataFrame({"x": pd.Categorical(values, levels)}),
        pd.DataFrame({"x": pd.Series(values, dtype=object)}),
        pd.DataFrame({"x": pd.Series(values, dtype="string[python]")}),
        pl.DataFrame({"x": pl.Series(values, dtype=pl.Enum(levels))}),
        pl.DataFrame({"x": pl.Series(values, dtype=pl.Categorical)}),
        pa.table(
            {"x": pa.chunked_array([pa.array([v], "str").dictionary_encode() for v in values])}
        ),
        {"x": np.ma.array([v or "?" for v in values], mask=[v is None for v in values])},
    ]
    for X in containers:
        schema = assert_reads_as(X, [2, 1, NAN, 0, 0] * 2, "category")
        assert schema.columns[0].categories == ("r", "p", "q")


def test_a_full_enum_keeps_its_last_level_apart_from_null():
    levels = [f"{level:03}" for level in range(255)]
    X = pl.DataFrame({"x": pl.Series([*levels, None], dtype=pl.Enum(levels))})
    assert_reads_as(X, [*range(255), NAN], "category")


def test_numbers_as_categories_match_by_value():
    schema = learn(np.array([[7.0], [-2], [3], [3], [NAN]]), [0]).schema
    assert schema.columns[0].categories == (3, -2, 7)
    assert learn(np.array([[7], [-2], [3], [3]], np.int8), [True]).schema == schema
    probes = [[7], [3.0], [-1], [1e9], [NAN], [3.5]]
    for X in (probes, pd.DataFrame(probes), sparse.csr_array(np.array(probes))):
        assert_array_equal(read(X, schema)[:, 0], [2, 0, NAN, NAN, NAN, NAN])


def test_long_ids_stay_distinct_as_categories():
    ids = [2**62 + 1, None, 2**62] * 4
    for X in [*frames(pa.array(ids)), pd.DataFrame({"x": pd.array(ids, "Int64")})]:
        assert_reads_as(X, [1, NAN, 0] * 4, "category", ["x"])
    X = pd.DataFrame({"x": pd.Categorical(pd.array(ids, "Int64"))})
    assert_reads_as(X, [1, NAN, 0] * 4, "category")


def test_thousands_of_categories_are_all_kept():
    values = [f"id{i:05}" for i in range(5000)]
    assert_reads_as(pl.DataFrame({"x": values[::-1]}), range(4999, -1, -1), "category")


def test_rows_that_do_not_count_leave_no_trace():
    X = {"c": ["z", "z", "z", "b", "a", "b"], "n": ["oops", 1, 1, 2, 3, 4]}
    table = learn(X, rows=np.array([3, 4, 5]))
    assert table.schema == learn({name: values[3:] for name, values in X.items()}).schema
    assert table.n_rows == 6
    assert_array_equal(dense(table, np.array([3, 4])), [[0, 2], [1, 3]])


@pytest.mark.parametrize("base", [1_700_000_000 * 10**9, -(2**63), 2**64 - 9])
def test_long_integers_keep_their_splits(base):
    values = [base, base + 1, base + 2] * 4
    array = np.array(values)[:, None]
    schema = learn(array).schema
    expected = dense(learn(array))
    assert_array_equal(np.diff(expected[:3, 0]), [1, 1])
    for X in (array.tolist(), pl.DataFrame(array), sparse.csr_array(array), array.astype(object)):
        assert_array_equal(dense(learn(X)), expected)
        assert_array_equal(read(X, schema), expected)
    assert read([[0]], schema) == read([[0.0]], schema) == -schema.columns[0].origin


def test_nanoseconds_keep_their_splits():
    stamps = pa.array([1_700_000_000 * 10**9 + n for n in (0, 1, 2)] * 4, pa.timestamp("ns"))
    for X in frames(stamps):
        assert_reads_as(X, [0, 1e-9, 2e-9] * 4, "datetime")


def test_integers_that_must_merge_give_a_warning():
    with pytest.warns(UserWarning, match="'id'.*categorical_features"):
        learn({"id": np.array([0, 1, 2**62, 2**62 + 1])})


def test_columns_match_by_name():
    schema = learn(pd.DataFrame({"a": [1, 2], "b": ["p", "q"]})).schema
    assert_array_equal(read({"extra": [0], "b": ["q"], "a": [5]}, schema), [[5, 1]])
    with pytest.warns(UserWarning, match="no column names"):
        assert_array_equal(read([[5, "unseen"]], schema), [[5, NAN]])
    with pytest.raises(ValueError, match=r"missing: \['a'\]"):
        read({"b": ["q"]}, schema)
    with pytest.raises(ValueError, match=r"X has 1 features, but \w+ is expecting 2 features"):
        read([[1]], schema)
    with pytest.raises(ValueError, match=r"more than one column.*\['a'\]"):
        read(pd.DataFrame([[1, 2, "p"]], columns=["a", "a", "b"]), schema)


def test_pandas_labels_need_not_be_text():
    X = pd.DataFrame([[1, 2, 3]], columns=[0, 1, ("a", 2)])
    assert_array_equal(read(X.iloc[:, ::-1], learn(X).schema), [[1, 2, 3]])


@pytest.mark.parametrize("repeats", [1, 20])
@pytest.mark.parametrize(
    ("trained", "given", "message"),
    [
        (1.5, "1.5", r"text \(such as '1.5'\), but it held numbers"),
        ("7", 7, r"numbers \(such as 7\), but it held text"),
        (DAY, 3.5, r"numbers \(such as 3.5\), but it held dates"),
        (3, DAY, "dates, but it held numbers"),
    ],
)
def test_a_column_of_another_kind_is_refused(trained, given, message, repeats):
    schema = learn(pl.DataFrame({"x": [trained]})).schema
    with pytest.raises(ValueError, match=f"Column 'x' holds {message}"):
        read(pl.DataFrame({"x": [given] * repeats}), schema)
    assert np.isnan(read(pd.DataFrame({"x": [NAN] * repeats}), schema)).all()


def test_a_column_that_was_empty_may_hold_anything():
    schema = learn(pd.DataFrame({"x": [NAN, NAN]})).schema
    assert np.isnan(read({"x": ["text"]}, schema)).all()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("order", "CF")
def test_float_arrays_are_not_copied(dtype, order):
    X = np.ones((20, 6), dtype, order)
    [(first, block)] = learn(X).blocks(slice(2, 9), slice(1, 5))
    assert (first, block.shape) == (1, (7, 4))
    assert np.shares_memory(block, X)
    frame = pd.DataFrame(X, copy=False)
    assert all(np.shares_memory(b, X) for _, b in learn(frame).blocks(slice(2, 9), slice(0, 6)))


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_arrays_of_any_type_and_layout():
    X = np.random.default_rng(0).integers(0, 3, (12, 4))
    unaligned = np.ndarray(X.shape, "f8", bytearray(X.size * 8 + 1), offset=1)
    unaligned[:] = X
    forms = [X.astype(dtype) for dtype in ("u1", "i2", ">i4", "u8", "f2", ">f8", "g", "O")]
    forms += [X.tolist(), np.matrix(X), unaligned, X[::-1].copy()[::-1], np.rec.fromarrays(X.T)]
    forms += [sparse.coo_array(X).asformat(f) for f in ("csr", "csc", "coo", "lil", "dok", "bsr")]
    forms += [sparse.dia_matrix(X)]
    recoded = dense(learn(X, [1]))
    for form in forms:
        assert_array_equal(dense(learn(form)), X)
        assert_array_equal(dense(learn(form, [1]), np.array([1, 5])), recoded[[1, 5]])
    assert_array_equal(dense(learn(np.ma.masked_equal(X, 1))), np.where(X == 1, NAN, X))


def test_sparse_duplicates_are_summed_and_left_in_place():
    indices, starts = np.array([1, 1, 0], np.int64), np.array([0, 2, 3], np.int64)
    X = sparse.csr_array(([1.0, 2.0, 0.0], indices, starts), shape=(2, 2))
    assert_array_equal(dense(learn(X)), [[0, 3], [0, 0]])
    assert X.nnz == 3


def test_threads_share_a_table():
    X = pd.DataFrame({"c": list("abcd") * 500, "n": pd.array([1, None] * 1000, "Int64")})
    table = read_table(as_source(X), learn(X).schema)
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(lambda i: dense(table, slice(i, i + 100)), range(0, 2000, 100)))
    assert_array_equal(np.vstack(parts), dense(learn(X)))


@pytest.mark.parametrize(
    ("X", "error", "message"),
    [
        (np.ones(3), ValueError, "Reshape your data"),
        (pd.Series([1, 2]), ValueError, "Reshape your data"),
        (np.ones((2, 2, 2)), ValueError, r"\(2, 2, 2\)"),
        (np.ones((0, 3)), ValueError, "0 sample"),
        (np.ones((12, 0)), ValueError, r"0 feature\(s\) \(shape=\(12, 0\)\) while a minimum"),
        (np.ones((2, 2), complex), ValueError, "Complex data not supported"),
        (pd.DataFrame({"x": [1j]}), ValueError, "Complex data not supported"),
        ([[1, 2], [3]], ValueError, "same length"),
        ({"a": [1, 2], "b": [1]}, ValueError, "'b' has shape"),
        ([[1.0], ["n/a"]], ValueError, "Column 0 mixes numbers .* and text .*'n/a'"),
        (pd.DataFrame({"x": [{}, 1]}), TypeError, "'x' .* argument must be .* string.* number"),
        (pl.DataFrame({"x": [[1]]}), TypeError, "'x' has the nested type"),
        (pl.LazyFrame({"x": [1]}), TypeError, "collect"),
        ("table.csv", TypeError, "data frame"),
    ],
)
def test_bad_tables_are_refused(X, error, message):
    with pytest.raises(error, match=message):
        learn(X)


@pytest.mark.parametrize("listed", ["a", ["c"], [2], [-1], [True], 0])
def test_bad_categorical_features_are_refused(listed):
    with pytest.raises(ValueError, match="categorical_features"):
        learn({"a": [1], "b": [2]}, listed)


def test_schema_round_trip():
    values = ['é\\"\0\udc80', "1", 1, 2**70, 0.1, np.inf, -np.inf, False, DAY, dt.time(3)]
    X = {'[a, "b"]\\名': values, "": np.arange(10) + 2**62}
    schema = learn(X, [0]).schema
    text = json.dumps(schema.to_json(), allow_nan=False)
    for copy in (Schema.from_json(json.loads(text)), pickle.loads(pickle.dumps(schema))):
        assert copy == schema
        assert copy.names == list(X)
        assert copy.categorical.tolist() == [True, False]
        assert sorted(read(X, copy)[:, 0]) == list(range(10))


@pytest.mark.parametrize(
    "damage",
    [
        {"kind": "colour"},
        {"kind": "number"},
        {"name": 3},
        {"name": "b"},
        {"origin": "0"},
        {"categories": ["p", "p"]},
        {"categories": [None]},
        {"categories": [["datetime", "noon"]]},
    ],
)
def test_a_damaged_schema_is_refused(damage):
    data = learn({"a": ["p", "q"], "b": [1, 2]}).schema.to_json()
    data[0].update(damage)
    with pytest.raises(ValueError, match=r"schema|category"):
        Schema.from_json(data)


def test_no_frame_library_is_needed():
    code = """
import sys
sys.modules.update(dict.fromkeys(["pandas", "polars", "pyarrow", "duckdb", "cupy"]))
from gbdt_gpu.tables import as_source, learn_table
assert learn_table(as_source({"a": ["p", None]})).schema.categorical.all()
"""
    subprocess.run([sys.executable, "-c", code], check=True)
