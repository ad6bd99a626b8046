"""The trees are those of the textbook, and of other libraries."""

import lightgbm
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from gbdt_gpu import GBDTClassifier, GBDTRegressor
from support import branches, outputs, problem, table, trees, weights_for

AGES = [14, 16, 24, 26]
STUMPS = {"n_estimators": 2, "max_depth": 1, "min_samples_leaf": 1}
ONE_SPLIT = {"n_estimators": 1, "learning_rate": 1, "max_depth": 1, "min_samples_leaf": 1}


def test_ages_from_being_a_student(device):
    student = [[1], [1], [0], [0]]
    model = GBDTRegressor(**STUMPS, learning_rate=0.5, device=device).fit(student, AGES)
    assert model.predict(student).tolist() == [16.25, 16.25, 23.75, 23.75]


def test_ages_from_shopping_and_answering(device):
    X = [[0, 0], [0, 1], [1, 0], [1, 1]]
    model = GBDTRegressor(**STUMPS, learning_rate=1, device=device).fit(X, AGES)
    assert [stage.tolist() for stage in model.staged_predict(X)] == [[15, 15, 25, 25], AGES]


def assert_agree(ours, theirs):
    """One tie that is broken otherwise moves a few rows much, and later trees' leaves a little."""
    assert np.mean(np.abs(ours - theirs) < 1e-3) > 0.98


@pytest.mark.parametrize("name", ["squared_error", "binary", "multiclass"])
@pytest.mark.parametrize(("l1", "l2"), [(0.0, 0.0), (1.5, 4.0)])
def test_agrees_with_lightgbm_on_binned_data(name, l1, l2):
    ours = {"max_leaf_nodes": 12, "l1_regularization": l1, "l2_regularization": l2}
    model, X, y = problem(name, 3000, missing=0.05, levels=30, min_samples_leaf=1, **ours)
    peer = (lightgbm.LGBMRegressor if name == "squared_error" else lightgbm.LGBMClassifier)(
        n_estimators=5, num_leaves=12, reg_alpha=l1, reg_lambda=l2, min_child_samples=1,
        n_jobs=1, verbose=-1,
    )  # fmt: skip
    weights = weights_for(X)
    assert_agree(outputs(model.fit(X, y, weights), X), outputs(peer.fit(X, y, weights), X))


@pytest.mark.parametrize(
    ("name", "peer"),
    [("squared_error", HistGradientBoostingRegressor), ("binary", HistGradientBoostingClassifier)],
)
def test_agrees_with_scikit_learn_on_binned_data(name, peer):
    shared = {"max_leaf_nodes": 12, "max_depth": 5, "min_samples_leaf": 40}
    model, X, y = problem(name, 3000, missing=0.05, levels=30, **shared)
    assert_agree(outputs(model.fit(X, y), X), outputs(peer(max_iter=5, **shared).fit(X, y), X))


@pytest.mark.parametrize("subsample", [1.0, 0.5])
def test_leaves_are_never_empty_and_add_up_to_the_sample(subsample):
    sampling = {"subsample": subsample, "max_features": 0.6, "max_features_per_tree": 0.8}
    model, X, y = problem(
        "binary", 1000, 6, missing=0.1, levels=40, max_leaf_nodes=128, min_samples_leaf=1,
        categorical_features=[1], **sampling,
    )  # fmt: skip
    for tree, leaves in zip(trees(model.fit(X, y)), model.apply(X).T, strict=True):
        assert tree.counts.min() >= 1
        assert (tree.counts <= np.bincount(leaves)).all()
        assert tree.counts.sum() == pytest.approx(1000 * subsample, abs=120 * (1 - subsample))


def test_depth_and_leaf_size_are_exact_whatever_the_weights():
    model, X, y = problem("binary", 2000, max_depth=4, min_samples_leaf=37, n_estimators=20)
    model.fit(X, y, weights_for(X) ** 4)
    assert max(len(path) for tree in trees(model) for path in branches(tree)) == 4
    assert min(np.bincount(leaves).min() for leaves in model.apply(X).T) == 37


def test_a_node_whose_rows_agree_is_not_split():
    X, _ = table(3000)
    model = GBDTRegressor(n_estimators=1).fit(X, np.where(X[:, 0].round() > 0, 0.7, -0.1) * 3.3)
    assert len(trees(model)[0].splits) <= 6  # the step, and the one bin that straddles it
    constant = GBDTRegressor(n_estimators=3).fit(X, np.full(len(X), 0.1))
    assert not constant.feature_importances_.any()
    assert_allclose(constant.predict(X), 0.1)


@pytest.mark.parametrize("like", [0, 1])
def test_the_side_of_missing_values_is_learned(like):
    X = np.array([[0], [0], [0], [1], [1], [np.nan]])
    y = np.array([0, 0, 0, 1, 1, like])
    assert_allclose(GBDTRegressor(**ONE_SPLIT).fit(X, y).predict(X), y, atol=1e-6)


@pytest.mark.parametrize("x", [[0, 0, 0, 1], [0, 1, 1, 1]])
def test_missing_values_that_training_never_saw_follow_the_majority(x):
    model = GBDTRegressor(**ONE_SPLIT).fit(np.array(x)[:, None], x)
    assert model.predict([[np.nan]]) == pytest.approx(np.median(x))


def test_bins_hold_equal_shares_and_a_common_value_has_its_own():
    x = np.concatenate([np.random.default_rng(0).lognormal(size=7000), np.zeros(7000)])
    model = GBDTRegressor(**{**ONE_SPLIT, "max_depth": None}, max_bins=8).fit(x[:, None], x)
    assert sorted(trees(model)[0].counts) == [1000] * 7 + [7000]


def test_categories_are_split_as_sets():
    rng = np.random.default_rng(0)
    codes, high = rng.integers(0, 20, 4000), rng.permutation(20) < 9
    model = GBDTClassifier(**ONE_SPLIT, categorical_features=[0]).fit(codes[:, None], high[codes])
    assert_array_equal(model.predict(np.arange(20)[:, None]), high)


@pytest.mark.parametrize("name", ["binary", "multiclass", "multilabel"])
@pytest.mark.parametrize("method", ["decision_function", "predict_proba"])
def test_each_stage_of_a_classifier_is_a_shorter_model(name, method):
    model, X, y = problem(name, n_estimators=3)
    stages = list(getattr(model.fit(X, y), f"staged_{method}")(X))
    for rounds, stage in zip((1, 2, 3), stages, strict=True):
        shorter = model.set_params(n_estimators=rounds).fit(X, y)
        assert_array_equal(stage, getattr(shorter, method)(X), strict=True)


@pytest.mark.parametrize("name", ["squared_error", "multiclass"])
def test_stages_leaves_and_importances_describe_the_model(name):
    model, X, y = problem(name, 600, 6)
    stages = list(model.fit(X, y).staged_predict(X))
    assert_array_equal(stages[-1], model.predict(X))
    shorter = problem(name, n_estimators=2)[0].fit(X, y)
    assert_array_equal(stages[1], shorter.predict(X))

    leaves = model.apply(X).reshape(len(X), -1).T
    values = np.array([tree.values[own] for tree, own in zip(trees(model), leaves, strict=True)])
    scores = values.reshape(5, -1, len(X)).sum(axis=0).T + model._fit.model.base_scores
    assert_allclose(scores.squeeze(), getattr(model, "decision_function", model.predict)(X))
    assert model.feature_importances_.sum() == pytest.approx(1)
    assert model.feature_importances_[:2].min() > 5 * model.feature_importances_[3:].max()
