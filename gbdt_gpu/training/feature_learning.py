"""Learning the features that a model derives from the user's columns.

A new kind needs a `Derived` class, which computes it at prediction time, and a learner here.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.model.result import ResolvedParams
from gbdt_gpu.training import splits
from gbdt_gpu.training.category_effects import learn_effects
from gbdt_gpu.training.pilot import steps_by_output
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
    derivatives = functools.cache(derivatives)

    def codes_of(column: int) -> np.ndarray:
        return gather(codes[column])

    encodings = learn_encodings(schema, codes_of, group_ids, params.random_state, derivatives)
    if not encodings.unusable:
        return encodings
    outputs = steps_by_output(*derivatives())
    return _joined(encodings, learn_effects(data, params, encodings, codes_of, group_ids, outputs))


LEARNERS = (_target_encodings,)


def learn_features(inputs: LearnerInputs) -> LearnedFeatures:
    """Run every learner, and join their features in order."""
    return _joined(*(learner(inputs) for learner in LEARNERS))


def _joined(*learned: LearnedFeatures) -> LearnedFeatures:
    return LearnedFeatures(*(sum(field, ()) for field in zip(*learned, strict=True)))
