"""What the defaults learn from pilot fits: category effects, dominance, and dependent rows."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import TimeSeriesSplit

from gbdt_gpu import Dataset, GBDTClassifier, GBDTRegressor

QUICK = {"learning_rate": 0.2, "validation_fraction": 0.4}


def held_out_error(model, X, y):
    half = len(y) // 2
    return root_mean_squared_error(y[half:], model.fit(X[:half], y[:half]).predict(X[half:]))


def stores(count, rows):
    rng = np.random.default_rng(0)
    store, numbers = rng.integers(0, count, rows), rng.normal(size=(rows, 2))
    X = pd.DataFrame({"a": numbers[:, 0], "b": numbers[:, 1], "store": store.astype(str)})
    return X, rng.normal(size=count)[store], rng.normal(size=rows) / 3


@pytest.mark.parametrize(
    ("count", "signal"),
    [
        (100, lambda X, own: 2 * own * X["a"]),
        (400, lambda X, own: 2 * own * X["a"]),
        (100, lambda X, own: 2 * own * np.cos(2 * X["a"])),
        (100, lambda X, own: own * X["a"] + 6 * X["b"]),
        (400, lambda X, own: 10 * own + X["a"]),
    ],
    ids=["slope", "more stores than bins", "curve", "beside a larger effect", "far above noise"],
)
def test_a_large_column_is_used_however_it_acts(count, signal):
    X, own, noise = stores(count, 14_000)
    model = GBDTRegressor(n_estimators=150, learning_rate=0.2, target_encoding=True)
    assert held_out_error(model, X, signal(X, own).to_numpy() + noise) < 0.6


def test_the_defaults_classify_by_a_slope_for_each_store():
    X, own, noise = stores(100, 8000)
    y = 3 * own * X["a"].to_numpy() + noise > 0
    assert GBDTClassifier(**QUICK).fit(X[:4000], y[:4000]).score(X[4000:], y[4000:]) > 0.85


def test_a_column_that_names_the_groups_gets_no_effect():
    X, own, noise = stores(100, 3000)
    model = GBDTRegressor(n_estimators=1, target_encoding=True)
    assert not model.fit(X, own * X["a"] + noise, groups=X["store"])._fit.model.derived


def test_effects_are_the_same_for_sparse_and_streamed_tables():
    X, own, noise = stores(70, 2000)
    X = np.c_[X.astype(float), np.zeros((2000, 250))]
    y, listed = 3 * own * X[:, 0] + noise, {"categorical_features": [2]}
    model = GBDTRegressor(n_estimators=3, target_encoding=True, **listed)
    expected = model.fit(X, y).predict(X)
    assert model._fit.model.derived
    np.testing.assert_array_equal(model.fit(csr_array(X), y).predict(X), expected)
    batches = Dataset.from_batches([(X[:700], y[:700]), (X[700:], y[700:])], **listed)
    np.testing.assert_array_equal(model.fit(batches).predict(X), expected)


def test_effects_are_the_same_on_both_devices(gpu):
    X, own, noise = stores(70, gpu.size(1500, 100_000))
    y, settings = 3 * own * X["a"] + noise, {"n_estimators": 1, "max_leaf_nodes": 4}
    cpu, cuda = (
        GBDTRegressor(device=device, target_encoding=True, **settings).fit(X, y)
        for device in ("cpu", "cuda")
    )
    assert cpu._fit.model.derived
    np.testing.assert_array_equal(cpu.predict(X), cuda.predict(X))


@pytest.mark.parametrize(
    "dominant",
    [lambda U: U[:, 0] < 0.01, lambda U: U[:, 0] < 0.5, lambda U: (U < 0.2).all(axis=1)],
    ids=["rare", "common", "two flags"],
)
def test_a_dominant_flag_leaves_no_noise_on_other_rows(dominant):
    rng = np.random.default_rng(0)
    numbers, U = rng.normal(size=(4000, 5)), rng.random((4000, 2))
    X = np.c_[numbers, U < 0.01, U < 0.2, U < 0.5]
    y = 3 * numbers[:, 0] + 10_000 * dominant(U) + rng.normal(size=4000)
    assert held_out_error(GBDTRegressor(**QUICK), X, y) < 1.2


def test_columns_are_still_sampled_on_a_noisy_table_or_on_request():
    rng = np.random.default_rng(0)
    X, noise = rng.normal(size=(300, 4)), rng.normal(size=300)
    assert GBDTRegressor(**QUICK).fit(X, X[:, 0] + noise).chosen_params_["max_features"] == 0.5
    model = GBDTRegressor(max_features=0.5, **QUICK).fit(X, 1000 * (X[:, 0] > 0) + noise)
    assert model.chosen_params_["max_features"] == 0.5


def visits(order):
    """Rows of 150 days or patients, each with an effect of its own that no column predicts."""
    rng = np.random.default_rng(0)
    unit = order(rng.integers(0, 150, 3000))
    X = pd.DataFrame({"x": rng.normal(size=3000)})
    return X, X["x"].to_numpy() + rng.normal(size=150)[unit] + rng.normal(size=3000) / 3, unit


def with_dates():
    X, y, day = visits(np.array)
    return X.assign(when=np.datetime64("2024-01-01") + day), y, day


def in_order():
    X, y, day = visits(np.sort)
    return X.assign(number=day), y, day


def with_fixed_traits():
    X, y, patient = visits(np.array)
    height, weight = np.random.default_rng(1).normal(size=(2, 150))[:, patient]
    return X.assign(height=height, weight=weight), y, patient


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (with_dates, "in time by 'when'.*pass cv="),
        (in_order, "Neighbouring rows.*pass groups.*pass cv="),
        (with_fixed_traits, "grouped by 'height' and 'weight'.*pass groups"),
    ],
)
def test_dependent_rows_are_reported_until_the_split_respects_them(table, message):
    X, y, unit = table()
    model = GBDTRegressor(n_estimators=5, early_stopping=True)
    with pytest.warns(UserWarning, match=message):
        model.fit(X, y)
    with warnings.catch_warnings(action="error"):
        model.fit(X, y, groups=unit)
        model.fit(X[:2000], y[:2000], eval_set=[(X[2000:], y[2000:])])
        model.set_params(cv=TimeSeriesSplit(2)).fit(X, y)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("sorted_by", [None, "y", "class", "when"])
def test_independent_rows_are_not_reported(sorted_by):
    X, _, _ = with_dates()
    y = X["x"] + np.random.default_rng(1).normal(size=len(X)) / 3
    keys = X.assign(**{"y": y, "class": y > 0})
    rows = keys.sort_values(sorted_by).index if sorted_by else keys.index
    model, y = (GBDTClassifier, y > 0) if sorted_by == "class" else (GBDTRegressor, y)
    assert model(n_estimators=5, early_stopping=True).fit(X.loc[rows], y[rows]).n_iter_ == 5
