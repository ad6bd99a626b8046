"""Early stopping, callbacks, warm starts, cross-validation and Datasets."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    TimeSeriesSplit,
    cross_val_predict,
    cross_val_score,
)

from gbdt_gpu import Checkpoint, Dataset, GBDTClassifier, GBDTRegressor, cross_validate, load
from support import PROBLEMS, outputs, problem, saved_bytes, table, trees, weights_for

OVERFITS = {"n_estimators": 300, "learning_rate": 0.4, "min_samples_leaf": 2}
STOPS = {**OVERFITS, "early_stopping": True, "n_iter_no_change": 4}


@pytest.mark.parametrize(
    ("name", "metric", "best"),
    [
        ("squared_error", "mae", np.argmin),
        ("binary", "auc", np.argmax),
        ("multiclass", "loss", np.argmin),
    ],
)
def test_the_last_set_stops_the_fit_and_the_best_round_is_kept(name, metric, best):
    model, X, y = problem(name, 800, **STOPS, eval_metric=metric)
    model.fit(X[:400], y[:400], eval_set=[(X[:400], y[:400]), (X[400:], y[400:])])
    history = model.history_["validation_1"][metric]
    assert model.best_iteration_ == best(history) + 1 == len(history) - 4

    fixed = {"n_estimators": model.best_iteration_, "early_stopping": False}
    plain = clone(model).set_params(**model.chosen_params_ | fixed)
    plain.fit(X[:400], y[:400])  # so the validation rows shaped neither the bins nor the trees
    assert_array_equal(outputs(model, X), outputs(plain, X))
    assert_array_equal(model.apply(X), plain.apply(X))
    assert_array_equal(model.feature_importances_, plain.feature_importances_)
    assert len(list(model.staged_predict(X))) == model.best_iteration_


def test_an_integer_number_of_rounds_does_not_stop():
    model, X, y = problem("squared_error", **{**OVERFITS, "n_estimators": 40})
    model.fit(X, y, eval_set=[(X, -y)])
    assert (model.n_iter_, model.best_iteration_) == (40, None)


def test_an_own_metric_may_be_one_to_maximise():
    def negated(y, prediction, weight):
        return -np.average(np.abs(y - prediction), weights=weight)

    negated.greater_is_better = True
    model, X, y = problem("squared_error", 600, **STOPS, eval_metric="mae")
    expected = model.fit(X, y, weights_for(X)).best_iteration_
    assert model.set_params(eval_metric=negated).fit(X, y, weights_for(X)).n_iter_ == expected


def held_out_targets(model, X, y, **options):
    seen = []

    def spy(y, prediction, weight):
        seen.append(np.array(y))
        return 0

    model.set_params(early_stopping=True, n_estimators=1, eval_metric=spy).fit(X, y, **options)
    assert trees(model)[0].counts.sum() <= len(y) - len(seen[0])
    return seen[0].astype(int)


def test_the_internal_split_is_stratified_for_classes():
    X, y = table(1000)[0], np.repeat([0, 1, 2], [980, 19, 1])
    held = held_out_targets(GBDTClassifier(validation_fraction=0.2), X, y)
    assert np.bincount(held, minlength=3).tolist() == [196, 4, 0]


@pytest.mark.parametrize("cv", [None, 4, GroupKFold(4)])
def test_groups_stay_on_one_side_of_the_internal_split(cv):
    X, rows = table(400)[0], np.arange(400)
    groups = np.array([f"site {row % 20}" for row in rows])
    model = GBDTRegressor(validation_fraction=0.25, cv=cv)
    held = held_out_targets(model, X, rows, groups=groups)
    assert len(held) == 100
    assert len(set(groups[held])) == 5


def test_a_time_series_splitter_holds_out_the_latest_rows():
    held = held_out_targets(GBDTRegressor(cv=TimeSeriesSplit(3)), table(400)[0], np.arange(400))
    assert_array_equal(held, np.arange(300, 400))


def test_callbacks_see_each_round_and_may_stop_the_fit():
    model, X, y = problem("squared_error", n_estimators=50)
    seen = []

    def watch(progress):
        rounds = progress.snapshot().n_iter_, len(progress.history["validation_0"]["rmse"])
        seen.append((progress.iteration, *rounds))

    model.set_params(callbacks=[lambda progress: progress.iteration == 3, watch])
    assert model.fit(X, y, eval_set=[(X, y)]).n_iter_ == 3
    assert seen == [(1, 1, 1), (2, 2, 2), (3, 3, 3)]


def test_verbose_shows_a_bar_and_the_default_is_quiet(capsys):
    model, X, y = problem("squared_error")
    model.fit(X, y)
    assert "Boosting" not in capsys.readouterr().err
    model.set_params(verbose=True).fit(X, y)
    assert "5/5" in capsys.readouterr().err


@pytest.mark.parametrize("name", PROBLEMS)
def test_a_warm_start_from_a_file_gives_the_unbroken_model(name, tmp_path):
    model, X, y = problem(
        name, missing=0.1, subsample=0.7, max_features=0.7, max_features_per_tree=3, warm_start=True
    )
    offset = X[:, : 3 if name == "multiclass" else 1].clip(0, 1) > 0
    data = Dataset(X, y, sample_weight=weights_for(X), offset=offset)
    given = {"sample_weight": data.sample_weight, "offset": offset, "eval_set": [data]}
    expected = saved_bytes(clone(model).fit(X, y, **given))
    model.set_params(n_estimators=2).fit(X, y, **given).save(tmp_path / "model")
    for start in (model, load(tmp_path / "model")):
        assert saved_bytes(start.set_params(n_estimators=5).fit(X, y, **given)) == expected


def test_a_warm_start_keeps_the_seed_that_was_drawn():
    model, X, y = problem("squared_error", 1000, early_stopping=True, random_state=None)
    model.set_params(warm_start=True).fit(X, y)
    seed = model._fit.params.random_state
    unbroken = clone(model).set_params(random_state=seed, n_estimators=9).fit(X, y)
    assert model.set_params(n_estimators=9).fit(X, y).history_ == unbroken.history_


@pytest.mark.parametrize("rounds_before_the_end", [1, 6])
def test_a_killed_fit_resumes_from_its_checkpoint(tmp_path, rounds_before_the_end):
    model, X, y = problem("binary", 600, **STOPS | {"learning_rate": 0.1}, subsample=0.8)
    unbroken = clone(model).set_params(warm_start=True).fit(X, y)
    last = len(unbroken.history_["validation_0"]["loss"]) - rounds_before_the_end

    def die(progress):
        if progress.iteration > last:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        model.set_params(callbacks=[die, Checkpoint(tmp_path / "model", every=last)]).fit(X, y)
    resumed = load(tmp_path / "model").set_params(warm_start=True)
    assert resumed.n_iter_ == last
    assert saved_bytes(resumed.fit(X, y)) == saved_bytes(unbroken)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"n_estimators": 2}, "at least the 5 rounds"),
        ({"loss": "poisson"}, "same kind of loss"),
        ({"categorical_features": [0]}, "categorical_features"),
    ],
)
def test_a_warm_start_refuses_what_it_cannot_honour(change, message):
    model, X, y = problem("squared_error", levels=9, warm_start=True)
    with pytest.raises(ValueError, match=message):
        model.fit(X, abs(y)).set_params(**{"n_estimators": 7, **change}).fit(X, abs(y))


@pytest.mark.parametrize("name", ["squared_error", "quantiles", "multiclass", "multilabel"])
def test_cross_validate_predicts_each_row_from_the_other_folds(name):
    model, X, y = problem(name, levels=8)
    cv = KFold(3, shuffle=True, random_state=0)
    result = cross_validate(model, X, y, cv=cv)
    for fitted, (train, test) in zip(result.models, cv.split(X), strict=True):
        assert_array_equal(outputs(clone(model).fit(X[train], y[train]), X), outputs(fitted, X))
        assert_array_equal(result.predictions[test], outputs(fitted, X[test]))
    assert len(result.scores) == 3


def test_cross_validate_keeps_groups_whole_and_bins_once(monkeypatch):
    groups = np.arange(300) // 10
    y = np.random.default_rng(0).normal(size=30)[groups]
    data = Dataset(np.random.default_rng(1).permutation(30)[groups, None], y)
    monkeypatch.delattr("gbdt_kernels.cpu.binning.bin_values")
    model = GBDTRegressor(n_estimators=30, min_samples_leaf=1)
    assert cross_validate(model, data).scores.mean() > 0.9
    assert cross_validate(model, data, groups=groups).scores.mean() < 0.3


def test_cross_validate_copes_with_a_rare_class_and_rows_never_held_out():
    X, y = table(200, kind="binary")
    labels = np.array(["no", "yes", "odd"])[np.where(np.arange(200) == 120, 2, y)]
    result = cross_validate(GBDTClassifier(n_estimators=2), X, labels, cv=TimeSeriesSplit(3))
    assert np.isnan(result.predictions[:50]).all()
    assert_allclose(result.predictions[50:].sum(axis=1), 1)
    assert not result.predictions[50:150, 1].any()


def test_a_dataset_serves_subsets_and_new_labels_without_binning_again(monkeypatch):
    model, X, y = problem("squared_error", levels=8, missing=0.1)
    weights, mask = weights_for(X), y > -1
    expected = [
        saved_bytes(model.fit(X[rows], sign * y[rows], weights[rows]))
        for rows, sign in [(slice(None), 1), (mask, 1), (mask, -1)]
    ]
    predictions, data = model.predict(X), Dataset(X, y, sample_weight=weights)
    monkeypatch.delattr("gbdt_kernels.cpu.binning.bin_values")
    fits = data, data.subset(mask), data.with_labels(-y).subset(np.flatnonzero(mask))
    assert [saved_bytes(model.fit(each)) for each in fits] == expected
    assert_array_equal(model.predict(data[10:][::3]), predictions[10::3])


def test_a_dataset_is_read_again_for_a_model_with_other_bins():
    model, X, y = problem("squared_error")
    other = Dataset(X[::-1] + 0.1, max_bins=3)
    assert_array_equal(model.fit(X, y).predict(other[5:50]), model.predict(X[::-1][5:50] + 0.1))
    with pytest.raises(ValueError, match="max_bins is 9, but the Dataset was binned with 3"):
        model.set_params(max_bins=9).fit(other, y)


def test_scikit_learn_cross_validates_a_dataset():
    model, X, y = problem("binary", levels=8)
    for function in (cross_val_score, cross_val_predict):
        assert_array_equal(function(model, Dataset(X), y), function(model, X, y))
