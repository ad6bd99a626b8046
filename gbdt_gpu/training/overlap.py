"""Telling a validation set from the training rows, which users often list beside it."""

from collections.abc import Sequence

import numpy as np

from gbdt_gpu.backends import Backend
from gbdt_gpu.dataset.dataset import Dataset


def deciding_set(backend: Backend, data: Dataset, eval_sets: Sequence[Dataset]) -> int | None:
    """The number of the last validation set that is not made of training rows, if there is one."""
    for number in reversed(range(len(eval_sets))):
        if not np.array_equal(np.asarray(eval_sets[number].y), np.asarray(data.y)):
            return number
    return None
