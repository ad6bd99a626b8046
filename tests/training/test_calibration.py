"""Quantiles, intervals and totals are right on new rows."""

import io
import json
import pickle
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from gbdt_gpu import Checkpoint, Dataset, GBDTRegressor, load, runtime
from gbdt_gpu.collectives.partition import WholeTable
from gbdt_gpu.training.repeated_rows import ending, repeated_rows
from support import problem, saved_bytes
from workers import dealt, on_rows

QUICK = {"learning_rate": 0.2}
BAND = {"loss": "quantile", "quantile": [0.05, 0.95], **QUICK}
CALIBRATED = ["quantile", "quantiles", "poisson", "gamma", "tweedie", "normal", "lognormal"]


def line(rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.random((rows, 4))
    return X, 10 * X[:, 0] + rng.normal(size=rows)


def claims(rows, seed, loss="gamma"):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 8))
    sizes = np.exp(0.6 * X[:, 0] + 1.2 * rng.normal(size=rows))
    return X, sizes if loss == "gamma" else sizes * rng.poisson(0.15, rows)


def coverage(model, X, y, share=0.9):
    low, high = model.predict_interval(X, share).T
    return np.mean((low <= y) & (y <= high))


def header(model):
    return json.loads(zipfile.ZipFile(io.BytesIO(saved_bytes(model))).read("model.json"))


@pytest.mark.parametrize("way", ["folds", "eval_set", "a cap", "no stopping"])
@pytest.mark.parametrize("loss", [BAND, {"loss": "normal"}], ids=["quantile", "normal"])
def test_an_interval_holds_its_share_of_new_rows(loss, way):
    parameters = {
        "a cap": {"n_estimators": 500, "early_stopping": True, "validation_fraction": 0.5},
        "no stopping": {"early_stopping": False},
    }.get(way, {})
    eval_set = [line(1500, 2)] if way == "eval_set" else None
    model = GBDTRegressor(**loss, **parameters).fit(*line(2000, 1), eval_set=eval_set)
    assert 0.875 < coverage(model, *line(10_000, 3)) < (0.95 if way == "no stopping" else 0.93)


def test_each_of_many_quantiles_has_its_share_below_it():
    levels, (X, y) = [0.02, 0.3, 0.5, 0.9], line(10_000, 3)
    model = GBDTRegressor(**BAND | {"quantile": levels}).fit(*line(2000, 1))
    assert_allclose((y[:, None] < model.predict(X)).mean(axis=0), levels, atol=0.025)
    assert_array_equal(model.predict_interval(X, 0.6), model.predict(X)[:, [1, 3]])
    with pytest.raises(ValueError, match=r"coverage=0.88, or fit with quantile=\[0.05, 0.95\]"):
        model.predict_interval(X)


def test_quantiles_follow_the_weights():
    (X, y), (X_new, y_new) = line(3000, 1), line(5000, 3)
    light = np.arange(3000) % 2 == 0
    model = GBDTRegressor(**BAND).fit(X, y + 50 * light, np.where(light, 1e-4, 1))
    assert 0.87 < coverage(model, X_new, y_new) < 0.93


@pytest.mark.parametrize("loss", [BAND, {"loss": "normal"}], ids=["quantile", "normal"])
def test_intervals_hold_on_tiny_tables(loss):
    models = (GBDTRegressor(**loss).fit(*line(40, seed)) for seed in range(12))
    assert 0.86 < np.mean([coverage(model, *line(1000, 99)) for model in models]) < 0.96


def test_one_wild_target_does_not_widen_every_interval():
    X, y = line(2000, 1)
    y[:5] += 60
    assert coverage(GBDTRegressor(loss="normal").fit(X, y), *line(5000, 3)) < 0.94


@pytest.mark.parametrize(
    ("loss", "as_they_are"),
    [(BAND, {"score_shift": 0}), ({"loss": "normal"}, {"spread_factor": 1})],
)
def test_fixed_rounds_keep_the_textbook_model_and_refuse_an_interval(loss, as_they_are):
    X, y = line(300, 1)
    model = GBDTRegressor(**loss, n_estimators=20).fit(X, y)
    for each in (model, pickle.loads(pickle.dumps(model))):
        with pytest.raises(ValueError, match="not calibrated"):
            each.predict_interval(X)
    plain = clone(model).set_params(**as_they_are).fit(X, y)
    assert_array_equal(plain.predict(X), model.predict(X))
    assert coverage(plain, X, y) > 0.8


