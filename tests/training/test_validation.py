"""Validation is never dropped, and judges what the user meant."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.metrics import r2_score

from gbdt_gpu import Dataset, GBDTClassifier, GBDTRegressor, from_lightgbm_params
from support import problem, saved_bytes, table, weights_for

STOPS = {"n_estimators": 300, "learning_rate": 0.3, "n_iter_no_change": 5}


def test_an_error_in_the_users_loss_or_metric_reaches_the_user():
    X, y = table(200)

    def fail(*arrays):
        raise ValueError("my own error")

    def of_the_whole_table(target, score):
        return (score - target) * np.ones(200), 1.0

    with pytest.raises(ValueError, match="broadcast"):
        GBDTRegressor(loss=of_the_whole_table).fit(X, y)
    with pytest.raises(ValueError, match="my own error"):
        GBDTRegressor(eval_metric=fail).fit(X, y)
    unstopped = GBDTRegressor(loss=of_the_whole_table, n_estimators=2)
    assert unstopped.fit(X, y, eval_set=[(X[:9], y[:9])]).n_iter_ == 2


def test_the_loss_stops_a_fit_whose_folds_are_too_plain_for_auc():
    X, y = table(200, kind="binary")
    held = np.flatnonzero(y)[:30]
    model = GBDTClassifier(learning_rate=0.3, cv=[(np.delete(np.arange(200), held), held)])
    expected = model.fit(X, y).n_iter_
    assert model.set_params(eval_metric="auc").fit(X, y).n_iter_ == expected < 120


def test_folds_on_which_a_metric_has_no_value_are_left_out():
    X, y = table(300)

    def partial(target, prediction, weight):
        return np.nan if y.max() in target or y.min() in target else abs(target - prediction).mean()

    results = GBDTRegressor(learning_rate=0.3, eval_metric=partial).fit(X, y).search_results_
    assert all(3 < each["best_round"] < 60 and np.isfinite(each["score"]) for each in results)


@pytest.mark.parametrize("has_eval_set", [False, True])
def test_a_metric_that_cannot_judge_is_reported(has_eval_set):
    X, y = table(600)
    rows = {"X": X[:300], "y": y[:300], "eval_set": [(X[300:], y[300:])] * has_eval_set}
    with pytest.raises(ValueError, match="never finite"):
        GBDTRegressor(learning_rate=1, eval_metric=lambda *arrays: np.nan).fit(**rows)
    with pytest.warns(UserWarning, match="greater_is_better"):
        GBDTRegressor(learning_rate=0.2, eval_metric=lambda y, p, w: r2_score(y, p)).fit(**rows)


def lopsided(y, score):
    factor = np.where(score < y, 20.0, 1.0)
    return factor * (score - y), factor


def lopsided_value(y, prediction, weight):
    squares = np.where(prediction < y, 10, 0.5) * (prediction - y) ** 2
    return np.average(squares.reshape(len(y), -1).sum(axis=1), weights=weight)


@pytest.mark.parametrize("kind", ["real", "reals"])
def test_a_users_loss_is_stopped_by_its_own_value(kind):
    X, y = table(900, kind=kind)
    held = Dataset(X[400:], y[400:], sample_weight=weights_for(X[400:]))
    model = GBDTRegressor(loss=lopsided, eval_metric=["auto", lopsided_value], **STOPS)
    history = model.fit(X[:400], y[:400], eval_set=[held]).history_["validation_0"]
    own, true = (np.array(history[name]) for name in ("own_loss", "lopsided_value"))
    assert_allclose(own - own[0], true - true[0], atol=0.01 * true[0])
    assert model.best_iteration_ == true.argmin() + 1 != np.argmin(history["rmse"]) + 1


def test_a_users_loss_resumes_its_running_value():
    X, y = table(400)
    model = GBDTRegressor(loss=lopsided, **STOPS | {"n_estimators": 6}, warm_start=True)
    expected = saved_bytes(clone(model).fit(X, y))
    model.set_params(n_estimators=3).fit(X, y)
    assert saved_bytes(model.set_params(n_estimators=6).fit(X, y)) == expected


@pytest.mark.parametrize("class_weight", ["balanced", {2: 9, 0: 0.5}])
def test_the_training_rows_class_weights_apply_to_validation(class_weight):
    X, y = table(600, kind="classes")
    factors = (
        300 / 3 / np.bincount(y[:300]) if class_weight == "balanced" else np.array([0.5, 1, 9])
    )
    held = np.flatnonzero(y[300:] != 1) + 300  # it lacks a class, and has weights of its own
    sets = [
        Dataset(X[held], y[held], sample_weight=weights_for(held) * more)
        for more in (1, factors[y[held]])
    ]
    model = GBDTClassifier(n_estimators=3, class_weight=class_weight)
    ours = model.fit(X[:300], y[:300], eval_set=sets[:1]).history_
    model.set_params(class_weight=None).fit(X[:300], y[:300], factors[y[:300]], eval_set=sets[1:])
    assert_allclose(ours["validation_0"]["loss"], model.history_["validation_0"]["loss"])


@pytest.mark.parametrize("asked", [{"early_stopping": True}, {"n_iter_no_change": 100}])
def test_with_early_stopping_an_integer_number_of_rounds_is_only_a_cap(asked):
    X, y = table(600, kind="binary")
    rows = {"X": X[:300], "y": y[:300], "eval_set": [(X[300:], y[300:])]}
    capped = GBDTClassifier(n_estimators=5000, **asked).fit(**rows)
    lower = GBDTClassifier(n_estimators=2000, **asked).fit(**rows)
    assert_array_equal(capped.predict_proba(X), lower.predict_proba(X))
    assert (capped.chosen_params_["learning_rate"], capped.search_results_) == (0.025, [])
    again = GBDTClassifier(**capped.chosen_params_).fit(**rows)
    assert again.history_ == capped.history_
    low = GBDTClassifier(n_estimators=50, **asked).fit(**rows)
    assert (low.chosen_params_["learning_rate"], low.chosen_params_["subsample"]) == (0.1, 0.9)


def test_a_patience_does_not_overrule_early_stopping_false():
    model, X, y = problem("binary", **STOPS | {"n_estimators": 40}, early_stopping=False)
    assert (model.fit(X, y).n_iter_, model.best_iteration_) == (40, None)


def test_lightgbms_parameters_keep_its_settings_with_early_stopping():
    (X, y), given = table(), {"max_depth": 9, "num_iterations": 3}
    plain, stopped = (
        from_lightgbm_params(given | {"early_stopping_round": n}).fit(X, y).chosen_params_
        for n in (0, 5)
    )
    assert stopped == plain | {"early_stopping": True, "n_iter_no_change": 5}


@pytest.mark.parametrize("container", [np.array, csr_array, pd.DataFrame])
@pytest.mark.parametrize(
    "rows",
    [np.arange(400), np.arange(400)[::-1], np.arange(50, 150)],
    ids=["all", "reversed", "some"],
)
def test_training_rows_never_decide(rows, container):
    model, X, y = problem("binary", 800, **STOPS, blend=None)
    X_train, held, seen = (
        container(X[:400]),
        (container(X[400:]), y[400:]),
        (container(X[rows]), y[rows]),
    )
    expected = model.fit(X_train, y[:400], eval_set=[held]).n_iter_
    assert model.fit(X_train, y[:400], eval_set=[held, seen]).n_iter_ == expected < 50
    for rounds in (300, "auto"):
        expected = model.set_params(n_estimators=rounds).fit(X_train, y[:400]).n_iter_
        assert model.fit(X_train, y[:400], eval_set=[seen]).n_iter_ == expected < 50
        assert len(model.history_["validation_0"]["loss"]) >= expected


@pytest.mark.parametrize("shape", [{"columns": 4}, {"columns": 3, "levels": 3}, {"columns": 1}])
def test_new_rows_decide_even_if_their_labels_or_bins_recur(shape):
    X = table(600, max(shape["columns"], 3), levels=shape.get("levels"))[0][:, : shape["columns"]]
    y = np.tile(np.arange(300) % 2, 2) if shape["columns"] == 4 else X[:, 0] > 0
    model = GBDTClassifier(**STOPS).fit(X[:300], y[:300], eval_set=[(X[300:], y[300:])])
    assert list(model.history_) == ["validation_0"]


@pytest.mark.parametrize("rounds", [1, "auto"])
def test_a_depth_alone_gives_full_trees(rounds):
    X = table(4000)[0]
    model = GBDTRegressor(n_estimators=rounds, learning_rate=2.0, max_depth=7, derived_features=[])
    assert model.fit(X, X.sum(axis=1)).apply(X)[:, 0].max() >= 100
    assert model.set_params(max_leaf_nodes=9).fit(X, X.sum(axis=1)).apply(X).max() == 8


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "huber"])
def test_a_large_noisy_target_does_not_stop_a_small_one(loss):
    rng = np.random.default_rng(1)
    X = rng.random((1600, 3))
    Y = np.column_stack([1e5 * rng.normal(size=1600), np.cos(5 * X[:, 1])])
    predictions = GBDTRegressor(loss=loss, learning_rate=0.1).fit(X[:800], Y[:800]).predict(X[800:])
    noisy, small = r2_score(Y[800:], predictions, multioutput="raw_values")
    assert small > 0.98
    assert noisy > -0.25


def mistyped(*wrong):
    """Features, their true target, and a noisy one whose first rows are wrong."""
    rng = np.random.default_rng(5)
    X = rng.normal(size=(2000, 6))
    truth = 200 + 20 * X[:, 0]
    return X, truth, np.concatenate([wrong, (truth + rng.normal(size=2000))[len(wrong) :]])


@pytest.mark.parametrize(
    ("loss", "wrong"),
    [
        ("squared_error", [1e12]),
        ("squared_error", [-9999, 5000, 1e6]),
        ("squared_error", [99_999] * 4),
        ("squared_error", [9999] * 7 + [-9999, 1e9]),
        ("poisson", [99_999]),
        ("normal", [99_999]),
    ],
)
def test_a_mistyped_target_is_clipped(loss, wrong):
    X, truth, y = mistyped(*wrong)
    with pytest.warns(UserWarning, match="far beyond all its other values"):
        model = GBDTRegressor(loss=loss, learning_rate=0.1).fit(X[:1000], y[:1000])
    assert r2_score(truth[1000:], model.predict(X[1000:])) > 0.95
    again = clone(model).set_params(**model.chosen_params_).fit(X[:1000], y[:1000])
    assert_array_equal(again.predict(X), model.predict(X))


@pytest.mark.parametrize("given", [{"n_estimators": 5}, {"clip_outliers": False}])
def test_the_textbook_and_a_user_may_keep_an_outlier(given):
    X, _, y = mistyped(99_999)
    assert GBDTRegressor(**given).fit(X, y).predict(X).mean() == pytest.approx(y.mean(), rel=0.1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("cause", ["flag", "two flags", "corner", "risk"])
def test_rare_large_targets_that_the_columns_explain_are_kept(cause):
    X, _, y = mistyped()
    rows = np.arange(len(y))
    X = np.column_stack([X, rows < 5, (rows >= 5) & (rows < 10), rows < 100])
    corner = np.argsort(np.minimum(X[:, 1], X[:, 2]))[-8:]
    y[
        {"flag": rows[:5], "two flags": rows[:10], "corner": corner, "risk": rows[10:90:5]}[cause]
    ] = 1e5
    model = GBDTRegressor(learning_rate=0.3).fit(X, y)
    assert model.predict(X).mean() == pytest.approx(y.mean(), rel=0.15)


@pytest.mark.parametrize("rare", [2, 3])
def test_a_class_of_very_few_rows_stops_the_search(rare):
    X = np.random.default_rng(0).normal(size=(300, 4))
    model = GBDTClassifier(learning_rate=0.1).fit(X, np.arange(300) < rare)
    assert model.n_iter_ < 30
    assert model.predict_proba(X + 0.5)[:, 1].mean() == pytest.approx(rare / 300, rel=0.6)


@pytest.mark.parametrize("wrong", [[3000] * 6, [900]], ids=["many", "mild"])
def test_outliers_that_are_not_clipped_do_not_end_the_search(wrong):
    X, truth, y = mistyped(*wrong)
    model = GBDTRegressor(learning_rate=0.1, clip_outliers=False).fit(X[:1000], y[:1000])
    assert np.median(abs(model.predict(X[1000:]) - truth[1000:])) < 11  # a constant's is over 14


def test_a_mistyped_target_in_the_eval_set_does_not_end_the_fit():
    X, truth, y = mistyped(1e7)
    X[0, 0] = -2  # so each round moves away from it
    model = GBDTRegressor(learning_rate=0.1).fit(X[500:], y[500:], eval_set=[(X[:500], y[:500])])
    assert r2_score(truth[1:500], model.predict(X[1:500])) > 0.99


def test_outliers_that_a_feature_explains_are_learned_in_full():
    X, _, y = mistyped()
    X[:, 5] = np.arange(2000) < 12
    model = GBDTRegressor(learning_rate=0.1).fit(X, y + 5000 * X[:, 5])
    assert_allclose(model.predict(X[:12]), y[:12] + 5000, rtol=0.02)
