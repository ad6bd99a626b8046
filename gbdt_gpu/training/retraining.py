"""Warm starts. A model grows in *stages*, each of which is a fit on its own rows.

A new stage is an ordinary fit, with its own bins and encodings, whose rows start from the scores
of the earlier stages. Its trees are then merged into their model. The rows of the last stage resume
that stage instead.
"""

import contextlib
import copy
import warnings
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from gbdt_gpu.backends import Backend
from gbdt_gpu.backends.cpu.backend import CpuBackend
from gbdt_gpu.collectives.statistics import exact_bincount, exact_sum
from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.model.ensemble import Model
from gbdt_gpu.model.links import Scores
from gbdt_gpu.model.merging import merged, pruned
from gbdt_gpu.model.result import FitResult, History, Stage
from gbdt_gpu.model.tasks import Classification
from gbdt_gpu.training.context import TrainingContext
from gbdt_gpu.training.defaults import TINY_ROWS
from gbdt_gpu.training.lockstep import Boosting
from gbdt_gpu.training.repeated_rows import ending, repeated_rows
from gbdt_gpu.training.resuming import Unresumable, fingerprint
from gbdt_gpu.training.search import Observer, train

CHOSEN_AGAIN = ("n_estimators", "early_stopping", "n_iter_no_change")
RULED_OUT = 50.0  # below a row's other scores, at which a class has no gradient to speak of
LEFT_OUT = 0.5  # of its usual share: a class that is expected less was kept out of the batch


def train_stage(
    context: TrainingContext,
    backend: Backend,
    data: Dataset,
    eval_sets: Sequence[Dataset],
    observe: Observer,
) -> Boosting[FitResult]:
    """Fit a first stage, or resume the last one, or add one."""
    earlier, wanted = context.earlier, context.parameters["n_estimators"]
    assert data.y is not None
    stage = Stage(0, fingerprint(backend, data), wanted == "auto", ending(data._partition, data.y))
    if earlier is None:
        return (yield from _Stage(context, stage).train(backend, data, eval_sets, observe))
    _check_kind(context, data, earlier.model)
    rounds, last = earlier.model.n_rounds, earlier.stage
    if wanted != "auto" and wanted < rounds:
        raise ValueError(
            f"n_estimators is {wanted}, but a warm start needs at least the {rounds} rounds that "
            "the model has."
        )
    if last and last.rows == stage.rows and (last.automatic or not stage.automatic):
        with contextlib.suppress(Unresumable):
            resumed = _Stage(context, replace(last, automatic=stage.automatic))
            return (yield from resumed.train(backend, data, eval_sets, observe))
    if wanted == rounds:
        warnings.warn(
            f"The model has its n_estimators of {rounds} rounds already, so this warm start learns "
            'nothing from the new rows. Raise n_estimators, or set it to "auto".',
            stacklevel=2,
        )
        return earlier
    repeated = repeated_rows(data._partition, data.y, last.ending) if last else 0
    added = _Stage(context, replace(stage, first_round=rounds, repeated_rows=repeated))
    return (yield from added.train(backend, data, eval_sets, observe))


class _Stage:
    """Runs one stage as a fit whose rounds count from 0, and shows it as part of the whole."""

    def __init__(self, context: TrainingContext, stage: Stage) -> None:
        self._stage, self._context, first = stage, context, stage.first_round
        if earlier := context.earlier:
            resumes = first < earlier.model.n_rounds
            parameters = _with_chosen_settings(context.parameters, earlier, resumes)
            if not stage.automatic:
                parameters["n_estimators"] -= first
            prior = None
            if first:
                model = pruned(earlier.model.with_trees(earlier.model.trees(0, first)))
                prior = replace(earlier, model=model)
            own = _from_round(earlier, first) if resumes else None
            self._context = replace(context, parameters=parameters, earlier=own, prior=prior)

    def train(
        self, backend: Backend, data: Dataset, eval_sets: Sequence[Dataset], observe: Observer
    ) -> Boosting[FitResult]:
        if prior := self._context.prior:
            data, *eval_sets = (scored(backend, each, prior.model) for each in (data, *eval_sets))
            _spare_absent_classes(data, prior)
            data.is_repeated = data._partition.rows < self._stage.repeated_rows

        def observe_whole(
            rounds: int, history: History, device: str, so_far: Callable[[], FitResult]
        ) -> bool:
            rounds, history = self._stage.first_round + rounds, self._whole_history(history)
            return observe(rounds, history, device, lambda: self._whole(so_far()))

        own = yield from train(self._context, backend, data, eval_sets, observe_whole)
        return self._whole(own)

    def _whole(self, own: FitResult) -> FitResult:
        """Put the stage's trees after those of the earlier stages."""
        if (prior := self._context.prior) is None:
            return replace(own, stage=self._stage)
        return replace(
            own,
            model=merged([prior.model, own.model]),
            params=replace(own.params, n_estimators=prior.model.n_rounds + own.params.n_estimators),
            history=self._whole_history(own.history),
            stage=self._stage,
        )

    def _whole_history(self, own: History) -> History:
        """The earlier rounds may never have been scored."""
        if (prior := self._context.prior) is None:
            return own
        first = self._stage.first_round

        def past(name: str, metric: str) -> list[float]:
            values = prior.history.get(name, {}).get(metric, [])[:first]
            return values + [np.nan] * (first - len(values))

        return {name: {m: past(name, m) + own[name][m] for m in own[name]} for name in own}


