"""Losses with no useful hessian, whose leaves come from Friedman's line search."""

from collections.abc import Sequence

import numpy as np

from gbdt_gpu.backends import Backend
from gbdt_gpu.backends.base import Step
from gbdt_gpu.losses import line_search
from gbdt_gpu.losses.base import Leaves, Loss, squared_scale
from gbdt_gpu.losses.calibration import HeldOut, new_rows_quantile
from gbdt_gpu.losses.labels import DeviceLabels, Labels
from gbdt_gpu.losses.registry import Family, LossTraits, Parameters, register
from gbdt_gpu.model import links
from gbdt_gpu.model.parameters import FRACTION, NONE, RISING_FRACTIONS, SHIFTS
from gbdt_kernels.rules import losses as rules
from gbdt_kernels.rules import metrics as values

LEAST_THRESHOLD = 2.0**-70  # of the largest target; at zero, no row would have a gradient
SORTINGS = 4


class Quantiles(Loss):
    """The pinball loss, for one quantile of each target or several quantiles of one."""

    rule, value_rule = rules.pinball, values.pinball
    has_line_search = True
    calibrated_by = "score_shift"

    def __init__(self, labels: Labels, levels: Sequence[float]) -> None:
        if len(levels) > 1 and len(labels.targets) > 1:
            raise ValueError("A list of quantiles needs a single target.")
        self._levels = [float(level) for level in levels] * len(labels.targets)
        self.n_outputs = len(self._levels)
        self._scale = self.value_scale = labels.inverse_scale(labels.targets)
        self.g_scale = 2.0
        self.leaf_rows = round(1 / min(levels[0], 1 - levels[-1]))  # so that one lies beyond it
        self.link = links.ordered if len(levels) > 1 else links.identity

    def constants(self) -> list[float]:
        return [self._scale, *self._levels]

    def best_constants(self, backend: Backend, labels: Labels) -> np.ndarray:
        residuals = np.broadcast_to(labels.residuals(), (self.n_outputs, len(labels)))
        each = zip(residuals, self._levels, strict=True)
        return np.array([labels.quantile(values, level) for values, level in each])

    def line_search(self, labels: DeviceLabels, leaves: Leaves, found: np.ndarray) -> Step:
        level = self._levels[leaves.now.output]
        return line_search.quantiles(labels, leaves, level, self._scale, found)

    def calibration(self, held: HeldOut) -> list[float]:
        """Move each quantile until its share of the rows lies below it."""
        shifts = self._steps(held.labels, held.scores)
        if self.link is not links.ordered:
            return shifts.tolist()
        # Sorting spreads the quantiles that cross. Allow for that, as long as it helps.
        tried = []
        for _ in range(SORTINGS):
            steps = self._steps(held.labels, np.sort(held.scores + shifts[:, None], axis=0))
            tried.append((np.abs(steps).sum(), shifts.tolist()))
            shifts = shifts + steps
        return min(tried)[1]

    def _steps(self, labels: Labels, predictions: np.ndarray) -> np.ndarray:
        steps = []
        for misses, level in zip(labels.targets - predictions, self._levels, strict=True):
            step = new_rows_quantile(misses, level, labels)
            # Too few rows can show that an extreme quantile is too narrow, but not too wide.
            is_known = min(level, 1 - level) * (labels.n_rows + 1) >= 1 or step * (level - 0.5) > 0
            steps.append(step if is_known else 0.0)
        return np.array(steps)


class AbsoluteError(Quantiles):
    """The median's loss, which is twice the pinball loss at one half."""

    calibrated_by = ""

    def __init__(self, labels: Labels) -> None:
        super().__init__(labels, [0.5])
        self.g_scale, self.value_scale = 1.0, self.value_scale / 2


class Huber(Loss):
    """Huber's loss, whose threshold each round sets at a quantile of the residuals' sizes.

    Validation keeps the first round's threshold, so that rounds can be compared.
    """

    rule, value_rule = rules.huber, values.huber
    has_line_search = True

    def __init__(self, labels: Labels, level: float) -> None:
        super().__init__(labels)
        self._level, self.g_scale = level, labels.inverse_scale(labels.targets)
        self.value_scale = squared_scale(self.g_scale)
        residuals = labels.residuals() * self.g_scale
        self._medians = np.array([labels.quantile(values, 0.5) for values in residuals])
        sizes = np.abs(residuals - self._medians[:, None])
        self._first_thresholds = [max(labels.quantile(s, level), LEAST_THRESHOLD) for s in sizes]

    def constants(self) -> list[float]:
        return [self.g_scale, *self._first_thresholds]

    def best_constants(self, backend: Backend, labels: Labels) -> np.ndarray:
        residuals, thresholds = labels.residuals() * self.g_scale, np.array(self._first_thresholds)

        def pull(at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            pulls = (residuals - at[:, None]) / thresholds[:, None]
            return labels.mean(pulls.clip(-1, 1)), labels.mean(np.abs(pulls) <= 1)

        return line_search.huber_minimum(pull, self._medians, thresholds) / self.g_scale

    def gradient_sizes(self, labels: Labels) -> np.ndarray:
        return np.array(self._first_thresholds)

    def gradient_step(self, labels: DeviceLabels) -> Step:
        thresholds = [
            line_search.huber_threshold(labels, output, self._level, LEAST_THRESHOLD)
            for output in range(self.n_outputs)
        ]
        backend = labels.backend
        return backend.in_order([backend.together(thresholds), super().gradient_step(labels)])

    def line_search(self, labels: DeviceLabels, leaves: Leaves, found: np.ndarray) -> Step:
        return line_search.huber_minima(labels, leaves, self.g_scale, found)


@register(Family.REGRESSION, "absolute_error", lambda _: LossTraits(quantiles=(0.5,)))
def _absolute_error(labels: Labels, parameters: Parameters) -> Loss:
    return AbsoluteError(labels)


def _levels(parameters: Parameters) -> tuple[float, ...]:
    given = parameters["quantile"]
    return (0.5,) if given is None else tuple(np.atleast_1d(given).tolist())


@register(
    Family.REGRESSION,
    "quantile",
    lambda parameters: LossTraits(quantiles=_levels(parameters)),
    quantile=[NONE, FRACTION, RISING_FRACTIONS],
    score_shift=SHIFTS,
)
def _pinball(labels: Labels, parameters: Parameters) -> Loss:
    return Quantiles(labels, _levels(parameters))


@register(Family.REGRESSION, "huber", quantile=[NONE, FRACTION])
def _huber(labels: Labels, parameters: Parameters) -> Loss:
    return Huber(labels, parameters["quantile"] or 0.9)
