"""From binned rows to a model: choose the number of rounds, and then boost."""

import contextlib
import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from gbdt_gpu.backends import Backend
from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.losses.base import DegenerateLabels, Loss
from gbdt_gpu.losses.calibration import HeldOut
from gbdt_gpu.losses.labels import Labels
from gbdt_gpu.model.result import FitResult, History, ResolvedParams
from gbdt_gpu.training import defaults, splits
from gbdt_gpu.training.calibrating import (
    calibrate,
    held_out,
    outgrows_calibration,
    wants_calibration,
)
from gbdt_gpu.training.clipping import clipped
from gbdt_gpu.training.context import TrainingContext
from gbdt_gpu.training.overlap import deciding_set
from gbdt_gpu.training.progress import with_progress
from gbdt_gpu.training.resolving import resolve
from gbdt_gpu.training.stopping import EarlyStopping
from gbdt_gpu.training.stopping_metrics import stopping_metrics
from gbdt_gpu.training.survey import surveyed
from gbdt_gpu.training.trainer import Batch, Trainer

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
    """Choose the number of rounds, then boost. `data` is binned, and every `y` is encoded."""
    labels = context.labels_of(data)
    loss = context.make_loss(labels)
    may_stop = defaults.may_stop_early(context.parameters)
    deciding = deciding_set(backend, data, eval_sets) if may_stop else None
    has_eval_set = deciding is not None
    params = resolve(context.parameters, _stats(context, data, labels, loss, has_eval_set))
    if tamed := clipped(context, data, loss, params):
        data, labels = tamed, context.labels_of(tamed)
        loss = context.make_loss(labels)
        params = resolve(context.parameters, _stats(context, data, labels, loss, has_eval_set))
    params = surveyed(context, backend, params, data, labels, loss, has_eval_set)
    if params.early_stopping:
        others = [] if deciding is None else [eval_sets[deciding]]
        context = _judged_by(context, stopping_metrics(context, labels, loss, others))

    calibrates, unseen = wants_calibration(context, loss), None
    if context.parameters["n_estimators"] == "auto":
        if context.earlier:  # finish the rounds that were chosen then
            params = replace(params, n_estimators=context.earlier.params.n_estimators)
        elif params.early_stopping and deciding is None:
            rounds, unseen = _choose_rounds(context, backend, params, data, calibrates)
            params = replace(params, n_estimators=rounds)
        elif calibrates and not params.early_stopping:
            unseen = _try_on_folds(context, backend, params, data)
    elif params.early_stopping and deciding is None:
        split = splits.hold_out(_splits(context, data, most=1))
        data, held = (data._take(backend, rows) for rows in split)
        deciding, eval_sets = len(eval_sets), [*eval_sets, held]
        labels = context.labels_of(data)
        loss = context.make_loss(labels)
    elif calibrates and not params.early_stopping and outgrows_calibration(context, params):
        # The folds start afresh, since a resumed model has seen the rows that they hold out.
        unseen = _try_on_folds(replace(context, earlier=None), backend, params, data)

    trainer = Trainer(context, backend, params, data, labels, loss, eval_sets)
    if tamed:
        loss.state = {**loss.state, "clip_outliers": True}
    calibrate(context, loss, unseen, params.n_estimators)
    rounds = _boost(context, backend, params, trainer, deciding, observe)
    if calibrates and params.early_stopping and deciding is not None:
        unseen = held_out([trainer], deciding, rounds, [data, eval_sets[deciding]])
        calibrate(context, loss, unseen, rounds)
    return trainer.result(rounds)


def _boost(
    context: TrainingContext,
    backend: Backend,
    params: ResolvedParams,
    trainer: Trainer,
    deciding: int | None,
    observe: Observer,
) -> int:
    """Run the final model, and return how many of its rounds to keep."""
    validation, first, batch = trainer.validation, trainer.rounds, Batch([trainer])

    def step() -> bool:
        batch.step()
        return observe(trainer.rounds, validation.history, backend.name, trainer.result)

    if deciding is None or not params.early_stopping:
        for _ in _rounds(context, "Boosting", first, params):
            if step():
                break
        return trainer.rounds
    stopping = EarlyStopping(len(validation.stopping_metrics), params.n_iter_no_change)
    for round_ in range(1, first + 1):
        stopping.update(validation.stopping_values(deciding, round_))
    for _ in _rounds(context, "Boosting", first, params):
        if stopping.should_stop:
            break
        is_cut_short = step()
        stopping.update(validation.stopping_values(deciding, trainer.rounds))
        if is_cut_short:
            break
    if trainer.rounds > first:
        _check_metric(context, trainer, stopping)
    return stopping.best_round


def _judged_by(context: TrainingContext, eval_metric: Any) -> TrainingContext:
    return replace(context, parameters=context.parameters | {"eval_metric": eval_metric})


