"""The trees are the oracle's, for every loss, with categories and with constraints."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gbdt_gpu import Dataset, GBDTRanker
from gbdt_gpu.dataset.hashes import tie_keys
from oracle import NEAR_TIE, Oracle
from oracle_losses import LOSSES, RANKING_LOSSES
from support import PROBLEMS, outputs, problem, table, trees, weights_for

NOT_MONOTONE = ("normal", "lognormal", "multiclass")


def picker(*seed):
    rng = np.random.default_rng(seed)
    return lambda *options: options[rng.integers(len(options))]


def drawn_parameters(pick):
    return {
        "n_estimators": pick(2, 3),
        "learning_rate": pick(0.1, 0.6),
        "max_leaf_nodes": pick(3, 7, 16),
        "max_depth": pick(None, None, 2, 4),
        "min_samples_leaf": pick(1, 4, 15),
        "min_child_weight": pick(0.0, 0.0, 2.345),
        "min_split_gain": pick(0.0, 0.0, 0.3),
        "l1_regularization": pick(0.0, 0.0, 0.8),
        "l2_regularization": pick(0.0, 0.3, 10.0),
    }


def assert_is_the_oracles(model, X, loss, parameters, tolerance=1e-5):
    columns = enumerate(model.schema_.columns)
    categories = {index: column.categories for index, column in columns if column.categories}
    oracle = Oracle(**parameters, categories=categories)
    scores = oracle.fit_scores(X, loss, beside=model)
    close = {"atol": tolerance, "rtol": tolerance}
    assert_allclose(outputs(model, X), loss.predict(scores).T.squeeze(), **close)
    if hasattr(model, "decision_function"):
        assert_allclose(model.decision_function(X), scores.T.squeeze(), **close)
    if model.loss == "normal":
        model.set_params(spread_factor=1)
        assert_allclose(model.predict_distribution(X).std(), np.exp(scores[1]), **close)
    assert oracle.near_ties <= 1
    gains = np.concatenate([tree.splits["gain"] for tree in trees(model)])
    assert_allclose(gains, oracle.gains, rtol=NEAR_TIE, atol=1e-4 * max(gains))


def fit_and_compare(name, seed, levels=(2, 6, 14), categorical=None, **fixed):
    pick = picker(list(PROBLEMS).index(name), seed)
    parameters = drawn_parameters(pick) | fixed
    shape = pick(50, 257, 400), pick(3, 5, 9), seed, pick(0, 0.15), pick(*levels)
    model, X, y = problem(name, *shape, categorical_features=categorical, **parameters)
    weights = pick(np.ones(len(X)), weights_for(X, seed), weights_for(X, seed) ** 3)
    assert_is_the_oracles(model.fit(X, y, weights), X, LOSSES[name](y, weights), parameters)
    return np.concatenate([tree.splits for tree in trees(model)])


def test_the_oracle_has_every_loss():
    assert LOSSES.keys() == PROBLEMS.keys()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", PROBLEMS)
def test_every_loss(name, seed):
    fit_and_compare(name, seed)


@pytest.mark.parametrize(("seed", "levels"), [(10, 3), (11, 9), (12, 20)])
@pytest.mark.parametrize("name", PROBLEMS)
def test_categories(name, seed, levels):
    splits = fit_and_compare(name, seed, [levels], [0, 1], min_samples_leaf=4)
    assert splits["categorical"].any()


@pytest.mark.parametrize("seed", [20, 21])
@pytest.mark.parametrize("name", [name for name in PROBLEMS if name not in NOT_MONOTONE])
def test_monotone_constraints(name, seed):
    directions = {0: 1, 1: 1} if seed % 2 else {0: -1, 1: 1}
    fit_and_compare(name, seed, [6, 14], [2] if seed % 2 else None, monotonic_cst=directions)


@pytest.mark.parametrize(("seed", "levels"), [(40, 2), (41, 3), (42, 9), (43, 20), (44, 14)])
@pytest.mark.parametrize("name", ["squared_error", "multiclass", "quantile"])
def test_random_splits(name, seed, levels):
    splits = fit_and_compare(name, seed, [levels], [1], splitter="random", min_samples_leaf=4)
    assert 0 < splits["categorical"].mean() < 1


@pytest.mark.parametrize("groups", [[[0], [1], [2]], [[0, 1], [1, 2]], [[0, 2]]])
@pytest.mark.parametrize("name", ["squared_error", "multiclass", "quantile"])
def test_interaction_constraints(name, groups):
    fit_and_compare(name, 30 + len(groups), [6, 14], interaction_cst=groups, max_leaf_nodes=12)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", RANKING_LOSSES)
def test_ranking_losses(name, seed):
    parameters = drawn_parameters(picker(seed)) | {"min_child_weight": 0.05, "min_split_gain": 0.0}
    X, y = table(200, 4, "classes", seed, missing=0.1, levels=8)
    qid = np.random.default_rng(seed).integers(0, 15, len(X))
    weights = weights_for(X, seed)[qid]
    model = GBDTRanker(loss=name, device="cpu", **parameters).fit(X, y, qid, weights)
    data = Dataset(X, y, sample_weight=weights, max_bins=model.max_bins)
    loss = RANKING_LOSSES[name](y, weights, qid, tie_keys(data, qid))
    assert_is_the_oracles(model, X, loss, parameters, 1e-4)


@pytest.mark.parametrize(
    ("ours", "oracles"),
    [
        ({"max_depth": 3}, {}),
        ({"splitter": "random"}, {}),
        ({}, {"splitter": "random"}),
        ({}, {"monotonic_cst": {0: -1}}),
        ({}, {"interaction_cst": [[0], [1]]}),
        ({"categorical_features": [0]}, {}),
    ],
)
def test_the_oracle_notices_another_tree(ours, oracles):
    model, X, y = problem("squared_error", levels=8, max_leaf_nodes=8, **ours)
    loss = LOSSES["squared_error"](y)
    with pytest.raises(AssertionError, match=r"product|is not"):
        Oracle(n_estimators=5, max_leaf_nodes=8, **oracles).fit_scores(X, loss, model.fit(X, y))
