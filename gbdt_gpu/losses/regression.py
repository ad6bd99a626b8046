"""Regression losses whose leaves take a Newton step."""

import numpy as np

from gbdt_gpu.backends import Backend
from gbdt_gpu.backends.cpu.backend import exp, log
from gbdt_gpu.losses.base import Loss, squared_scale
from gbdt_gpu.losses.labels import Labels, inverse_scale
from gbdt_gpu.model import links
from gbdt_gpu.tables.labels import require
from gbdt_kernels.rules import losses as rules
from gbdt_kernels.rules import metrics as values

POINT_METRICS = ("loss", "rmse", "mae")


class SquaredError(Loss):
    rule, value_rule = rules.squared_error, values.squared_error
    metrics = ("rmse", "mae", "loss")

    def __init__(self, labels: Labels) -> None:
        super().__init__(labels)
        self.g_scale = inverse_scale(labels.targets)
        self.value_scale = squared_scale(self.g_scale)

    def best_constants(self, backend: Backend, labels: Labels) -> np.ndarray:
        return labels.mean(labels.residuals() * self.g_scale) / self.g_scale


class Tweedie(Loss):
    """On a log link. A power of 1 is Poisson's loss, and 2 is the gamma's."""

    rule, value_rule = rules.tweedie, values.tweedie
    link = links.exp
    metrics = POINT_METRICS

    def __init__(self, labels: Labels, name: str, power: float) -> None:
        super().__init__(labels)
        self._name, self._power = name, power
        largest = inverse_scale(self.device_targets(labels.targets))
        means = labels.mean(labels.targets * largest)
        if not means.all():
            raise ValueError(f"y is 0 in every row, and loss={name!r} needs a positive mean.")
        self._scale = largest * inverse_scale(means.min())  # so every target outweighs the limits
        self._log_scale = float(log(self._scale))
        self.g_scale = self.h_scale = self.value_scale = float(exp((2 - power) * self._log_scale))

    def device_targets(self, targets: np.ndarray) -> np.ndarray:
        valid, words = (targets > 0, "above 0") if self._power == 2 else (targets >= 0, "0 or more")
        require(valid.T, targets.T, "y", f"{words} for loss={self._name!r}")
        return targets

    def constants(self) -> list[float]:
        return [self._scale, self._log_scale, self._power]

    def step_limit(self, output: int, learning_rate: float) -> float:
        return 4.0  # far from the mean, Newton's step is a ratio where its logarithm is wanted

    def best_constants(self, backend: Backend, labels: Labels) -> np.ndarray:
        targets = labels.targets * self._scale
        if labels.offset is None:
            return log(labels.mean(targets)) - self._log_scale
        middle = labels.mean(labels.offset.T)
        offset = labels.offset.T - middle[:, None]
        observed = labels.mean(targets * exp((1 - self._power) * offset))
        return (
            log(observed / labels.mean(exp((2 - self._power) * offset))) - self._log_scale - middle
        )
