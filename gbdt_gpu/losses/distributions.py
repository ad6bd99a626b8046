"""Predictive distributions: one score for the location, and one for the log of the spread."""

from typing import Any

import numpy as np

from gbdt_gpu.backends import Backend
from gbdt_gpu.backends.cpu.backend import exp, log
from gbdt_gpu.collectives.statistics import inverse_scale
from gbdt_gpu.losses.base import Loss, Measure
from gbdt_gpu.losses.calibration import HeldOut, new_rows_quantile
from gbdt_gpu.losses.labels import DeviceLabels, Labels
from gbdt_gpu.losses.registry import Family, Parameters, register
from gbdt_gpu.model import links
from gbdt_gpu.model.parameters import ALLOWED
from gbdt_gpu.tables.labels import require
from gbdt_kernels.rules import losses as rules
from gbdt_kernels.rules import metrics as values

LEAST_SPREAD = 1e-12  # of the largest target, for a target that does not vary
COVERAGE, Z_OF_COVERAGE = 0.9, 1.6448536269514722
MOST_WIDENING = 1.1
OPTIONS: dict[str, Any] = {name: ALLOWED[name] for name in ("spread_factor", "clip_outliers")}


class Normal(Loss):
    """The negative log-likelihood of a normal distribution."""

    rule, value_rule = rules.normal, values.normal
    link, follows_outliers = links.normal_mean, True
    calibrated_by = "spread_factor"

    def __init__(self, labels: Labels) -> None:
        if len(labels.targets) > 1:
            raise ValueError("A predictive distribution needs a single target.")
        self.n_outputs = 2
        target = self.device_targets(labels.targets)[0]
        largest = labels.inverse_scale(target)
        offset = self.link.offset_by_output(labels.offset, 2)
        location, log_spread = (0.0, 0.0) if offset is None else offset.T
        residuals, inverse = (target - location) * largest, exp(-2 * np.asarray(log_spread))
        mean = labels.mean(residuals * inverse) / labels.mean(np.ones(len(labels)) * inverse)
        spread = max(np.sqrt(labels.mean((residuals - mean) ** 2 * inverse)), LEAST_SPREAD)
        self._start = np.array([mean / largest, log(spread / largest)])
        self._scale = largest * inverse_scale(np.array(spread))

    def best_constants(self, backend: Backend, labels: Labels) -> np.ndarray:
        return self._start

    def constants(self) -> list[float]:
        return [self._scale, float(log(self._scale))]

    def score_unit(self, output: int) -> float:
        return 1.0 if output else 1 / self._scale

    def step_limit(self, output: int, learning_rate: float) -> float:
        return 2.0 if output else np.inf  # one wild residual must not blow up a leaf's spread

    def calibration(self, held: HeldOut) -> float:
        """The likeliest factor, held close to the one that gives the usual interval its coverage.

        Wild rows would otherwise widen every interval, and few rows leave them too narrow.
        """
        location, log_spread = held.scores
        sizes = np.abs(self.device_targets(held.labels.targets)[0] - location) * exp(-log_spread)
        covering = new_rows_quantile(sizes, COVERAGE, held.labels) / Z_OF_COVERAGE
        likeliest = float(np.sqrt(held.labels.mean(sizes * sizes)))
        return max(covering, min(likeliest, MOST_WIDENING * covering), LEAST_SPREAD)

    def calibration_shifts(self, value: float) -> list[float]:
        return [0.0, float(log(value))]

    def check_monotone(self) -> None:
        raise ValueError("monotonic_cst cannot apply to a distribution, which has two parameters.")


class LogNormal(Normal):
    """A normal distribution of the target's logarithm."""

    link = links.lognormal_mean

    def device_targets(self, targets: np.ndarray) -> np.ndarray:
        require(targets.T > 0, targets.T, "y", "above 0 for loss='lognormal'")
        return log(targets)

    def measure(self, labels: DeviceLabels) -> Measure:
        of_logs = super().measure(labels)
        stretch = labels.host.mean(log(labels.host.targets[0]))
        return lambda: of_logs() + float(stretch)


@register(Family.REGRESSION, "normal", **OPTIONS)
def _normal(labels: Labels, parameters: Parameters) -> Loss:
    return Normal(labels)


@register(Family.REGRESSION, "lognormal", **OPTIONS)
def _lognormal(labels: Labels, parameters: Parameters) -> Loss:
    return LogNormal(labels)
