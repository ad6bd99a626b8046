"""One model in training, on one set of rows."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gbdt_gpu.backends import Backend
from gbdt_gpu.binning.mapper import fit_bin_mapper
from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.losses.base import Labels, Loss, inverse_scale
from gbdt_gpu.losses.metrics import choose_metrics
from gbdt_gpu.losses.regression import SquaredError
from gbdt_gpu.model.ensemble import Model
from gbdt_gpu.model.result import FitResult, ResolvedParams
from gbdt_gpu.model.tasks import Ranking, Task
from gbdt_gpu.tables.derived import table_of
from gbdt_gpu.tables.labels import renumbered
from gbdt_gpu.training import constraints
from gbdt_gpu.training.boosting import Booster, Examples, place
from gbdt_gpu.training.layout import Features
from gbdt_gpu.training.splits import sampling_group_ids
from gbdt_gpu.training.target_encoding import Encodings, learn_encodings
from gbdt_gpu.training.validation import Validation


@dataclass(frozen=True)
class TrainingContext:
    """What all the runs of one fit share. `parameters` are the estimator's."""

    backend: Backend
    task: Task
    make_loss: Callable[[Labels], Loss]
    parameters: dict[str, Any]

    def labels(self, data: Dataset) -> tuple[Labels, float]:
        """The labels, and the weight that counts as 1 in them."""
        assert data.y is not None
        weights, unit = data.sample_weight, 1.0
        if weights is not None:
            # A power of two from the median, so that equal weights of any size act as no weights.
            unit = float(np.partition(weights, len(weights) // 2)[len(weights) // 2])
            unit /= 2 * inverse_scale(weights / unit)
            weights = weights / unit
        queries = None if data.qid is None else renumbered(data.qid)
        return Labels(self.task.encode(data.y), weights, data.offset, queries, data.position), unit

    def derivatives(self, labels: Labels) -> tuple[np.ndarray, np.ndarray]:
        """The gradients and hessians [output, row] at the best constants."""
        backend = self.backend
        loss = SquaredError(labels) if isinstance(self.task, Ranking) else self.make_loss(labels)
        scores = loss.best_constants(backend, labels)
        placed = place(backend, labels, loss, scores)
        loss.emit_gradients(placed)
        grad_hess = (
            backend.download(placed.rows.grad_hess).view(np.float32).reshape(len(scores), -1, 2)
        )
        g, h = grad_hess[:, : len(labels)].astype(np.float64).transpose(2, 0, 1)
        return g, h


class Trainer:
    def __init__(
        self,
        job: TrainingContext,
        params: ResolvedParams,
        data: Dataset,
        eval_sets: Sequence[Dataset],
        earlier: FitResult | None = None,
    ) -> None:
        self._job, self._params, backend = job, params, job.backend
        labels, weight_unit = job.labels(data)
        self.loss = loss = job.make_loss(labels)
        metrics = choose_metrics(job.parameters["eval_metric"], loss)
        labels = replace(labels, offset=loss.link.offset_by_output(labels.offset, loss.n_outputs))

        encodings = Encodings((), [], [])
        if params.target_encoding and (not earlier or data.store.schema == earlier.model.schema):
            group_ids, seed = sampling_group_ids(data), params.random_state
            encodings = learn_encodings(
                data.store.schema,
                data.store.codes,
                group_ids,
                seed,
                lambda: job.derivatives(labels),
            )
        if earlier:
            start = _continued(earlier, loss, data, params)
            loss.state = earlier.loss_state or loss.state
        else:
            start = self._starting_model(data, labels, encodings)
        values, unused = encodings.values, encodings.replaced
        if encodings.derived != start.derived:
            # These rows may have gone into the old encodings, so new trees must not use them.
            values, unused = [], list(range(data.shape[1], len(start.bin_mapper)))

        features = _features(start, loss, job.parameters, unused)
        examples = Examples(
            data.store.bins_for(backend, start, values), labels, weight_unit, data.store.partition
        )
        self._booster = Booster(backend, examples, features, loss, params, start)
        held_out = [
            Examples(d.store.bins_for(backend, start), *job.labels(d), d.store.partition)
            for d in eval_sets
        ]
        past = earlier.history if earlier else {}
        communicator = data.store.partition.communicator if data.store.partition else None
        self.validation = Validation(backend, held_out, loss, metrics, start, past, communicator)
        self._start, self._trees, self.rounds = start, start.trees(), start.n_rounds

    def _starting_model(self, data: Dataset, labels: Labels, encodings: Encodings) -> Model:
        backend, loss, bin_mapper = self._job.backend, self.loss, data.store.bin_mapper
        if encodings.derived:
            more = fit_bin_mapper(
                table_of(encodings.values), None, data.store.settings.max_bins, backend.threads
            )
            bin_mapper += more
        scores, uses_offset = loss.best_constants(backend, labels), data.offset is not None
        return Model(
            data.store.schema, bin_mapper, loss.link, scores, uses_offset, encodings.derived
        )

    def step(self) -> None:
        trees = self._booster.boost(self.rounds)
        self._trees += trees
        self.rounds += 1
        self.validation.record(trees)

    def result(self, rounds: int | None = None) -> FitResult:
        """The fit after this many rounds, or after all of them so far."""
        model = self._start.with_trees(self._trees[: (rounds or self.rounds) * self.loss.n_outputs])
        history = copy.deepcopy(self.validation.history)
        return FitResult(model, self._job.task, self._params, history, dict(self.loss.state))


def _features(model: Model, loss: Loss, parameters: dict[str, Any], unused: list[int]) -> Features:
    """A derived feature has no direction, and is in the groups that hold all of its columns."""
    directions = constraints.monotone_directions(parameters["monotonic_cst"], model.schema)
    if directions.any():
        loss.check_monotone()
    groups = constraints.interaction_groups(parameters["interaction_cst"], model.schema)
    inherited = [np.bitwise_and.reduce(groups[list(d.columns)]) for d in model.derived]
    bins, more = model.bin_mapper.bins, (0, len(model.derived))
    usable = np.delete(np.arange(len(bins)), unused)
    return Features(
        bins,
        np.pad(model.schema.categorical, more),
        np.pad(directions, more),
        np.vstack([groups, *inherited]) if inherited else groups,
        usable if len(usable) else np.arange(len(bins)),
    )


def _continued(earlier: FitResult, loss: Loss, data: Dataset, params: ResolvedParams) -> Model:
    model = earlier.model
    kind = loss.link, loss.n_outputs, data.offset is not None
    if (model.link, model.n_outputs, model.uses_offset) != kind:
        raise ValueError("A warm start needs the same kind of loss, target and offset as before.")
    if params.max_bins != earlier.params.max_bins or (
        data.store.schema.names == model.schema.names
        and not np.array_equal(data.store.schema.categorical, model.schema.categorical)
    ):
        raise ValueError(
            "A warm start keeps its bins, so it cannot change max_bins or categorical_features."
        )
    if params.n_estimators < model.n_rounds:
        raise ValueError(
            f"n_estimators is {params.n_estimators}, but a warm start needs at least the "
            f"{model.n_rounds} rounds that the model has."
        )
    return model