def _check_metric(context: TrainingContext, trainer: Trainer, stopping: EarlyStopping) -> None:
    """Refuse a metric that could judge no round, and query one that seems to be upside down."""
    name = trainer.validation.stopping_metrics[0].name
    if not stopping.has_judged:
        raise ValueError(f"Early stopping needs numbers, but the metric {name!r} was never finite.")
    given = context.parameters["eval_metric"][0]
    is_undeclared = callable(given) and not hasattr(given, "greater_is_better")
    if is_undeclared and stopping.best_round == 1 and stopping.should_stop:
        warnings.warn(
            f"The metric {name!r} was least in the first round, so the model has one round. If "
            "greater is better, give the function the attribute greater_is_better = True.",
            stacklevel=1,
        )


def _stats(
    context: TrainingContext, data: Dataset, labels: Labels, loss: Loss, has_eval_set: bool
) -> defaults.DatasetStats:
    """Collect what the rules for "auto" look at."""
    return defaults.DatasetStats(
        rows=len(data),
        classes=labels.n_classes,
        outputs=loss.n_outputs,
        classifies=context.task.classes is not None,
        has_spread=loss.link.is_distribution,
        has_eval_set=has_eval_set,
        guided_split=data.groups is not None or context.parameters["cv"] is not None,
        hessian_unit=labels.median_weight() * labels.weight_unit / loss.h_scale,
        leaf_rows=loss.leaf_rows,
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
    context: TrainingContext,
    backend: Backend,
    params: ResolvedParams,
    data: Dataset,
    calibrates: bool,
) -> tuple[int, HeldOut | None]:
    """Boost on each fold, side by side, until their total validation score stops improving.

    Return the rounds for the whole table, and the held-out rows if they are to calibrate it.
    """
    trainers = _fold_trainers(context, backend, params, data)
    if not trainers and context.parameters["eval_metric"][0] != "auto":
        context = _judged_by(context, ["auto"])  # the loss needs no variety in held-out rows
        trainers = _fold_trainers(context, backend, params, data)
    if not trainers:
        rounds = defaults.rounds_for(defaults.STEPS_UNWATCHED, params.learning_rate)
        warnings.warn(
            "No rows could be held out with enough left to train on, as when there is only one "
            f"group, so the fit runs {rounds} rounds without validation. Pass an eval_set.",
            stacklevel=1,
        )
        return rounds, None
    n_values = len(trainers[0].validation.stopping_metrics)
    stopping = EarlyStopping(n_values, params.n_iter_no_change, defaults.TOLERANCE)
    batch = Batch(trainers)
    for round_ in _rounds(context, "Choosing rounds", 0, params):
        batch.step()
        if not round_:  # a user's metric may have no value on some folds
            usable = [t for t in trainers if not math.isnan(t.validation.stopping_values(0, 1)[0])]
            trainers = usable or trainers
            batch = Batch(trainers)
        by_fold = [trainer.validation.stopping_values(0, trainer.rounds) for trainer in trainers]
        stopping.update([sum(values) for values in zip(*by_fold, strict=True)])
        if stopping.should_stop:
            break
    _check_metric(context, trainers[0], stopping)
    # The whole table has more rows than a fold, and so bears a few more rounds.
    more_rows = len(data) * len(trainers) / sum(trainer.n_rows for trainer in trainers)
    rounds = min(round(stopping.best_round * math.sqrt(more_rows)), params.n_estimators)
    return rounds, held_out(trainers, 0, stopping.best_round, [data]) if calibrates else None


def _try_on_folds(
    context: TrainingContext, backend: Backend, params: ResolvedParams, data: Dataset
) -> HeldOut | None:
    """Run all the rounds on each fold, only to calibrate."""
    trainers = _fold_trainers(_judged_by(context, ["auto"]), backend, params, data)
    if not trainers:
        return None
    batch = Batch(trainers)
    for _ in _rounds(context, "Calibrating", 0, params):
        batch.step()
    return held_out(trainers, 0, params.n_estimators, [data])


def _fold_trainers(
    context: TrainingContext, backend: Backend, params: ResolvedParams, data: Dataset
) -> list[Trainer]:
    """Set up a model on each split that its loss and metrics can use."""
    trainers, most = [], splits.splits_needed(len(data), context.parameters["validation_fraction"])
    if len(data) < defaults.TINY_ROWS:  # every row's verdict is needed
        most = len(data)
    for split in _splits(context, data, most):
        if not all(map(len, split)):
            continue
        with contextlib.suppress(DegenerateLabels):
            kept, held = (data._take(backend, rows) for rows in split)
            labels = context.labels_of(kept)
            loss = context.make_loss(labels)
            trainers.append(Trainer(context, backend, params, kept, labels, loss, [held]))
    return trainers


def _rounds(
    context: TrainingContext, title: str, start: int, params: ResolvedParams
) -> Iterable[int]:
    """Count the remaining rounds, with a progress bar if one is wanted."""
    return with_progress(range(start, params.n_estimators), title, context.parameters["verbose"])
