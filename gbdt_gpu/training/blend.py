"""Several unlike models that train as one, whose score is the weighted mean of theirs."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gbdt_gpu.backends import Backend
from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.losses.base import Loss
from gbdt_gpu.losses.labels import Labels
from gbdt_gpu.losses.metrics import choose_metrics
from gbdt_gpu.model.ensemble import Model, forest_of
from gbdt_gpu.model.result import FitResult, ResolvedParams
from gbdt_gpu.training.context import TrainingContext
from gbdt_gpu.training.lockstep import Boosting
from gbdt_gpu.training.resolving import members_of
from gbdt_gpu.training.resuming import Unresumable
from gbdt_gpu.training.trainer import Trainer
from gbdt_gpu.training.validation import Validation
from gbdt_kernels.rules.records import Forest


class Blend:
    """Boosts the members of `params.blend`, and offers what a `Trainer` does.

    Each of its rounds is a round of one member. They take turns in proportion to their
    `n_estimators`, so the first rounds of a blend are a blend too.
    """

    def __init__(
        self,
        context: TrainingContext,
        backend: Backend,
        params: ResolvedParams,
        data: Dataset,
        labels: Labels,
        loss: Loss,
        eval_sets: Sequence[Dataset],
    ) -> None:
        """The first member gets `loss`, and so says what the blend's loss has learned."""
        self._task, self._params, self._loss = context.task, params, loss
        self._members, afresh = members_of(params), replace(context, earlier=None)
        losses = [loss, *(context.make_loss(labels) for _ in self._members[1:])]
        self._trainers = [
            Trainer(afresh, backend, member.params, data, labels, own, [])
            for member, own in zip(self._members, losses, strict=True)
        ]
        self._start, self._shifts = _side_by_side([each.start for each in self._trainers])
        metrics = choose_metrics(context.parameters["eval_metric"], loss)
        self.validation = Validation(afresh, backend, eval_sets, loss, metrics, self._start)
        self._taken = [0] * len(self._members)  # the rounds of each member that the blend has
        self._turns: list[tuple[int, int]] = []  # each round's member, and that member's round
        self._is_scored = bool(eval_sets)

    @property
    def rounds(self) -> int:
        return len(self._turns)

    def step(self) -> Boosting[None]:
        """Add a round of the member that is furthest behind, and score it."""
        planned = [member.params.n_estimators for member in self._members]
        turn = min(range(len(planned)), key=lambda m: (self._taken[m] + 0.5) / planned[m])
        trainer = self._trainers[turn]
        if trainer.rounds == self._taken[turn]:
            # The others grow ahead of their turns, so that they all share the device.
            pairs = zip(self._trainers, planned, strict=True)
            yield [each for each, last in pairs if each is trainer or each.rounds < last]
        self._turns.append((turn, self._taken[turn]))
        self._taken[turn] += 1
        if self._is_scored:
            self.validation.add_round(self._latest())

    def resume(self, earlier: FitResult) -> Boosting[None]:
        """Grow a fit's rounds again, since weighted leaves have lost the members' last bits."""
        for round_ in range(earlier.model.n_rounds):
            yield from self.step()
            saved = forest_of(earlier.model.trees(round_, round_ + 1))
            if not np.array_equal(saved.values, self._latest().values):
                raise Unresumable
        self._loss.state = {**earlier.loss_state, **self._loss.state}

    def result(self, rounds: int | None = None) -> FitResult:
        """The fit after this many rounds, or after all of them so far."""
        models = [each.start.with_trees(each.booster.trees()) for each in self._trainers]
        models = [
            replace(own, forest=self._weighted(n, own.forest)) for n, own in enumerate(models)
        ]
        trees = [tree for n, own in self._turns[:rounds] for tree in models[n].trees(own, own + 1)]
        history, state = copy.deepcopy(self.validation.history), dict(self._loss.state)
        return FitResult(self._start.with_trees(trees), self._task, self._params, history, state)

    def _latest(self) -> Forest:
        number, round_ = self._turns[-1]
        return self._weighted(number, forest_of(self._trainers[number].booster.trees_of(round_)))

    def _weighted(self, number: int, forest: Forest) -> Forest:
        """A member's trees as the blend has them: times its weight, and on the joint features."""
        weight, splits = self._members[number].weight, forest.splits.copy()
        features = splits["feature"]
        features[features >= len(self._start.schema.columns)] += self._shifts[number]
        splits["gain"] *= weight
        return forest._replace(splits=splits, values=forest.values * weight)


def _side_by_side(starts: Sequence[Model]) -> tuple[Model, list[int]]:
    """Join models of the same columns into one that has all of their derived features.

    Also return how far the numbers of each one's derived features move.
    """
    joint, shifts = starts[0], [0]
    for start in starts[1:]:
        shifts.append(len(joint.derived))
        if start.derived:
            bin_mapper = joint.bin_mapper + start.bin_mapper[len(start.schema.columns) :]
            joint = replace(joint, bin_mapper=bin_mapper, derived=joint.derived + start.derived)
    return joint, shifts
