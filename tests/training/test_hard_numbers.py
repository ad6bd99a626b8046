"""Outliers, extreme scales, infinities and thresholds."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss

from gbdt_gpu import GBDTClassifier, GBDTRegressor, load
from gbdt_kernels.rules.fixed_point import sum_bits
from oracle import Oracle
from oracle_losses import LogLoss, Loss
from support import PROBLEMS, outputs, problem, saved_bytes, table, trees, weights_for

EXACT = {"n_estimators": 1, "learning_rate": 1, "min_samples_leaf": 1}


@pytest.mark.parametrize("size", [1e3, 1e6])
def test_outlier_targets_fit_as_in_float64(size):
    """The outliers shift the start of all other rows, whose differences must still be learned."""
    X, y = table(1000, levels=10)
    X[:5, 3], y[:5] = 10, size
    parameters = {"n_estimators": 25, "max_leaf_nodes": 6, "min_samples_leaf": 1}
    ours = GBDTRegressor(**parameters).fit(X, y).predict(X)
    exact = Oracle(**parameters).fit_scores(X, Loss(y))[0]
    assert np.var((ours - y)[5:]) <= 1.03 * np.var((exact - y)[5:])


@pytest.mark.parametrize("weight", [1e6, 1e9])
@pytest.mark.parametrize(("name", "classes"), [("squared_error", 0), ("binary", 2)])
def test_one_huge_weight_fits_as_in_float64(name, classes, weight):
    parameters = {"n_estimators": 10, "max_leaf_nodes": 8, "min_samples_leaf": 5}
    model, X, y = problem(name, 600, levels=10, min_child_weight=0.0, **parameters)
    weights = np.concatenate([[weight], np.ones(len(y) - 1)])
    if classes:  # a second, so that the starting odds are not extreme
        weights[np.flatnonzero(y != y[0])[0]] = weight
    ours = getattr(model.fit(X, y, weights), "decision_function", model.predict)(X)
    exact = Oracle(**parameters).fit_scores(X, (LogLoss if classes else Loss)(y, weights))[0]
    losses = [np.logaddexp(0, s) - y * s if classes else (s - y) ** 2 for s in (ours, exact)]
    assert losses[0].mean() <= 1.02 * losses[1].mean()


def test_one_positive_in_a_thousand_fits_as_in_float64():
    X, signal = table(10_000, 3, levels=8)
    y = signal >= np.sort(signal)[-10]
    parameters = {"n_estimators": 12, "max_leaf_nodes": 5, "l2_regularization": 0.1}
    ours = GBDTClassifier(**parameters, min_child_weight=0.0).fit(X, y).predict_proba(X)
    exact = Oracle(**parameters).fit_scores(X, LogLoss(y))[0]
    assert log_loss(y, ours) == pytest.approx(log_loss(y, 1 / (1 + np.exp(-exact))), rel=0.01)


def test_classes_that_separate_stay_finite_and_right():
    X, _ = table(500, levels=20)
    y = X[:, 0] > 12
    model = GBDTClassifier(n_estimators=300, learning_rate=1, min_child_weight=0).fit(X, y)
    assert_allclose(model.predict_proba(X)[:, 1], y, atol=1e-12)


SCALABLE = ["squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie"]


@pytest.mark.parametrize("name", [*SCALABLE, "normal", "lognormal"])
@pytest.mark.parametrize("scale", [1e-200, 1e-12, 1e15, 1e200])
def test_targets_fit_at_any_scale(name, scale):
    model, X, y = problem(name, max_leaf_nodes=6)
    expected = model.fit(X, y).predict(X)
    importances = model.feature_importances_
    assert_allclose(model.fit(X, y * scale).predict(X) / scale, expected, atol=1e-4)
    assert_allclose(model.feature_importances_, importances, atol=1e-3)


@pytest.mark.parametrize("name", ["squared_error", "absolute_error", "huber", "quantile", "normal"])
def test_targets_fit_at_any_offset(name):
    model, X, y = problem(name, max_leaf_nodes=6)
    expected = model.fit(X, y).predict(X)
    assert_allclose(model.fit(X, y + 1.7e9).predict(X) - 1.7e9, expected, atol=1e-4)


@pytest.mark.parametrize("name", PROBLEMS)
def test_weights_fit_at_any_scale(name):
    model, X, y = problem(name, max_leaf_nodes=6, levels=12, categorical_features=[1])
    weights = weights_for(X)
    expected, unweighted = outputs(model.fit(X, y, weights), X), outputs(model.fit(X, y), X)
    for scale in (1e-200, 1e-7, 1e200):
        assert_allclose(outputs(model.fit(X, y, weights * scale), X), expected, atol=1e-4)
        assert_allclose(outputs(model.fit(X, y, np.full(len(y), scale)), X), unweighted, atol=1e-4)


@pytest.mark.parametrize("name", PROBLEMS)
def test_a_weight_acts_as_repeated_rows(name):
    model, X, y = problem(name, levels=12, max_leaf_nodes=4, min_samples_leaf=1, n_estimators=2)
    repeats = np.random.default_rng(0).integers(1, 4, len(y))
    repeated = outputs(model.fit(X.repeat(repeats, axis=0), y.repeat(repeats, axis=0)), X)
    assert_allclose(outputs(model.fit(X, y, repeats), X), repeated, atol=1e-4)


@pytest.mark.parametrize("name", ["squared_error", "huber", "multiclass"])
def test_rows_of_zero_weight_act_as_if_absent(name):
    model, X, y = problem(name, 1000, subsample=0.7, early_stopping=True, categorical_features=[3])
    X[:, 3] = X[:, 3].round()
    weights = weights_for(X) * (np.arange(len(y)) % 5 > 0)
    kept = weights > 0
    expected = saved_bytes(model.fit(X[kept], y[kept], weights[kept]))
    X[~kept], y[~kept] = 5000, 77
    assert saved_bytes(model.fit(X, y, weights)) == expected


@pytest.mark.parametrize("rows", [1, 2**20 - 1, 2**20, 130_000_000, 2_000_000_000])
def test_sums_of_the_largest_gradients_fit_in_64_bits(rows):
    assert rows << sum_bits(rows) < 2**63
    assert sum_bits(rows) >= 30


@pytest.mark.parametrize("outlier", [1, 1e6, 1e11])
def test_accumulators_at_their_limit_do_not_wrap(outlier):
    """Nearly every row has the largest gradient and hessian of its width, and one bin has them."""
    rows, top = 140_000, np.nextafter(np.float32(2), np.float32(0))
    side = np.arange(rows) % 2

    def extreme(y, score):
        h = np.where(np.arange(rows) < rows // 2, top, top / outlier**2)
        return np.where(side, -h, h), h

    model = GBDTRegressor(**EXACT, loss=extreme).fit(side[:, None], side)
    assert_allclose(trees(model)[0].values, [-1, 1], rtol=1e-6)
    assert_array_equal(trees(model)[0].counts, rows // 2)


def test_infinity_is_an_ordered_value_apart_from_missing(device, tmp_path):
    X = np.array([[-np.inf], [0], [1], [np.inf], [np.nan]])
    y = np.array([3, 0, 0, -2, 9])
    GBDTRegressor(**EXACT, device=device).fit(X, y).save(tmp_path / "model")
    model = load(tmp_path / "model").set_params(device=device)
    for dtype in (np.float32, np.float64):
        assert_allclose(model.predict(X.astype(dtype)), y, atol=1e-6)


def test_a_split_that_sets_missing_apart_sends_infinity_with_the_values():
    model = GBDTRegressor(**EXACT).fit([[0], [1], [np.nan]], [0, 0, 1])
    assert_allclose(model.predict([[np.inf], [-np.inf], [np.nan]]), [0, 0, 1], atol=1e-6)


@pytest.mark.parametrize("base", [1_700_000_000, 2**53 - 1, 1_700_000_000_000_000_000, -(2**63)])
def test_large_integers_keep_their_split(base):
    y = np.arange(40) % 2
    X = (base + y)[:, None]
    assert_array_equal(GBDTClassifier(**EXACT).fit(X, y).predict(X), y)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_neighbouring_floats_are_told_apart(dtype):
    limits = np.finfo(dtype)
    values = np.array([limits.min, -0.1, 0, limits.tiny, 1 / 3, limits.max / 2], dtype)
    X = np.concatenate([values, np.nextafter(values, dtype(np.inf))])[:, None]
    y = np.arange(len(X))
    assert_allclose(GBDTRegressor(**EXACT).fit(X, y).predict(X), y, atol=1e-5)


def test_rows_at_a_threshold_and_a_step_either_side(device, tmp_path):
    x = np.array([-1e30, -0.3, 1e-42, 0.1, 0.7, 1e39, 3e39])
    GBDTRegressor(**EXACT).fit(x[:, None], np.arange(len(x))).save(tmp_path / "model")
    model = load(tmp_path / "model").set_params(device=device)
    thresholds = model._fit.model.bin_mapper.edges_of(0)
    for dtype in (np.float32, np.float64):
        with np.errstate(over="ignore"):
            at = thresholds.astype(dtype)
            probes = np.concatenate([np.nextafter(at, -np.inf), at, np.nextafter(at, np.inf)])
        expected = (probes.astype(np.float64)[:, None] > thresholds).sum(axis=1)
        assert_allclose(model.predict(probes[:, None]), expected, atol=1e-5)
