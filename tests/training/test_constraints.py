"""Monotone and interaction constraints hold, whatever they are combined with."""

import numpy as np
import pandas as pd
import pytest

from support import branches, outputs, problem, saved_bytes, trees, weights_for

MONOTONE_LOSSES = [
    "squared_error", "absolute_error", "huber", "quantile", "quantiles", "poisson", "gamma",
    "tweedie", "targets", "binary", "exponential", "multilabel",
]  # fmt: skip


def random_problem(name, seed):
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    model, X, y = problem(
        name, pick(150, 900), 6, seed, missing=pick(0, 0.15), n_estimators=8, random_state=seed,
        learning_rate=pick(0.3, 1.0), max_leaf_nodes=pick(8, 60), min_samples_leaf=pick(1, 10),
        l1_regularization=pick(0, 0.5), l2_regularization=pick(0, 3), max_bins=pick(16, 255),
        subsample=pick(1.0, 0.6), max_features=pick(None, 0.6), categorical_features=[5],
        max_features_per_tree=pick(None, 4),
    )  # fmt: skip
    X[:, 5] = (2 * X[:, 5]).round()
    return model, X, y, pick(None, weights_for(X), weights_for(X) ** 8)


@pytest.mark.parametrize("seed", range(4 * len(MONOTONE_LOSSES)))
def test_raising_one_feature_moves_predictions_one_way(seed):
    name = MONOTONE_LOSSES[seed % len(MONOTONE_LOSSES)]
    model, X, y, weights = random_problem(name, seed)
    directions = [[1, 1, -1, 0, 1, 0], [-1, 1, 0, -1, 0, 0], [1, 0, 0, 0, 0, 0]][seed % 5 % 3]
    groups = [[0, 1, 5], [1, 2, 3]] if seed % 7 == 0 else None
    model.set_params(monotonic_cst=directions, interaction_cst=groups).fit(X, y, weights)
    assert model.feature_importances_[np.flatnonzero(directions)].any()

    grid = np.linspace(-2.1, 2.1, 80)
    for feature in np.flatnonzero(directions):
        probes = X[:40].repeat(len(grid), axis=0)
        probes[:, feature] = np.tile(grid, 40)
        predicted = getattr(model, "decision_function", model.predict)(probes)
        steps = np.diff(predicted.reshape(40, len(grid), -1), axis=1)
        assert (directions[feature] * steps >= 0).all()


@pytest.mark.parametrize("name", ["squared_error", "quantile"])
def test_a_constraint_that_the_truth_obeys_costs_no_accuracy(name):
    model, X, y = problem(name, 6000, n_estimators=60, max_leaf_nodes=8)
    free = model.fit(X[:2000], y[:2000]).score(X[2000:], y[2000:])
    model.set_params(monotonic_cst={1: 1}).fit(X[:2000], y[:2000])
    assert model.score(X[2000:], y[2000:]) > free - 0.02


@pytest.mark.parametrize("seed", range(12))
def test_a_branch_stays_within_one_group(seed):
    name = ["squared_error", "multiclass", "huber", "normal"][seed % 4]
    model, X, y, weights = random_problem(name, seed)
    groups = [[{0, 1}, {1, 2}], [{0, 5}, {1, 2, 3}, {0, 2}], [{1}]][seed % 3]
    model.set_params(interaction_cst=groups).fit(X, y, weights)
    allowed = [*groups, set(range(6)).difference(*groups)]
    paths = [set(path) for tree in trees(model) for path in branches(tree)]
    assert all(any(path <= group for group in allowed) for path in paths)
    assert max(map(len, paths)) > 1


@pytest.mark.parametrize(("wanted", "most"), [("no_interactions", 1), ("pairwise", 2)])
def test_named_interaction_constraints(wanted, most):
    model, X, y = problem("squared_error", 1000, 13, interaction_cst=wanted)  # 78 pairs: two words
    paths = [path for tree in trees(model.fit(X[:, ::-1], y)) for path in branches(tree)]
    assert max(len(set(path)) for path in paths) == most


def test_constraints_by_name_are_those_by_position():
    model, X, y = problem("squared_error")
    frame = pd.DataFrame(X, columns=list("abcd"))
    model.set_params(monotonic_cst=[1, 0, -1, 0], interaction_cst=[[0, 2]]).fit(frame, y)
    expected = outputs(model, frame).tolist()
    model.set_params(monotonic_cst={"c": -1, "a": 1}, interaction_cst=[["a", "c"]]).fit(frame, y)
    assert outputs(model, frame).tolist() == expected


def test_sampling_draws_the_promised_share_of_columns():
    model, X, y = problem("squared_error", 500, 12, n_estimators=40, max_features_per_tree=0.25)
    used = [frozenset(tree.splits["feature"]) for tree in trees(model.fit(X, y))]
    assert max(map(len, used)) == 3
    assert len(frozenset.union(*used)) == 12

    model.set_params(max_features_per_tree=None, max_features=3, n_estimators=400, max_depth=1)
    model.set_params(learning_rate=1e-6).fit(X, X[:, 7])
    roots = [tree.splits["feature"][0] for tree in trees(model)]
    assert roots.count(7) / 400 == pytest.approx(3 / 12, abs=0.06)


def test_the_seed_alone_decides_the_draws():
    model, X, y = problem("binary", subsample=0.5, max_features=0.5)
    assert saved_bytes(model.fit(X, y)) == saved_bytes(model.fit(X, y))
    first = outputs(model, X).tolist()
    assert outputs(model.set_params(random_state=1).fit(X, y), X).tolist() != first