def _with_chosen_settings(
    parameters: dict[str, Any], earlier: FitResult, resumes: bool
) -> dict[str, Any]:
    """Give each "auto" the value that it came to before, unless that was for a tiny table.

    A blend was planned for its own rows, so a new stage has the settings of its first member.
    """
    model = earlier.model
    first_leaves = model.forest.first_split[:-1] + np.arange(len(model.forest.outputs))
    most_rows = np.add.reduceat(model.leaf_counts, first_leaves).max()
    if earlier.params.sampling_method == "uniform":  # whose leaves count only the sample
        most_rows /= earlier.params.subsample
    if 0 < most_rows < TINY_ROWS:
        return dict(parameters)
    chosen = {k: v for k, v in asdict(earlier.params).items() if k not in CHOSEN_AGAIN}
    # A value that the user has set since then holds for every member.
    chosen["blend"] = [
        {k: v for k, v in member.items() if k not in chosen or parameters[k] in ("auto", chosen[k])}
        for member in chosen["blend"] or () if resumes
    ] or None  # fmt: skip
    return parameters | {k: v for k, v in chosen.items() if parameters[k] == "auto"}


def _from_round(fit: FitResult, first: int) -> FitResult:
    """The part of a fit from this round on, with its rounds counted from 0."""
    return replace(
        fit,
        model=fit.model.with_trees(fit.model.trees(first)),
        params=replace(fit.params, n_estimators=fit.params.n_estimators - first),
        history={name: {m: own[m][first:] for m in own} for name, own in fit.history.items()},
    )


def _check_kind(context: TrainingContext, data: Dataset, model: Model) -> None:
    loss = context.make_loss(context.labels_of(data))
    kind = loss.link, loss.n_outputs, data.offset is not None
    if (model.link, model.n_outputs, model.uses_offset) != kind:
        raise ValueError("A warm start needs the same kind of loss, target and offset as before.")


def scored(backend: Backend, data: Dataset, model: Model) -> Dataset:
    """The same rows, set to start from a model's scores."""
    expectant = tuple(
        replace(c, is_complete=False) if c.is_complete else c for c in model.schema.columns
    )
    model = replace(model, schema=replace(model.schema, columns=expectant))  # of new categories
    count, X_binned = data._partition.n_own, data._bins_for(backend, model)
    offset = model.checked_offset(data.offset, count)
    scores = backend.starting_scores(model.base_scores, offset, X_binned.shape[1])
    backend.add_trees(model.forest, X_binned, scores)
    data = copy.copy(data)
    data.start_scores = backend.download(scores)[:, :count].T
    return data


def _spare_absent_classes(data: Dataset, prior: FitResult) -> None:
    """Rule out, in the starting scores, each class that was kept out of these rows.

    The rows say nothing of such a class, and the new trees would otherwise push it down everywhere.
    A class that the model does expect here is left to be pushed down.
    """
    if not isinstance(prior.task, Classification):
        return
    assert data.y is not None
    assert data.start_scores is not None
    model, scores, host = prior.model, data.start_scores, CpuBackend(1)
    communicator, classes = data._partition.communicator, data.y[:, 0].astype(np.intp)
    absent = exact_bincount(communicator, classes, None, len(prior.task.classes)) == 0
    if not absent.any():
        return
    usual = model.link(host, model.base_scores[:, None])[:, 0]
    expected = exact_sum(communicator, model.link(host, scores.T)) / len(data)
    spared = absent & (expected < LEFT_OUT * usual)
    if model.link.scores is Scores.CLASSES:
        scores[:, spared] = scores.min(axis=1, keepdims=True) - RULED_OUT
    elif spared.any():
        scores[:] = RULED_OUT if spared[0] else -RULED_OUT
