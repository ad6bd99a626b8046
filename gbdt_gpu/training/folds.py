"""The rows that a search trains on and holds out, which all of its candidates share."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

from gbdt_gpu.backends import Backend
from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.losses.base import DegenerateLabels
from gbdt_gpu.model.result import ResolvedParams
from gbdt_gpu.training import defaults, splits
from gbdt_gpu.training.context import TrainingContext
from gbdt_gpu.training.trainer import Trainer


class Fold(NamedTuple):
    """The binned rows to train on, and those that judge the model."""

    kept: Dataset
    held: Dataset

    def trainer(
        self, context: TrainingContext, backend: Backend, params: ResolvedParams
    ) -> Trainer:
        """Set up a model whose one validation set is `held`."""
        labels = context.labels_of(self.kept)
        loss = context.make_loss(labels)
        return Trainer(context, backend, params, self.kept, labels, loss, [self.held])


def internal_splits(context: TrainingContext, data: Dataset, most: int) -> list[splits.Split]:
    """Divide the rows by `cv`, or else at random in up to `most` ways."""
    assert data.y is not None
    parameters, strata = context.parameters, context.task.strata(data.y.T)
    if parameters["cv"] is None:
        fraction, seed = parameters["validation_fraction"], parameters["random_state"]
        return splits.random_splits(data, strata, fraction, seed, most)
    context.folds[:] = context.folds or splits.folds(data, strata, parameters["cv"])
    return context.folds


def internal_folds(
    context: TrainingContext, backend: Backend, data: Dataset, enough_held: int
) -> list[Fold]:
    """Take every split of `cv`, or enough random ones to hold out about this many rows."""
    most = splits.splits_needed(len(data), context.parameters["validation_fraction"], enough_held)
    if len(data) < defaults.TINY_ROWS:  # every row's verdict is needed
        most = len(data)
    return [
        Fold(data._take(backend, kept, shared=True), data._take(backend, held, shared=True))
        for kept, held in internal_splits(context, data, most)
        if splits.has_both(data, kept, held)
    ]


def fold_trainers(
    context: TrainingContext, backend: Backend, params: ResolvedParams, folds: Sequence[Fold]
) -> dict[int, Trainer]:
    """Set up a model on each fold that its loss and metrics can use, by the fold's number."""
    trainers = {}
    for number, fold in enumerate(folds):
        with contextlib.suppress(DegenerateLabels):
            trainers[number] = fold.trainer(context, backend, params)
    return trainers
