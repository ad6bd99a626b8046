"""One fit, from a labelled Dataset to a model: how many rounds, and on which rows."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from numbers import Integral

import numpy as np

from gbdt_gpu import defaults, splits
from gbdt_gpu.dataset import Dataset
from gbdt_gpu.labels import weighted_rows
from gbdt_gpu.progress import with_progress
from gbdt_gpu.recipe import Recipe
from gbdt_gpu.run import Fit, Job, Run
from gbdt_gpu.validation import Best, History

# After each round: the round's number, the history, and a function that gives the fit so far.
Observer = Callable[[int, History, Callable[[], Fit]], bool]


def train(
    job: Job, data: Dataset, eval_sets: Sequence[Dataset], earlier: Fit | None, observe: Observer
) -> Fit:
    """`earlier` is a fit to continue."""
    if len({each.offset is None for each in (data, *eval_sets)}) > 1:
        raise ValueError(
            "The training rows and every validation set must have an offset, or none may. "
            "Give a validation set as Dataset(X, y, offset=...)."
        )
    cv = splits.for_counted_rows(job.parameters["cv"], weighted_rows(data.sample_weight), len(data))
    job = replace(job, parameters=job.parameters | {"cv": cv})
    data, eval_sets = _counted(data), [_counted(each) for each in eval_sets]
    recipe = _recipe(job, data, bool(eval_sets), earlier)
    learned: dict[str, float] = {}
    if recipe.early_stopping and not eval_sets:
        if job.parameters["n_estimators"] != "auto":
            data, *eval_sets = map(
                data.subset,
                splits.hold_out(data, _strata(job, data), *_split_settings(job, recipe)),
            )
        elif not earlier:
            rounds, learned = _search(job, recipe, data)
            recipe = replace(recipe, n_estimators=rounds)

    run = Run(job, recipe, data, eval_sets, earlier)
    run.loss.state = {**run.loss.state, **learned}
    best, stopping = run.validation.best, recipe.early_stopping and bool(eval_sets)
    for _ in _counting(job, "Boosting", run.rounds, recipe):
        if stopping and best.is_stale(recipe.n_iter_no_change):
            break
        run.step()
        if observe(run.rounds, run.validation.history, run.result):
            break
    if not stopping:
        return run.result()
    run.loss.state = {**run.loss.state, **_calibrated([run], best.round)}
    return run.result(best.round)


def _counting(job: Job, title: str, start: int, recipe: Recipe) -> Iterable[int]:
    return with_progress(range(start, recipe.n_estimators), title, job.parameters["verbose"])


def _calibrated(runs: Sequence[Run], rounds: int) -> dict[str, float]:
    """Trees fit their own rows too well, so a spread learned there is too narrow elsewhere."""
    factors = [run.validation.calibrations[rounds - 1 : rounds] for run in runs]
    return {"spread_factor": math.sqrt(np.mean(factors))} if all(factors) else {}


def _counted(data: Dataset) -> Dataset:
    rows = weighted_rows(data.sample_weight)
    return data if rows is None else data.subset(rows)


def _recipe(job: Job, data: Dataset, has_eval_set: bool, earlier: Fit | None) -> Recipe:
    parameters, facts = job.parameters, defaults.Facts(len(data))
    if automatic := parameters["n_estimators"] == "auto":
        labels, weight_unit = job.labels(data)
        loss = job.make_loss(labels)
        facts = facts._replace(
            outputs=loss.n_outputs,
            classifies=job.task.classes is not None,
            has_spread=loss.link.endswith("normal_mean"),
            has_eval_set=has_eval_set,
            guided_split=data.groups is not None or parameters["cv"] is not None,
            hessian_unit=labels.typical_weight() * weight_unit / loss.h_scale,
        )
    recipe = Recipe.of(parameters, facts)
    if earlier and automatic:  # finish the rounds that were chosen then
        recipe = replace(recipe, n_estimators=earlier.recipe.n_estimators)
    if earlier and not isinstance(parameters["random_state"], Integral):  # and the same split
        recipe = replace(recipe, random_state=earlier.recipe.random_state)
    return recipe


def _strata(job: Job, data: Dataset) -> np.ndarray | None:
    assert data.y is not None
    return job.task.strata(job.task.encode(data.y))


def _split_settings(job: Job, recipe: Recipe) -> tuple[object, float, int]:
    return job.parameters["cv"], job.parameters["validation_fraction"], recipe.random_state


def _voters(job: Job, recipe: Recipe, data: Dataset) -> tuple[list[Run], list[int]]:
    """A run for each split, and how many rows it trains on. The lists of rows are let go."""
    runs, trained_on = [], []
    for kept, held in splits.voting_splits(data, _strata(job, data), *_split_settings(job, recipe)):
        try:
            runs.append(Run(job, recipe, data.subset(kept), [data.subset(held)]))
        except ValueError:  # a part may lack what its loss or metric needs; true faults recur later
            continue
        trained_on.append(len(kept))
    return runs, trained_on


def _search(job: Job, recipe: Recipe, data: Dataset) -> tuple[int, dict[str, float]]:
    """Boost on parts of the rows, side by side, until the score on the rest stops improving."""
    runs, trained_on = _voters(job, recipe, data)
    if not runs:
        return defaults.rounds_for(defaults.STEPS_UNWATCHED, recipe.learning_rate), {}
    best = Best(defaults.TOLERANCE)
    for _ in _counting(job, "Choosing rounds", 0, recipe):
        for run in runs:
            run.step()
        best.consider(sum(run.validation.best.latest for run in runs))
        if best.is_stale(recipe.n_iter_no_change):
            break
    more_rows = len(data) * len(runs) / sum(trained_on)  # bear a few more rounds
    rounds = min(round(best.round * math.sqrt(more_rows)), recipe.n_estimators)
    return rounds, _calibrated(runs, best.round)
