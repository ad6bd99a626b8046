"""From a user's table to a prediction: neither the container nor the device changes a result."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from gbdt_gpu import GBDTClassifier, GBDTRegressor, load
from support import problem, saved_bytes, trees

EXACT = {"n_estimators": 1, "learning_rate": 1, "min_samples_leaf": 1}


def with_long_indices(X):
    matrix = sparse.csr_array(X)
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return matrix


def with_stored_zeros(X):
    matrix = sparse.csr_array(X + 1)
    matrix.data -= 1
    return matrix


CONTAINERS = {
    "list": np.ndarray.tolist,
    "fortran": np.asfortranarray,
    "strided": lambda X: X.repeat(2, axis=1)[:, ::2],
    **{
        dtype: lambda X, dtype=dtype: X.astype(dtype)
        for dtype in ("f2", "f4", ">f8", "u1", "i8", "O")
    },
    "csr": with_long_indices,
    "csc": sparse.csc_matrix,
    "coo": sparse.coo_array,
    "stored zeros": with_stored_zeros,
    "pandas": pd.DataFrame,
    "nullable": lambda X: pd.DataFrame(X).astype("Int8"),
    "polars": pl.DataFrame,
    "arrow": lambda X: pa.table(list(X.T), names=list("abcd")),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_the_container_never_changes_a_result(container):
    model, X, y = problem("squared_error", levels=12)
    X = (X - 5).clip(0)
    expected, given = model.fit(X, y).predict(X), CONTAINERS[container](X)
    assert_array_equal(model.predict(given), expected)
    assert_array_equal(model.fit(given, y).predict(given), expected)


@pytest.mark.parametrize("library", [lambda frame: frame, pl.from_pandas, pa.table])
@pytest.mark.parametrize("nulls", [False, True])
@pytest.mark.parametrize("kind", ["f4", "f8", "i2", "i4", "i8", "u4", "u8", "?"])
def test_a_frame_of_numbers_loses_no_digit_to_its_other_columns(library, nulls, kind):
    top = {"i2": 2**15, "f4": 2**24, "?": 2}.get(kind, 2**31)
    fine = pd.Series((top - 1 - np.arange(40) % 2).astype(kind))
    if nulls:
        fine = pd.Series(pd.array(fine.to_numpy())).mask(fine.index % 5 == 0)
    frame = pd.DataFrame({"coarse": np.zeros(40, "f4"), "fine": fine})
    y = np.where(fine.isna(), 5.0, np.arange(40) % 2)
    model = GBDTRegressor(**EXACT).fit(frame, y)
    for order in ["coarse", "fine"], ["fine", "coarse"]:
        assert_allclose(model.predict(library(frame[order])), y, atol=1e-6)
        assert_allclose(model.predict(library(frame[order][:6])), y[:6], atol=1e-6)


@pytest.mark.parametrize("library", [lambda frame: frame, pl.from_pandas, pa.table])
def test_dates_among_integers_are_not_taken_for_numbers(library):
    frame = pd.DataFrame({"a": np.arange(40), "b": np.arange(40)})
    model = GBDTRegressor(**EXACT).fit(frame, frame["b"])
    with pytest.raises(ValueError, match="Column 'b'"):
        model.predict(library(frame.astype({"b": "M8[ms]"})))


def mixed_frame(rows):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            'a[0], "b"\\': pd.array(rng.integers(0, 2, rows) + 1_700_000_000, "Int64"),
            "größe 大": pd.array(rng.integers(0, 4, rows) / 3, "Float64"),
            "flag": pd.array(rng.random(rows) < 0.5, "boolean"),
            "town": pd.Categorical(rng.choice(list("pqrstu"), rows)),
            "word": rng.choice(["x", "y"], rows),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 3, rows), "D"),
        }
    )
    y = frame.iloc[:, 0].to_numpy(int) % 2 + 2.0 * frame["town"].isin(["p", "s", "t"]).to_numpy()
    return frame.mask(rng.random(frame.shape) < 0.08), y


def test_frames_of_every_library_give_one_model_on_both_devices(gpu):
    frame, y = mixed_frame(gpu.size(120, 300_000))
    model = GBDTRegressor(**EXACT, max_leaf_nodes=4, device="cpu")
    expected, predictions = saved_bytes(model.fit(frame, y)), model.predict(frame)
    assert {0, 3} <= set(trees(model)[0].splits["feature"])
    others = pl.from_pandas(frame), pa.Table.from_pandas(frame)
    for other in others:
        assert saved_bytes(model.fit(other, y)) == expected
    assert saved_bytes(model.set_params(device="cuda").fit(frame, y)) == expected
    for other in (frame[frame.columns[::-1]], *others):
        assert_array_equal(model.predict(other), predictions)


def test_nulls_give_the_model_that_nan_gives():
    frame, y = mixed_frame(500)
    nullable, model = frame.iloc[:, :3], GBDTRegressor(n_estimators=5)
    floats = nullable.to_numpy(float, na_value=np.nan)
    assert_array_equal(
        model.fit(nullable, y).predict(nullable), model.fit(floats, y).predict(floats)
    )


def test_names_survive_a_file_and_are_matched(tmp_path):
    frame, y = mixed_frame(200)
    GBDTRegressor(n_estimators=2).fit(frame, y).save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert list(model.feature_names_in_) == list(frame)
    assert_array_equal(model.predict(frame.iloc[5:6, ::-1]), model.predict(frame)[5:6])
    with pytest.raises(ValueError, match=r"missing.*town"):
        model.predict(frame.drop(columns="town"))
    with pytest.raises(ValueError, match="town"):
        model.predict(frame[[*frame, "town"]])


def test_categories_are_matched_by_value_and_unseen_ones_go_with_missing(device):
    frame = pd.DataFrame({"c": pd.Categorical(["p", "q", None] * 3)})
    model = GBDTRegressor(**EXACT, device=device).fit(frame, [1, 2, 5] * 3)
    reordered = pd.DataFrame({"c": pd.Categorical(["p", "q", "z", None], ["z", "q", "p"])})
    assert_allclose(model.predict(reordered), [1, 2, 5, 5], atol=1e-6)
    assert_allclose(model.predict(pd.DataFrame({"c": pd.Categorical(["q"])})), [2], atol=1e-6)


def test_codes_out_of_range_take_the_missing_route(device):
    model = GBDTRegressor(**EXACT, categorical_features=[0], device=device)
    model.fit([[0], [0], [0], [1], [1], [2]], [1, 1, 1, 2, 2, 3])
    predicted = model.predict([[0], [1], [2], [np.nan], [-2], [300], [2**40], [0.5]])
    assert_allclose(predicted[:3], [1, 2, 3], atol=1e-6)
    assert_array_equal(predicted[4:], predicted[3])


def test_a_column_of_thousands_of_categories():
    rng = np.random.default_rng(0)
    codes = rng.zipf(1.3, 30_000) % 5000
    y = (rng.random(5000) < 0.5)[codes]
    frame = pl.DataFrame({"id": codes}).cast(pl.String)
    predicted = GBDTClassifier(n_estimators=30, learning_rate=0.5).fit(frame, y).predict(frame)
    common = np.bincount(codes)[codes] >= 30
    assert len(set(codes)) > 2000
    assert_array_equal(predicted[common], y[common])
