"""LightGBM's objectives that have no name here, as a `loss` function or as weights."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gbdt_gpu.interop.lightgbm_params import Settings
from gbdt_gpu.lightgbm.dataset import Dataset
from gbdt_gpu.tables.labels import to_host

PERCENTAGE = ("mape", "mean_absolute_percentage_error")


class Objective:
    """Puts the nearest objective that we have into the settings, and then supplies the rest."""

    def __init__(self, given: Settings, train_set: Dataset) -> None:
        asked, self._train_set = given.get("objective", "regression"), train_set
        self.is_custom, self.n_classes = callable(asked), given.number("num_class", 1)
        self.name = "custom" if self.is_custom else str(asked)
        self._function: Callable[..., Any] | None = None
        if self.is_custom:
            self._function = partial(_users_own, asked, train_set)
            if self.n_classes == 2:
                given.refuse("num_class", 2, "with your own objective, use one score a row")
        elif self.name == "huber":
            self._function = partial(_huber, given.get("alpha", 0.9))
        elif self.name == "fair":
            self._function = partial(_fair, given.get("fair_c", 1.0))
        if self._function:
            given["objective"] = "multiclass" if self.n_classes > 1 else "regression"
        elif self.name in PERCENTAGE:
            given["objective"] = "regression_l1"
        if self.is_custom or train_set.init_score is not None:
            given["boost_from_average"] = False
        self.is_multiclass = given.get("objective") in ("multiclass", "softmax")

    def apply(self, estimator: Any, data: Any) -> None:
        """Complete the estimator and its training rows."""
        if self._function:
            estimator.loss = self._function
            if estimator.initial_score == "auto":
                estimator.initial_score = float(np.average(data.y, weights=data.sample_weight))
        if self.is_custom:  # LightGBM leaves the weights to the function
            data.sample_weight = None
        elif self.name in PERCENTAGE:
            weights = 1.0 if data.sample_weight is None else data.sample_weight
            data.sample_weight = weights / np.maximum(abs(data.y), 1)
        if self.is_multiclass and not np.array_equal(np.unique(data.y), range(self.n_classes)):
            raise ValueError(
                f"With num_class={self.n_classes}, the labels must run from 0 to "
                f"{self.n_classes - 1} and include each, but they are {np.unique(data.y)}."
            )


def _users_own(objective: Callable[..., Any], data: Dataset, y: Any, scores: Any) -> list[Any]:
    gradient, hessian = objective(to_host(scores), data)
    # A flat result goes class by class.
    return [to_host(part).reshape(scores.shape, order="F") for part in (gradient, hessian)]


def _huber(threshold: float, y: Any, scores: Any) -> tuple[Any, float]:
    return (scores - y).clip(-threshold, threshold), 1.0


def _fair(scale: float, y: Any, scores: Any) -> tuple[Any, Any]:
    damping = scale / (abs(scores - y) + scale)
    return (scores - y) * damping, damping * damping
