"""Warm starts on new rows."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.metrics import root_mean_squared_error

from gbdt_gpu import Checkpoint, Dataset, GBDTClassifier, GBDTRanker, GBDTRegressor, load, runtime
from support import PROBLEMS, outputs, problem, saved_bytes, table


def week(stores, start, stop, seed=0, rows=1500):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"store": rng.choice(stores, rows), "t": rng.uniform(start, stop, rows)})
    effect = X.store.map({"a": 0, "b": 10, "new": 100})
    return X, effect + 50 * (X.t > 110) + rng.normal(size=rows)


def day(number, rows=1500, shops=400):
    """Some shops open and close each day. Pairs, gaps and a drifting number all matter."""
    rng = np.random.default_rng(number)
    shop, item = rng.integers(shops, size=rows) + shops // 4 * number, rng.integers(20, size=rows)
    X = pd.DataFrame(
        {
            "x": rng.normal(number / 2, size=rows),
            "shop": [f"s{each}" for each in shop],
            "item": [f"i{each}" for each in item],
            "size": rng.choice(["S", "M", f"L{number}"], rows),
        }
    )
    y = np.sin(3 * X.x) + np.sin(shop) + np.sin(7.0 * item * (X["size"] == "S")) * (number + 1)
    return X.mask(rng.random(X.shape) < 0.05), y + rng.normal(0, 0.2, rows)


def scores_after(model, X, rounds):
    return list(model.staged_predict(X))[rounds - 1]


def test_the_defaults_learn_new_categories_and_values_past_the_old_range():
    model = GBDTRegressor(warm_start=True).fit(*week(["a", "b"], 0, 100, rows=4000))
    chosen = model.chosen_params_ | {"n_estimators": None, "blend": None}
    model.fit(*week(["a", "b", "new"], 90, 120))
    got = model.predict(pd.DataFrame({"store": ["new", "a", "a"], "t": [95, 105, 115.0]}))
    np.testing.assert_allclose(got, [100, 0, 50], atol=3)
    assert model.chosen_params_ | {"n_estimators": None} == chosen


@pytest.mark.parametrize("encoding", [False, True])
def test_every_stage_keeps_the_trees_before_it_exact(encoding, tmp_path):
    model = GBDTRegressor(warm_start=True, target_encoding=encoding, learning_rate=0.3)
    probe = pd.concat([day(number)[0][:400] for number in range(6)])
    before = {}
    for number in range(4):
        X, y = day(number)
        model.set_params(n_estimators=25 * (number + 1), min_samples_leaf=2).fit(X, y)
        assert model.score(X, y) > 0.8
        before[model.n_iter_] = model.predict(probe)
    model.save(tmp_path / "model")
    for each in (model, load(tmp_path / "model")):
        for rounds, expected in before.items():
            np.testing.assert_array_equal(scores_after(each, probe, rounds), expected)
    np.testing.assert_array_equal(runtime.load(tmp_path / "model").predict(probe), before[100])
    shap = model.shap_values(probe[::20])
    assert shap.shape[1] == 5
    np.testing.assert_allclose(shap.sum(axis=1), before[100][::20], atol=1e-9)


def test_the_history_of_a_stage_scores_the_whole_model():
    model = GBDTRegressor(n_estimators=5, warm_start=True).fit(*day(0))
    seen, (X, y) = [], day(1, 500)
    model.set_params(n_estimators=8, eval_metric="rmse", callbacks=[seen.append])
    history = model.fit(*day(1), eval_set=[(X, y)]).history_["validation_0"]["rmse"]
    assert [progress.iteration for progress in seen] == [6, 7, 8]
    assert np.isnan(history[:5]).all()
    assert history[7] == pytest.approx(root_mean_squared_error(y, model.predict(X)))


@pytest.mark.parametrize("name", PROBLEMS)
def test_every_loss_goes_on_from_the_old_scores(name):
    model, X, y = problem(name, 900, missing=0.05, warm_start=True)
    offset = np.random.default_rng(0).normal(0, 0.1, (900, 3 if name == "multiclass" else 1))
    model.fit(X[:300], y[:300], offset=offset[:300])
    valid = Dataset(X[600:], y[600:], offset=offset[600:])
    model.set_params(n_estimators=15).fit(
        X[300:600], y[300:600], offset=offset[300:600], eval_set=[valid]
    )
    (losses,) = model.history_["validation_0"].values()
    assert losses[-1] < losses[5]
    assert np.isfinite(outputs(model, X, offset=offset)).all()


def test_a_ranker_learns_from_new_queries():
    X, y = table(600, kind="classes")
    qid = np.arange(600) // 10
    model = GBDTRanker(n_estimators=3, warm_start=True).fit(X[:300], 2 - y[:300], qid=qid[:300])
    model.set_params(n_estimators=40).fit(X[300:], y[300:], qid=qid[300:])
    assert np.corrcoef(model.predict(X), y)[0, 1] > 0.6


@pytest.mark.parametrize("rounds", ["auto", 40])
def test_a_later_stage_resumes_from_its_checkpoint(rounds, tmp_path):
    first = GBDTRegressor(n_estimators=10, learning_rate=0.3, target_encoding=True, subsample=0.8)
    first.fit(*day(0)).set_params(n_estimators=rounds, warm_start=True)
    unbroken, path = copy.copy(first).fit(*day(1)), tmp_path / "model"

    def stop(progress):
        return progress.iteration == 13

    first.set_params(callbacks=[Checkpoint(path, every=13), stop]).fit(*day(1))
    assert unbroken.n_iter_ > load(path).n_iter_ == 13
    assert saved_bytes(load(path).fit(*day(1))) == saved_bytes(unbroken)
    assert saved_bytes(copy.copy(unbroken).fit(*day(1))) == saved_bytes(unbroken)


def test_a_saved_model_with_encodings_resumes_to_the_unbroken_one():
    model = GBDTRegressor(n_estimators=3, target_encoding=True, warm_start=True)
    unbroken = clone(model).set_params(n_estimators=9).fit(*day(0))
    resumed = pickle.loads(pickle.dumps(model.fit(*day(0)))).set_params(n_estimators=9)
    assert saved_bytes(resumed.fit(*day(0))) == saved_bytes(unbroken)


@pytest.mark.parametrize("change", ["labels", "features", "weights"])
def test_rows_with_the_same_bins_are_not_taken_for_the_same_rows(change):
    X = np.tile([[0.0], [1.0]], (100, 1))
    y, weights = X[:, 0] + np.tile([0, 0, 1, 1], 50), None
    model = GBDTRegressor(warm_start=True, learning_rate=0.3).fit(X, y)
    if change == "weights":
        weights = np.tile([1, 1, 99, 99], 50)
    X, y = 1 - X if change == "features" else X, y[::-1] if change == "labels" else y
    expected = np.average(y[X[:, 0] == 0], weights=None if weights is None else weights[::2])
    assert model.fit(X, y, weights).predict([[0]])[0] == pytest.approx(expected, abs=0.1)


def test_every_container_gives_the_same_model():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1200, 40)) * (rng.random((1200, 40)) < 0.04)
    X[600:] *= 3
    y = X[:, :10].sum(axis=1)
    first = GBDTRegressor(n_estimators=3, min_samples_leaf=2, warm_start=True).fit(X[:600], y[:600])
    first.set_params(n_estimators=6)
    X, y = X[600:], y[600:]
    stream = Dataset.from_batches([(X[:250], y[:250]), (X[250:], y[250:])])
    tables = X, sp.csr_array(X), Dataset(X), stream
    assert len({saved_bytes(copy.copy(first).fit(each, y)) for each in tables}) == 1


def test_columns_are_matched_by_name_and_keep_their_kind():
    X, y = day(0)
    X["item"] = X.item.str[1:].astype(float)
    first = GBDTRegressor(n_estimators=3, categorical_features=[2], warm_start=True)
    first.fit(X[:700], y[:700]).set_params(n_estimators=6, categorical_features=None)
    X, y = X[700:], y[700:]
    other = X[X.columns[::-1]].assign(extra=1.0)
    tables = X, other, Dataset(pd.concat([other, other]))[: len(X)], Dataset.from_batches([other])
    assert len({saved_bytes(copy.copy(first).fit(each, y)) for each in tables}) == 1
    with pytest.raises(ValueError, match="'x' is of the kind 'category', but was 'number'"):
        first.fit(X.assign(x="text"), y)


def test_a_column_that_was_empty_is_learned():
    X, y = week(["a", "b"], 0, 100)
    model = GBDTRegressor(n_estimators=3, warm_start=True).fit(X.assign(store=None), y)
    assert model.set_params(n_estimators=50).fit(X, y).score(X, y) > 0.9


def test_a_class_that_a_batch_lacks_is_not_forgotten():
    X = np.random.default_rng(0).random((1500, 2))
    y = np.array(["low", "mid", "top"])[(X[:, 0] * 3).astype(int)]
    model = GBDTClassifier(warm_start=True, learning_rate=0.2).fit(X[:700], y[:700])
    X, y = X[700:], y[700:]
    y[(y == "low") & (X[:, 1] > 0.5)] = "mid"
    for batch in (y != "top", y == "low"):
        model.fit(X[batch], y[batch])
        assert model.classes_.tolist() == ["low", "mid", "top"]
        assert model.score(X, y) > 0.97
    with pytest.raises(ValueError, match="one of the classes"):
        model.fit(X, np.where(y == "top", "new", y))


def test_a_class_that_has_turned_into_another_is_unlearned():
    X = np.random.default_rng(0).random((1000, 2))
    y = (X[:, 0] * 3).astype(int)
    model = GBDTClassifier(n_estimators=10, warm_start=True).fit(X, y)
    assert model.set_params(n_estimators=40).fit(X, y.clip(0, 1)).score(X, y.clip(0, 1)) > 0.99


def test_new_rows_with_no_rounds_left_are_reported():
    model = GBDTRegressor(n_estimators=3, warm_start=True).fit(*day(0))
    with pytest.warns(UserWarning, match="learns nothing"):
        model.fit(*day(1))


def test_the_settings_of_a_tiny_first_batch_do_not_bind():
    model = GBDTRegressor(warm_start=True).fit(*week(["a", "b"], 0, 100, rows=30))
    assert model.fit(*week(["a", "b"], 0, 100)).chosen_params_["max_leaf_nodes"] > 4


def test_many_batches_add_features_only_as_their_splits_need():
    model = GBDTRegressor(warm_start=True)
    for number in range(1, 31):
        model.set_params(n_estimators=3 * number).fit(*table(400, seed=number))
    fitted = model._fit.model
    assert len(fitted.bin_mapper.edges) <= len(fitted.forest.splits)
    assert 0 < len(fitted.derived) <= len(fitted.forest.splits) // 254
    assert model.score(*table(400)) > 0.8


def test_a_stage_is_the_same_on_both_devices(gpu):
    first = GBDTRegressor(n_estimators=2, max_leaf_nodes=4, target_encoding=True, warm_start=True)
    first.fit(*day(0, 300, 20)).set_params(n_estimators=4)
    X, y = day(1, gpu.size(300, 100_000), 20)
    cpu, card = (copy.copy(first).set_params(device=name).fit(X, y) for name in ("cpu", "cuda"))
    assert saved_bytes(cpu) == saved_bytes(card)
    np.testing.assert_array_equal(cpu.predict(X), card.predict(X))
