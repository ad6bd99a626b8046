"""The statistics by which held-out rows correct a model's quantiles, spread or total."""

import math
from typing import NamedTuple

import numpy as np

from gbdt_gpu.losses.labels import Labels
from gbdt_gpu.losses.outliers import bulk_of

ALIKE = 3.0  # standard errors, within which held-out rows pass for a sample of the whole table


class HeldOut(NamedTuple):
    """Rows with the scores of models that did not train on them."""

    labels: Labels
    scores: np.ndarray  # [output, row]
    whole: Labels  # of these rows and the training rows together

    def without_repeats(self) -> "HeldOut | None":
        """Only the rows that are new to a warm start's old trees too, if there are any."""
        assert self.labels.is_repeated is not None
        assert self.whole.is_repeated is not None
        own, every = (np.flatnonzero(~x) for x in (self.labels.is_repeated, self.whole.is_repeated))
        labels = self.labels[own]
        return HeldOut(labels, self.scores[:, own], self.whole[every]) if labels.n_rows else None


def new_rows_quantile(values: np.ndarray, level: float, labels: Labels) -> float:
    """The value that a new row's stays under with probability `level`, as in conformal prediction.

    A new row is as likely to fall into each of the n + 1 gaps that n values leave.
    """
    n = labels.total_weight() / float(labels.mean(labels.row_weights()))
    return labels.quantile(values, (level * (n + 1) - 0.5) / n)


def total_ratio(held: HeldOut, k: int, predictions: np.ndarray) -> float:
    """Estimate the actual total of target `k` over its predicted total, on new rows.

    The held-out total of a skewed target is mostly luck. The whole table shows how lucky it was,
    which serves as a control variate, unless the held-out rows are plainly of another kind.
    """
    scale = held.whole.inverse_scale(held.whole.targets[k])
    labels, whole, predictions = held.labels, held.whole, predictions * scale
    # One mistyped amount must not raise every prediction.
    if bulk := bulk_of(whole.communicator, whole.targets[k]):
        ordinary = np.flatnonzero(bulk.holds(labels.targets[k]))
        labels, predictions = labels[ordinary], predictions[ordinary]
        whole = whole[np.flatnonzero(bulk.holds(whole.targets[k]))]
    y, every_y = labels.targets[k] * scale, whole.targets[k] * scale
    if not labels.n_rows or not 0 < (expected := labels.mean(predictions)) < math.inf:
        return 1.0
    actual, usual = labels.mean(y), whole.mean(every_y)
    weight = whole.total_weight()
    variance = whole.total((whole.row_weights() * (every_y - usual)) ** 2) / weight**2
    if (actual - usual) ** 2 < ALIKE**2 * variance * (weight / labels.total_weight() - 1):
        explained = labels.mean((y - actual) * predictions) * actual / expected
        share = min(max(explained / (labels.mean((y - actual) ** 2) or 1.0), 0.0), 1.0)
        actual -= (1 - share) * (actual - usual)
    return float(actual / expected) or 1.0
