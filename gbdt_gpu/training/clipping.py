"""Pulling in the one or two absurd targets that would otherwise take over a fit."""

import warnings

from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.losses.base import Loss
from gbdt_gpu.losses.outliers import MOST_OF_FEW, bulk_of
from gbdt_gpu.training import defaults
from gbdt_gpu.training.context import TrainingContext

ABSURD_GAP = 10.0  # as from a slipped digit; a heavy tail seldom leaves one so wide


def clipped(context: TrainingContext, data: Dataset, loss: Loss, leaf_rows: int) -> Dataset | None:
    """Clip absurd targets to the range of the rest, or return None if there is nothing to clip.

    They must be too few to fill a leaf, so that no tree could learn them apart from other rows.
    """
    parameters = context.parameters
    if not loss.follows_outliers:
        return None
    if (wanted := parameters["clip_outliers"]) == "auto":
        wanted = defaults.is_tuned(parameters) and data.offset is None  # which may explain them
    if not wanted:
        return None
    assert data.y is not None
    targets, wild = data.y.T.copy(), []
    for own, judged in zip(targets, loss.device_targets(data.y.T), strict=True):
        if bulk := bulk_of(judged, ABSURD_GAP, min(leaf_rows - 1, MOST_OF_FEW)):
            ordinary = bulk.holds(judged)
            wild += own[~ordinary].tolist()
            own[:] = own.clip(own[ordinary].min(), own[ordinary].max())
    if not wild:
        return None
    if parameters["clip_outliers"] == "auto":
        warnings.warn(
            f"y has {', '.join(f'{value:g}' for value in wild)}, far beyond all its other values, "
            "so the fit clips it to their range. If that is no mistake, pass clip_outliers=False.",
            stacklevel=1,
        )
    return data.with_labels(targets.T)
