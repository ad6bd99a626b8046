"""A model's scores on labelled rows, as one line."""

from typing import Any

import numpy as np

from gbdt_gpu import ranking_metrics
from gbdt_gpu.cli.messages import listing
from gbdt_gpu.cli.options import COVERAGE
from gbdt_gpu.explain.outcomes import outcomes_of


def score_line(
    model: Any, X: Any, y: np.ndarray, weight: Any = None, offset: Any = None, qid: Any = None
) -> str:
    """The metrics that suit the model, by name. Every row must have some weight."""
    if getattr(model._fit.task, "count", 1) > 1:
        raise ValueError("This model has several targets or labels, so score it from Python.")
    if hasattr(model, "classes_"):
        _check_classes(model.classes_.tolist(), y)
    if qid is None:
        found = outcomes_of(model, model._fit, X, y, weight, offset, None).metrics
    else:
        found = _ranking(model, y, model.predict(X, offset=offset), qid, weight)
    if model._fit.model.link.is_distribution and model._is_calibrated:
        found |= _distribution(y, model.predict_distribution(X, offset=offset), weight)
    return ", ".join(f"{name.replace(', ', ' for ')} {value:.6g}" for name, value in found.items())


def _check_classes(known: list[Any], y: np.ndarray) -> None:
    if unknown := [label for label in dict.fromkeys(y.tolist()) if label not in known]:
        raise ValueError(
            f"The target has classes that the model was not trained on: {listing(unknown)}. "
            f"It knows {listing(known)}."
        )


def _ranking(model: Any, y: np.ndarray, predicted: Any, qid: Any, weight: Any) -> dict[str, float]:
    return {
        "NDCG@10": ranking_metrics.ndcg(y, predicted, qid, 10, weight, model.label_gain),
        "MAP": ranking_metrics.mean_average_precision(y, predicted, qid, sample_weight=weight),
        "MRR": ranking_metrics.mean_reciprocal_rank(y, predicted, qid, sample_weight=weight),
    }


def _distribution(y: np.ndarray, distribution: Any, weight: Any) -> dict[str, float]:
    low, high = distribution.interval(COVERAGE)
    inside = (low <= y) & (y <= high)
    return {
        "log-likelihood": np.average(distribution.logpdf(y), weights=weight),
        f"share in the {COVERAGE:.0%} interval": np.average(inside, weights=weight),
    }
