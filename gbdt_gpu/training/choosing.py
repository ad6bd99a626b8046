"""What `n_estimators="auto"` comes to: the winner of a race, or a blend of its best candidates."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np

from gbdt_gpu.backends import Backend
from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.losses.calibration import HeldOut
from gbdt_gpu.model.parameters import MEMBER_PARAMETERS
from gbdt_gpu.model.result import ResolvedParams, Trial
from gbdt_gpu.training import defaults
from gbdt_gpu.training.calibrating import held_out
from gbdt_gpu.training.candidates import EFFORTS, RACED, Candidate, candidates_for
from gbdt_gpu.training.context import TrainingContext
from gbdt_gpu.training.folds import Fold, fold_trainers, internal_folds
from gbdt_gpu.training.lockstep import Boosting
from gbdt_gpu.training.progress import with_progress
from gbdt_gpu.training.race import Entrant, race
from gbdt_gpu.training.resolving import members_of
from gbdt_gpu.training.stopping_metrics import check_metric
from gbdt_gpu.training.weighing import greedy_weights, judge_of

MANY_HELD = 8000  # rows, which a calibration needs, and a ranking, whose queries are far fewer
LONGER_IN_BLEND = 1.25  # averaging takes out some of the noise that more rounds add


class Choice(NamedTuple):
    """The final model's parameters, the held-out rows that calibrate it, and what was tried."""

    params: ResolvedParams
    unseen: HeldOut | None = None
    trials: tuple[Trial, ...] = ()


def choose(
    context: TrainingContext,
    backend: Backend,
    params: ResolvedParams,
    stats: defaults.DatasetStats,
    data: Dataset,
    eval_set: Dataset | None,
    calibrates: bool,
) -> Boosting[Choice]:
    """Race the candidates on the user's `eval_set`, or else on internal folds."""
    effort = EFFORTS[context.parameters["effort"]]
    candidates = candidates_for(context.parameters, params, stats)
    if eval_set is None:
        held_rows = MANY_HELD if calibrates or data.qid is not None else effort.held_rows
        folds = internal_folds(context, backend, data, held_rows)
    elif len(candidates) > 1:
        folds = [Fold(data, eval_set)]
    else:
        return Choice(candidates[0].final)
    racing = [candidate.racing for candidate in candidates]
    entrants = yield from race(context, backend, racing, folds)
    if not entrants and eval_set is not None:
        return Choice(params)  # whose fit will say what is wrong with the set
    if not entrants and context.parameters["eval_metric"][0] != "auto":
        context = context.judged_by(["auto"])  # the loss needs no variety in held-out rows
        entrants = yield from race(context, backend, racing, folds)
    if not entrants:
        return Choice(_unwatched(params))

    most = effort.most_members if context.parameters["blend"] == "auto" else 1
    weights = _weights(context, backend, entrants, folds, most)
    leader = entrants[next(iter(weights))]
    folds = [folds[number] for number in leader.folds]
    # The whole table has more rows than a fold, and so bears a few more rounds.
    longer = math.sqrt(len(data) * len(folds) / sum(len(fold.kept) for fold in folds))
    if stats.has_spread:  # which narrows with every round, and would outrun its calibration
        longer = 1.0
    elif len(weights) > 1 and not calibrates:
        longer *= LONGER_IN_BLEND
    members = [
        candidates[number].as_member(weight, longer * entrants[number].stopping.best_round)
        for number, weight in weights.items()
    ]
    trials = tuple(
        _trial(candidate, entrant, weights.get(number, 0.0))
        for number, (candidate, entrant) in enumerate(zip(candidates, entrants, strict=True))
    )
    if len(members) > 1:
        params = _blended(context, members, list(weights.values()))
    else:  # the user's set stops a single model better than the race can foretell
        params = members[0] if eval_set is None else candidates[next(iter(weights))].final
    if eval_set is not None:
        return Choice(params, trials=trials)
    check_metric(context, leader.metrics[0].name, leader.stopping)
    if not calibrates:
        return Choice(params, trials=trials)
    scores = np.sum([weight * entrants[n].scores for n, weight in weights.items()], axis=0)
    return Choice(params, held_out([fold.held for fold in folds], scores, [data]), trials)


