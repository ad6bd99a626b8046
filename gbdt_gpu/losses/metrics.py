"""Metrics on validation rows, computed where the rows are."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gbdt_gpu.losses.base import DegenerateLabels, Loss, Measure, Metric, RowMean
from gbdt_gpu.losses.labels import DeviceLabels, inverse_scale
from gbdt_gpu.model import links
from gbdt_gpu.model.links import Scores
from gbdt_kernels.rules import metrics as rules
from gbdt_kernels.rules.records import Rows

AUC_BITS = 60  # of the integers in which AUC is summed, so that order does not matter


def _with_users_targets(labels: DeviceLabels) -> Rows:
    """The device's rows with the user's own targets, which a loss may have transformed."""
    targets = labels.backend.xp.zeros(labels.rows.targets.shape)
    targets[:, : len(labels.host)] = labels.backend.upload(labels.host.targets)
    return labels.rows._replace(targets=targets)


def _error(
    rule: Callable[..., Any], finish: Callable[[float], float], loss: Loss, labels: DeviceLabels
) -> Measure:
    """Average a rule of the predictions and targets, scaled so that squares stay finite."""
    backend = labels.backend
    scale = inverse_scale(labels.host.targets)
    rows = _with_users_targets(labels)._replace(constants=backend.upload(np.array([scale])))
    if loss.link is not links.identity:
        rows = rows._replace(scores=backend.xp.zeros(loss.link(backend, rows.scores).shape))
    error = RowMean(rule, labels._replace(rows=rows), lambda mean: finish(mean) / scale)

    def measure() -> float:
        rows.scores[...] = loss.link(backend, labels.rows.scores)
        return error()

    return error if loss.link is links.identity else measure


def _accuracy(loss: Loss, labels: DeviceLabels) -> Measure:
    one_of_many = len(labels.rows.scores) > len(labels.rows.targets)
    rule = rules.multiclass_accuracy if one_of_many else rules.binary_accuracy
    return RowMean(rule, labels)


def _auc(loss: Loss, labels: DeviceLabels) -> Measure:
    """The area under the ROC curve, averaged over the labels if there are several."""
    by_label = [_one_auc(labels, output) for output in range(len(labels.host.targets))]
    return lambda: sum(measure() for measure in by_label) / len(by_label)


def _one_auc(labels: DeviceLabels, output: int) -> Measure:
    """The weighted share of (negative, positive) pairs that are in order. A tie counts half."""
    backend, xp, host = labels.backend, labels.backend.xp, labels.host
    weights = np.ones(len(host)) if host.weights is None else host.weights
    sides = [np.flatnonzero(host.targets[output] == label) for label in (0, 1)]
    if not all(map(len, sides)):
        raise DegenerateLabels(
            "AUC needs both classes among the validation rows, and they have one."
        )
    shares = [weights[rows] / weights[rows].sum() for rows in sides]
    negatives, positives = map(backend.upload, sides)
    negative_shares = backend.upload((shares[0] * 2.0**AUC_BITS).astype(np.int64))
    positive_shares = backend.upload(shares[1])

    def measure() -> float:
        scores = labels.rows.scores[output]
        low, high = scores[negatives], scores[positives]
        low_order, high_order = xp.argsort(low), xp.argsort(high)
        low, high = low[low_order], high[high_order]
        below = xp.concatenate([xp.zeros(1, np.int64), xp.cumsum(negative_shares[low_order])])
        twice = (
            below[xp.searchsorted(low, high, "left")] + below[xp.searchsorted(low, high, "right")]
        )
        total = (twice * positive_shares[high_order]).astype(np.int64).sum()
        return int(total) / 2.0 ** (AUC_BITS + 1)

    return measure


def _users_own(function: Callable[..., Any], loss: Loss, labels: DeviceLabels) -> Measure:
    """Call `function(y, prediction, weight)` on the device's arrays."""
    rows = _with_users_targets(labels)

    def measure() -> float:
        predictions = loss.link(labels.backend, rows.scores)
        if loss.link.scores is Scores.TWO_CLASSES:
            predictions = predictions[1:]
        arrays = rows.targets, predictions, rows.weights[None]
        return float(function(*(labels.as_given(array).astype(np.float64) for array in arrays)))

    return measure


_AMOUNTS = {Scores.TARGETS, Scores.DISTRIBUTION}
_YES_OR_NO = {Scores.TWO_CLASSES, Scores.LABELS}
# Each built-in metric of a pointwise loss, and the kinds of score that it can judge.
METRICS = (
    (Metric("loss", lambda loss, labels: loss.measure(labels)), set(Scores)),
    (Metric("rmse", functools.partial(_error, rules.squared_error, math.sqrt)), _AMOUNTS),
    (Metric("mae", functools.partial(_error, rules.absolute_error, float)), _AMOUNTS),
    (Metric("auc", _auc, greater_is_better=True), _YES_OR_NO),
    (Metric("accuracy", _accuracy, greater_is_better=True), {*_YES_OR_NO, Scores.CLASSES}),
)


def choose_metrics(eval_metric: Any, loss: Loss) -> list[Metric]:
    """Resolve the `eval_metric` parameter. The first metric is the one that stops a fit."""
    suitable = {
        m.name: m for m, kinds in METRICS if loss.is_pointwise and loss.link.scores in kinds
    }
    chosen = []
    for entry in eval_metric if isinstance(eval_metric, list | tuple) else [eval_metric]:
        wanted = loss.default_metric if entry == "auto" else entry
        if isinstance(wanted, Metric):
            chosen.append(wanted)
        elif callable(wanted):
            name = getattr(wanted, "__name__", type(wanted).__name__)
            greater = getattr(wanted, "greater_is_better", False)
            chosen.append(Metric(name, functools.partial(_users_own, wanted), greater))
        elif known := suitable.get(str(wanted)) or loss.own_metric(str(wanted)):
            chosen.append(known)
        else:
            raise ValueError(
                f"With this loss and target, eval_metric must be 'auto', a function or one of "
                f"{[*suitable, *loss.own_metrics]}, or a list of them, not {wanted!r}."
            )
    if not chosen or len({metric.name for metric in chosen}) < len(chosen):
        raise ValueError(
            f"eval_metric must name one or more distinct metrics, not {eval_metric!r}."
        )
    return chosen
