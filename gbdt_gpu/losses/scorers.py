"""scikit-learn's scorers and metric functions, as metrics. They run on the host."""

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from gbdt_gpu.backends.cpu.backend import CpuBackend
from gbdt_gpu.losses.base import Loss, Measure, Metric
from gbdt_gpu.losses.labels import DeviceLabels
from gbdt_gpu.model.links import Link
from gbdt_gpu.model.tasks import Classification, Task

# What a classifier gives a function, by the name of its second argument. Otherwise it is classes.
RESPONSES = {
    **dict.fromkeys(["y_proba", "y_prob", "y_score"], "predict_proba"),
    "pred_decision": "decision_function",
}


def named(name: str) -> Any:
    """The scorer or metric function that scikit-learn has under this name, if any."""
    from sklearn import metrics

    if name in metrics.get_scorer_names():
        return metrics.get_scorer(name)
    is_metric = name.endswith(("_score", "_loss", "_error", "_deviance"))
    return getattr(metrics, name, None) if is_metric else None


def follows_sklearn(function: Callable[..., Any]) -> bool:
    """Whether it is from scikit-learn, or else takes no third argument by position."""
    if is_from_sklearn(function):
        return True
    try:
        inspect.signature(function).bind("y", "prediction", "weight")
    except TypeError:
        return True
    except ValueError:  # compiled, with no signature
        return False
    return False


def is_scorer(function: Any) -> bool:
    """Whether it is called as `scorer(estimator, X, y)`."""
    try:
        return next(iter(inspect.signature(function).parameters), None) == "estimator"
    except (TypeError, ValueError):
        return False


def name_of(function: Any) -> str:
    if made := re.match(r"make_scorer\((?:functools\.partial\(<function )?(\w+)", repr(function)):
        return ("neg_" if "greater_is_better=False" in repr(function) else "") + made[1]
    function = getattr(function, "func", function)
    return getattr(function, "__name__", type(function).__name__)


def as_metric(function: Any, name: str) -> Metric:
    """Wrap a scorer, or a function of `(y_true, y_pred)`, in the direction that it improves."""
    if is_scorer(function):
        return Metric(name, functools.partial(_scored, function), greater_is_better=True)
    # scikit-learn's convention is that a score rises, and a loss, an error or a deviance falls.
    rises = is_from_sklearn(function) and name_of(function).endswith(("_score", "_corrcoef"))
    greater = getattr(function, "greater_is_better", rises)
    return Metric(name, functools.partial(_called, function), greater)


def takes_weights(scorer: Any) -> bool:
    if hasattr(scorer, "get_metadata_routing"):
        return "sample_weight" in scorer.get_metadata_routing().score.requests
    return "sample_weight" in inspect.signature(scorer).parameters


def is_from_sklearn(function: Any) -> bool:
    module = getattr(getattr(function, "func", function), "__module__", None)
    return str(module).startswith("sklearn.")


class _FromScores(BaseEstimator):
    """Stands in for the model so far. Its `X` is the scores, as [row, output]."""

    def __init__(self, task: Task, link: Link) -> None:
        self.task, self.link = task, link

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.task.predictions(CpuBackend(1), self.link, X.T).T


class _Regressor(RegressorMixin, _FromScores):
    pass


class _Classifier(ClassifierMixin, _FromScores):
    @property
    def classes_(self) -> Any:
        return self.task.classes

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return self.link(CpuBackend(1), X.T).T

    def decision_function(self, X: np.ndarray) -> np.ndarray:
        return X[:, 0] if X.shape[1] == 1 else X


def _on_host(loss: Loss, labels: DeviceLabels) -> tuple[Any, Callable[[], np.ndarray], np.ndarray]:
    """A stand-in for the estimator, a function that gives its `X`, and the user's `y`."""
    host, task = labels.host, labels.host.task
    assert task is not None
    y = host.targets[0] if len(host.targets) == 1 else host.targets.T
    if task.classes is not None:
        y = task.classes[y.astype(np.intp)] if isinstance(task, Classification) else y.astype(int)
    estimator = (_Regressor if task.classes is None else _Classifier)(task, loss.link)
    return estimator, lambda: labels.backend.download(labels.rows.scores)[:, : len(y)].T, y


def _weights(function: Any, labels: DeviceLabels) -> dict[str, Any]:
    host = labels.host
    if host.weights is None or not takes_weights(function):
        return {}
    return {"sample_weight": host.weights * host.weight_unit}


def _scored(scorer: Any, loss: Loss, labels: DeviceLabels) -> Measure:
    if not is_from_sklearn(scorer):
        raise ValueError(
            f"The scorer {name_of(scorer)!r} needs an estimator and a table, and eval_metric has "
            "only predictions to give it. Build it with sklearn.metrics.make_scorer."
        )
    (estimator, scores, y), options = _on_host(loss, labels), _weights(scorer, labels)
    return lambda: float(scorer(estimator, scores(), y, **options))


def _called(function: Any, loss: Loss, labels: DeviceLabels) -> Measure:
    (estimator, scores, y), options = _on_host(loss, labels), _weights(function, labels)
    arguments, method = inspect.signature(function).parameters, "predict"
    if isinstance(estimator, _Classifier):
        second = "y_proba" if "log_loss" in name_of(function) else [*arguments, "", ""][1]
        method = RESPONSES.get(second, method)
    has_classes = method != "predict" and isinstance(estimator.task, Classification)
    if has_classes and "labels" in arguments and arguments["labels"].default is None:
        options["labels"] = estimator.classes_  # of which these rows may lack some
    if is_binary := has_classes and len(estimator.classes_) == 2:
        if "pos_label" in arguments and "pos_label" not in getattr(function, "keywords", {}):
            options["pos_label"] = estimator.classes_[1]
        chosen = getattr(function, "keywords", {}).get("pos_label", estimator.classes_[1])
        column = int(chosen == estimator.classes_[1])

    def measure() -> float:
        response = getattr(estimator, method)(scores())
        if is_binary and response.ndim == 2:
            response = response[:, column]
        return float(function(y, response, **options))

    return measure
