"""One fit, from a labelled Dataset to a model: how many rounds, and on which rows."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from numbers import Integral

import numpy as np

from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.model.result import FitResult, History, ResolvedParams
from gbdt_gpu.tables.labels import weighted_rows
from gbdt_gpu.training import defaults, splits
from gbdt_gpu.training.progress import with_progress
from gbdt_gpu.training.resolving import resolve
from gbdt_gpu.training.trainer import Trainer, TrainingContext
from gbdt_gpu.training.validation import Best

# After each round: the round's number, the history, and a function that gives the fit so far.
Observer = Callable[[int, History, Callable[[], FitResult]], bool]


def train(
    job: TrainingContext,
    data: Dataset,
    eval_sets: Sequence[Dataset],
    earlier: FitResult | None,
    observe: Observer,
) -> FitResult:
    """`earlier` is a fit to continue."""
    if len({each.offset is None for each in (data, *eval_sets)}) > 1:
        raise ValueError(
            "The training rows and every validation set must have an offset, or none may. "
            "Give a validation set as Dataset(X, y, offset=...)."
        )
    cv = splits.for_counted_rows(job.parameters["cv"], weighted_rows(data.sample_weight), len(data))
    job = replace(job, parameters=job.parameters | {"cv": cv})
    data, eval_sets = _counted(data), [_counted(each) for each in eval_sets]
    params = _params(job, data, bool(eval_sets), earlier)
    learned: dict[str, float] = {}
    if params.early_stopping and not eval_sets:
        if job.parameters["n_estimators"] != "auto":
            data, *eval_sets = map(
                data.subset,
                splits.hold_out(data, _strata(job, data), *_split_settings(job, params)),
            )
        elif not earlier:
            rounds, learned = _search(job, params, data)
            params = replace(params, n_estimators=rounds)

    run = Trainer(job, params, data, eval_sets, earlier)
    run.loss.state = {**run.loss.state, **learned}
    best, stopping = run.validation.best, params.early_stopping and bool(eval_sets)
    for _ in _counting(job, "Boosting", run.rounds, params):
        if stopping and best.is_stale(params.n_iter_no_change):
            break
        run.step()
        if observe(run.rounds, run.validation.history, run.result):
            break
    if not stopping:
        return run.result()
    run.loss.state = {**run.loss.state, **_calibrated([run], best.round)}
    return run.result(best.round)


def _counting(
    job: TrainingContext, title: str, start: int, params: ResolvedParams
) -> Iterable[int]:
    return with_progress(range(start, params.n_estimators), title, job.parameters["verbose"])


def _calibrated(runs: Sequence[Trainer], rounds: int) -> dict[str, float]:
    """Trees fit their own rows too well, so a spread learned there is too narrow elsewhere."""
    factors = [run.validation.calibrations[rounds - 1 : rounds] for run in runs]
    return {"spread_factor": math.sqrt(np.mean(factors))} if all(factors) else {}


def _counted(data: Dataset) -> Dataset:
    rows = weighted_rows(data.sample_weight)
    return data if rows is None else data.subset(rows)


def _params(
    job: TrainingContext, data: Dataset, has_eval_set: bool, earlier: FitResult | None
) -> ResolvedParams:
    parameters, stats = job.parameters, defaults.DatasetStats(len(data))
    if automatic := parameters["n_estimators"] == "auto":
        labels, weight_unit = job.labels(data)
        loss = job.make_loss(labels)
        stats = stats._replace(
            outputs=loss.n_outputs,
            classifies=job.task.classes is not None,
            has_spread=loss.link.is_distribution,
            has_eval_set=has_eval_set,
            guided_split=data.groups is not None or parameters["cv"] is not None,
            hessian_unit=labels.typical_weight() * weight_unit / loss.h_scale,
        )
    params = resolve(parameters, stats)
    if earlier and automatic:  # finish the rounds that were chosen then
        params = replace(params, n_estimators=earlier.params.n_estimators)
    if earlier and not isinstance(parameters["random_state"], Integral):  # and the same split
        params = replace(params, random_state=earlier.params.random_state)
    return params


def _strata(job: TrainingContext, data: Dataset) -> np.ndarray | None:
    assert data.y is not None
    return job.task.strata(job.task.encode(data.y))


def _split_settings(job: TrainingContext, params: ResolvedParams) -> tuple[object, float, int]:
    return job.parameters["cv"], job.parameters["validation_fraction"], params.random_state


def _voters(
    job: TrainingContext, params: ResolvedParams, data: Dataset
) -> tuple[list[Trainer], list[int]]:
    """A run for each split, and how many rows it trains on. The lists of rows are let go."""
    runs, trained_on = [], []
    for kept, held in splits.voting_splits(data, _strata(job, data), *_split_settings(job, params)):
        try:
            runs.append(Trainer(job, params, data.subset(kept), [data.subset(held)]))
        except ValueError:  # a part may lack what its loss or metric needs; true faults recur later
            continue
        trained_on.append(len(kept))
    return runs, trained_on


def _search(
    job: TrainingContext, params: ResolvedParams, data: Dataset
) -> tuple[int, dict[str, float]]:
    """Boost on parts of the rows, side by side, until the score on the rest stops improving."""
    runs, trained_on = _voters(job, params, data)
    if not runs:
        return defaults.rounds_for(defaults.STEPS_UNWATCHED, params.learning_rate), {}
    best = Best(defaults.TOLERANCE)
    for _ in _counting(job, "Choosing rounds", 0, params):
        for run in runs:
            run.step()
        best.consider(sum(run.validation.best.latest for run in runs))
        if best.is_stale(params.n_iter_no_change):
            break
    more_rows = len(data) * len(runs) / sum(trained_on)  # bear a few more rounds
    rounds = min(round(best.round * math.sqrt(more_rows)), params.n_estimators)
    return rounds, _calibrated(runs, best.round)
