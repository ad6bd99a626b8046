"""The race of a default fit, and the blend that it may return."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import KFold

from gbdt_gpu import (
    Checkpoint,
    Dataset,
    GBDTClassifier,
    GBDTRanker,
    GBDTRegressor,
    cross_validate,
    load,
    runtime,
)
from gbdt_gpu.training import lockstep
from gbdt_gpu.training.weighing import greedy_weights
from support import outputs, problem, saved_bytes, table

RACE = {"n_estimators": "auto", "learning_rate": 0.3}
MEMBERS = [
    {"weight": 5, "n_estimators": 6, "max_leaf_nodes": 4, "derived_features": ["projections"]},
    {"weight": 2, "n_estimators": 3, "splitter": "random", "multi_strategy": "multi_output_tree"},
    {"n_estimators": 9, "learning_rate": 0.3, "derived_features": ["pairs"]},
]


def squares(y, score):
    return score - y, 1.0


@pytest.mark.parametrize("name", ["binary", "multiclass"])
def test_a_blend_is_the_weighted_mean_of_its_members(name):
    model, X, y = problem(name, n_estimators=18, subsample=0.8, random_state=7)
    expected = 0
    for seed, member in enumerate(MEMBERS, 7):
        own = {key: value for key, value in member.items() if key != "weight"}
        alone = clone(model).set_params(**own, random_state=seed).fit(X, y)
        expected += member.get("weight", 1) / 8 * alone.decision_function(X)
    model.set_params(blend=MEMBERS).fit(X, y, eval_set=[(X[:50], y[:50])])
    assert_allclose(model.decision_function(X), expected, atol=1e-12)
    staged = [log_loss(y[:50], each) for each in model.staged_predict_proba(X[:50])]
    assert_allclose(model.history_["validation_0"]["loss"], staged, rtol=1e-6)
    assert_array_equal(runtime.load(saved_bytes(model)).predict_proba(X), model.predict_proba(X))
    assert_allclose(model.shap_values(X[:3]).sum(axis=1), expected[:3], atol=1e-9)


def test_members_take_turns_and_give_the_rounds():
    members = [{"n_estimators": 4, "max_leaf_nodes": 2}, {"n_estimators": 2, "max_leaf_nodes": 3}]
    X, y = table()
    assert (GBDTRegressor(blend=members).fit(X, y).apply(X).max(axis=0) == [1, 2, 1] * 2).all()
    assert GBDTRegressor(blend=members, n_estimators=9).fit(X, y).n_iter_ == 9


@pytest.mark.parametrize(
    ("blend", "message"),
    [
        ([], "blend must be"),
        ([{"weight": 1}], "n_estimators must be an integer"),
        ([{"n_estimators": 3, "weight": 0}], "weight must be"),
        ([{"n_estimators": 3, "subsample": "auto"}], "subsample must be a share"),
        ([{"n_estimators": 3, "max_bins": 9}], "but not 'max_bins'"),
    ],
)
def test_a_bad_blend_is_refused(blend, message):
    with pytest.raises(ValueError, match=message):
        GBDTRegressor(blend=blend).fit(*table())


@pytest.mark.parametrize("name", ["squared_error", "multiclass", "quantiles", "normal", "targets"])
@pytest.mark.parametrize("has_eval_set", [False, True])
def test_the_chosen_parameters_give_the_same_model(name, has_eval_set):
    model, X, y = problem(name, 400, **RACE)
    model.fit(X[:300], y[:300], eval_set=[(X[300:], y[300:])] * has_eval_set)
    assert sum(each["weight"] for each in model.search_results_) == 1
    again = clone(model).set_params(**model.chosen_params_).fit(X[:300], y[:300])
    assert again.search_results_ == []
    assert_array_equal(outputs(again, X), outputs(model, X))


def test_the_results_show_the_race_and_are_saved(tmp_path):
    model, X, y = problem("binary", **RACE, eval_metric="auc")
    results = model.fit(X, y).search_results_
    assert list(pd.DataFrame(results)["candidate"][:3]) == ["small", "random", "derived"]
    for each in results:
        assert each["metric"] == "auc"
        assert each["score"] == each["curve"][each["best_round"] - 1]
        assert each["score"] == pytest.approx(max(each["curve"]), abs=1e-4)
    model.save(tmp_path / "model")
    for copy in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert (copy.search_results_, copy.chosen_params_) == (results, model.chosen_params_)


def test_given_values_hold_for_every_candidate():
    given = {"max_leaf_nodes": 5, "splitter": "best", "max_features": 1.0}
    model, X, y = problem("squared_error", **RACE, **given)
    for each in model.fit(X, y).search_results_:
        assert each["params"].items() >= (given | {"learning_rate": 0.3}).items()
    assert model.apply(X).max() == 4
    assert len(model.set_params(derived_features=[]).fit(X, y).search_results_) == 1


def test_a_race_takes_large_steps_and_light_members_do_too():
    X, y = table(200)
    model = GBDTRegressor(cv=2).fit(X, y)
    assert {each["params"]["learning_rate"] for each in model.search_results_} == {0.15}
    for member in model.chosen_params_["blend"]:
        rate = member.get("learning_rate", model.chosen_params_["learning_rate"])
        assert rate * member["weight"] ** 0.5 == pytest.approx(0.0375, abs=0.001)
    model.set_params(learning_rate_schedule=[20, 10], effort="fast").fit(X, y)
    raced = model.search_results_[0]["params"]
    assert raced["learning_rate"] == model.chosen_params_["learning_rate"] == 0.025


def test_a_wide_table_gets_no_random_thresholds():
    X, y = table(100, 1001)
    model = GBDTRegressor(learning_rate=1.0, effort="fast", cv=2).fit(X, y)
    assert model.chosen_params_["splitter"] == "best"


def test_without_a_blend_the_best_candidate_wins():
    model, X, y = problem("squared_error", **RACE, blend=None)
    results = model.fit(X, y).search_results_
    assert min(results, key=lambda each: each["score"])["weight"] == 1
    assert model.chosen_params_["blend"] is None


def test_a_hopeless_candidate_is_dropped():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(900, 30))
    y = X.sum(axis=1) + rng.normal(size=900) / 10
    model = GBDTRegressor(learning_rate=0.3, max_leaf_nodes=4, cv=2).fit(X[:600], y[:600])
    with_projections, without, *_ = model.search_results_
    assert (with_projections["dropped"], without["dropped"]) == (False, True)
    assert without["best_round"] == len(without["curve"])  # it was still improving
    assert model.score(X[600:], y[600:]) > 0.95


def test_each_effort_does_better():
    (X, y), (X_test, y_test) = table(300, 6), table(3000, 6, seed=1)
    models = [GBDTRegressor(effort=effort, cv=2).fit(X, y) for effort in ("fast", "auto", "best")]
    assert [len(model.search_results_) for model in models] == [1, 5, 8]
    fast, *others = (root_mean_squared_error(y_test, model.predict(X_test)) for model in models)
    assert max(others) < fast


def test_weights_go_to_errors_that_cancel():
    errors = np.array([[1.0, 0], [-1.1, 0], [0, 9], [1.05, 0]])

    def judge(scores):
        return (scores**2).sum()

    assert greedy_weights(errors, judge, most=3) == {0: 0.5, 1: 0.5}
    assert greedy_weights(errors[[0, 3, 2]] * [1, 99], judge, most=3) == {0: 1.0}


def test_a_users_loss_is_blended_as_the_built_in_one_is():
    X, y = table()
    ours, theirs = (
        GBDTRegressor(**RACE, loss=loss).fit(X, y) for loss in ("squared_error", squares)
    )
    assert theirs.chosen_params_["blend"]
    assert root_mean_squared_error(ours.predict(X), theirs.predict(X)) < 0.1


def test_a_ranker_races():
    X, y = table(600, kind="classes")
    qid = np.arange(600) // 10
    model = GBDTRanker(**RACE).fit(X[:400], y[:400], qid[:400])
    assert {each["metric"] for each in model.search_results_} == {"ndcg@10"}
    assert model.score(X[400:], y[400:], qid[400:]) > 0.93


@pytest.mark.parametrize("has_eval_set", [False, True])
def test_a_blend_resumes_from_a_checkpoint(has_eval_set, tmp_path):
    model, X, y = problem("squared_error", 400, **RACE)
    rows = {"X": X[:300], "y": y[:300], "eval_set": [(X[300:], y[300:])] * has_eval_set}
    whole, seen = clone(model).fit(**rows), []
    assert whole.chosen_params_["blend"]
    stop = [Checkpoint(tmp_path / "model", 7), lambda progress: progress.iteration == 9]
    model.set_params(callbacks=stop).fit(**rows)
    resumed = load(tmp_path / "model")
    resumed.set_params(
        warm_start=True, callbacks=[lambda progress: seen.append(progress.iteration)]
    )
    resumed.fit(**rows).set_params(warm_start=False)
    assert seen[:2] == [8, 9]
    assert saved_bytes(resumed) == saved_bytes(whole)


def test_a_value_set_after_a_blend_applies_to_its_new_trees():
    model, X, y = problem("squared_error", **RACE, warm_start=True)
    before, rounds = model.fit(X, y).predict(X), model.n_iter_
    model.set_params(n_estimators=rounds + 4, max_leaf_nodes=2).fit(X, y)
    assert_array_equal(list(model.staged_predict(X))[rounds - 1], before)
    assert model.apply(X)[:, rounds:].max(axis=0).tolist() == [1] * 4


def test_threads_and_containers_do_not_change_the_race():
    model, X, y = problem("multiclass", **RACE, n_jobs=1)
    X = X * (X > -0.5)
    expected = model.fit(X, y).predict_proba(X)
    assert_array_equal(model.set_params(n_jobs=3).fit(csr_array(X), y).predict_proba(X), expected)


def test_a_large_table_races_in_heats(monkeypatch):
    model, X, y = problem("squared_error", **RACE, cv=2)
    together, sizes = model.fit(X, y).search_results_, []
    monkeypatch.setattr(lockstep, "CELLS_AT_ONCE", 1)
    monkeypatch.setattr(lockstep, "Batch", recording(sizes))
    for alone, own in zip(model.fit(X, y).search_results_, together, strict=True):
        assert alone["curve"][:10] == own["curve"][:10]
    assert sizes[:3] == [2, 2, 2]


def recording(sizes):
    original = lockstep.Batch
    return lambda trainers: sizes.append(len(trainers)) or original(trainers)


@pytest.mark.parametrize(("parameters", "size"), [({"n_estimators": 4}, 3), (RACE | {"cv": 2}, 30)])
def test_cross_validation_grows_its_folds_in_one_batch(parameters, size, monkeypatch):
    (X, y), sizes = table(kind="binary"), []
    data, model = Dataset(X, y), GBDTClassifier(**parameters)
    monkeypatch.setattr(lockstep, "Batch", recording(sizes))
    models = cross_validate(model, data, cv=KFold(3)).models
    assert sizes[0] == size
    assert saved_bytes(models[2]) == saved_bytes(model.fit(data[:200]))


def test_a_race_is_the_same_on_both_devices(gpu):
    X, y = table(gpu.size(80, 20_000), 3)
    small = {"learning_rate": 1.0, "n_iter_no_change": 1, "max_leaf_nodes": 2, "max_bins": 8}
    cpu, cuda = (GBDTRegressor(device=d, cv=2, **small).fit(X, y) for d in ("cpu", "cuda"))
    assert saved_bytes(cpu) == saved_bytes(cuda)
