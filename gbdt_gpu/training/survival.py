"""What a survival fit does before its trees, and after them."""

from dataclasses import replace

import numpy as np

from gbdt_gpu.backends import Backend, open_backend
from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.losses.base import Loss
from gbdt_gpu.losses.labels import Labels
from gbdt_gpu.losses.survival.aft import AcceleratedFailureTime, sampled
from gbdt_gpu.losses.survival.base import SurvivalLoss
from gbdt_gpu.model import calibration, survival
from gbdt_gpu.model.result import FitResult
from gbdt_gpu.model.tasks import Survival
from gbdt_gpu.training.context import TrainingContext
from gbdt_gpu.training.pilot import LEAST_WEIGHT, Pilot, Steps
from gbdt_gpu.training.resolving import resolve
from gbdt_gpu.training.retraining import scored
from gbdt_kernels.rules.draws import draw

STAGES, ROUNDS, RATE = 4, 3, 0.3  # of the pilot, which estimates the scale again after each stage
LEAST_EVENTS = 20  # among the rows that it holds out
MOST_STEP = 4.0  # of one row, in scales


def with_scale(context: TrainingContext, data: Dataset) -> TrainingContext:
    """Settle the scale of an accelerated failure time, if it is "auto". Other fits pass unchanged.

    With too great a scale, censored rows push their predictions far too late.
    """
    if not isinstance(context.task, Survival):
        return context
    loss = context.make_loss(labels := context.labels_of(data))
    if not (isinstance(loss, AcceleratedFailureTime) and loss.finds_scale):
        return context
    rows, sample = sampled(labels)
    scale = _unexplained_scale(loss, sample, Pilot(data, rows, resolve(context.parameters)), data)

    def make_loss(labels: Labels) -> Loss:
        made = context.make_loss(labels)
        assert isinstance(made, AcceleratedFailureTime)
        made.use_scale(scale)
        return made

    return replace(context, make_loss=make_loss)


def _unexplained_scale(
    loss: AcceleratedFailureTime, labels: Labels, pilot: Pilot, data: Dataset
) -> float:
    """Fit a few trees to two thirds of the pilot's rows, and see what they leave of the rest."""
    start, scale = loss.best_start(labels, finds_scale=True)
    scores = np.full(len(labels), start) + (0 if labels.offset is None else labels.offset[:, 0])
    thirds = draw(1, np.arange(len(labels))) % 3
    kept, held = np.flatnonzero(thirds), np.flatnonzero(thirds == 0)
    if np.isfinite(labels.targets[1, held]).sum() < LEAST_EVENTS:
        return scale
    for _ in range(STAGES):
        loss.use_scale(scale)
        with open_backend("cpu", 1) as host:
            at_scores = replace(labels, offset=scores[:, None])
            (g,), (h,) = loss.starting_derivatives(host, at_scores, np.zeros(1))
        weights = np.maximum(h, np.abs(g) / MOST_STEP + LEAST_WEIGHT)
        steps = Steps(-scale * g / weights, weights)
        scores += pilot.fit(steps, np.arange(data.shape[1]), ROUNDS, RATE, kept)
        _, left = loss.likeliest(labels[held], scores[held], finds_shift=True, finds_scale=True)
        if left >= scale:
            break
        scale = left
    return scale


def with_curves(
    context: TrainingContext, backend: Backend, data: Dataset, fit: FitResult
) -> FitResult:
    """Add `Curves` to a survival model, from its training rows. Other fits pass unchanged."""
    if not isinstance(fit.task, Survival) or fit is context.earlier:
        return fit
    labels = context.labels_of(scored(backend, data, fit.model))
    loss = context.make_loss(labels)
    assert isinstance(loss, SurvivalLoss)
    assert labels.start_scores is not None
    curves = {"rounds": fit.model.n_rounds, **loss.curves(labels, labels.start_scores[:, 0])}
    if held_out := calibration.calibration_of(calibration.shifted(fit)):
        curves["scale"] = held_out.value  # the training rows flatter it
    return replace(fit, loss_state=fit.loss_state | {survival.KEY: curves})
