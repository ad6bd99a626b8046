"""The metrics on validation rows, by name."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gbdt_gpu.losses import class_metrics as classes
from gbdt_gpu.losses import error_metrics as errors
from gbdt_gpu.losses import order_metrics as orders
from gbdt_gpu.losses import scorers
from gbdt_gpu.losses.base import Loss, Measure, Metric
from gbdt_gpu.losses.labels import DeviceLabels
from gbdt_gpu.model.links import Scores

_AMOUNTS = {Scores.TARGETS, Scores.DISTRIBUTION}
_YES_OR_NO = {Scores.TWO_CLASSES, Scores.LABELS}
_CLASSES = {*_YES_OR_NO, Scores.CLASSES}
_rising = partial(Metric, greater_is_better=True)
# Each built-in metric of a pointwise loss, and the kinds of score that it can judge.
METRICS = (
    (Metric("loss", lambda loss, labels: loss.measure(labels)), set(Scores)),
    (Metric("rmse", errors.rmse), _AMOUNTS),
    (Metric("mse", errors.mse), _AMOUNTS),
    (Metric("mae", errors.mae), _AMOUNTS),
    (Metric("mape", errors.mape), _AMOUNTS),
    (Metric("rmsle", partial(errors.log_error, math.sqrt)), _AMOUNTS),
    (Metric("msle", partial(errors.log_error, float)), _AMOUNTS),
    (_rising("r2", errors.r2), _AMOUNTS),
    (Metric("poisson_deviance", partial(errors.deviance, 1.0)), _AMOUNTS),
    (Metric("gamma_deviance", partial(errors.deviance, 2.0)), _AMOUNTS),
    (Metric("tweedie_deviance", partial(errors.deviance, None)), _AMOUNTS),
    (_rising("gini", orders.gini), _AMOUNTS | _YES_OR_NO),
    (_rising("auc", orders.auc), _YES_OR_NO),
    (_rising("average_precision", orders.average_precision), _YES_OR_NO),
    (Metric("log_loss", classes.log_loss), _CLASSES),
    (Metric("brier", classes.brier), _CLASSES),
    (_rising("accuracy", classes.accuracy), _CLASSES),
    (_rising("balanced_accuracy", classes.balanced_accuracy), _CLASSES),
    (_rising("f1", classes.f1), _CLASSES),
)
# Ours, by scikit-learn's name. That may also end in "_score", or have "neg_" before it.
SKLEARN_NAMES = {
    "root_mean_squared_error": "rmse",
    "mean_squared_error": "mse",
    "mean_absolute_error": "mae",
    "mean_absolute_percentage_error": "mape",
    "root_mean_squared_log_error": "rmsle",
    "mean_squared_log_error": "msle",
    "mean_poisson_deviance": "poisson_deviance",
    "mean_gamma_deviance": "gamma_deviance",
    "mean_tweedie_deviance": "tweedie_deviance",
    "roc_auc": "auc",
    "brier_score_loss": "brier",
}


def listed(eval_metric: Any) -> list[Any]:
    """The entries of an `eval_metric`."""
    return list(eval_metric) if isinstance(eval_metric, list | tuple) else [eval_metric]


def choose_metrics(eval_metric: Any, loss: Loss) -> list[Metric]:
    """Resolve the `eval_metric` parameter. The first metric is the one that stops a fit."""
    chosen = [_choose(entry, loss) for entry in listed(eval_metric)]
    if not chosen or len({metric.name for metric in chosen}) < len(chosen):
        raise ValueError(
            f"eval_metric must name one or more distinct metrics, not {eval_metric!r}."
        )
    return chosen


def _choose(entry: Any, loss: Loss) -> Metric:
    if isinstance(entry, Metric):
        return entry
    if callable(entry):
        name = scorers.name_of(entry)
        if scorers.is_scorer(entry) or scorers.follows_sklearn(entry):
            return _whole(scorers.as_metric(entry, name))
        is_rising = getattr(entry, "greater_is_better", False)
        return _whole(Metric(name, partial(_users_own, entry), is_rising))

    name = loss.default_metric if entry == "auto" else str(entry)
    suitable = {
        m.name: m for m, kinds in METRICS if loss.is_pointwise and loss.link.scores in kinds
    }
    plain = name.removeprefix("neg_").removesuffix("_score")
    plain = SKLEARN_NAMES.get(plain, plain)
    if known := loss.own_metric(name) or suitable.get(plain):
        if name.startswith("neg_"):
            return Metric(name, partial(_negated, known), not known.greater_is_better)
        return known._replace(name=name)
    if suitable and all(m.name != plain for m, _ in METRICS) and (found := scorers.named(name)):
        return _whole(scorers.as_metric(found, name))
    raise ValueError(
        f"With this loss and target, eval_metric must be 'auto', a function, a scikit-learn scorer "
        f"or its name, or one of {[*suitable, *loss.own_metrics]}, or a list of them, not {name!r}."
    )


def _whole(metric: Metric) -> Metric:
    """Give an outside function all the rows at once. On a cluster, the first worker calls it."""

    def prepare(loss: Loss, labels: DeviceLabels) -> Measure:
        backend, own, rows = labels
        if not own.partition.is_distributed:
            return metric.prepare(loss, labels)
        _, route = own.partition.moved(np.zeros(len(own), np.intp))
        whole = loss.to_device(backend, own.moved(route.send), np.zeros(loss.n_outputs))
        measure = float if own.communicator.rank else metric.prepare(loss, whole)

        def gather_and_measure() -> float:
            scores = route.send(backend.download(rows.scores[:, : len(own)]))
            whole.rows.scores[:, : len(whole.host)] = backend.upload(scores)
            return own.communicator.broadcast(measure())

        return gather_and_measure

    return metric._replace(prepare=prepare)


def _negated(metric: Metric, loss: Loss, labels: DeviceLabels) -> Measure:
    measure = metric.prepare(loss, labels)
    return lambda: -measure()


def _users_own(function: Callable[..., Any], loss: Loss, labels: DeviceLabels) -> Measure:
    """Call `function(y, prediction, weight)` on the device's arrays."""
    rows, targets = labels.rows, labels.backend.upload(labels.host.targets)

    def measure() -> float:
        predictions = loss.link(labels.backend, rows.scores)
        if loss.link.scores is Scores.TWO_CLASSES:
            predictions = predictions[1:]
        arrays = targets, predictions, rows.weights[None]
        return float(function(*(labels.as_given(array).astype(np.float64) for array in arrays)))

    return measure
