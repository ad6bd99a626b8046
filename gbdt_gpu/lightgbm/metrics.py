"""LightGBM's metrics: ours under its names where one suits, and otherwise a `feval`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn import metrics

from gbdt_gpu.backends.cpu.backend import exp, log
from gbdt_gpu.estimators import GBDTClassifier, GBDTRanker, GBDTRegressor
from gbdt_gpu.interop.lightgbm_params import OBJECTIVES
from gbdt_gpu.interop.lightgbm_settings import METRIC_NAMES, NO_METRIC, Settings
from gbdt_gpu.lightgbm.dataset import Dataset
from gbdt_gpu.lightgbm.objectives import Objective

OURS: dict[type, dict[str, str]] = {  # by estimator, and then by LightGBM's name
    GBDTRegressor: {"l2": "mse", "rmse": "rmse", "l1": "mae", "r2": "r2"},
    GBDTClassifier: {
        **dict.fromkeys(["binary_logloss", "multi_logloss"], "log_loss"),
        **dict.fromkeys(["binary_error", "multi_error"], "accuracy"),
        **{name: name for name in ("auc", "average_precision")},
    },
    GBDTRanker: {},
}
LEAST = 1e-15  # of a prediction whose logarithm is taken

Feval = Callable[[np.ndarray, Dataset], Any]
Formula = Callable[..., float]  # of the labels, the predictions and `sample_weight`


def is_maximized(name: str) -> bool:
    """Whether a higher value of one of LightGBM's metrics is better."""
    return name.partition("@")[0] in ("auc", "average_precision", "r2", "ndcg", "map")


def take_metrics(given: Settings, objective: Objective) -> dict[str, str | Feval]:
    """Take the metrics out of the settings. By LightGBM's name, give ours or else a function."""
    kind, _ = OBJECTIVES.get(objective.nearest, OBJECTIVES["regression"])
    cutoffs, formulas = sorted(given.cutoffs()), _from_sklearn(given) | _lightgbms_own(given)
    chosen: dict[str, str | Feval] = {}
    usual = METRIC_NAMES.get(objective.name, objective.name)
    for name in given.metrics() or [usual]:
        suits = name.startswith("multi_") == objective.is_multiclass
        if kind is GBDTRanker and name in ("ndcg", "map"):
            chosen |= {f"{name}@{k}": f"{name}@{k}" for k in cutoffs}
        elif suits and name in OURS[kind]:
            chosen[name] = OURS[kind][name]
        elif suits and name in formulas:
            chosen[name] = partial(_as_feval, name, formulas[name])
        elif name not in (NO_METRIC, usual):  # an unknown objective is refused only once
            given.refuse("metric", name, "there is none such for this objective; pass a feval")
    return chosen


def _as_feval(
    name: str, formula: Formula, predictions: np.ndarray, data: Dataset
) -> tuple[str, float, bool]:
    value = formula(data.get_label(), predictions, sample_weight=data.get_weight())
    return name, float(value), is_maximized(name)


def _from_sklearn(given: Settings) -> dict[str, Formula]:
    """The usual metrics, which LightGBM allows for objectives that ours would not judge."""

    def of_classes(metric: Formula) -> Formula:
        return lambda y, p, sample_weight: metric(y > 0, p, sample_weight=sample_weight)

    return {
        "l2": metrics.mean_squared_error,
        "rmse": metrics.root_mean_squared_error,
        "l1": metrics.mean_absolute_error,
        "r2": metrics.r2_score,
        "quantile": partial(metrics.mean_pinball_loss, alpha=given.get("alpha", 0.9)),
        "auc": of_classes(metrics.roc_auc_score),
        "average_precision": of_classes(metrics.average_precision_score),
    }


def _lightgbms_own(given: Settings) -> dict[str, Formula]:
    """The metrics that only LightGBM defines in this way, so that a script's log stays the same."""
    alpha, power = given.get("alpha", 0.9), given.get("tweedie_variance_power", 1.5)
    c = given.get("fair_c", 1.0)

    def ln(values: np.ndarray) -> np.ndarray:
        return log(np.maximum(values, LEAST))

    def huber(y: np.ndarray, p: np.ndarray) -> np.ndarray:
        within = np.minimum(abs(y - p), alpha)
        return within * (abs(y - p) - within / 2)

    def mean(of_row: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Formula:
        return lambda y, p, sample_weight: float(np.average(of_row(y, p), weights=sample_weight))

    def gamma_deviance(y: np.ndarray, p: np.ndarray, sample_weight: Any) -> float:
        """It is a sum, and not a mean."""
        weights = 1 if sample_weight is None else sample_weight
        return 2 * float(((y / p - ln(y / p) - 1) * weights).sum())

    return {
        "mape": mean(lambda y, p: abs(y - p) / np.maximum(abs(y), 1)),
        "huber": mean(huber),
        "fair": mean(lambda y, p: c * abs(y - p) - c * c * ln(1 + abs(y - p) / c)),
        "poisson": mean(lambda y, p: p - y * ln(p)),
        "gamma": mean(lambda y, p: y / p + ln(p)),
        "gamma_deviance": gamma_deviance,
        "tweedie": mean(
            lambda y, p: exp((1 - power) * ln(p)) * (p / (2 - power) - y / (1 - power))
        ),
        # These take any objective's predictions for probabilities, even outside 0 to 1.
        "binary_error": mean(lambda y, p: (p > 0.5) != (y > 0)),
        "binary_logloss": mean(lambda y, p: -ln(np.where(y > 0, p, 1 - p))),
        "cross_entropy": mean(lambda y, p: -y * ln(p) - (1 - y) * ln(1 - p)),
    }