def test_too_few_rows_for_an_extreme_interval_are_refused():
    X, y = line(100, 1)
    model = GBDTRegressor(**BAND | {"quantile": [0.001, 0.999]}).fit(X, y)
    with pytest.raises(ValueError, match="takes 999 held-out rows"):
        model.predict_interval(X, 0.998)


@pytest.mark.parametrize("has_eval_set", [False, True])
@pytest.mark.parametrize("loss", ["gamma", "tweedie", "poisson"])
def test_predictions_add_up_to_the_total(loss, has_eval_set):
    (X, y), (X_new, _) = claims(3000, 1, loss), claims(20_000, 3, loss)
    eval_set = [claims(1000, 2, loss)] if has_eval_set else []
    model = GBDTRegressor(loss=loss).fit(X, y, eval_set=eval_set)
    seen = np.concatenate([y, *(y for _, y in eval_set)])
    assert model.predict(X_new).mean() == pytest.approx(seen.mean(), rel=0.07)


def test_an_eval_set_of_shorter_exposures_does_not_inflate_the_total():
    rng = np.random.default_rng(0)
    X, exposure = rng.normal(size=(6000, 3)), np.repeat([1, 0.3], 3000)
    y = rng.poisson(3 * exposure * np.exp(X[:, 0] / 2))
    data = Dataset(X, y, offset=np.log(exposure))
    model = GBDTRegressor(loss="poisson", **QUICK).fit(data[:3000], eval_set=[data[3000:]])
    assert model.predict(X, np.log(exposure)).sum() == pytest.approx(y.sum(), rel=0.04)


def test_one_mistyped_amount_does_not_raise_every_prediction():
    X, y = line(2000, 1)
    wrong = np.where(np.arange(2000) == 7, 1e5, y + 20)
    predictions = GBDTRegressor(loss="gamma", clip_outliers=False).fit(X, wrong).predict(X)
    assert np.median(predictions / (y + 20)) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("name", CALIBRATED)
def test_the_calibration_is_part_of_the_one_model(name, tmp_path):
    model, X, y = problem(name, n_estimators="auto", **QUICK)
    predictions = model.fit(X, y).predict(X)
    raw = clone(model).set_params(n_estimators=1).fit(X, y)._fit.model.base_scores
    assert (model._fit.model.base_scores != raw).any()
    served = runtime.load(saved_bytes(model))
    assert_array_equal(served.predict(X), predictions)
    assert_array_equal(list(model.staged_predict(X))[-1], predictions)
    assert_allclose(model.shap_values(X[:5]).sum(axis=1), served.decision_function(X[:5]))
    again = clone(model).set_params(**model.chosen_params_).fit(X, y)
    assert_array_equal(
        runtime.load(saved_bytes(again)).decision_function(X), served.decision_function(X)
    )
    # Version 0.2 reads the first rightly, and refuses the second, which it would not.
    model.set_params(n_estimators=20, early_stopping=True).fit(X, y)
    again = clone(model).set_params(**model.chosen_params_).fit(X, y)
    assert (header(model)["format"], header(again)["format"]) == (1, 2)
    assert "score_shift" not in header(model)["parameters"]
    assert "spread_factor" not in header(model)["loss_state"]


@pytest.mark.parametrize("has_eval_set", [False, True])
@pytest.mark.parametrize("name", ["quantiles", "gamma", "lognormal"])
def test_a_resumed_fit_has_the_unbroken_fits_calibration(name, has_eval_set, tmp_path):
    model, X, y = problem(name, 600, n_estimators="auto", warm_start=True, **QUICK)
    rows = {"X": X[:400], "y": y[:400], "eval_set": [(X[400:], y[400:])] * has_eval_set}
    expected = saved_bytes(model.fit(**rows))
    assert saved_bytes(model.fit(**rows)) == expected
    stop = [Checkpoint(tmp_path / "model", every=2), lambda progress: progress.iteration == 2]
    clone(model).set_params(callbacks=stop).fit(**rows)
    assert saved_bytes(load(tmp_path / "model").fit(**rows)) == expected


@pytest.mark.parametrize("loss", [BAND, {"loss": "normal"}], ids=["quantile", "normal"])
def test_intervals_hold_through_warm_starts(loss):
    model, new = GBDTRegressor(**loss, warm_start=True).fit(*line(2000, 1)), line(10_000, 3)
    assert 0.875 < coverage(model.fit(*line(100, 4)), *new) < 0.93
    X, y = line(2000, 2)
    assert 0.875 < coverage(model.fit(X, y + 3), new[0], new[1] + 3) < 0.93
    model.set_params(n_estimators=model.n_iter_ + 2).fit(X, y + 3)
    assert 0.87 < coverage(model, new[0], new[1] + 3) < 0.93
    model.set_params(n_estimators=2 * model.n_iter_).fit(X, y + 3)
    # Overfitted spreads get the tenth more.
    assert 0.87 < coverage(model, new[0], new[1] + 3) < 0.96