def try_on_folds(
    context: TrainingContext, backend: Backend, params: ResolvedParams, data: Dataset
) -> Boosting[Choice]:
    """Run all the rounds on each fold, only to calibrate."""
    context = context.judged_by(["auto"])
    folds = internal_folds(context, backend, data, MANY_HELD)
    members, parts = members_of(params), []
    planned = sum(member.params.n_estimators for member in members)
    for own, weight in members:
        if not (trainers := fold_trainers(context, backend, own, folds)):
            return Choice(params)
        rounds = range(max(own.n_estimators * params.n_estimators // planned, 1))
        for _ in with_progress(rounds, "Calibrating", context.parameters["verbose"]):
            yield list(trainers.values())
        scored = [each.validation.scored(0, each.result().model) for each in trainers.values()]
        parts.append(weight * np.hstack([scores for _, scores in scored]))
    return Choice(params, held_out([held for held, _ in scored], np.sum(parts, axis=0), [data]))


def _unwatched(params: ResolvedParams) -> ResolvedParams:
    rounds = defaults.rounds_for(defaults.STEPS_UNWATCHED, params.learning_rate)
    warnings.warn(
        "No rows could be held out with enough left to train on, as when there is only one "
        f"group, so the fit runs {rounds} rounds without validation. Pass an eval_set.",
        stacklevel=1,
    )
    return replace(params, n_estimators=rounds)


def _weights(
    context: TrainingContext,
    backend: Backend,
    entrants: Sequence[Entrant],
    folds: Sequence[Fold],
    most: int,
) -> dict[int, float]:
    """Weigh the entrants that the final model is to have, by their numbers, heaviest first."""
    ranked = sorted(range(len(entrants)), key=lambda number: entrants[number].score)
    leader = entrants[ranked[0]]
    ranked = [n for n in ranked if entrants[n].folds == leader.folds and entrants[n].score < np.inf]
    if min(most, len(ranked)) < 2:
        return {entrants.index(leader): 1.0}
    used = [folds[number] for number in leader.folds]
    judge = judge_of(context, backend, used, leader.metrics[-1].name, leader.scores)
    weights = greedy_weights([entrants[number].scores for number in ranked], judge, most)
    return {ranked[place]: weight for place, weight in weights.items()}


def _blended(
    context: TrainingContext, members: Sequence[ResolvedParams], weights: Sequence[float]
) -> ResolvedParams:
    """The first member's parameters, with a `blend` that lists those in which any differ."""
    values, first = list(map(asdict, members)), members[0]
    varied = [k for k in MEMBER_PARAMETERS if any(own[k] != values[0][k] for own in values)]
    blend = tuple(
        {"weight": weight} | {name: own[name] for name in ("n_estimators", *varied)}
        for own, weight in zip(values, weights, strict=True)
    )
    patience = first.n_iter_no_change
    if context.parameters["n_iter_no_change"] == "auto":
        patience *= len(members)
    rounds = sum(member.n_estimators for member in members)
    return replace(first, blend=blend, n_estimators=rounds, n_iter_no_change=patience)


def _trial(candidate: Candidate, entrant: Entrant, weight: float) -> Trial:
    metric = entrant.metrics[-1]
    sign = -1 if metric.greater_is_better else 1
    params: dict[str, Any] = {name: getattr(entrant.params, name) for name in RACED}
    return Trial(
        candidate=candidate.name,
        params=params,
        metric=metric.name,
        score=sign * entrant.curve[entrant.stopping.best_round - 1],
        best_round=entrant.stopping.best_round,
        dropped=entrant.was_dropped,
        weight=weight,
        curve=[sign * value for value in entrant.curve],
    )
