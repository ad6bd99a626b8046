"""Pulling in the few absurd targets that would otherwise take over a fit."""

import warnings

import numpy as np

from gbdt_gpu.collectives.partition import Sample
from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.losses.base import Loss
from gbdt_gpu.losses.outliers import MOST_OF_FEW, bulk_of
from gbdt_gpu.model.result import ResolvedParams
from gbdt_gpu.training import defaults
from gbdt_gpu.training.context import TrainingContext
from gbdt_gpu.training.pilot import Pilot, Steps, drawn_rows
from gbdt_kernels.rules.draws import draw

ABSURD_GAP = 10.0  # as from a slipped digit; a heavy tail seldom leaves one so wide
# With more than either, their share of the mean is known well enough to be predicted.
MOST_MISTAKES, MOST_SHARE = 20, 0.02
SAMPLE_ROWS, DECOYS = 2000, 9
CLEARLY_LESS = 0.9  # of the decoys' least error


def clipped(
    context: TrainingContext, data: Dataset, loss: Loss, params: ResolvedParams
) -> Dataset | None:
    """Clip absurd targets to the range of the rest, or return None if there is nothing to clip."""
    parameters = context.parameters
    if not loss.follows_outliers:
        return None
    if (wanted := parameters["clip_outliers"]) == "auto":
        wanted = defaults.is_tuned(parameters) and data.offset is None  # which may explain them
    if not wanted:
        return None
    assert data.y is not None
    targets, values, communicator = data.y.T.copy(), [], data._partition.communicator
    for own, judged in zip(targets, loss.device_targets(data.y.T), strict=True):
        if communicator.any(wild := _mistakes(data, params, judged)):
            values += Sample(data._partition, np.flatnonzero(wild)).of(own).tolist()
            own[:] = own.clip(communicator.min(own[~wild]), communicator.max(own[~wild]))
    if not values:
        return None
    if parameters["clip_outliers"] == "auto":
        listed = ", ".join(f"{value:g}" for value in dict.fromkeys(values))
        warnings.warn(
            f"y has {listed}, far beyond all its other values, so the fit clips it to their "
            "range. If that is no mistake, pass clip_outliers=False.",
            stacklevel=1,
        )
    return data.with_labels(targets.T)


def _mistakes(data: Dataset, params: ResolvedParams, targets: np.ndarray) -> np.ndarray:
    """Mark absurd targets that no tree could learn: they are scattered, or too few for a leaf."""
    communicator = data._partition.communicator

    def absurd(most: int) -> np.ndarray:
        bulk = bulk_of(communicator, targets, ABSURD_GAP, most)
        return ~bulk.holds(targets) if bulk else np.zeros(len(targets), bool)

    several = absurd(min(int(MOST_SHARE * len(data)), MOST_MISTAKES))
    if communicator.count(several.sum()) > MOST_OF_FEW and _are_scattered(data, params, several):
        return several
    return absurd(min(params.min_samples_leaf - 1, MOST_OF_FEW))


def _are_scattered(data: Dataset, params: ResolvedParams, marked: np.ndarray) -> bool:
    """Whether a tree gathers these rows no better than it does as many random ones."""
    rows = drawn_rows(data._partition, np.maximum(SAMPLE_ROWS / len(data), marked))
    pilot, own, places = Pilot(data, rows, params), rows.of(marked) * 1.0, np.arange(len(rows))

    def error(marks: np.ndarray) -> float:
        steps = Steps(marks, np.ones(len(rows)))
        return steps.errors(pilot.fit(steps, np.arange(data.shape[1]), rounds=1, rate=1.0)).sum()

    decoys = (own[np.argsort(draw(seed, places), kind="stable")] for seed in range(DECOYS))
    return error(own) > CLEARLY_LESS * min(map(error, decoys))
