"""One model in training, on one set of rows."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from gbdt_gpu.backends import Backend
from gbdt_gpu.dataset.bins import Bins
from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.dataset.derived_bins import fit_derived_mapper
from gbdt_gpu.losses.base import Loss
from gbdt_gpu.losses.labels import Labels
from gbdt_gpu.losses.metrics import choose_metrics
from gbdt_gpu.model.ensemble import Model
from gbdt_gpu.model.result import FitResult, ResolvedParams
from gbdt_gpu.model.sides import first_columns
from gbdt_gpu.training import constraints
from gbdt_gpu.training.boosting import Booster, Loop
from gbdt_gpu.training.context import TrainingContext
from gbdt_gpu.training.feature_learning import learn_features
from gbdt_gpu.training.layout import Features
from gbdt_gpu.training.learners.inputs import LearnerInputs
from gbdt_gpu.training.ordered_levels import with_ranks
from gbdt_gpu.training.resuming import restated
from gbdt_gpu.training.singletons import without_singletons
from gbdt_gpu.training.target_encoding import LearnedFeatures
from gbdt_gpu.training.validation import Validation, record


class Trainer:
    """Sets up one model and its validation sets, for a `Batch` to boost."""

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
        """`labels` are those of `data`, and `loss` is set up for them."""
        assert data.bins is not None
        bins, earlier, prior = data.bins, context.earlier, context.prior
        metrics = choose_metrics(context.parameters["eval_metric"], loss)
        labels, base_scores = context.starting_point(backend, loss, labels)

        def derivatives() -> tuple[np.ndarray, np.ndarray]:
            return loss.starting_derivatives(backend, labels, base_scores)

        inputs = LearnerInputs(context, params, data, derivatives, backend.threads)
        learned = without_singletons(learn_features(inputs), data)
        directions = constraints.monotone_directions(
            context.parameters["monotonic_cst"], bins.schema
        )
        learned = with_ranks(learned, data, directions)
        start = _starting_model(bins, learned, loss, labels, base_scores, backend.threads)
        if earlier:
            start = restated(earlier.model, start)
        if before := earlier or prior:
            loss.state = before.loss_state or loss.state

        features = _features(start, loss, context.parameters, directions, learned.unusable)
        X_binned = data._bins_for(backend, start, learned.values)
        self.booster = Booster(
            backend, X_binned, labels, features, loss, params, start,
            prior.model.n_rounds if prior else 0, context.parameters["learning_rate_schedule"],
        )  # fmt: skip
        self.validation = Validation(context, backend, eval_sets, loss, metrics, start)
        self._task, self._params, self._loss = context.task, params, loss
        self.start = start
        own, (adding, measuring) = self.booster.steps(), self.validation.steps(self.booster.latest)
        self.steps = own._replace(adding=own.adding + adding, measuring=measuring)

    @property
    def rounds(self) -> int:
        return self.booster.rounds

    def result(self, rounds: int | None = None) -> FitResult:
        """The fit after this many rounds, or after all of them so far."""
        rounds, before = rounds or self.rounds, self.start.n_rounds
        trees = self.start.trees(0, min(rounds, before))
        trees += self.booster.trees(max(rounds - before, 0))
        history, state = copy.deepcopy(self.validation.history), dict(self._loss.state)
        return FitResult(self.start.with_trees(trees), self._task, self._params, history, state)


class Batch:
    """Some models that are trained side by side, on one device."""

    def __init__(self, trainers: Sequence[Trainer]) -> None:
        self._validations = [trainer.validation for trainer in trainers]
        self._loop = Loop([each.booster for each in trainers], [each.steps for each in trainers])

    def step(self) -> None:
        """Boost one more round of each, and score it."""
        self._loop.boost()
        record(self._validations)


def _starting_model(
    bins: Bins,
    learned: LearnedFeatures,
    loss: Loss,
    labels: Labels,
    base_scores: np.ndarray,
    threads: int,
) -> Model:
    """Make the model that has no trees yet, with bin edges for its derived features too."""
    bin_mapper, max_bins = bins.bin_mapper, bins.settings.max_bins
    if learned.derived:
        bin_mapper += fit_derived_mapper(learned.values, labels.partition, max_bins, threads)
    uses_offset = labels.offset is not None
    return Model(bins.schema, bin_mapper, loss.link, base_scores, uses_offset, learned.derived)


def _features(
    model: Model,
    loss: Loss,
    parameters: dict[str, Any],
    directions: np.ndarray,
    unusable: Sequence[int],
) -> Features:
    """Resolve the constraints for each of a model's features.

    A category's direction goes to its ranks. A derived feature is in the groups that hold all of
    its columns.
    """
    if directions.any():
        loss.check_monotone()
    groups = constraints.interaction_groups(parameters["interaction_cst"], model.schema)
    inherited = [np.bitwise_and.reduce(groups[list(d.columns)]) for d in model.derived]
    bins = model.bin_mapper.bins
    categorical = np.append(model.schema.categorical, np.zeros(len(model.derived), bool))
    usable = np.delete(np.arange(len(bins)), list(unusable))
    return Features(
        bins,
        categorical,
        directions[first_columns(model)] * ~categorical,
        np.vstack([groups, *inherited]) if inherited else groups,
        usable if len(usable) else np.arange(len(bins)),
    )
