"""Running a fit: choose a device, bin the table there, and start again if memory runs out."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gbdt_gpu.backends import Backend, memory, open_backend
from gbdt_gpu.dataset.bins import BinSettings
from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.model.result import FitResult
from gbdt_gpu.training.context import TrainingContext
from gbdt_gpu.training.defaults import DatasetStats, settle
from gbdt_gpu.training.footprint import check_host_memory
from gbdt_gpu.training.lockstep import Boosting, run_in_lockstep
from gbdt_gpu.training.retraining import train_stage
from gbdt_gpu.training.search import Observer
from gbdt_gpu.training.splits import renumbered_cv
from gbdt_gpu.training.survival import with_curves, with_scale

ROW_BYTES = 40  # the least that a training row takes on a GPU, beside its bins


class Job(NamedTuple):
    """One model to fit."""

    context: TrainingContext
    data: Dataset
    eval_sets: Sequence[Dataset]
    observe: Observer


def fit_models(jobs: Sequence[Job]) -> tuple[list[FitResult], str]:
    """Fit models side by side, and return them with the device that trained them.

    The first job says where they run.
    """
    jobs = list(map(_checked, jobs))
    context, data = jobs[0].context, jobs[0].data

    def attempt(device: str, pool_bytes: int) -> tuple[list[FitResult], str]:
        with open_backend(device, context.parameters["n_jobs"], pool_bytes) as backend:
            return run_in_lockstep([_fit(job, backend) for job in jobs]), device

    def run(device: str) -> tuple[list[FitResult], str]:
        """Keeping no histograms is slower, but gives the same model."""
        budget = memory.histogram_budget(device)
        return memory.if_out_of_memory(lambda: attempt(device, budget), lambda: attempt(device, 0))

    device = _choose_device(context, data)
    if data._partition.is_distributed:  # only the client can start all the workers again
        return attempt(device, memory.histogram_budget(device))
    return memory.with_cpu_fallback("The fit", run, device, context.parameters["device"])


def _checked(job: Job) -> Job:
    context, data, eval_sets, _ = job
    if len({each.offset is None for each in (data, *eval_sets)}) > 1:
        raise ValueError(
            "The training rows and every validation set must have an offset, or none may. "
            "Give a validation set as Dataset(X, y, offset=...)."
        )
    parameters = context.parameters | {"cv": renumbered_cv(context.parameters["cv"], data)}
    return job._replace(context=replace(context, parameters=parameters))


def _fit(job: Job, backend: Backend) -> Boosting[FitResult]:
    context, data, eval_sets, observe = job
    settings = BinSettings(*(context.parameters[name] for name in BinSettings._fields))
    if backend.name == "cpu" and not data.bins:
        check_host_memory(context, data, bool(eval_sets))
    binned = data._binned(backend, settings, context.earlier.model if context.earlier else None)
    if backend.name == "cpu":
        check_host_memory(context, binned, bool(eval_sets))
    own, *others = (prepared(context, backend, each) for each in (binned, *eval_sets))
    context = with_scale(context, own)
    fit = yield from train_stage(context, backend, own, others, observe)
    return with_curves(context, backend, own, fit)


def prepared(context: TrainingContext, backend: Backend, data: Dataset) -> Dataset:
    """Drop the rows of zero weight, and encode `y` once for every fold."""
    if (rows := data._weighted_rows()) is not None:
        data = data._take(backend, rows)
    assert data.y is not None
    return data.with_labels(context.task.encode(data.y).T)


def _choose_device(context: TrainingContext, data: Dataset) -> str:
    """Resolve the `device` parameter, and turn away from a GPU that clearly lacks the memory."""
    wanted, n_jobs = context.parameters["device"], context.parameters["n_jobs"]
    communicator = data._partition.communicator
    rounds = settle(context.parameters, DatasetStats())["n_estimators"]
    device = data._choose_device(wanted, rounds, n_jobs)

    def least_bytes() -> int:
        weights = data.sample_weight
        rows = data._partition.n_own if weights is None else int(np.count_nonzero(weights))
        return data._bytes_to_place(device) + ROW_BYTES * rows

    device = memory.find_room("The fit", least_bytes, device, wanted)
    # The two kinds of device lay out their histograms differently, so workers cannot mix them.
    return "cpu" if "cpu" in communicator.allgather(device) else device
