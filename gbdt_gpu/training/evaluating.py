"""Scoring a finished model on held-out rows, with the metrics of a fit."""

import math
import warnings
from dataclasses import replace
from typing import Any

from gbdt_gpu.backends import open_backend
from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.losses.base import DegenerateLabels
from gbdt_gpu.losses.metrics import choose_metrics
from gbdt_gpu.model.ensemble import forest_of
from gbdt_gpu.model.result import FitResult
from gbdt_gpu.training.fitting import Job, prepared
from gbdt_gpu.training.survival import with_scale
from gbdt_gpu.training.validation import Validation


def evaluate(
    job: Job, fit: FitResult, held: Dataset, eval_metric: Any, every_round: bool
) -> dict[str, list[float]]:
    """List each metric after every round, or only after the last. `job` describes the fit.

    A metric that these rows are too plain for is NaN, with a warning.
    """
    context, model = replace(job.context, task=fit.task, earlier=None), fit.model
    rounds = range(model.n_rounds) if every_round else ()
    forests = [forest_of(model.trees(n, n + 1)) for n in rounds] or [model.forest]
    start, values = replace(model, forest=forest_of([])), {}
    with open_backend(held.device, context.parameters["n_jobs"]) as backend:
        own = prepared(context, backend, job.data)
        loss = with_scale(context, own).make_loss(context.labels_of(own))
        loss.state, sets = fit.loss_state or loss.state, [prepared(context, backend, held)]
        for metric in choose_metrics(eval_metric, loss):
            try:
                validation = Validation(context, backend, sets, loss, [metric], start)
            except DegenerateLabels as error:
                warnings.warn(f"{error} So {metric.name} is NaN there.", stacklevel=2)
                values[metric.name] = [math.nan] * len(forests)
                continue
            for forest in forests:
                validation.add_round(forest)
            values |= validation.history["validation_0"]
    return values
