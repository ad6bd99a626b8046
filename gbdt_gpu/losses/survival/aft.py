"""Accelerated failure times. A score is the log of a row's median time."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from gbdt_gpu.backends import Backend, open_backend
from gbdt_gpu.backends.cpu.backend import log
from gbdt_gpu.collectives.partition import Sample
from gbdt_gpu.losses.base import DegenerateLabels, Measure, RowMean
from gbdt_gpu.losses.calibration import HeldOut
from gbdt_gpu.losses.labels import DeviceLabels, Labels
from gbdt_gpu.losses.registry import Family, Parameters, register
from gbdt_gpu.losses.survival.base import SurvivalLoss
from gbdt_gpu.model import links
from gbdt_gpu.model.parameters import AUTO, POSITIVE, exactly
from gbdt_gpu.model.survival import DISTRIBUTIONS
from gbdt_gpu.tables.labels import require
from gbdt_kernels.rules import survival as rules
from gbdt_kernels.rules.draws import DRAWS, draw

OPEN = 1e9  # the log time that stands for no bound
SAMPLE_ROWS = 4096  # of events, and of censored rows, from which the scale is estimated
SAMPLE_DRAWS = -7  # random stream id; negative, so never a tree's number
SCALES = 0.01, 100.0  # the least and greatest that are estimated
MAX_STEPS, MAX_HALVINGS, NUDGE, SETTLED = 40, 20, 1e-3, 1e-5


class AcceleratedFailureTime(SurvivalLoss):
    """The negative log-likelihood of a time whose log is the score plus scaled noise."""

    rule, value_rule = rules.aft, rules.aft_value
    link, calibrated_by = links.exp, "scale"

    def __init__(self, labels: Labels, distribution: str, scale: float | str) -> None:
        super().__init__(labels)
        if not labels.communicator.any(labels.targets[0]):
            raise DegenerateLabels("y has no time above 0 that a row is known to have reached.")
        self._distribution, self.finds_scale = distribution, isinstance(scale, str)
        self.use_scale(1.0 if isinstance(scale, str) else float(scale))

    def use_scale(self, scale: float) -> None:
        """Set the scale that the trees are grown with."""
        self.g_scale, self.h_scale = scale, scale * scale

    def device_targets(self, targets: np.ndarray) -> np.ndarray:
        require(targets[1] > 0, targets[1], "The time of an event", "above 0 for loss='aft'")
        return np.where(targets == 0, -OPEN, np.where(np.isinf(targets), OPEN, log(targets)))

    def constants(self) -> list[float]:
        return [DISTRIBUTIONS[self._distribution], 1 / self.g_scale, 0.0]

    def best_constants(self, backend: Backend, labels: Labels) -> np.ndarray:
        return np.array([self.best_start(labels, finds_scale=False)[0]])

    def best_start(self, labels: Labels, finds_scale: bool) -> tuple[float, float]:
        """Find the likeliest score to add to the offset, and the scale that goes with it."""
        offset = self.link.offset_by_output(labels.offset, 1)
        start = np.zeros(len(labels)) if offset is None else offset[:, 0]
        lower, upper = self.device_targets(labels.targets)
        known = np.where(lower > -OPEN, lower, np.where(upper < OPEN, upper, start))
        middle = float(labels.mean(known - start))
        shift, scale = self.likeliest(labels, start + middle, True, finds_scale)
        return middle + shift, scale

    def step_limit(self, output: int, learning_rate: float) -> float:
        return 4.0  # in scales; in a tail the hessian may vanish while the gradient does not

    def measure(self, labels: DeviceLabels) -> Measure:
        """The rule's density is that of the log time, and this one's is that of the time."""
        lower, upper = labels.host.targets
        stretch = float(labels.host.mean(log(np.where(lower == upper, lower, 1.0))))
        return RowMean(rules.aft_value, labels, lambda mean: mean + stretch)

    def calibration(self, held: HeldOut) -> float:
        return self.likeliest(held.labels, held.scores[0], False, True)[1]

    def calibration_shifts(self, value: float) -> list[float]:
        return [0.0]

    def curves(self, labels: Labels, scores: np.ndarray) -> dict[str, Any]:
        _, scale = self.likeliest(labels, scores, False, self.finds_scale)
        return {"distribution": self._distribution, "scale": scale}

    def likeliest(
        self, labels: Labels, scores: np.ndarray, finds_shift: bool, finds_scale: bool
    ) -> tuple[float, float]:
        """Find the shift of these scores, and the scale, at which the loss is least."""
        _, sample = sampled(replace(labels, offset=scores[:, None], start_scores=None))
        with open_backend("cpu", 1) as host:
            placed = self.to_device(host, sample, np.zeros(1))
            mean = RowMean(rules.aft_value, placed)

            def loss(shift: float, scale: float) -> float:
                placed.rows.constants[1:] = 1 / scale, shift
                return mean()

            point = 0.0, self.g_scale
            for _ in range(MAX_STEPS):
                if not (better := _newton_step(loss, *point, finds_shift, finds_scale)):
                    break
                point = better
        return point


def sampled(labels: Labels) -> tuple[Sample, Labels]:
    """Draw rows, with all the events if they are rare. Return them, and their reweighted labels."""
    if labels.n_rows <= 2 * SAMPLE_ROWS:
        rows = Sample(labels.partition, np.arange(len(labels)))
        return rows, labels.moved(rows.of)
    is_open = np.isinf(labels.targets[1]).astype(np.intp)
    counts = labels.communicator.allreduce(np.bincount(is_open, minlength=2))
    chances = SAMPLE_ROWS / counts.clip(min=SAMPLE_ROWS)
    drawn = labels.partition.drawn(draw(0, SAMPLE_DRAWS), chances[is_open] * DRAWS)
    rows = Sample(labels.partition, drawn)
    sample, factors = labels.moved(rows.of), chances.min() / chances[rows.of(is_open)]
    weights = factors if sample.weights is None else factors * sample.weights
    return rows, replace(sample, weights=weights)


def _newton_step(
    loss: Callable[[float, float], float], shift: float, scale: float, *is_free: bool
) -> tuple[float, float] | None:
    """Find a better shift and scale, or None if these are the best.

    It moves each z to (1 + b) z - a, since the loss is convex in a and b.
    """

    def moved(a: float, b: float) -> tuple[float, float]:
        new = min(max(scale / (1 + b), SCALES[0]), SCALES[1]) if b else scale
        return shift + a * new, new

    here, (da, db) = loss(shift, scale), (NUDGE * free for free in is_free)

    def rise(a: float, b: float) -> float:
        return loss(*moved(a, b)) - here if a or b else 0.0

    up_a, down_a, up_b, down_b = rise(da, 0), rise(-da, 0), rise(0, db), rise(0, -db)
    g_a, g_b = (up_a - down_a) / 2, (up_b - down_b) / 2
    h_a, h_b = max(up_a + down_a, NUDGE**4), max(up_b + down_b, NUDGE**4)
    cross = rise(da, db) - up_a - up_b if da and db else 0.0
    if (determinant := h_a * h_b - cross * cross) <= 0:
        cross, determinant = 0.0, h_a * h_b
    a, b = (NUDGE * n / determinant for n in (cross * g_b - h_b * g_a, cross * g_a - h_a * g_b))
    length = 1 / max(1, abs(a) / 4, abs(b) * 2)
    for _ in range(MAX_HALVINGS):
        if length * (abs(a) + abs(b)) < SETTLED:
            break
        if loss(*(point := moved(a * length, b * length))) < here:
            return point
        length /= 2
    return None


@register(
    Family.SURVIVAL, "aft", distribution=[*map(exactly, DISTRIBUTIONS)], scale=[AUTO, POSITIVE]
)
def _aft(labels: Labels, parameters: Parameters) -> SurvivalLoss:
    return AcceleratedFailureTime(labels, parameters["distribution"], parameters["scale"])