@pytest.mark.parametrize("start", [0, 500], ids=["growing", "sliding"])
def test_rows_that_the_old_trees_know_do_not_narrow_the_intervals(start):
    X, y = line(2600, 1)
    model = GBDTRegressor(loss="normal", warm_start=True).fit(X[:2000], y[:2000])
    assert 0.875 < coverage(model.fit(X[start:], y[start:]), *line(10_000, 3)) < 0.93


@pytest.mark.parametrize("classes", [2, 10**9])
def test_the_rows_that_a_later_table_repeats(classes):
    y = np.random.default_rng(0).integers(classes, size=(2000, 1))

    def repeated(later, earlier):
        def find(partition, rows):
            return repeated_rows(partition, later[rows], ending(WholeTable(len(earlier)), earlier))

        alone = find(WholeTable(len(later)), slice(None))
        assert on_rows(dealt(len(later), 3, 0), 3, find) == [alone] * 3
        return alone

    assert repeated(y, y[:900]) == 900
    assert repeated(y, y[:1100]) == 1100  # across two workers' stretches
    assert repeated(y[300:], y[:900]) == 600
    assert repeated(y[:200], y[:100]) == 100
    assert repeated(y[900:], y[:900]) == repeated(y, y) == 0
    assert repeated(y[:1], y) == repeated(0 * y, 0 * y[:900]) == 0


@pytest.mark.parametrize("seed", [1, 2], ids=["same rows", "new rows"])
def test_many_more_fixed_rounds_still_predict_the_total(seed):
    model = GBDTRegressor(loss="gamma", warm_start=True, **QUICK).fit(*claims(2000, 1))
    model.set_params(n_estimators=model.n_iter_ + 60).fit(*claims(2000, seed))
    X, y = claims(30_000, 3)
    assert model.predict(X).sum() == pytest.approx(y.sum(), rel=0.1)


@pytest.mark.parametrize(("loss", "value"), [("normal", 1.0), ("lognormal", 3.7)])
def test_a_distribution_of_a_constant(loss, value):
    X = line(100, 1)[0]
    model = GBDTRegressor(loss=loss, learning_rate=0.5).fit(X, np.full(100, value))
    assert_allclose(model.predict_interval(X), value)


def test_a_spread_factor_replaces_the_calibration_also_after_the_fit():
    X, y = line(300, 1)
    model = GBDTRegressor(loss="normal").fit(X, y)
    before = clone(model).set_params(spread_factor=2).fit(X, y).predict_interval(X)
    assert_allclose(model.set_params(spread_factor=2).predict_interval(X), before)


def test_an_older_model_keeps_its_intervals():
    X, y = line(300, 1)
    model = GBDTRegressor(loss="normal", n_estimators=5).fit(X, y)
    spread = clone(model).set_params(spread_factor=1).fit(X, y).predict_distribution(X).std()
    model._fit = replace(model._fit, loss_state={})
    with pytest.warns(UserWarning, match="run narrow"):
        assert_allclose(model.predict_distribution(X).std(), spread)
    model._fit = replace(model._fit, loss_state={"spread_factor": 2.0})
    assert_allclose(model.predict_distribution(X).std(), 2 * spread)
    model.set_params(warm_start=True, n_estimators=6).fit(X, y)
    assert_allclose(model.predict_distribution(X).std(), 2 * spread, rtol=0.2)


def test_a_score_shift_must_suit_the_loss():
    X, y = line(100, 1)
    with pytest.raises(ValueError, match="3 values, but the model has 2 scores"):
        GBDTRegressor(**BAND, n_estimators=1, score_shift=[1, 2, 3]).fit(X, y)
    with pytest.raises(ValueError, match="does not apply to 'squared_error'"):
        GBDTRegressor(score_shift=np.ones(2)).fit(X, y)


@pytest.mark.parametrize("name", ["gamma", "normal", "targets"])
def test_both_devices_calibrate_and_stop_alike(gpu, name):
    small = {"n_estimators": 2, "max_leaf_nodes": 3, "max_bins": 8, "early_stopping": True}
    model, X, y = problem(name, gpu.size(100, 100_000), **small, clip_outliers=False)
    y[3] *= 1000
    cpu = saved_bytes(model.fit(X, y, eval_set=[(X, y)]))
    assert saved_bytes(model.set_params(device="cuda").fit(X, y, eval_set=[(X, y)])) == cpu
