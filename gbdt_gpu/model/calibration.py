"""A correction to a model's starting scores, which held-out rows showed that it needs.

It is added into `base_scores`, so whatever reads the model gets calibrated predictions. The record
in `FitResult.loss_state` only lets a warm start take it out, and an interval check that it holds.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gbdt_gpu.model.result import FitResult

KEY = "calibration"  # a Calibration as a dict, or None for a loss that could have had one
UNSHIFTED = "unshifted_base_scores"  # there if, and only if, the scores include the calibration
OLD_KEY = "spread_factor"  # up to version 0.2, a factor that the scores did not include
LEEWAY = 1.25  # it holds for this many times more or fewer rounds than it was found for


class Calibration(NamedTuple):
    """The value of a loss's `score_shift` or `spread_factor`, and where it came from."""

    value: Any
    shifts: list[float]  # what it adds to each score
    rounds: int | None = None  # of the model that it was found for; None if the user gave it
    rows: int | None = None  # that were held out, if that is known

    def is_outgrown(self, rounds: int) -> bool:
        return self.rounds is not None and rounds > self.rounds * LEEWAY


def calibration_of(fit: FitResult) -> Calibration | None:
    """The calibration that a model's scores include."""
    return Calibration(**fit.loss_state[KEY]) if UNSHIFTED in fit.loss_state else None


def shifted(fit: FitResult) -> FitResult:
    """Add a fit's calibration to its scores, unless it stopped well short of its rounds."""
    model, record = fit.model, fit.loss_state.get(KEY)
    if not record or model.n_rounds * LEEWAY < (record["rounds"] or 0):
        return fit
    return replace(
        fit,
        model=replace(model, base_scores=model.base_scores + record["shifts"]),
        loss_state=fit.loss_state | {UNSHIFTED: model.base_scores.tolist()},
    )


def moved(fit: FitResult, amounts: np.ndarray) -> FitResult:
    """Add an amount to each starting score, both with the calibration and without."""
    state = dict(fit.loss_state)
    if UNSHIFTED in state:
        state[UNSHIFTED] = (state[UNSHIFTED] + amounts).tolist()
    model = replace(fit.model, base_scores=fit.model.base_scores + amounts)
    return replace(fit, model=model, loss_state=state)


def unshifted(fit: FitResult) -> FitResult:
    """The fit with the scores that its trees were grown from."""
    state = dict(fit.loss_state)
    base_scores = np.array(state.pop(UNSHIFTED, fit.model.base_scores), np.float64)
    return replace(fit, model=replace(fit.model, base_scores=base_scores), loss_state=state)
