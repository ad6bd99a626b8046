"""From binned rows to a model: choose the number of rounds, and then boost."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from gbdt_gpu.backends import Backend
from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.losses.base import Loss
from gbdt_gpu.losses.labels import Labels
from gbdt_gpu.model.result import FitResult, History, ResolvedParams
from gbdt_gpu.tables.labels import weighted_rows
from gbdt_gpu.training import defaults, splits
from gbdt_gpu.training.context import TrainingContext
from gbdt_gpu.training.progress import with_progress
from gbdt_gpu.training.resolving import resolve
from gbdt_gpu.training.trainer import Trainer
from gbdt_gpu.training.validation import EarlyStopping

# Called after each round with its number, the history, the device, and a function that gives the
# fit so far. It returns whether to stop.
Observer = Callable[[int, History, str, Callable[[], FitResult]], bool]


def train(
    context: TrainingContext,
    backend: Backend,
    data: Dataset,
    eval_sets: Sequence[Dataset],
    observe: Observer,
) -> FitResult:
    """Choose the number of rounds, then boost. `data` has its bins on the backend's device."""
    if len({each.offset is None for each in (data, *eval_sets)}) > 1:
        raise ValueError(
            "The training rows and every validation set must have an offset, or none may. "
            "Give a validation set as Dataset(X, y, offset=...)."
        )
    cv = splits.renumbered_cv(context.parameters["cv"], data)
    context = replace(context, parameters=context.parameters | {"cv": cv})
    data, *eval_sets = (_prepared(context, backend, each) for each in (data, *eval_sets))

    learned: dict[str, float] = {}
    if context.parameters["n_estimators"] == "auto":
        labels = context.labels_of(data)
        loss = context.make_loss(labels)
        params = resolve(context.parameters, _stats(context, data, labels, loss, bool(eval_sets)))
        if context.earlier:  # finish the rounds that were chosen then
            params = replace(params, n_estimators=context.earlier.params.n_estimators)
        elif params.early_stopping and not eval_sets:
            rounds, learned = _choose_rounds(context, backend, params, data)
            params = replace(params, n_estimators=rounds)
    else:
        params = resolve(context.parameters, defaults.DatasetStats(len(data)))
        if params.early_stopping and not eval_sets:
            split = splits.hold_out(_splits(context, data, most=1))
            data, *eval_sets = (data._take(backend, rows) for rows in split)
        labels = context.labels_of(data)
        loss = context.make_loss(labels)

    trainer = Trainer(context, backend, params, data, labels, loss, eval_sets)
    loss.state = {**loss.state, **learned}
    stopping, stops_early = trainer.validation.stopping, params.early_stopping and bool(eval_sets)
    for _ in _rounds(context, "Boosting", trainer.rounds, params):
        if stops_early and stopping.should_stop(params.n_iter_no_change):
            break
        trainer.step()
        if observe(trainer.rounds, trainer.validation.history, backend.name, trainer.result):
            break
    if not stops_early:
        return trainer.result()
    loss.state = {**loss.state, **_calibration([trainer], stopping.best_round)}
    return trainer.result(stopping.best_round)


def _prepared(context: TrainingContext, backend: Backend, data: Dataset) -> Dataset:
    """Drop the rows of zero weight, and encode `y` once for every fold."""
    if (rows := weighted_rows(data.sample_weight)) is not None:
        data = data._take(backend, rows)
    assert data.y is not None
    return data.with_labels(context.task.encode(data.y).T)


def _stats(
    context: TrainingContext, data: Dataset, labels: Labels, loss: Loss, has_eval_set: bool
) -> defaults.DatasetStats:
    """Collect what the rules for "auto" look at."""
    return defaults.DatasetStats(
        rows=len(data),
        outputs=loss.n_outputs,
        classifies=context.task.classes is not None,
        has_spread=loss.link.is_distribution,
        has_eval_set=has_eval_set,
        guided_split=data.groups is not None or context.parameters["cv"] is not None,
        hessian_unit=labels.median_weight() * labels.weight_unit / loss.h_scale,
    )


def _splits(context: TrainingContext, data: Dataset, most: int) -> list[splits.Split]:
    """Divide the rows by `cv`, or else at random in up to `most` ways."""
    assert data.y is not None
    parameters, strata = context.parameters, context.task.strata(data.y.T)
    if parameters["cv"] is None:
        fraction, seed = parameters["validation_fraction"], parameters["random_state"]
        return splits.random_splits(data, strata, fraction, seed, most)
    context.folds[:] = context.folds or splits.folds(data, strata, parameters["cv"])
    return context.folds


def _choose_rounds(
    context: TrainingContext, backend: Backend, params: ResolvedParams, data: Dataset
) -> tuple[int, dict[str, float]]:
    """Boost on each fold, side by side, until their total validation score stops improving.

    Return the rounds for the whole table, and what the loss has learned from the held-out rows.
    """
    trainers = _fold_trainers(context, backend, params, data)
    if not trainers:
        return defaults.rounds_for(defaults.STEPS_UNWATCHED, params.learning_rate), {}
    stopping = EarlyStopping(defaults.TOLERANCE)
    for _ in _rounds(context, "Choosing rounds", 0, params):
        for trainer in trainers:
            trainer.step()
        stopping.update(sum(trainer.validation.stopping.latest for trainer in trainers))
        if stopping.should_stop(params.n_iter_no_change):
            break
    # The whole table has more rows than a fold, and so bears a few more rounds.
    more_rows = len(data) * len(trainers) / sum(trainer.n_rows for trainer in trainers)
    rounds = min(round(stopping.best_round * math.sqrt(more_rows)), params.n_estimators)
    return rounds, _calibration(trainers, stopping.best_round)


def _fold_trainers(
    context: TrainingContext, backend: Backend, params: ResolvedParams, data: Dataset
) -> list[Trainer]:
    """Set up a model on each split that its loss and metrics can use."""
    trainers, most = [], splits.splits_needed(len(data), context.parameters["validation_fraction"])
    for split in _splits(context, data, most):
        try:
            kept, held = (data._take(backend, rows) for rows in split)
            labels = context.labels_of(kept)
            loss = context.make_loss(labels)
            trainers.append(Trainer(context, backend, params, kept, labels, loss, [held]))
        except ValueError:  # a fold may lack what its loss or metric needs; true faults recur later
            continue
    return trainers


def _rounds(
    context: TrainingContext, title: str, start: int, params: ResolvedParams
) -> Iterable[int]:
    """Count the remaining rounds, with a progress bar if one is wanted."""
    return with_progress(range(start, params.n_estimators), title, context.parameters["verbose"])


def _calibration(trainers: Sequence[Trainer], rounds: int) -> dict[str, float]:
    """Find how much to widen a distribution, whose trees fit their own rows too well."""
    factors = [trainer.validation.calibrations[rounds - 1 : rounds] for trainer in trainers]
    return {"spread_factor": math.sqrt(np.mean(factors))} if all(factors) else {}
