"""What LightGBM's objectives do beyond our losses, as a `loss` function or as weights."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gbdt_gpu.backends.cpu.backend import log
from gbdt_gpu.interop.lightgbm_params import OBJECTIVES
from gbdt_gpu.interop.lightgbm_reader import link_and_task
from gbdt_gpu.interop.lightgbm_settings import Settings
from gbdt_gpu.lightgbm.dataset import Dataset
from gbdt_gpu.model.links import Link
from gbdt_gpu.model.tasks import Task
from gbdt_gpu.tables.labels import to_host


class Objective:
    """Puts the nearest objective that we have into the settings, and then supplies the rest."""

    def __init__(self, given: Settings, train_set: Dataset) -> None:
        asked = given.objective
        self.is_custom, self._n_classes = callable(asked), given.number("num_class", 1)
        self.name = "custom" if self.is_custom else str(asked)
        self._function: Callable[..., Any] | None = None
        if self.is_custom:
            self._function = partial(_users_own, asked, train_set)
            given["objective"] = "multiclass" if self._n_classes > 1 else "regression"
            if self._n_classes == 2:
                given.refuse("num_class", 2, "with your own objective, use one score a row")
        elif self.name == "huber":
            self._function = partial(_huber, given.get("alpha", 0.9))
            given["objective"] = "regression"
        elif self.name == "fair":
            self._function = partial(_fair, given.get("fair_c", 1.0))
            given["objective"] = "regression"
        elif self.name == "mape":
            given["objective"] = "regression_l1"
        if self.is_custom or train_set.init_score is not None:
            given["boost_from_average"] = False
        self.nearest = given.objective
        self.is_multiclass = self.nearest == "multiclass"
        if self._n_classes > 1 and not self.is_multiclass and self.nearest in OBJECTIVES:
            given.refuse("num_class", self._n_classes, f"it must be 1 for objective={self.name!r}")

    def link_and_task(self) -> tuple[Link, Task]:
        """Those of the model that it trains. Two classes always have one score."""
        if self.is_multiclass and self._n_classes > 2:
            return link_and_task("multiclass", self._n_classes)
        return link_and_task("binary" if self.is_multiclass else self.nearest, 1)

    def apply(self, estimator: Any, data: Any) -> None:
        """Complete the estimator and its training rows. The validation sets keep their weights."""
        weights = np.ones(len(data)) if data.sample_weight is None else data.sample_weight
        if self._function:
            estimator.loss = self._function
            if estimator.initial_score == "auto":
                estimator.initial_score = float(np.average(data.y, weights=weights))
        if self.is_custom:  # LightGBM leaves the weights to the function
            data.sample_weight = None
        elif self.name == "mape":
            data.sample_weight = weights / np.maximum(abs(data.y), 1)
        elif self.name == "binary" and estimator.class_weight:
            data.sample_weight = _take_class_weights(estimator, data.y > 0, weights)
        if self.is_multiclass and not np.array_equal(np.unique(data.y), range(self._n_classes)):
            raise ValueError(
                f"With num_class={self._n_classes}, the labels must run from 0 to "
                f"{self._n_classes - 1} and include each, but they are {np.unique(data.y)}."
            )


def _take_class_weights(estimator: Any, is_positive: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Turn the estimator's `class_weight` into the weights of its training rows.

    LightGBM's `is_unbalance` and `scale_pos_weight` touch neither its metrics nor its first score.
    """
    asked, estimator.class_weight = estimator.class_weight, None
    counts, totals = (np.bincount(is_positive, each, 2) for each in (None, weights))
    if not totals.all():  # the fit refuses a single class
        return weights
    if estimator.initial_score == "auto":
        estimator.initial_score = log(totals[1:] / totals[0]).item()
    factors = counts.max() / counts if asked == "balanced" else (asked[0], asked[1])
    return weights * np.where(is_positive, factors[1], factors[0])


def _users_own(objective: Callable[..., Any], data: Dataset, y: Any, scores: Any) -> list[Any]:
    gradient, hessian = objective(to_host(scores), data)
    # A flat result goes class by class.
    return [to_host(part).reshape(scores.shape, order="F") for part in (gradient, hessian)]


def _huber(threshold: float, y: Any, scores: Any) -> tuple[Any, float]:
    return (scores - y).clip(-threshold, threshold), 1.0


def _fair(scale: float, y: Any, scores: Any) -> tuple[Any, Any]:
    damping = scale / (abs(scores - y) + scale)
    return (scores - y) * damping, damping * damping
