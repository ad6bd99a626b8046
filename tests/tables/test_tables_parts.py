"""A schema learned from parts is that of the whole table."""

import datetime as dt
import pickle
import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from gbdt_gpu.tables import as_source, learn_table, schema_of, summarize

ROWS = 12_000
STAMP = 1_700_000_000 * 10**9


def joined(parts, listed=None, counted=None):
    counted = counted or [None] * len(parts)
    summaries = [summarize(as_source(p), listed, r) for p, r in zip(parts, counted, strict=True)]
    return schema_of(pickle.loads(pickle.dumps(summaries)))


def whole(X, listed=None, rows=None):
    return learn_table(as_source(X), listed, rows).schema


def varied_table():
    rng = np.random.default_rng(0)
    late = np.arange(ROWS) < ROWS // 2
    return pa.table(
        {
            "float": rng.normal(size=ROWS),
            "late": pa.array(rng.normal(size=ROWS), mask=late),
            "never": pa.array(np.zeros(ROWS), mask=np.ones(ROWS, bool)),
            "text": pa.array(rng.zipf(1.5, ROWS).astype(str), mask=late),
            "listed": rng.integers(0, 40, ROWS),
            "flag": rng.random(ROWS) < 0.5,
            "long": pa.array(STAMP + rng.integers(0, 10**6, ROWS), mask=late),
            "spread": np.where(late, rng.integers(0, 10**4, ROWS), 2**60 + np.arange(ROWS) % 9),
            "sentinel": np.where(late, -1, 2**60 + np.arange(ROWS) % 9),
            "day": pa.array(rng.integers(0, 10**4, ROWS, np.int32), pa.date32()),
            "fine": pa.array(STAMP + rng.integers(0, 10**10, ROWS) // 3, pa.timestamp("ns")),
            "finer": pa.array(STAMP + rng.integers(0, 10**6, ROWS), pa.timestamp("ns")),
            "hour": pa.array(rng.integers(0, 10**9, ROWS), pa.time64("us")),
            "price": [Decimal(int(cents)) / 100 for cents in rng.integers(0, 999, ROWS)],
        }
    )


@pytest.mark.parametrize(
    "convert", [pa.table, pl.from_arrow, lambda t: t.to_pandas(types_mapper=pd.ArrowDtype)]
)
@pytest.mark.parametrize("cuts", [[], [1, 2], [500, 5000, 6000, 11_999]])
def test_any_division_gives_the_schema_of_the_whole(convert, cuts):
    table = varied_table()
    counts = (np.random.default_rng(1).random(ROWS) < 0.8) & (np.arange(ROWS) >= 500)
    spans = [slice(*ends) for ends in zip([0, *cuts], [*cuts, ROWS], strict=True)]
    parts, counted = [convert(table[s]) for s in spans], [np.flatnonzero(counts[s]) for s in spans]
    expected = whole(convert(table), ["listed"], np.flatnonzero(counts))
    assert joined(parts, ["listed"], counted) == expected
    shifted = [column.name for column in expected.columns if column.origin]
    assert {"long", "sentinel", "finer"} <= set(shifted)
    assert "spread" not in shifted


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array, np.ndarray.tolist])
def test_matrices_in_parts(convert):
    X = np.array([[0, 5, 2**60], [0, 5, 2**60 + 1], [1, 7, 2**60 + 2], [2, 7, 2**60 + 2]])
    schema = joined([convert(X[:1]), convert(X[1:])], [1])
    assert schema == whole(convert(X), [1])
    assert schema.columns[2].origin == 2**60


def test_the_warning_about_merged_values_comes_from_parts_too():
    X = np.array([[0], [1], [2**62], [2**62 + 1]])
    with pytest.warns(UserWarning, match="too far apart"):
        assert not joined([X[:2], X[2:]]).columns[0].origin


def test_parts_may_differ_in_type():
    first = {"n": [1, 2], "id": [3, 4], "long": [2**60, 2**60 + 1], "t": [None, None]}
    second = {"n": [0.5, 2], "id": [4.0, 5.5], "long": [0.5, 1.5], "t": ["b", "a"]}
    parts = [pd.DataFrame(first), pd.DataFrame(second)]
    with warnings.catch_warnings(action="ignore"):  # pandas has plans for all-null columns
        together = pd.concat(parts)
    assert joined(parts, ["id"]) == whole(together, ["id"])

    days = [{"d": np.array([1], "M8[D]")}, {"d": np.array([5], "M8[ns]")}]
    assert joined([*days, {"d": [dt.date(9999, 12, 31)]}]).columns[0].kind == "datetime"


def test_parts_may_have_other_categories():
    parts = [pd.DataFrame({"c": pd.Categorical(v, [9, *set(v)])}) for v in ([1, 2], [3, 3, 2])]
    assert joined(parts).columns[0].categories == (2, 3, 1)
    with pytest.raises(ValueError, match="'c' has a categorical type in some parts"):
        joined([*parts, {"c": np.array([1])}])


def test_mixed_parts_get_the_error_of_the_whole():
    cells = [2.5, 1.5, "a", "b", 7]
    with pytest.raises(ValueError, match="mixes") as expected:
        whole({"x": cells})
    with pytest.raises(ValueError, match="mixes") as error:
        joined([{"x": cells[:2]}, {"x": cells[2:4]}, {"x": cells[4:]}])
    assert str(error.value) == str(expected.value)


@pytest.mark.parametrize(
    ("second", "fault"),
    [
        ({"a": [1]}, r"lacks \['b'\]"),
        ({"a": [1], "b": [1], "c": [1]}, r"has \['c'\]"),
        ({"b": [1], "a": [1]}, "has them in another order"),
        ([[1, 2]], "has no names"),
        ([[1, 2, 3]], "has 3 columns, and the first has 2"),
    ],
)
def test_parts_must_have_the_same_columns(second, fault):
    with pytest.raises(ValueError, match=f"part 2 {fault}"):
        joined([{"a": [1], "b": [2]}, second])


def test_a_summary_does_not_grow_with_the_rows():
    count = 200_000
    X = {"f": np.arange(count) / 3, "i": np.arange(count), "d": np.arange(count).astype("M8[s]")}
    assert len(pickle.dumps(summarize(as_source(X)))) < 100_000
