"""The metrics that stop a fit when the user has named none, where the loss alone would mislead."""

import functools
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gbdt_gpu.backends.cpu.backend import log
from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.losses.base import Loss, Measure, Metric
from gbdt_gpu.losses.custom import Custom
from gbdt_gpu.losses.labels import DeviceLabels, Labels
from gbdt_gpu.losses.metrics import choose_metrics, listed
from gbdt_gpu.losses.outliers import Bulk, bulk_of
from gbdt_gpu.losses.scorers import is_from_sklearn
from gbdt_gpu.model.tasks import Regression
from gbdt_gpu.training.context import TrainingContext
from gbdt_gpu.training.stopping import EarlyStopping


def stopping_metrics(
    context: TrainingContext, labels: Labels, loss: Loss, held_out: Sequence[Dataset]
) -> list[Any]:
    """The `eval_metric` of a fit that stops early. `held_out` has the user's deciding set."""
    given = context.parameters["eval_metric"]
    entries = listed(given)
    if not entries or entries[0] not in ("auto", "loss"):
        return entries
    if isinstance(loss, Custom):
        return [Metric("own_loss", _own_loss, is_change=True), *entries]
    if given != "auto" or not isinstance(context.task, Regression):
        return entries
    if len(labels.targets) > 1:
        prepare = functools.partial(_relative_loss, context, labels)
        entries.append(Metric("relative_loss", prepare, also_stops=True))
    if loss.follows_outliers:
        every = np.hstack([labels.targets, *(context.labels_of(d).targets for d in held_out)])
        found = (bulk_of(labels.communicator, y) for y in loss.device_targets(every))
        if bulks := {k: bulk for k, bulk in enumerate(found) if bulk}:
            prepare = functools.partial(_robust_error, bulks)
            entries.append(Metric("robust_error", prepare, also_stops=True))
    return entries


def check_metric(context: TrainingContext, name: str, stopping: EarlyStopping) -> None:
    """Refuse a metric that could judge no round, and query one that seems to be upside down."""
    if not stopping.has_judged:
        raise ValueError(f"Early stopping needs numbers, but the metric {name!r} was never finite.")
    given = context.parameters["eval_metric"][0]
    is_own = callable(given) and not is_from_sklearn(given)
    is_undeclared = is_own and not hasattr(given, "greater_is_better")
    if is_undeclared and stopping.best_round == 1 and stopping.should_stop:
        warnings.warn(
            f"The metric {name!r} was least in the first round, so the model has one round. If "
            "greater is better, give the function the attribute greater_is_better = True.",
            stacklevel=1,
        )


def _own_loss(loss: Loss, labels: DeviceLabels) -> Measure:
    assert isinstance(loss, Custom)
    return loss.measure_change(labels)


def _relative_loss(
    context: TrainingContext, training: Labels, loss: Loss, labels: DeviceLabels
) -> Measure:
    """Average each target's own metric as a share of a constant's, so that units do not count."""
    parts = []
    for k in range(loss.n_outputs):
        own_training = _one_target(training, k)
        own_loss = context.make_loss(own_training)
        (metric,) = choose_metrics("auto", own_loss)
        start = own_loss.best_constants(labels.backend, own_training)
        own = own_loss.to_device(labels.backend, _one_target(labels.host, k), start)
        if constants := metric.prepare(own_loss, own)():
            own = own._replace(rows=own.rows._replace(scores=labels.rows.scores[k : k + 1]))
            parts.append((metric.prepare(own_loss, own), constants))
    return lambda: sum(measure() / constants for measure, constants in parts) / loss.n_outputs


def _one_target(labels: Labels, k: int) -> Labels:
    offset = labels.offset
    if offset is not None and offset.shape[1] > 1:
        offset = offset[:, k : k + 1]
    return replace(labels, targets=labels.targets[k : k + 1], offset=offset, start_scores=None)


def _robust_error(bulks: dict[int, Bulk], loss: Loss, labels: DeviceLabels) -> Measure:
    """Cauchy's loss on the targets that have outliers.

    It is the squared error for ordinary misses. But a wild target, or the few predictions that one
    drags along, cannot outweigh all the other rows.
    """
    backend, host = labels.backend, labels.host
    targets = loss.device_targets(host.targets)

    def measure() -> float:
        scores = labels.rows.scores
        centres = scores if loss.link.is_distribution else loss.link(backend, scores)
        centres = backend.download(centres)[:, : len(host)]
        misses = np.array([(targets[k] - centres[k]) / bulk.spread for k, bulk in bulks.items()])
        return float(host.mean(log(1 + misses * misses)).mean())

    return measure
