"""LightGBM's metrics: ours under its names, and the user's `feval`."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score

from gbdt_gpu.backends.cpu.backend import exp, log
from gbdt_gpu.estimators import GBDTClassifier, GBDTRanker, GBDTRegressor
from gbdt_gpu.interop.lightgbm_params import Settings
from gbdt_gpu.lightgbm.dataset import Dataset
from gbdt_gpu.losses.base import Loss, Measure, Metric
from gbdt_gpu.losses.labels import DeviceLabels
from gbdt_gpu.model.result import History

# Each line has the name that LightGBM reports, and then those of the metric and of its objectives.
_SPELLINGS = """
l2 mean_squared_error mse regression regression_l2
rmse l2_root root_mean_squared_error
l1 mae mean_absolute_error regression_l1
mape mean_absolute_percentage_error
binary_logloss binary
multi_logloss multiclass softmax
cross_entropy xentropy
ndcg lambdarank rank_xendcg
map mean_average_precision
"""
MAIN_NAMES = {name: names[0] for names in map(str.split, _SPELLINGS.splitlines()) for name in names}
NO_METRIC = ("none", "na", "null", "custom")
RISING = ("auc", "average_precision", "r2", "ndcg", "map")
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


class EvalResult(NamedTuple):
    """One metric on one set."""

    dataset_name: str
    metric_name: str
    metric_value: float
    maximize: bool


class CVResult(NamedTuple):
    """The mean of an `EvalResult` over the folds."""

    dataset_name: str
    metric_name: str
    metric_value: float
    maximize: bool
    metric_std_dev: float


def _formulas(given: Settings) -> dict[str, Callable[..., float]]:
    """The metrics that LightGBM defines otherwise than we do, or allows for other objectives.

    Each is a function of the labels, the predictions and the weights.
    """
    alpha, power = given.get("alpha", 0.9), given.get("tweedie_variance_power", 1.5)
    c = given.get("fair_c", 1.0)

    def ln(values: np.ndarray) -> np.ndarray:
        return log(np.maximum(values, LEAST))

    def huber(y: np.ndarray, p: np.ndarray) -> np.ndarray:
        within = np.minimum(abs(y - p), alpha)
        return within * (abs(y - p) - within / 2)

    by_row = {
        "l2": lambda y, p: (y - p) * (y - p),
        "l1": lambda y, p: abs(y - p),
        "mape": lambda y, p: abs(y - p) / np.maximum(abs(y), 1),
        "quantile": lambda y, p: np.maximum(alpha * (y - p), (alpha - 1) * (y - p)),
        "huber": huber,
        "fair": lambda y, p: c * abs(y - p) - c * c * ln(1 + abs(y - p) / c),
        "poisson": lambda y, p: p - y * ln(p),
        "gamma": lambda y, p: y / p + ln(p),
        "tweedie": lambda y, p: exp((1 - power) * ln(p)) * (p / (2 - power) - y / (1 - power)),
        "binary_error": lambda y, p: (p > 0.5) != (y > 0),
        "binary_logloss": lambda y, p: -ln(np.where(y > 0, p, 1 - p)),
        "cross_entropy": lambda y, p: -y * ln(p) - (1 - y) * ln(1 - p),
    }

    def mean(of: Any, y: np.ndarray, p: np.ndarray, weights: Any) -> float:
        return float(np.average(of(y, p), weights=weights))

    def gamma_deviance(y: np.ndarray, p: np.ndarray, weights: Any) -> float:
        return 2 * float(((y / p - ln(y / p) - 1) * (1 if weights is None else weights)).sum())

    return {name: functools.partial(mean, of) for name, of in by_row.items()} | {
        "rmse": lambda *arrays: math.sqrt(mean(by_row["l2"], *arrays)),
        "gamma_deviance": gamma_deviance,
        "auc": lambda y, p, w: roc_auc_score(y > 0, p, sample_weight=w),
        "average_precision": lambda y, p, w: average_precision_score(y > 0, p, sample_weight=w),
    }


def take_metrics(
    given: Settings, objective: str, kind: type, is_multiclass: bool
) -> dict[str, str | Feval]:
    """Take the metrics out of the settings. By LightGBM's name, give ours or else a function."""
    chosen: dict[str, str | Feval] = {}
    cutoffs, formulas = sorted(given.listed("eval_at")) or [1, 2, 3, 4, 5], _formulas(given)

    def as_feval(name: str, predictions: np.ndarray, data: Dataset) -> tuple[str, float, bool]:
        return (
            name,
            formulas[name](data.get_label(), predictions, data.get_weight()),
            name in RISING,
        )

    usual = "l2" if MAIN_NAMES.get(objective) == "rmse" else objective
    for asked in given.listed("metric") or [usual]:
        name = MAIN_NAMES.get(str(asked).lower(), str(asked).lower())
        suits = name.startswith("multi_") == is_multiclass
        if kind is GBDTRanker and name in ("ndcg", "map"):
            chosen |= {f"{name}@{k}": f"{name}@{k}" for k in cutoffs}
        elif suits and name in OURS[kind]:
            chosen[name] = OURS[kind][name]
        elif suits and name in formulas:
            chosen[name] = functools.partial(as_feval, name)
        elif name not in NO_METRIC and asked != objective:
            given.refuse("metric", asked, "there is none such for this objective; pass a feval")
    return chosen


class Scoreboard:
    """Turns the metrics into an `eval_metric`, and the history into LightGBM's results."""

    def __init__(
        self,
        metrics: dict[str, str | Feval],
        fevals: Sequence[Feval],
        sets: Sequence[tuple[str, Dataset]],
        shape: Callable[[Loss, DeviceLabels], np.ndarray],
    ) -> None:
        """`shape` gives the predictions that a function is to get."""
        self._metrics, self._sets, self._shape = metrics, sets, shape
        self._functions = [m for m in metrics.values() if callable(m)] + list(fevals)
        self._latest: dict[int, list[Any]] = {}  # the functions' results, by set
        self._numbers = itertools.cycle(range(len(sets)))  # a fit prepares the sets in order

    @property
    def eval_metric(self) -> list[Any]:
        names = dict.fromkeys(m for m in self._metrics.values() if isinstance(m, str))
        return [*names, *[Metric("feval", self._prepare)] * bool(self._functions)] or ["auto"]

    def results(self, history: History) -> list[EvalResult]:
        """The latest value of every metric on every set."""
        results = []
        for number, (label, _) in enumerate(self._sets):
            called = iter(self._latest.get(number, ()))
            for name, ours in self._metrics.items():
                if callable(ours):
                    results.append(EvalResult(label, *next(called)))
                    continue
                value = history[f"validation_{number}"][ours][-1]
                value = 1 - value if ours == "accuracy" else value
                results.append(EvalResult(label, name, value, name.partition("@")[0] in RISING))
            results += [EvalResult(label, *own) for own in called]
        return results

    def _prepare(self, loss: Loss, labels: DeviceLabels) -> Measure:
        number = next(self._numbers)
        data = self._sets[number][1]
        if len(labels.host) < data.num_data():  # a fit leaves out the rows of zero weight
            data = data.subset(np.flatnonzero(data.get_weight()))

        def measure() -> float:
            answers = (function(self._shape(loss, labels), data) for function in self._functions)
            found = [
                own for each in answers for own in (each if isinstance(each, list) else [each])
            ]
            if not all(isinstance(own, tuple) and len(own) == 3 for own in found):
                raise TypeError(
                    "feval must return (name, value, is_higher_better), or a list of them."
                )
            self._latest[number] = found
            return float(found[0][1]) if found else math.nan

        return measure
