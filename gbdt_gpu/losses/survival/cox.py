"""Cox's proportional hazards. A score is the log of a row's hazard ratio."""

from typing import Any

import numpy as np

from gbdt_gpu.backends import Backend
from gbdt_gpu.backends.base import Step
from gbdt_gpu.backends.cpu.backend import CpuBackend, log
from gbdt_gpu.losses.base import Measure, RowMean
from gbdt_gpu.losses.labels import DeviceLabels, Labels
from gbdt_gpu.losses.registry import Family, Parameters, register
from gbdt_gpu.losses.survival.base import SurvivalLoss, require_events
from gbdt_gpu.tables.labels import require
from gbdt_kernels.rules import survival as rules
from gbdt_kernels.rules.primitives import Array

LEAST_LOG_RISK = -300.0  # beside the greatest, so that sums of inverse risks stay finite
MOST_TIMES = 1000  # of the baseline hazard that a model keeps


class RiskSets:
    """Sums over the rows that are still at risk at each time of an event."""

    def __init__(self, backend: Backend, labels: Labels) -> None:
        times, is_event = labels.targets[0], np.isfinite(labels.targets[1])
        self.times, of_events = np.unique(times[is_event], return_inverse=True)
        weights = np.ones(len(labels)) if labels.weights is None else labels.weights
        self.events = np.bincount(of_events, weights[is_event])  # their weight at each time
        latest_first = np.argsort(-times, kind="stable")
        passed = np.empty(len(labels), np.intp)  # how many of the times each row lives to see
        passed[latest_first] = np.searchsorted(self.times, times[latest_first], "right")
        last_at_risk = np.cumsum(np.bincount(passed)[:0:-1])[::-1] - 1
        self._backend, self._passed = backend, backend.upload(passed)
        self._order, self._last = backend.upload(latest_first), backend.upload(last_at_risk.copy())
        self._weights = None if labels.weights is None else backend.upload(weights)
        self._events = backend.upload(self.events)

    def risks(self, scores: Array) -> tuple[Array, Array]:
        """Each row's risk, and the total at each time. The greatest score has a risk of 1."""
        backend = self._backend
        risks = backend.exp(backend.xp.maximum(scores - scores.max(), LEAST_LOG_RISK))
        weighted = risks if self._weights is None else risks * self._weights
        return risks, backend.running_sums(weighted[self._order])[self._last]

    def hazards(self, totals: Array) -> Array:
        """Breslow's cumulative hazard at each time, for a risk of 1."""
        return self._backend.running_sums(self._events / totals)

    def by_row(self, by_time: Array, before: float) -> Array:
        """Give each row the value of the last time that it sees, or `before` if it sees none."""
        xp = self._backend.xp
        return xp.concatenate([xp.zeros(1) + before, by_time])[self._passed]


class Cox(SurvivalLoss):
    """The negative partial log-likelihood, with Breslow's rule for tied times.

    Given the baseline hazard it is a Poisson loss, whose hessian bounds the true one.
    """

    rule, value_rule = rules.cox, rules.cox_value

    def __init__(self, labels: Labels) -> None:
        self.device_targets(labels.targets)
        super().__init__(labels)
        self._labels = labels

    def device_targets(self, targets: np.ndarray) -> np.ndarray:
        lower, upper = targets
        allowed = "exact or right-censored for loss='cox' (loss='aft' takes any censoring)"
        require((lower == upper) | np.isinf(upper), targets.T, "y", allowed)
        return np.array([lower == upper, np.ones(len(lower))])

    def best_constants(self, backend: Backend, labels: Labels) -> np.ndarray:
        return np.zeros(1)  # only differences count

    def step_limit(self, output: int, learning_rate: float) -> float:
        return 4.0  # far from the mean, Newton's step is a ratio where its logarithm is wanted

    def gradient_step(self, labels: DeviceLabels) -> Step:
        backend, own, rows, partition = labels
        sets, apply_rule = RiskSets(backend, self._labels), super().gradient_step(labels)
        own_rows = backend.upload(partition.rows) if partition.is_distributed else slice(None)

        def emit() -> None:
            scores = rows.scores[0, : len(own)]
            if partition.is_distributed:  # a risk set has rows of every worker
                scores = backend.upload(partition.gather(backend.download(scores)))
            risks, totals = sets.risks(scores)
            rows.targets[1, : len(own)] = (risks * sets.by_row(sets.hazards(totals), 0))[own_rows]
            apply_rule()

        return emit

    def measure(self, labels: DeviceLabels) -> Measure:
        """The loss of an event, on average. The risk sets are those of these rows."""
        backend, host, rows, _ = labels
        require_events(host)
        sets, unit = RiskSets(backend, host), float(log(host.weight_unit))
        share = float(sets.events.sum()) / labels.total_weight()
        value = RowMean(rules.cox_value, labels, lambda mean: mean / share + unit)

        def measure() -> float:
            risks, totals = sets.risks(labels.as_given(rows.scores))
            rows.targets[1, : len(host)] = sets.by_row(totals, 1) / risks
            return value()

        return measure

    def curves(self, labels: Labels, scores: np.ndarray) -> dict[str, Any]:
        sets = RiskSets(CpuBackend(1), labels)
        log_hazards = log(sets.hazards(sets.risks(scores)[1])) - scores.max()
        kept = np.arange(len(sets.times))
        if len(kept) > MOST_TIMES:
            passed = np.cumsum(sets.events)
            marks = passed[-1] * (np.arange(MOST_TIMES) / (MOST_TIMES - 1))
            kept = np.unique(np.searchsorted(passed, marks))
        return {"times": sets.times[kept].tolist(), "log_hazards": log_hazards[kept].tolist()}


@register(Family.SURVIVAL, "cox")
def _cox(labels: Labels, parameters: Parameters) -> SurvivalLoss:
    return Cox(labels)
