"""Whether a few splits explain nearly all of a target, so that no node may go without them.

A node that is denied a dominant column chases its effect through the others. That leaves a few
percent of the effect on every row, which matters only where the noise is smaller still.
"""

import numpy as np

from gbdt_gpu.collectives.statistics import exact_sum
from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.model.result import ResolvedParams
from gbdt_gpu.training.pilot import Pilot, Steps, drawn_rows

SAMPLE_ROWS, ROUNDS = 20_000, 2
MOST_CATEGORICAL, LEAST_ROWS = 64, 10
MOST_UNEXPLAINED = 0.03  # of the variance; with a flag, sampling adds 3% to the RMSE about here


def is_dominated(data: Dataset, params: ResolvedParams, steps: Steps) -> bool:
    """Whether one column's categories and two trees leave next to nothing unexplained."""
    assert data.bins is not None
    communicator, values, weights = data._partition.communicator, *steps
    pull, weight = exact_sum(communicator, np.array([values * weights, weights]))
    errors = steps.errors(pull / weight)
    if not (total := exact_sum(communicator, errors)):
        return False
    # Rows with large errors are all drawn, since a rare flag may be behind them.
    chances = np.minimum(SAMPLE_ROWS * (1 / len(data) + errors / total), 1)
    rows = drawn_rows(data._partition, chances)
    sample = Steps(values, weights * (communicator.min(chances) / chances)).sampled(rows)
    pilot = Pilot(data, rows, params)
    # Trees split categories only in batches of many rows, and so might not isolate a rare one.
    _, categories = pilot.columns(np.flatnonzero(data.bins.schema.categorical), MOST_CATEGORICAL)
    means = [np.full(len(rows), sample.mean())]
    means += [_category_means(sample, bins) for bins in categories]
    best = min(means, key=lambda fitted: sample.errors(fitted).sum())
    left = sample._replace(values=sample.values - best)
    fitted = pilot.fit(left, np.arange(data.shape[1]), ROUNDS, rate=1.0)
    return left.errors(fitted).sum() < MOST_UNEXPLAINED * sample.errors(means[0]).sum()


def _category_means(steps: Steps, bins: np.ndarray) -> np.ndarray:
    """Give each row its category's mean step, or the overall one if it has too few rows."""
    sums, weights = (
        np.bincount(bins, each) for each in (steps.values * steps.weights, steps.weights)
    )
    is_common = np.bincount(bins) >= LEAST_ROWS
    return np.where(is_common, sums / np.where(is_common, weights, 1), steps.mean())[bins]
