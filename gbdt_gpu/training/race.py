"""Boosting unlike candidates side by side on shared folds, until each stops or falls behind."""

import math
from collections.abc import Sequence

import numpy as np

from gbdt_gpu.backends import Backend
from gbdt_gpu.model.result import ResolvedParams
from gbdt_gpu.training import defaults
from gbdt_gpu.training.context import TrainingContext
from gbdt_gpu.training.folds import Fold, fold_trainers
from gbdt_gpu.training.lockstep import Boosting, room_for
from gbdt_gpu.training.progress import with_progress
from gbdt_gpu.training.stopping import EarlyStopping
from gbdt_gpu.training.trainer import Trainer

GRACE_STEPS = 1.5  # rounds times the learning rate, before which no candidate is dropped
MARGIN = 0.02  # of the leader's gain so far; one that is nearer may still improve a blend


class Entrant:
    """One candidate's models, one on each fold, and their mean score after each round."""

    def __init__(self, params: ResolvedParams, trainers: dict[int, Trainer]) -> None:
        self.params, self.trainers = params, trainers
        self.metrics = next(iter(trainers.values())).validation.stopping_metrics
        self.stopping = EarlyStopping(
            len(self.metrics), params.n_iter_no_change, defaults.TOLERANCE
        )
        # Of the last stopping metric, since there are several only where the first would mislead.
        # Less is better.
        self.curve: list[float] = []
        self.was_dropped = False
        self.folds = list(trainers)  # their numbers
        self.scores = np.empty((0, 0))  # [output, held-out row] at the best round, once it is over
        self._least: list[float] = []  # of the curve, up to each round

    @property
    def score(self) -> float:
        """The value of the curve at the best round."""
        value = self.curve[self.stopping.best_round - 1]
        return math.inf if math.isnan(value) else value

    @property
    def has_finished(self) -> bool:
        return self.stopping.should_stop or len(self.curve) >= self.params.n_estimators

    def record(self) -> None:
        """Take the scores of the round that its trainers have just run."""
        by_fold = {n: t.validation.stopping_values(0, t.rounds) for n, t in self.trainers.items()}
        if not self.curve:  # a user's metric may have no value on some folds
            self.folds = [n for n in by_fold if not math.isnan(by_fold[n][0])] or self.folds
        totals = [sum(own) for own in zip(*(by_fold[n] for n in self.folds), strict=True)]
        self.stopping.update(totals)
        self.curve.append(totals[-1] / len(self.folds))
        self._least.append(min(self.least(len(self._least)), self.curve[-1]))

    def least(self, rounds: int) -> float:
        """Its best value within this many rounds."""
        return self._least[min(rounds, len(self._least)) - 1] if self._least else math.inf

    def is_hopeless(self, rivals: Sequence["Entrant"]) -> bool:
        """Whether it would still trail if it gained again all that its later rounds did."""
        rounds = len(self.curve)
        if rounds < max(GRACE_STEPS / self.params.learning_rate, defaults.LEAST_PATIENCE):
            return False
        lead, now = min(rival.least(rounds) for rival in rivals), self.least(rounds)
        hoped = now - (self.least(rounds // 2) - now)
        return hoped > lead + MARGIN * (self.curve[0] - lead)

    def retire(self) -> None:
        """Keep the held-out scores of the best round, and free the models."""
        best, trainers = self.stopping.best_round, [self.trainers[n] for n in self.folds]
        self.scores = np.hstack([t.validation.scored(0, t.result(best).model)[1] for t in trainers])
        self.trainers.clear()


def race(
    context: TrainingContext,
    backend: Backend,
    candidates: Sequence[ResolvedParams],
    folds: Sequence[Fold],
) -> Boosting[list[Entrant]]:
    """Run each candidate to its end. There are no entrants if no fold can be used.

    On a large table they run in heats, and are measured against those of earlier heats too.
    """
    entrants, heat_size = list[Entrant](), room_for([fold.kept for fold in folds])
    for first in range(0, len(candidates), heat_size):
        for params in candidates[first : first + heat_size]:
            if not (trainers := fold_trainers(context, backend, params, folds)):
                return []
            entrants.append(Entrant(params, trainers))
        yield from _run_heat(entrants[first:], entrants, context.parameters["verbose"])
    return entrants


def _run_heat(
    running: list[Entrant], rivals: Sequence[Entrant], verbose: str | int
) -> Boosting[None]:
    most = max(each.params.n_estimators for each in running)
    metric = running[0].metrics[-1]

    def best_so_far() -> dict[str, float]:
        least = min(each.least(most) for each in rivals)
        return {f"best {metric.name}": -least if metric.greater_is_better else least}

    for _ in with_progress(range(most), "Searching", verbose, best_so_far):
        yield [trainer for each in running for trainer in each.trainers.values()]
        for each in running:
            each.record()
        for each in running:
            each.was_dropped = not each.has_finished and each.is_hopeless(rivals)
            if each.has_finished or each.was_dropped:
                each.retire()
        if not (running := [each for each in running if each.trainers]):
            break
    yield []  # which lets go of the last batch, before any other model is set up
