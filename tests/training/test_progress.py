"""What a fit shows of itself, and what cross-validation reports."""

import logging
import pickle

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics as sk
from sklearn.model_selection import KFold, cross_val_score

from gbdt_gpu import GBDTClassifier, cross_validate
from support import problem, table


def watched(**parameters):
    model, X, y = problem("squared_error", 600, **parameters)
    return model.fit(X[:400], y[:400], eval_set=[(X[400:], y[400:]), (X[:400], y[:400])])


def test_the_bar_shows_the_score_that_decides(capsys):
    model = watched(verbose=True, early_stopping=True)
    last = model.history_["validation_0"]["rmse"][-1]
    assert f"validation_0 rmse={last:.5g}" in capsys.readouterr().err


def test_lines_are_printed_unless_logging_takes_them(capsys, caplog):
    history = watched(verbose=2).history_
    lines = capsys.readouterr().out.splitlines()
    held, own = (history[f"validation_{number}"]["rmse"][3] for number in (0, 1))
    assert lines[1:] == [
        f"Boosting [4]  validation_1 rmse: {own:g}  validation_0 rmse: {held:g}",
        "Fitted 5 rounds on cpu.",
    ]
    with caplog.at_level(logging.INFO, "gbdt_gpu"):
        watched(verbose=2)
        watched(verbose=False)
    assert caplog.messages == [*lines, lines[-1]]
    assert capsys.readouterr() == ("", "")


def test_the_best_score_is_that_of_the_deciding_set():
    model = watched(n_estimators=50, learning_rate=0.6, n_iter_no_change=3, eval_metric="r2")
    assert model.best_score_ == max(model.history_["validation_0"]["r2"])
    assert pickle.loads(pickle.dumps(model)).best_score_ == model.best_score_
    assert watched().best_score_ is None


def test_a_default_fit_has_a_history_and_a_learning_curve(capsys):
    model = GBDTClassifier(learning_rate=0.4, effort="fast", eval_metric="auc", verbose=2)
    curve = model.fit(*table(kind="binary")).history_["held_out"]["auc"]
    assert model.best_score_ == pytest.approx(max(curve), 1e-3)
    assert capsys.readouterr().out.startswith("Searching [2]  best auc: 0.")
    line, mark = model.plot_learning_curve(ax=Figure().subplots()).lines
    assert_array_equal(line.get_ydata(), curve)
    assert curve[mark.get_xdata()[0] - 1] == model.best_score_


def test_cross_validate_scores_as_asked_and_keeps_its_curves():
    model, X, y = problem("binary", levels=8)
    folds, own = KFold(3), lambda estimator, X, y: estimator.n_iter_
    found = cross_validate(model, X, y, cv=folds, scoring=["roc_auc", sk.f1_score, own])
    expected = cross_val_score(model, X, y, cv=folds, scoring="roc_auc")
    assert_allclose(found.scores, expected)
    assert_allclose(found.metrics["f1_score"], cross_val_score(model, X, y, cv=folds, scoring="f1"))
    assert found.metrics["<lambda>"].tolist() == [5] * 3
    stages = found.models[0].staged_decision_function(X[:100])
    assert_allclose(found.curves["roc_auc"][0], [sk.roc_auc_score(y[:100], s) for s in stages])

    assert_allclose(
        cross_validate(model.set_params(eval_metric="auc"), X, y, cv=folds)[2], expected
    )
    plain = pickle.loads(pickle.dumps(cross_validate(model.set_params(eval_metric="auto"), X, y)))
    assert (list(plain.metrics), plain.curves["loss"].shape) == (["score"], (5, 5))


def test_the_curves_of_a_default_fit_end_at_its_scores():
    model, X, y = problem("poisson", n_estimators="auto", learning_rate=0.5, eval_metric="mae")
    X = np.column_stack([X, np.arange(len(X)) % 40])
    found = cross_validate(model.set_params(categorical_features=[4]), X, y, cv=KFold(2))
    assert found.scores[0] == pytest.approx(abs(found.predictions - y)[:150].mean())
    ends = [found.curves["mae"][fold, own.n_iter_ - 1] for fold, own in enumerate(found.models)]
    assert_allclose(ends, found.scores)


def test_a_fold_that_is_too_plain_for_a_metric_gets_nan():
    model, X, y = problem("binary", eval_metric="auc")
    y[:100] = 0
    with pytest.warns(UserWarning, match="both classes"):
        scores = cross_validate(model, X, y, cv=KFold(3)).scores
    assert np.isnan(scores).tolist() == [True, False, False]
