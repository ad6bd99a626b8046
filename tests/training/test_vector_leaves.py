"""Boosting with one tree a round, whose leaves hold a value for every output."""

import pickle

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.special import expit, softmax
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss, r2_score

from gbdt_gpu import GBDTClassifier, GBDTRegressor
from gbdt_kernels.rules.draws import DRAWS, draw
from gbdt_kernels.rules.records import EVERY_OUTPUT
from gbdt_kernels.rules.vector_leaves import projection_weights
from support import outputs, problem, saved_bytes, table, trees, weights_for

VECTOR = {"multi_strategy": "multi_output_tree", "device": "cpu"}


def classes(count, rows=300, seed=0):
    X, numbers = table(rows, missing=0.03, seed=seed)
    return X, numbers.argsort().argsort() * count // rows


def derivatives(name, y, scores):
    """The gradients and hessians [row, output], and the part of a step that damps it."""
    if name == "multiclass":
        p, count = softmax(scores, axis=1), scores.shape[1]
        return p - np.eye(count)[y], p * (1 - p) * count / (count - 1), 0.5
    if name == "multilabel":
        return expit(scores) - y, expit(scores) * expit(-scores), 0.5
    return scores - y, np.ones(y.shape), 0.0


@pytest.mark.parametrize("name", ["multiclass", "multilabel", "targets"])
def test_a_leaf_holds_each_outputs_own_step(name):
    penalties = {"l1_regularization": 0.2, "l2_regularization": 0.5, "subsample": 0.7}
    model, X, y = problem(name, n_estimators=3, **penalties, **VECTOR)
    y = classes(7)[1] if name == "multiclass" else y
    model.fit(X, y, sample_weight=(weights := weights_for(X)))
    leaves = model.apply(X)[:, :, 0]
    scores = np.tile(model._fit.model.base_scores, (len(X), 1))
    for round_, tree in enumerate(trees(model)):
        assert tree.output == EVERY_OUTPUT
        sampled = draw(draw(0, round_), np.arange(len(X))) < 0.7 * DRAWS
        members = np.eye(len(tree.values))[leaves[:, round_]].T * weights * sampled
        g, h, damping = derivatives(name, y, scores)
        downhill = -(members @ g) + (members @ g).clip(-0.2, 0.2)
        steps = downhill / (members @ h + 0.5 + damping * np.abs(downhill))
        np.testing.assert_allclose(tree.values, 0.1 * steps, rtol=1e-4, atol=1e-6)
        scores += tree.values[leaves[:, round_]]


def test_the_splits_are_those_of_the_projection():
    X, y = table(kind="reals")
    y = (y - y.mean(axis=0)) / np.abs(y - y.mean(axis=0)).mean(axis=0)
    weights = [projection_weights(np.ones(2, np.float32), draw(0, 0), k)[0] for k in range(2)]
    (vector,) = trees(GBDTRegressor(n_estimators=1, **VECTOR).fit(X, y))
    (scalar,) = trees(GBDTRegressor(n_estimators=1, device="cpu").fit(X, y @ weights))
    for name in ("leaf", "feature", "bin"):
        assert (vector.splits[name] == scalar.splits[name]).all()
    np.testing.assert_allclose(vector.splits["gain"], scalar.splits["gain"], rtol=1e-3)


def test_the_weights_are_nearly_standard_normal():
    weights = np.array([projection_weights(np.ones(4000), 7, k)[0] for k in range(4000)])
    assert abs(weights.mean()) < 0.05
    assert abs(weights.std() - 1) < 0.05


def test_a_line_search_gives_each_quantile():
    model, X, y = problem("quantiles", n_estimators=1, learning_rate=1.0, **VECTOR)
    leaves, predicted = model.fit(X, y).apply(X)[:, 0, 0], model.predict(X)
    for leaf in np.unique(leaves):
        below = (y[leaves == leaf, None] <= predicted[leaves == leaf] + 1e-6).mean(axis=0)
        np.testing.assert_allclose(below, [0.2, 0.7], atol=1 / (leaves == leaf).sum())


@pytest.mark.parametrize("loss", ["squared_error", "huber", "absolute_error", "poisson", "gamma"])
def test_targets_of_any_scale_are_all_learned(loss):
    X = table(600)[0]
    y = np.column_stack([1e-6 * np.exp(X[:, 0] / 2), 1e6 * np.exp(X[:, 1] / 2), np.full(600, 0.1)])
    model = GBDTRegressor(loss=loss, n_estimators=40, learning_rate=0.2, **VECTOR)
    predicted = model.fit(X, y).predict(X)
    assert (r2_score(y[:, :2], predicted[:, :2], multioutput="raw_values") > 0.97).all()
    np.testing.assert_allclose(predicted[:, 2], 0.1, rtol=1e-5)


@pytest.mark.parametrize("scales", [(1e-200, 1e200), (1e-300, 1e-299), (1e290, 1e300)])
def test_targets_near_the_float_limits_leave_the_largest_learned(scales):
    X = table()[0]
    model = GBDTRegressor(n_estimators=30, learning_rate=0.3, **VECTOR).fit(X, X[:, :2] * scales)
    assert r2_score(X[:, 1], model.predict(X)[:, 1] / scales[1]) > 0.95


def test_a_loss_of_ones_own_has_vector_leaves_too():
    X, y = table(kind="reals")
    own = GBDTRegressor(
        loss=lambda y, score: (score - y, np.ones(y.shape)), n_estimators=3, **VECTOR
    )
    built_in = GBDTRegressor(n_estimators=3, **VECTOR)
    np.testing.assert_allclose(own.fit(X, y).predict(X), built_in.fit(X, y).predict(X), atol=1e-3)


