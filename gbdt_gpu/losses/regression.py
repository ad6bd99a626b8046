"""Regression losses whose leaves take a Newton step."""

from dataclasses import replace
from typing import Any

import numpy as np

from gbdt_gpu.backends import Backend
from gbdt_gpu.backends.cpu.backend import exp, log
from gbdt_gpu.collectives.statistics import inverse_scale
from gbdt_gpu.losses.base import DegenerateLabels, Loss, squared_scale
from gbdt_gpu.losses.calibration import HeldOut, total_ratio
from gbdt_gpu.losses.labels import Labels
from gbdt_gpu.losses.registry import Family, LossTraits, Parameters, register
from gbdt_gpu.model import links
from gbdt_gpu.model.parameters import ALLOWED, FRACTION, NONE, SHIFTS
from gbdt_gpu.tables.labels import require
from gbdt_kernels.rules import losses as rules
from gbdt_kernels.rules import metrics as values

MAX_STEPS = 50
LOG_LINK_OPTIONS: dict[str, Any] = {
    "score_shift": SHIFTS,
    "clip_outliers": ALLOWED["clip_outliers"],
}


class SquaredError(Loss):
    """Least squares, for one target or several."""

    rule, value_rule = rules.squared_error, values.squared_error
    default_metric, follows_outliers = "rmse", True

    def __init__(self, labels: Labels) -> None:
        super().__init__(labels)
        self.g_scale = labels.inverse_scale(labels.targets)
        self.value_scale = squared_scale(self.g_scale)

    def best_constants(self, backend: Backend, labels: Labels) -> np.ndarray:
        return labels.mean(labels.residuals() * self.g_scale) / self.g_scale

    def gradient_sizes(self, labels: Labels) -> np.ndarray:
        return labels.spreads()


class Expectile(SquaredError):
    """Least squares in which a target above its score weighs `level`, and one below the rest."""

    rule, value_rule = rules.expectile, values.expectile
    default_metric, follows_outliers = "loss", False

    def __init__(self, labels: Labels, level: float) -> None:
        super().__init__(labels)
        self._level = level

    def constants(self) -> list[float]:
        return [self.g_scale, self._level]

    def best_constants(self, backend: Backend, labels: Labels) -> np.ndarray:
        """Newton's method, which is exact once no row changes sides."""
        residuals = labels.residuals() * self.g_scale
        best = labels.mean(residuals)
        for _ in range(MAX_STEPS):
            sides = np.where(residuals > best[:, None], self._level, 1 - self._level)
            last, best = best, labels.mean(sides * residuals) / labels.mean(sides)
            if (best == last).all():
                break
        return best / self.g_scale


class Tweedie(Loss):
    """Tweedie's deviance on a log link. A power of 1 is Poisson's, and 2 is the gamma's."""

    rule, value_rule = rules.tweedie, values.tweedie
    link, follows_outliers = links.exp, True
    calibrated_by = "score_shift"

    def __init__(self, labels: Labels, name: str, power: float) -> None:
        super().__init__(labels)
        self._name, self._power, self.tweedie_power = name, power, power
        largest = labels.inverse_scale(self.device_targets(labels.targets))
        means = labels.mean(labels.targets * largest)
        if not means.all():
            raise DegenerateLabels(f"y is 0 in every row, and loss={name!r} needs a positive mean.")
        self._scale = largest * inverse_scale(means.min())  # so every target outweighs the limits
        self._log_scale = float(log(self._scale))
        self.g_scale = self.h_scale = self.value_scale = float(exp((2 - power) * self._log_scale))

    def device_targets(self, targets: np.ndarray) -> np.ndarray:
        valid, words = (targets > 0, "above 0") if self._power == 2 else (targets >= 0, "0 or more")
        require(valid.T, targets.T, "y", f"{words} for loss={self._name!r}")
        return targets

    def constants(self) -> list[float]:
        return [self._scale, self._log_scale, self._power]

    def calibration(self, held: HeldOut) -> list[float]:
        """Match the total. Leaves that are noisy on a log scale fall short of it."""
        return [float(log(total_ratio(held, k, exp(own)))) for k, own in enumerate(held.scores)]

    def gradient_sizes(self, labels: Labels) -> np.ndarray:
        scaled = replace(labels, targets=labels.targets * self._scale, offset=None)
        return scaled.spreads() * exp((1 - self._power) * log(labels.mean(scaled.targets)))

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


@register(Family.REGRESSION, "squared_error", clip_outliers=ALLOWED["clip_outliers"])
def _squared_error(labels: Labels, parameters: Parameters) -> Loss:
    return SquaredError(labels)


def _level(parameters: Parameters) -> float:
    return float(parameters["quantile"] or 0.5)


@register(
    Family.REGRESSION,
    "expectile",
    lambda parameters: LossTraits(expectile=_level(parameters)),
    quantile=[NONE, FRACTION],
)
def _expectile(labels: Labels, parameters: Parameters) -> Loss:
    return Expectile(labels, _level(parameters))


@register(Family.REGRESSION, "poisson", lambda _: LossTraits(tweedie_power=1.0), **LOG_LINK_OPTIONS)
def _poisson(labels: Labels, parameters: Parameters) -> Loss:
    return Tweedie(labels, "poisson", 1.0)


@register(Family.REGRESSION, "gamma", lambda _: LossTraits(tweedie_power=2.0), **LOG_LINK_OPTIONS)
def _gamma(labels: Labels, parameters: Parameters) -> Loss:
    return Tweedie(labels, "gamma", 2.0)


def _power(parameters: Parameters) -> float:
    return float(parameters["power"] or 1.5)


@register(
    Family.REGRESSION,
    "tweedie",
    lambda parameters: LossTraits(tweedie_power=_power(parameters)),
    power=ALLOWED["power"],
    **LOG_LINK_OPTIONS,
)
def _tweedie(labels: Labels, parameters: Parameters) -> Loss:
    return Tweedie(labels, "tweedie", _power(parameters))
