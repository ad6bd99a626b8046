"""Choosing the members of a blend, and their weights, by its score on held-out rows."""

import math
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from gbdt_gpu.backends import Backend
from gbdt_gpu.losses.metrics import choose_metrics
from gbdt_gpu.training.context import TrainingContext
from gbdt_gpu.training.folds import Fold

SHARES = 8  # into which the weight is divided; finer ones would only fit the held-out rows' noise

Judge = Callable[[np.ndarray], float]  # of scores [output, held-out row]; less is better


def judge_of(
    context: TrainingContext, backend: Backend, folds: Sequence[Fold], name: str, near: np.ndarray
) -> Judge:
    """Prepare the metric of this name for any scores of the folds' held-out rows, end to end.

    A metric that gives only changes is measured from the scores `near`.
    """
    ends = np.cumsum([fold.held._partition.n_own for fold in folds])[:-1]
    parts = zip(folds, np.split(near, ends, axis=1), strict=True)
    judges = [_fold_judge(context, backend, fold, name, own) for fold, own in parts]

    def judge(scores: np.ndarray) -> float:
        parts = zip(judges, np.split(scores, ends, axis=1), strict=True)
        total = sum(each(own) for each, own in parts)
        return math.inf if math.isnan(total) else total

    return judge


def _fold_judge(
    context: TrainingContext, backend: Backend, fold: Fold, name: str, near: np.ndarray
) -> Judge:
    loss, held = context.make_loss(context.labels_of(fold.kept)), context.labels_of(fold.held)
    metrics = choose_metrics(context.parameters["eval_metric"], loss)
    metric = next(metric for metric in metrics if metric.name == name)
    labels = loss.to_device(backend, held, np.zeros(loss.n_outputs))

    def place(scores: np.ndarray) -> None:
        labels.rows.scores[:, : len(held)] = backend.upload(np.ascontiguousarray(scores))

    place(near)
    measure = metric.prepare(loss, labels)

    def judge(scores: np.ndarray) -> float:
        if metric.is_change:
            place(near)
            measure()
        place(scores)
        return -measure() if metric.greater_is_better else measure()

    return judge


def greedy_weights(scores: Sequence[np.ndarray], judge: Judge, most: int) -> dict[int, float]:
    """Weigh up to `most` candidates, which come best first. The heaviest is returned first.

    The best gets the first share, and each other share goes to whichever improves the mean most
    (Caruana et al., "Ensemble selection from libraries of models", 2004).
    """
    shares, total = Counter([0]), scores[0]
    for count in range(2, SHARES + 1):
        allowed = range(len(scores)) if len(shares) < most else sorted(shares)
        values = {each: judge((total + scores[each]) / count) for each in allowed}
        chosen = min(values, key=values.__getitem__)
        shares[chosen] += 1
        total = total + scores[chosen]
    if not values[chosen] < judge(scores[0]):
        return {0: 1.0}
    return {each: count / SHARES for each, count in shares.most_common()}
