"""The scores of a fit, as LightGBM hands them to callbacks."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gbdt_gpu.lightgbm.dataset import Dataset
from gbdt_gpu.lightgbm.metrics import Feval, is_maximized
from gbdt_gpu.losses.base import Loss, Measure, Metric
from gbdt_gpu.losses.labels import DeviceLabels
from gbdt_gpu.model.result import History


class EvalResult(NamedTuple):
    """One metric on one set."""

    dataset_name: str
    metric_name: str
    metric_value: float
    maximize: bool


class CVResult(NamedTuple):
    """The mean of an `EvalResult` over the folds."""

    dataset_name: str
    metric_name: str
    metric_value: float
    maximize: bool
    metric_std_dev: float


class Scoreboard:
    """Turns the metrics into an `eval_metric`, and the history into LightGBM's results."""

    def __init__(
        self,
        metrics: dict[str, str | Feval],
        fevals: Sequence[Feval],
        sets: Sequence[tuple[str, Dataset]],
        shape: Callable[[Loss, DeviceLabels], np.ndarray],
    ) -> None:
        """`shape` gives the predictions that a function is to get."""
        self._metrics, self._sets, self._shape = metrics, sets, shape
        self._functions = [m for m in metrics.values() if callable(m)] + list(fevals)
        self._latest: dict[int, list[Any]] = {}  # the functions' results, by set
        self._numbers = itertools.cycle(range(len(sets)))  # a fit prepares the sets in order

    @property
    def eval_metric(self) -> list[Any]:
        names = dict.fromkeys(m for m in self._metrics.values() if isinstance(m, str))
        return [*names, *[Metric("feval", self._prepare)] * bool(self._functions)] or ["auto"]

    def results(self, history: History) -> list[EvalResult]:
        """The latest value of every metric on every set."""
        results = []
        for number, (label, _) in enumerate(self._sets):
            called = iter(self._latest.get(number, ()))
            for name, ours in self._metrics.items():
                if callable(ours):
                    results.append(EvalResult(label, *next(called)))
                    continue
                value = history[f"validation_{number}"][ours][-1]
                value = 1 - value if ours == "accuracy" else value
                results.append(EvalResult(label, name, value, is_maximized(name)))
            results += [EvalResult(label, *own) for own in called]
        return results

    def _prepare(self, loss: Loss, labels: DeviceLabels) -> Measure:
        number = next(self._numbers)
        data = self._sets[number][1]
        if len(labels.host) < data.num_data():  # a fit leaves out the rows of zero weight
            data = data.subset(np.flatnonzero(data.get_weight()))

        def measure() -> float:
            answers = (function(self._shape(loss, labels), data) for function in self._functions)
            found = [
                own for each in answers for own in (each if isinstance(each, list) else [each])
            ]
            if not all(isinstance(own, tuple) and len(own) == 3 for own in found):
                raise TypeError(
                    "feval must return (name, value, is_higher_better), or a list of them."
                )
            self._latest[number] = found
            return float(found[0][1]) if found else math.nan

        return measure
