"""Metrics of how far predicted numbers lie from their targets. Several targets are averaged."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gbdt_gpu.losses.base import DegenerateLabels, Loss, Measure, RowMean, squared_scale
from gbdt_gpu.losses.labels import DeviceLabels
from gbdt_gpu.model import links
from gbdt_gpu.tables.labels import require
from gbdt_kernels.rules import metrics as rules
from gbdt_kernels.rules.primitives import Array

EPSILON = float(np.finfo(np.float64).eps)


def mean_over_rows(
    rule: Callable[..., Any],
    labels: DeviceLabels,
    targets: np.ndarray,
    constants: list[float],
    predict: Callable[[Array], Array] | None,
    finish: Callable[[float], float] = float,
) -> Measure:
    """Average a rule of `targets` [target, row] and of what `predict` makes of the scores."""
    backend, scores = labels.backend, labels.rows.scores
    padded = backend.xp.zeros((len(targets), scores.shape[1]))
    padded[:, : len(labels.host)] = backend.upload(targets)
    rows = labels.rows._replace(targets=padded, constants=backend.upload(np.array(constants)))
    if predict is None:
        return RowMean(rule, labels._replace(rows=rows), finish)
    rows = rows._replace(scores=backend.xp.zeros(padded.shape))
    mean = RowMean(rule, labels._replace(rows=rows), finish)

    def measure() -> float:
        rows.scores[...] = predict(scores)
        return mean()

    return measure


def _error(
    rule: Callable[..., Any],
    loss: Loss,
    labels: DeviceLabels,
    constants: list[float],
    finish: Callable[[float], float] = float,
) -> Measure:
    """Average a rule of the predictions and the user's targets, which a loss may transform."""
    predict = None if loss.link is links.identity else lambda s: loss.link(labels.backend, s)
    return mean_over_rows(rule, labels, labels.host.targets, constants, predict, finish)


def rmse(loss: Loss, labels: DeviceLabels) -> Measure:
    scale = labels.host.inverse_scale(labels.host.targets)  # so that squares stay finite
    return _error(rules.squared_error, loss, labels, [scale], lambda m: math.sqrt(m) / scale)


def mse(loss: Loss, labels: DeviceLabels) -> Measure:
    scale = labels.host.inverse_scale(labels.host.targets)
    return _error(rules.squared_error, loss, labels, [scale], lambda m: m / squared_scale(scale))


def mae(loss: Loss, labels: DeviceLabels) -> Measure:
    scale = labels.host.inverse_scale(labels.host.targets)
    return _error(rules.absolute_error, loss, labels, [scale], lambda m: m / scale)


def mape(loss: Loss, labels: DeviceLabels) -> Measure:
    """The mean error as a share of the target. As in scikit-learn, 0 counts as EPSILON."""
    return _error(rules.relative_error, loss, labels, [EPSILON])


def log_error(finish: Callable[[float], float], loss: Loss, labels: DeviceLabels) -> Measure:
    """A function of the mean squared error of log(1 + y)."""
    y = labels.host.targets.T
    require(y > -1, y, "y", "above -1 for a logarithmic error")
    return _error(rules.squared_log_error, loss, labels, [1.0], finish)


def deviance(power: float | None, loss: Loss, labels: DeviceLabels) -> Measure:
    """Tweedie's mean deviance, by default at the loss's power.

    A prediction that is not positive has none, so it counts as a very small one.
    """
    y, power = labels.host.targets.T, power or loss.tweedie_power
    valid, words = (y > 0, "above 0") if power == 2 else (y >= 0, "0 or more")
    require(valid, y, "y", f"{words} for a deviance of power {power:g}")
    return _error(rules.deviance, loss, labels, [EPSILON / labels.host.inverse_scale(y), power])


def r2(loss: Loss, labels: DeviceLabels) -> Measure:
    """The share of each target's variance that the predictions explain."""
    backend, host = labels.backend, labels.host
    scales = np.array([[host.inverse_scale(own)] for own in host.targets])
    scaled = host.targets * scales
    spreads = np.sqrt(host.mean(host.centered(scaled) ** 2))[:, None]
    if not spreads.all():
        raise DegenerateLabels("R² needs a target that varies among the validation rows.")
    factors = backend.upload(scales / spreads)

    def predict(scores: Array) -> Array:
        return loss.link(backend, scores) * factors

    standard = scaled / spreads
    return mean_over_rows(rules.squared_error, labels, standard, [1.0], predict, lambda m: 1 - m)
