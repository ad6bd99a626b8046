"""The metrics against scikit-learn's, and scikit-learn's own as `eval_metric`."""

from functools import partial

import numpy as np
import pytest
from sklearn import metrics as sk

from gbdt_gpu import Dataset
from support import problem, saved_bytes, weights_for


def fitted(name, eval_metric, names=None, **parameters):
    """A model, weighted held-out rows, and each metric's last value on them."""
    model, X, y = problem(name, 700, levels=4, eval_metric=eval_metric, **parameters)  # so, ties
    y = y if names is None else np.array(names)[y]
    held = Dataset(X[400:], y[400:], sample_weight=weights_for(X[400:]), device="cpu")
    history = model.fit(X[:400], y[:400], eval_set=[held]).history_["validation_0"]
    return model, held, {metric: values[-1] for metric, values in history.items()}


ERRORS = {
    "mse": sk.mean_squared_error,
    "r2": sk.r2_score,
    "mape": sk.mean_absolute_percentage_error,
    "rmsle": sk.root_mean_squared_log_error,
    "msle": sk.mean_squared_log_error,
    "poisson_deviance": sk.mean_poisson_deviance,
    "gamma_deviance": sk.mean_gamma_deviance,
    "tweedie_deviance": partial(sk.mean_tweedie_deviance, power=1.5),
}


@pytest.mark.parametrize(
    ("name", "options", "names"),
    [
        ("lognormal", {}, list(ERRORS)),
        ("gamma", {"loss": "squared_error"}, list(ERRORS)),
        ("targets", {}, ["mse", "r2", "mape"]),
    ],
)
def test_errors(name, options, names):
    model, held, found = fitted(name, names, **options)
    arguments = held.y, model.predict(held)
    expected = {n: ERRORS[n](*arguments, sample_weight=held.sample_weight) for n in names}
    assert found == pytest.approx(expected, 1e-6)


def test_the_tweedie_deviance_takes_the_power_of_the_loss():
    _, _, found = fitted("tweedie", ["loss", "tweedie_deviance"])
    assert found["tweedie_deviance"] == pytest.approx(found["loss"])


def test_gini_compares_the_lorenz_curve_with_the_best():
    model, held, found = fitted("poisson", "gini")
    y, w = held.y, held.sample_weight

    def area(order):
        return (np.sign(order[:, None] - order) * (w * y)[:, None] * w).sum()

    assert found["gini"] == pytest.approx(area(model.predict(held)) / area(y))


@pytest.mark.parametrize("name", ["binary", "exponential", "multiclass", "multilabel"])
def test_class_metrics(name):
    wanted = {
        "multiclass": ["f1", "brier", "log_loss", "balanced_accuracy"],
        "multilabel": ["f1", "gini", "average_precision"],
    }.get(name, ["f1", "brier", "log_loss", "balanced_accuracy", "gini", "average_precision"])
    model, held, found = fitted(name, wanted, learning_rate=0.5)
    y, classes, chances = held.y, model.predict(held), model.predict_proba(held)
    is_binary, weighted = (
        chances.shape[1] == 2 and y.ndim == 1,
        {"sample_weight": held.sample_weight},
    )
    chances = chances[:, 1] if is_binary else chances
    expected = {
        "f1": lambda: sk.f1_score(
            y, classes, average="binary" if is_binary else "macro", **weighted
        ),
        "brier": lambda: sk.brier_score_loss(y, chances, **weighted),
        "log_loss": lambda: sk.log_loss(y, chances, **weighted),
        "balanced_accuracy": lambda: sk.balanced_accuracy_score(y, classes, **weighted),
        "gini": lambda: 2 * sk.roc_auc_score(y, chances, **weighted) - 1,
        "average_precision": lambda: sk.average_precision_score(y, chances, **weighted),
    }
    assert found == pytest.approx({metric: expected[metric]() for metric in wanted}, 1e-6)


@pytest.mark.parametrize(
    ("name", "scorers"),
    [
        ("binary", "roc_auc neg_log_loss neg_brier_score average_precision matthews_corrcoef"),
        ("multiclass", "roc_auc_ovr f1_weighted neg_log_loss top_k_accuracy"),
        ("gamma", "neg_root_mean_squared_error neg_mean_gamma_deviance explained_variance"),
    ],
)
def test_the_name_of_a_scorer_gives_its_value(name, scorers):
    model, held, found = fitted(name, scorers.split(), n_estimators=2)
    rows = {"X": held, "y_true": held.y, "sample_weight": held.sample_weight}
    assert found == pytest.approx({n: sk.get_scorer(n)(model, **rows) for n in found}, 1e-6)


def test_functions_and_scorers_get_the_users_own_classes():
    given = [
        sk.make_scorer(sk.fbeta_score, beta=2, pos_label="bad"),
        partial(sk.precision_score, pos_label="good"),
        sk.average_precision_score,
        sk.log_loss,
        sk.make_scorer(
            sk.brier_score_loss,
            greater_is_better=False,
            response_method="predict_proba",
            pos_label="good",
        ),
    ]
    model, held, found = fitted("binary", given, names=["bad", "good"], n_estimators=2)
    y, classes, chances = held.y, model.predict(held), model.predict_proba(held)[:, 1]
    weighted = {"sample_weight": held.sample_weight}
    assert found == pytest.approx(
        {
            "fbeta_score": sk.fbeta_score(y, classes, beta=2, pos_label="bad", **weighted),
            "precision_score": sk.precision_score(y, classes, pos_label="good", **weighted),
            "average_precision_score": sk.average_precision_score(y == "good", chances, **weighted),
            "log_loss": sk.log_loss(y, chances, **weighted),
            "neg_brier_score_loss": -sk.brier_score_loss(y == "good", chances, **weighted),
        }
    )


@pytest.mark.parametrize(
    "metric",
    ["r2", "neg_mean_squared_error", sk.r2_score, sk.mean_squared_error, sk.get_scorer("r2")],
)
def test_each_spelling_stops_in_the_right_direction(metric):
    stops = {"n_estimators": 40, "learning_rate": 0.5, "n_iter_no_change": 3}
    rounds = [fitted("squared_error", each, **stops)[0].n_iter_ for each in (metric, "rmse")]
    assert 1 < rounds[0] == rounds[1] < 40


@pytest.mark.parametrize(
    ("name", "metric", "reason"),
    [
        ("squared_error", "rmsle", "above -1"),
        ("poisson", "gamma_deviance", "above 0"),
        ("squared_error", "roc_auc", "eval_metric must be"),
        ("squared_error", lambda estimator, X, y: 0, "make_scorer"),
    ],
)
def test_a_metric_that_does_not_suit_is_refused(name, metric, reason):
    with pytest.raises(ValueError, match=reason):
        fitted(name, metric)


@pytest.mark.parametrize(
    ("name", "names"),
    [
        ("gamma", ["r2", "mape", "rmsle", "tweedie_deviance", "gini", "explained_variance"]),
        ("binary", ["average_precision", "brier", "f1"]),
        ("multiclass", ["balanced_accuracy"]),
    ],
)
def test_the_gpu_gives_the_same_values(gpu, name, names):
    small = {"n_estimators": 1, "max_leaf_nodes": 3, "learning_rate": 1.0}
    cpu, cuda = (fitted(name, names, device=device, **small)[0] for device in ("cpu", "cuda"))
    assert saved_bytes(cuda) == saved_bytes(cpu)
