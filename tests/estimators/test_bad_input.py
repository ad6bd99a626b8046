"""Bad input gets an error that names the value and what is allowed."""

import re
import sys

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError

from gbdt_gpu import Dataset, GBDTClassifier, GBDTRegressor, cross_validate
from gbdt_gpu.tables import limits
from support import PROBLEMS, outputs, problem, table

X, Y = table(60, kind="binary")


@pytest.mark.parametrize(
    ("name", "values"),
    {
        "loss": ["l2", None, ["huber"]],
        "n_estimators": [0, 2.5, True, "many", 2**40],
        "learning_rate": [0, -0.1, np.nan, np.inf],
        "max_leaf_nodes": [1, limits.MAX_LEAVES + 1],
        "max_depth": [0, -1],
        "min_samples_leaf": [0, 0.5],
        "min_child_weight": [-1],
        "min_split_gain": [-1, np.nan],
        "l1_regularization": [-1],
        "l2_regularization": [-1, np.inf],
        "max_bins": [1, 256, 257, 4000],
        "subsample": [0, 1.5],
        "max_features": [0, 1.5, "half"],
        "max_features_per_tree": [0, -2],
        "sampling_method": ["goss", None],
        "splitter": ["extra", True],
        "early_stopping": [5, "yes"],
        "validation_fraction": [0, 1],
        "n_iter_no_change": [0],
        "eval_metric": ["auc", "other", []],
        "monotonic_cst": [[1], {0: 2}, {"a": 1}, {4: 1}, "up"],
        "interaction_cst": ["all", [0, 1], [[4]], [[-1]]],
        "categorical_features": [[4], ["a"]],
        "callbacks": [print, [1]],
        "warm_start": ["yes"],
        "device": ["gpu", "cuda:-1", 0],
        "n_jobs": [0, 1.5],
        "random_state": [-1, "seed"],
        "verbose": ["loud"],
    }.items(),
)
def test_a_parameter_out_of_range_is_named(name, values):
    for value in values:
        with pytest.raises(ValueError, match=name):
            GBDTRegressor(**{"n_estimators": 1, name: value}).fit(X, Y)


def test_the_message_gives_the_value_and_the_range():
    message = "max_bins must be an integer from 2 to 255, not 256."
    with pytest.raises(ValueError, match=re.escape(message)):
        GBDTRegressor(max_bins=256).fit(X, Y)


@pytest.mark.parametrize(
    ("name", "parameters", "message"),
    [
        ("quantile", {"quantile": 1}, "quantile must be"),
        ("quantile", {"quantile": [0.9, 0.1]}, "rising"),
        ("huber", {"quantile": [0.1, 0.9]}, "quantile must be"),
        ("squared_error", {"quantile": 0.5}, "quantile applies to"),
        ("poisson", {"power": 1.5}, "power applies to"),
        ("tweedie", {"power": 2.5}, "power must be"),
        ("targets", {"loss": "normal"}, "single target"),
        ("targets", {"loss": "quantile", "quantile": [0.1, 0.9]}, "single target"),
        ("normal", {"monotonic_cst": {0: 1}}, "monotonic_cst cannot"),
        ("multiclass", {"monotonic_cst": {0: 1}}, "two classes"),
        ("multiclass", {"loss": "exponential"}, "two classes"),
        ("multiclass", {"eval_metric": "auc"}, "eval_metric"),
        ("multilabel", {"class_weight": "balanced"}, "several labels"),
        ("binary", {"class_weight": {"one": 2}}, "class_weight names"),
        ("binary", {"class_weight": {0: -1}}, "class_weight"),
        ("binary", {"monotonic_cst": {0: 1}, "categorical_features": [0]}, "no order"),
        ("squared_error", {"loss": lambda y, score: score - y}, "two arrays"),
        ("squared_error", {"loss": lambda y, score: (y[1:], y[1:])}, "shape"),
        ("squared_error", {"loss": lambda y, score: (y * np.nan, 1.0)}, "not finite"),
        ("squared_error", {"loss": lambda y, score: (np.sign(score - y), 0 * y)}, "hessian"),
        ("squared_error", {"learning_rate": 1e30}, "not finite"),
    ],
)
def test_what_cannot_combine_is_refused(name, parameters, message):
    model, features, y = problem(name, levels=5, **parameters)
    with pytest.raises(ValueError, match=message):
        model.fit(features, y)


def spoiled(values, bad):
    return np.where(np.arange(len(values)) == 7, bad, values)


