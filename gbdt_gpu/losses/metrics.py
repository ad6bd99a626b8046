"""Metrics on validation rows, computed where the rows are."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gbdt_gpu.losses.base import Loss, Metric
from gbdt_gpu.losses.labels import DeviceLabels, inverse_scale
from gbdt_gpu.model.links import Scores
from gbdt_kernels.rules import metrics as rules
from gbdt_kernels.rules.records import Rows

Measure = Callable[[], float]
AUC_BITS = 60  # of the integers in which AUC is summed, so that order does not matter


def _with_users_targets(labels: DeviceLabels) -> Rows:
    """A loss may have changed those on the device."""
    targets = labels.backend.xp.zeros(labels.rows.targets.shape)
    targets[:, : len(labels.host)] = labels.backend.upload(labels.host.targets)
    return labels.rows._replace(targets=targets)


def _error(
    rule: Callable[..., Any], finish: Callable[[float], float], loss: Loss, labels: DeviceLabels
) -> Measure:
    backend = labels.backend
    scale = inverse_scale(labels.host.targets)
    weight = labels.total_weight()
    rows = _with_users_targets(labels)._replace(constants=backend.upload(np.array([scale])))

    def measure() -> float:
        predicted = rows._replace(scores=loss.link(backend, rows.scores))
        return finish(backend.sum_rows(rule, predicted) / weight) / scale

    return measure


def _accuracy(loss: Loss, labels: DeviceLabels) -> Measure:
    one_of_many = len(labels.rows.scores) > len(labels.rows.targets)
    rule = rules.multiclass_accuracy if one_of_many else rules.binary_accuracy
    weight = labels.total_weight()
    return lambda: labels.backend.sum_rows(rule, labels.rows) / weight


def _auc(loss: Loss, labels: DeviceLabels) -> Measure:
    by_label = [_one_auc(labels, output) for output in range(len(labels.host.targets))]
    return lambda: sum(measure() for measure in by_label) / len(by_label)


def _one_auc(labels: DeviceLabels, output: int) -> Measure:
    backend, xp, host = labels.backend, labels.backend.xp, labels.host
    weights = np.ones(len(host)) if host.weights is None else host.weights
    sides = [np.flatnonzero(host.targets[output] == label) for label in (0, 1)]
    if not all(map(len, sides)):
        raise ValueError("AUC needs both classes among the validation rows, and they have one.")
    shares = [weights[rows] / weights[rows].sum() for rows in sides]
    negatives, positives = map(backend.upload, sides)
    negative_units = backend.upload((shares[0] * 2.0**AUC_BITS).astype(np.int64))
    positive_shares = backend.upload(shares[1])

    def measure() -> float:
        scores = labels.rows.scores[output]
        low, high = scores[negatives], scores[positives]
        low_order, high_order = xp.argsort(low), xp.argsort(high)
        low, high = low[low_order], high[high_order]
        below = xp.concatenate([xp.zeros(1, np.int64), xp.cumsum(negative_units[low_order])])
        twice = (
            below[xp.searchsorted(low, high, "left")] + below[xp.searchsorted(low, high, "right")]
        )
        total = (twice * positive_shares[high_order]).astype(np.int64).sum()
        return int(total) / 2.0 ** (AUC_BITS + 1)

    return measure


def _users_own(function: Callable[..., Any], loss: Loss, labels: DeviceLabels) -> Measure:
    rows = _with_users_targets(labels)

    def measure() -> float:
        predictions = loss.link(labels.backend, rows.scores)
        if loss.link.scores is Scores.TWO_CLASSES:
            predictions = predictions[1:]
        arrays = rows.targets, predictions, rows.weights[None]
        return float(function(*(labels.as_given(array).astype(np.float64) for array in arrays)))

    return measure


METRICS = {
    metric.name: metric
    for metric in (
        Metric("loss", lambda loss, labels: loss.measure(labels)),
        Metric("rmse", functools.partial(_error, rules.squared_error, math.sqrt)),
        Metric("mae", functools.partial(_error, rules.absolute_error, float)),
        Metric("auc", _auc, greater_is_better=True),
        Metric("accuracy", _accuracy, greater_is_better=True),
    )
}


def choose_metrics(eval_metric: Any, loss: Loss) -> list[Metric]:
    """Resolve the `eval_metric` parameter. The first metric is the one that stops a fit."""
    chosen = []
    for entry in eval_metric if isinstance(eval_metric, list | tuple) else [eval_metric]:
        wanted = loss.metrics[0] if entry == "auto" else entry
        if callable(wanted):
            name = getattr(wanted, "__name__", type(wanted).__name__)
            greater = getattr(wanted, "greater_is_better", False)
            chosen.append(Metric(name, functools.partial(_users_own, wanted), greater))
        elif own := loss.metric(str(wanted)):
            chosen.append(own)
        elif wanted in loss.metrics:
            chosen.append(METRICS[wanted])
        else:
            raise ValueError(
                f"With this loss and target, eval_metric must be 'auto', a function or one of "
                f"{list(loss.metrics)}, or a list of them, not {wanted!r}."
            )
    if not chosen or len({metric.name for metric in chosen}) < len(chosen):
        raise ValueError(
            f"eval_metric must name one or more distinct metrics, not {eval_metric!r}."
        )
    return chosen