@pytest.mark.parametrize(
    "parameters",
    [
        {"subsample": 0.8},
        {"subsample": 0.5, "sampling_method": "gradient", "max_features_per_tree": 0.7},
    ],
)
def test_a_gpu_gives_the_same_bits(gpu, parameters):
    X, y = classes(6, gpu.size(300, 300_000))
    model = GBDTClassifier(n_estimators=2, max_leaf_nodes=6, **parameters, **VECTOR)
    expected = saved_bytes(model.fit(X, y, eval_set=[(X, y)]))
    assert saved_bytes(model.set_params(device="cuda").fit(X, y, eval_set=[(X, y)])) == expected


@pytest.mark.parametrize(("outputs", "leaves"), [(45, 50), (2, 1100)])
def test_a_gpu_sums_more_than_its_shared_memory_holds(gpu, outputs, leaves):
    X = np.column_stack(np.divmod(np.arange(leaves + 100.0), 40))
    y = np.random.default_rng(0).random((len(X), outputs))
    model = GBDTRegressor(n_estimators=1, max_leaf_nodes=leaves, min_samples_leaf=1, **VECTOR)
    expected = saved_bytes(model.fit(X, y))
    assert len(trees(model)[0].values) == leaves
    assert saved_bytes(model.set_params(device="cuda").fit(X, y)) == expected


def test_threads_and_sparse_tables_give_the_same_bits():
    X, y = classes(9, rows=6000)
    X = np.tile(np.where(X > 1.85, X, 0), 2)
    model = GBDTClassifier(n_estimators=3, subsample=0.8, **VECTOR)
    fits = [
        model.set_params(n_jobs=threads).fit(own, y, eval_set=[(own, y)]).history_
        | {"scores": model.decision_function(X).tolist()}
        for threads, own in ((1, X), (3, X), (2, csr_array(X)))
    ]
    assert fits[0] == fits[1] == fits[2]


def test_a_warm_start_equals_one_long_run():
    X, y = classes(5)
    whole = GBDTClassifier(n_estimators=6, subsample=0.8, **VECTOR).fit(X, y)
    half = GBDTClassifier(n_estimators=3, subsample=0.8, warm_start=True, **VECTOR).fit(X, y)
    resumed = pickle.loads(pickle.dumps(half)).set_params(n_estimators=6).fit(X, y)
    assert (outputs(resumed, X) == outputs(whole, X)).all()


@pytest.mark.parametrize("seed", [0, 1])
def test_a_warm_start_may_change_the_strategy(seed):
    """It does so on the same rows, and on new ones."""
    X, y = classes(5)
    model = GBDTClassifier(n_estimators=2, warm_start=True, device="cpu").fit(X, y)
    before = outputs(model, X)
    model.set_params(n_estimators=5, **VECTOR).fit(*classes(5, seed=seed))
    assert [tree.output for tree in trees(model)] == [*range(5), *range(5), -1, -1, -1]
    assert (list(model.staged_predict_proba(X))[1] == before).all()


def test_one_output_has_the_same_trees_either_way():
    model, X, y = problem("binary")
    expected = outputs(model.fit(X, y), X)
    assert (outputs(model.set_params(**VECTOR).fit(X, y), X) == expected).all()


@pytest.mark.parametrize(
    ("name", "parameters", "cause"),
    [("normal", {}, "distribution"), ("targets", {"monotonic_cst": {0: 1}}, "monotonic_cst")],
)
def test_what_cannot_share_a_tree_is_refused(name, parameters, cause):
    model, X, y = problem(name, **parameters, **VECTOR)
    with pytest.raises(ValueError, match=f"multi_output_tree.*{cause}"):
        model.fit(X, y)


@pytest.mark.parametrize(
    ("name", "parameters", "expected"),
    [
        ("multiclass", {}, "multi_output_tree"),
        ("multiclass", {"multi_strategy": "one_output_per_tree"}, "one_output_per_tree"),
        ("multiclass", {"n_estimators": 9, "early_stopping": True}, "one_output_per_tree"),
        ("multiclass", {"n_estimators": 9}, "one_output_per_tree"),
        ("targets", {}, "one_output_per_tree"),
        ("normal", {}, "one_output_per_tree"),
    ],
)
def test_auto_is_vector_leaves_for_many_classes_and_automatic_rounds(name, parameters, expected):
    model, X, y = problem(name, rows=100, **{"n_estimators": "auto"} | parameters)
    assert model.fit(X, y).chosen_params_["multi_strategy"] == expected
    assert (trees(model)[0].output == EVERY_OUTPUT) == (expected == "multi_output_tree")
    again = clone(model).set_params(**model.chosen_params_).fit(X, y)
    assert (outputs(again, X) == outputs(model, X)).all()


def test_many_classes_are_learned_better_than_by_a_tree_for_each():
    X, y = load_digits(return_X_y=True)
    shared = {"learning_rate": 0.2, "max_leaf_nodes": 8, "early_stopping": False, "device": "cpu"}

    def loss(strategy):
        model = GBDTClassifier(multi_strategy=strategy, **shared).fit(X[::4], y[::4])
        return log_loss(y[1::4], model.predict_proba(X[1::4]))

    assert loss("auto") < 0.9 * loss("one_output_per_tree")
