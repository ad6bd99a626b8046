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
from gbdt_gpu.losses.survival.risk_sets import RiskSets
from gbdt_gpu.tables.labels import require
from gbdt_kernels.rules import survival as rules
from gbdt_kernels.rules.elementwise import divide, multiply

MOST_TIMES = 1000  # of the baseline hazard that a model keeps


class Cox(SurvivalLoss):
    """The negative partial log-likelihood, with Breslow's rule for tied times.

    Given the baseline hazard it is a Poisson loss, whose hessian bounds the true one.
    """

    rule, value_rule = rules.cox, rules.cox_value

    def __init__(self, labels: Labels) -> None:
        self.device_targets(labels.targets)
        super().__init__(labels)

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
        backend, own, rows = labels
        sets = RiskSets(backend, own, labels.as_given(rows.scores))
        expected = rows.targets[1, : len(own)]
        return backend.in_order([
            *sets.totalling(), *sets.hazards(), sets.by_row(0.0, expected),
            backend.elementwise_step(multiply, sets.risks, expected, expected),
            super().gradient_step(labels),
        ])  # fmt: skip

    def measure(self, labels: DeviceLabels) -> Measure:
        """The loss of an event, on average. The risk sets are those of these rows."""
        backend, host, rows = labels
        require_events(host)
        sets = RiskSets(backend, host, labels.as_given(rows.scores))
        ratios, unit = rows.targets[1, : len(host)], float(log(host.weight_unit))
        events = float(host.total(host.row_weights() * np.isfinite(host.targets[1])))
        share = events / labels.total_weight()
        value = RowMean(rules.cox_value, labels, lambda mean: mean / share + unit)
        dividing = backend.elementwise_step(divide, ratios, sets.risks, ratios)
        steps = [*sets.totalling(), sets.by_row(1.0, ratios), dividing, value.step]
        value.step = backend.in_order(steps)  # so that the mean is of the scores of the moment
        return value

    def curves(self, labels: Labels, scores: np.ndarray) -> dict[str, Any]:
        with CpuBackend(1) as cpu:
            sets, communicator = RiskSets(cpu, labels, scores.copy()), labels.communicator
            cpu.in_order([*sets.totalling(), *sets.hazards()])()
        log_hazards = log(sets.by_time) - sets.greatest
        curve = np.array([sets.times, log_hazards])
        if communicator.count(len(sets.times)) > MOST_TIMES:  # keep those at even shares of events
            own = sets.events.sum()
            passed = communicator.exscan(own) + np.cumulative_sum(sets.events, include_initial=True)
            total = communicator.count(own)
            marks = [max(total * k // (MOST_TIMES - 1), 1) for k in range(MOST_TIMES)]
            curve = curve[:, np.diff(np.searchsorted(marks, passed, "right")) > 0]
        times, log_hazards = communicator.concatenate(curve).tolist()
        return {"times": times, "log_hazards": log_hazards}


@register(Family.SURVIVAL, "cox")
def _cox(labels: Labels, parameters: Parameters) -> SurvivalLoss:
    return Cox(labels)
