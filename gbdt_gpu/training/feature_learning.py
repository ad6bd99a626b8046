"""Learning the features that a model derives from the user's columns.

A new kind needs a `Derived` class, which computes it at prediction time, and a learner here.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.model.result import ResolvedParams
from gbdt_gpu.training import splits
from gbdt_gpu.training.target_encoding import LearnedFeatures, large_columns, learn_encodings


class LearnerInputs(NamedTuple):
    """What a learner may look at."""

    data: Dataset  # the training rows, binned
    params: ResolvedParams
    derivatives: Callable[[], tuple[np.ndarray, np.ndarray]]  # [output, row], at the start


def _target_encodings(inputs: LearnerInputs) -> LearnedFeatures:
    data, params, derivatives = inputs
    assert data.bins is not None
    if not params.target_encoding or not large_columns(data.bins.schema):
        return LearnedFeatures()
    group_ids, gather = splits.sampling_group_ids(data), data.store.partition.gather
    schema, codes = data.bins.schema, data.bins.codes
    return learn_encodings(
        schema, lambda column: gather(codes[column]), group_ids, params.random_state, derivatives
    )


LEARNERS = (_target_encodings,)


def learn_features(inputs: LearnerInputs) -> LearnedFeatures:
    """Run every learner, and join their features in order."""
    learned = [learner(inputs) for learner in LEARNERS]
    return LearnedFeatures(*(sum(field, ()) for field in zip(*learned, strict=True)))
