"""Calibrating a fit on the rows that its validation held out."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gbdt_gpu.collectives.partition import RowPartition
from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.losses.base import Loss
from gbdt_gpu.losses.calibration import HeldOut
from gbdt_gpu.losses.labels import Labels
from gbdt_gpu.model.calibration import KEY, OLD_KEY, Calibration
from gbdt_gpu.model.result import ResolvedParams
from gbdt_gpu.training.context import TrainingContext

ENOUGH_ROWS = 200  # held out of a new batch, to replace a calibration that came from more


def wants_calibration(context: TrainingContext, loss: Loss) -> bool:
    """Whether the loss has a calibration, and the user has left it to the fit."""
    return bool(loss.calibrated_by) and isinstance(context.parameters[loss.calibrated_by], str)


def outgrows_calibration(context: TrainingContext, params: ResolvedParams) -> bool:
    """Whether a warm start adds so many rounds that its model's calibration no longer holds."""
    before = context.earlier or context.prior
    kept = before.loss_state.get(KEY) if before else None
    rounds = params.n_estimators + (context.prior.model.n_rounds if context.prior else 0)
    return kept is not None and Calibration(**kept).is_outgrown(rounds)


def held_out(tables: Sequence[Dataset], scores: np.ndarray, whole: Sequence[Dataset]) -> HeldOut:
    """Join held-out tables, whose `scores` are end to end.

    `whole` has all the rows that the models trained on or held out.
    """
    return HeldOut(_pooled(tables), scores, _pooled(whole))


def calibrate(context: TrainingContext, loss: Loss, held: HeldOut | None, rounds: int) -> None:
    """Record in the loss's state the calibration for a stage of this many rounds.

    It is the user's, or that of the held-out rows, or else the one that a warm start came with.
    """
    if not loss.calibrated_by:
        return
    state: dict[str, Any] = {KEY: None, **loss.state}

    def record(value: Any, *origin: int) -> None:
        state[KEY] = Calibration(value, loss.calibration_shifts(value), *origin)._asdict()

    old_factor, earlier = state.pop(OLD_KEY, None), context.earlier or context.prior
    if context.prior:
        rounds += context.prior.model.n_rounds
        held = held and held.without_repeats()
        kept = state[KEY] and Calibration(**state[KEY])
        if held and kept and not kept.is_outgrown(rounds):
            held = held if held.labels.n_rows >= min(kept.rows or 0, ENOUGH_ROWS) else None
    if not wants_calibration(context, loss):
        record(np.asarray(context.parameters[loss.calibrated_by], np.float64).tolist())
    elif held:
        record(loss.calibration(held), rounds, held.labels.n_rows)
    elif old_factor and earlier:
        record(old_factor, earlier.model.n_rounds)
    loss.state = state


def _pooled(tables: Sequence[Dataset]) -> Labels:
    """Join the encoded targets and the weights of several tables."""

    def joined(name: str, default: Any) -> np.ndarray:
        arrays = [(getattr(data, name), data._partition.n_own) for data in tables]
        return np.concatenate([np.full(n, default) if own is None else own for own, n in arrays])

    partition = RowPartition.end_to_end([data._partition for data in tables])
    targets, is_repeated = joined("y", None).T, joined("is_repeated", False)
    labels = Labels(targets, None, None, is_repeated=is_repeated, partition=partition)
    if all(data.sample_weight is None for data in tables):
        return labels
    weights = joined("sample_weight", 1.0)
    return replace(labels, weights=weights / partition.communicator.max(weights))