@pytest.mark.parametrize("estimator", [GBDTRegressor, GBDTClassifier])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["y", "sample_weight", "offset"])
def test_one_value_that_is_not_finite_is_refused_at_every_entry(estimator, name, bad):
    good = {"y": Y, "sample_weight": np.ones(60), "offset": np.zeros(60)}
    given, model = good | {name: spoiled(good[name], bad)}, estimator(n_estimators=1)
    for call in (
        lambda: model.fit(X, **given),
        lambda: model.fit(Dataset(X, **given)),
        lambda: model.fit(X, **good, eval_set=[Dataset(X, **given)]),
        lambda: model.fit(X, **good).score(X, **given),
        lambda: cross_validate(model, X, **given),
    ):
        with pytest.raises(ValueError, match=f"{name} must .* row 7 has {bad}"):
            call()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"sample_weight": spoiled(Y, -1)}, "not negative, but row 7 has -1"),
        ({"sample_weight": 0 * Y}, "Every sample weight is zero"),
        ({"sample_weight": Y}, "only one class"),
        ({"sample_weight": Y[1:]}, r"60 rows, and sample_weight has shape \(59,\)"),
        ({"y": Y[1:]}, r"60 rows, and y has shape \(59,\)"),
        ({"y": None}, "requires y"),
        ({"y": X[:, 0]}, "continuous"),
        ({"y": ["a", None] * 30}, "not missing"),
        ({"y": np.array(["a", 1] * 30, object)}, "mixed types"),
        ({"groups": Y[1:]}, "groups has shape"),
        ({"offset": X}, "offset has 4 values a row"),
        ({"X": X[:0], "y": Y[:0]}, "0 sample|no rows"),
        ({"X": X[:, :0]}, "0 feature|no columns"),
        ({"X": X[:, 0]}, "2D|two-dimensional|[Rr]eshape"),
        ({"eval_set": [X]}, "eval_set must be"),
        ({"eval_set": [(X[:, 1:], Y)]}, "3 features"),
        ({"eval_set": [(X, Y + 1)]}, "one of the classes"),
        ({"eval_set": [(X, Y)], "offset": Y}, "must have an offset"),
    ],
)
def test_bad_data_is_described(given, message):
    with pytest.raises(ValueError, match=message):
        GBDTClassifier(n_estimators=1).fit(**{"X": X, "y": Y} | given)


@pytest.mark.parametrize(
    ("loss", "bad"), [("poisson", -1), ("tweedie", -1), ("gamma", 0), ("lognormal", 0)]
)
def test_a_target_outside_the_losss_range_is_refused(loss, bad):
    model, message = GBDTRegressor(loss=loss, n_estimators=1), f"{loss}.*row 7 has {bad}"
    with pytest.raises(ValueError, match=message):
        model.fit(X, spoiled(Y + 1, bad))
    with pytest.raises(ValueError, match=message):
        model.fit(X, Y + 1, eval_set=[(X, spoiled(Y + 1, bad))])


def test_a_table_past_a_limit_is_refused_at_once():
    for shape, what in [
        ((limits.LIMITS["rows"] + 1, 1), "rows"),
        ((2, limits.LIMITS["columns"] + 1), "columns"),
    ]:
        with pytest.raises(ValueError, match=f"{what}, and the limit is"):
            GBDTRegressor().fit(np.broadcast_to(0.0, shape), np.broadcast_to(0.0, shape[0]))
    count = limits.LIMITS["classes"] + 1
    with pytest.raises(ValueError, match="classes, and the limit is"):
        GBDTClassifier().fit(np.zeros((count, 1)), np.arange(count))


def test_cuda_without_cupy_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(RuntimeError, match=r"CuPy cannot be imported.*cuda13"):
        GBDTRegressor(device="cuda").fit(X, Y)
    monkeypatch.setattr("gbdt_gpu.backends.GPU_WORK_PER_THREAD", 0)
    assert GBDTRegressor(n_estimators=1).fit(X, Y).device_ == "cpu"


def test_an_unfitted_model_says_so(tmp_path):
    with pytest.raises(NotFittedError):
        GBDTRegressor().save(tmp_path / "model")
    with pytest.raises(ValueError, match="needs loss='normal'"):
        GBDTRegressor(n_estimators=1).fit(X, Y).predict_interval(X)


@pytest.mark.parametrize("name", PROBLEMS)
def test_odd_but_valid_input_gives_finite_predictions(name):
    model, features, y = problem(name, 60, min_samples_leaf=1)
    constant = y if isinstance(model, GBDTClassifier) else np.ones_like(y)
    for parameters, table_, target in [
        ({}, np.full_like(features, np.nan), y),
        ({}, np.zeros_like(features), y),
        ({}, features, constant),
        ({"subsample": 1e-6}, features, y),  # most trees get no rows
        ({"min_samples_leaf": 2**31 - 1}, features, y),
        ({"max_leaf_nodes": None, "max_bins": 2}, features, y),
        ({"max_leaf_nodes": None, "min_child_weight": 0, "learning_rate": 1}, features, y),
        ({"l1_regularization": 1e300, "l2_regularization": 1e300}, features, y),
        ({"min_split_gain": 1e300, "min_child_weight": 1e300}, features, y),
    ]:
        own = type(model)(**model.get_params() | parameters).fit(table_, target)
        assert np.isfinite(outputs(own, features)).all(), parameters
