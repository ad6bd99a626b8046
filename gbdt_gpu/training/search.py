"""From binned rows to a model: choose its settings and rounds, and then boost."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

from gbdt_gpu.backends import Backend
from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.losses.base import Loss
from gbdt_gpu.losses.labels import Labels
from gbdt_gpu.model.result import FitResult, History, ResolvedParams
from gbdt_gpu.training import defaults, splits
from gbdt_gpu.training.blend import Blend
from gbdt_gpu.training.calibrating import (
    calibrate,
    held_out,
    outgrows_calibration,
    wants_calibration,
)
from gbdt_gpu.training.choosing import Choice, choose, try_on_folds
from gbdt_gpu.training.clipping import clipped
from gbdt_gpu.training.context import TrainingContext
from gbdt_gpu.training.folds import internal_splits
from gbdt_gpu.training.lockstep import Boosting
from gbdt_gpu.training.overlap import deciding_set
from gbdt_gpu.training.progress import latest_scores, with_progress
from gbdt_gpu.training.resolving import resolve
from gbdt_gpu.training.stopping import EarlyStopping
from gbdt_gpu.training.stopping_metrics import check_metric, stopping_metrics
from gbdt_gpu.training.survey import surveyed
from gbdt_gpu.training.trainer import Trainer

# Called after each round with its number, the history, the device, and a function that gives the
# fit so far. It returns whether to stop.
Observer = Callable[[int, History, str, Callable[[], FitResult]], bool]


def train(
    context: TrainingContext,
    backend: Backend,
    data: Dataset,
    eval_sets: Sequence[Dataset],
    observe: Observer,
) -> Boosting[FitResult]:
    """Choose what is left to the fit, then boost. `data` is binned, and every `y` is encoded."""
    labels = context.labels_of(data)
    loss = context.make_loss(labels)
    may_stop = defaults.may_stop_early(context.parameters)
    deciding = deciding_set(backend, data, eval_sets) if may_stop else None
    has_eval_set = deciding is not None
    stats = _stats(context, data, labels, loss, has_eval_set)
    params = resolve(context.parameters, stats)
    if tamed := clipped(context, data, loss, params):
        data, labels = tamed, context.labels_of(tamed)
        loss = context.make_loss(labels)
        stats = _stats(context, data, labels, loss, has_eval_set)
        params = resolve(context.parameters, stats)
    params = surveyed(context, backend, params, data, labels, loss, has_eval_set)
    judging = None if deciding is None else eval_sets[deciding]
    if params.early_stopping:
        others = [] if judging is None else [judging]
        context = context.judged_by(stopping_metrics(context, labels, loss, others))

    calibrates, choice = wants_calibration(context, loss), Choice(params)
    if context.parameters["n_estimators"] == "auto":
        if earlier := context.earlier:  # finish the rounds that were chosen then
            params = replace(params, n_estimators=earlier.params.n_estimators)
            choice = Choice(params, trials=earlier.trials)
        elif params.early_stopping and not params.blend:
            choice = yield from choose(context, backend, params, stats, data, judging, calibrates)
        elif calibrates and not (params.early_stopping and has_eval_set):
            choice = yield from try_on_folds(context, backend, params, data)
    elif params.early_stopping and deciding is None:
        split = splits.hold_out(internal_splits(context, data, most=1))
        data, held = (data._take(backend, rows, shared=True) for rows in split)
        deciding, eval_sets = len(eval_sets), [*eval_sets, held]
        labels = context.labels_of(data)
        loss = context.make_loss(labels)
    elif calibrates and not params.early_stopping and outgrows_calibration(context, params):
        # The folds start afresh, since a resumed model has seen the rows that they hold out.
        choice = yield from try_on_folds(replace(context, earlier=None), backend, params, data)

    params, unseen, trials = choice
    kind = Blend if params.blend else Trainer
    trainer = kind(context, backend, params, data, labels, loss, eval_sets)
    if isinstance(trainer, Blend) and context.earlier:
        yield from trainer.resume(context.earlier)
    if tamed:
        loss.state = {**loss.state, "clip_outliers": True}
    calibrate(context, loss, unseen, params.n_estimators)

    def result(rounds: int | None = None) -> FitResult:
        return replace(trainer.result(rounds), trials=trials)

    def step() -> Boosting[bool]:
        yield from trainer.step() if isinstance(trainer, Blend) else [[trainer]]
        done, state = trainer.rounds, loss.state

        def so_far() -> FitResult:
            """The fit as it is now, even if the next round has begun by the time of the call."""
            return replace(result(done), loss_state=dict(state))

        return observe(done, trainer.validation.history, backend.name, so_far)

    rounds = yield from _boost(context, params, trainer, deciding, step)
    if calibrates and params.early_stopping and deciding is not None:
        judging, scores = trainer.validation.scored(deciding, trainer.result(rounds).model)
        calibrate(context, loss, held_out([judging], scores, [data, judging]), rounds)
    fit = result(rounds)
    if params.early_stopping and deciding is not None:
        name = trainer.validation.stopping_metrics[0].name
        return replace(fit, best_score=fit.history[f"validation_{deciding}"][name][rounds - 1])
    return replace(fit, best_score=fit.leader["score"]) if fit.leader else fit


def _boost(
    context: TrainingContext,
    params: ResolvedParams,
    trainer: Trainer | Blend,
    deciding: int | None,
    step: Callable[[], Boosting[bool]],
) -> Boosting[int]:
    """Run the final model, and return how many of its rounds to keep.

    `step` runs one round, and tells whether a callback has stopped the fit.
    """
    validation, first = trainer.validation, trainer.rounds
    remaining = range(first, params.n_estimators)
    scores = functools.partial(latest_scores, validation.history, deciding)
    rounds = with_progress(remaining, "Boosting", context.parameters["verbose"], scores)
    if deciding is None or not params.early_stopping:
        for _ in rounds:
            if (yield from step()):
                break
        return trainer.rounds
    stopping = EarlyStopping(len(validation.stopping_metrics), params.n_iter_no_change)
    for round_ in range(1, first + 1):
        stopping.update(validation.stopping_values(deciding, round_))
    for _ in rounds:
        if stopping.should_stop:
            break
        is_cut_short = yield from step()
        stopping.update(validation.stopping_values(deciding, trainer.rounds))
        if is_cut_short:
            break
    if trainer.rounds > first:
        check_metric(context, validation.stopping_metrics[0].name, stopping)
    return stopping.best_round


def _stats(
    context: TrainingContext, data: Dataset, labels: Labels, loss: Loss, has_eval_set: bool
) -> defaults.DatasetStats:
    """Collect what the rules for "auto" look at."""
    return defaults.DatasetStats(
        rows=len(data),
        classes=labels.n_classes,
        columns=data.shape[1],
        outputs=loss.n_outputs,
        classifies=context.task.classes is not None,
        has_spread=loss.link.is_distribution,
        has_eval_set=has_eval_set,
        guided_split=data.groups is not None or context.parameters["cv"] is not None,
        hessian_unit=labels.median_weight() * labels.weight_unit / loss.h_scale,
        leaf_rows=loss.leaf_rows,
    )
