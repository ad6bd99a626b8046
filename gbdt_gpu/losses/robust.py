"""Losses with no useful hessian, whose leaves come from Friedman's line search."""

from collections.abc import Sequence

import numpy as np

from gbdt_gpu.backends import Backend
from gbdt_gpu.losses import line_search
from gbdt_gpu.losses.base import Leaves, Loss, squared_scale
from gbdt_gpu.losses.labels import DeviceLabels, Labels, inverse_scale
from gbdt_gpu.losses.regression import POINT_METRICS
from gbdt_gpu.model import links
from gbdt_kernels.rules import leaf_reductions
from gbdt_kernels.rules import losses as rules
from gbdt_kernels.rules import metrics as values

LEAST_THRESHOLD = 2.0**-70  # of the largest target; at zero, no row would have a gradient


class Quantiles(Loss):
    """One quantile of each target, or several of one."""

    rule, value_rule = rules.pinball, values.pinball

    def __init__(self, labels: Labels, levels: Sequence[float]) -> None:
        if len(levels) > 1 and len(labels.targets) > 1:
            raise ValueError("A list of quantiles needs a single target.")
        self._levels = [float(level) for level in levels] * len(labels.targets)
        self.n_outputs = len(self._levels)
        self._scale = self.value_scale = inverse_scale(labels.targets)
        self.g_scale = 2.0
        self.link, self.metrics = (
            (links.ordered, ("loss",)) if len(levels) > 1 else (links.identity, POINT_METRICS)
        )

    def constants(self) -> list[float]:
        return [self._scale, *self._levels]

    def best_constants(self, backend: Backend, labels: Labels) -> np.ndarray:
        residuals = np.broadcast_to(labels.residuals(), (self.n_outputs, len(labels)))
        pairs = zip(residuals, self._levels, strict=True)
        return np.array([_quantile(values, level, labels) for values, level in pairs])

    def line_search(self, labels: DeviceLabels, leaves: Leaves) -> np.ndarray:
        level = self._levels[leaves.now.output]
        return (
            line_search.quantiles(labels, leaves, leaf_reductions.residual_digit, level)
            / self._scale
        )


class AbsoluteError(Quantiles):
    def __init__(self, labels: Labels) -> None:
        super().__init__(labels, [0.5])
        self.g_scale, self.value_scale = 1.0, self.value_scale / 2


class Huber(Loss):
    """Squared up to a threshold, which each round sets at a quantile of the residuals' sizes.

    Validation keeps the first round's threshold, so that rounds can be compared.
    """

    rule, value_rule = rules.huber, values.huber
    metrics = POINT_METRICS

    def __init__(self, labels: Labels, level: float) -> None:
        super().__init__(labels)
        self._level, self.g_scale = level, inverse_scale(labels.targets)
        self.value_scale = squared_scale(self.g_scale)
        self._thresholds = np.ones(self.n_outputs)  # in scaled units, for the round in hand
        residuals = labels.residuals() * self.g_scale
        self._medians = np.array([_quantile(values, 0.5, labels) for values in residuals])
        sizes = np.abs(residuals - self._medians[:, None])
        self._first_thresholds = [max(_quantile(s, level, labels), LEAST_THRESHOLD) for s in sizes]

    def constants(self) -> list[float]:
        return [self.g_scale, *self._first_thresholds]

    def best_constants(self, backend: Backend, labels: Labels) -> np.ndarray:
        residuals, thresholds = labels.residuals() * self.g_scale, np.array(self._first_thresholds)

        def pull(at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            pulls = (residuals - at[:, None]) / thresholds[:, None]
            return labels.mean(pulls.clip(-1, 1)), labels.mean(np.abs(pulls) <= 1)

        return line_search.huber_minimum(pull, self._medians, thresholds) / self.g_scale

    def emit_gradients(self, labels: DeviceLabels) -> None:
        for output in range(self.n_outputs):
            everything = line_search.one_leaf(labels, output)
            (size,) = line_search.quantiles(
                labels, everything, leaf_reductions.size_digit, self._level
            )
            self._thresholds[output] = labels.rows.constants[1 + output] = max(
                size, LEAST_THRESHOLD
            )
        super().emit_gradients(labels)

    def line_search(self, labels: DeviceLabels, leaves: Leaves) -> np.ndarray:
        medians = line_search.quantiles(labels, leaves, leaf_reductions.residual_digit, 0.5)
        threshold = self._thresholds[leaves.now.output]
        pull = line_search.huber_pull(labels, leaves)
        return line_search.huber_minimum(pull, medians, threshold) / self.g_scale


def _quantile(values: np.ndarray, level: float, labels: Labels) -> float:
    return float(np.quantile(values, level, weights=labels.weights, method="inverted_cdf"))
