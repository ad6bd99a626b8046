"""The value that minimises a loss in each leaf. The rows stay on their device, unsorted."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gbdt_gpu.backends import Backend
from gbdt_gpu.losses.base import Leaves
from gbdt_gpu.losses.labels import DeviceLabels
from gbdt_kernels.rules import leaf_reductions
from gbdt_kernels.rules.draws import WORD
from gbdt_kernels.rules.leaf_reductions import DIGIT_BITS, DIGITS, SIGN
from gbdt_kernels.rules.primitives import Array

# At a value for each leaf: the Huber loss's downward slope, and the weight within the threshold.
Pull = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
MAX_STEPS = 40
TOLERANCE = 1e-4  # of the threshold; the last step is then far closer still


def one_leaf(labels: DeviceLabels, output: int) -> Leaves:
    """Put every row in a single leaf."""
    of_rows = labels.backend.xp.zeros(len(labels.rows.weights), np.int32)
    return Leaves(of_rows, 1, labels.every_row(output))


def quantiles(
    labels: DeviceLabels, leaves: Leaves, digit: Callable[..., Any], level: float
) -> np.ndarray:
    """Each leaf's weighted quantile, to float32's precision, found a byte of its key at a time."""
    backend, xp = labels.backend, labels.backend.xp
    known, each = xp.zeros(leaves.n_leaves, np.int64), xp.arange(leaves.n_leaves)
    wanted: Any = None  # the weight still to pass, among the keys that begin with `known`
    for shift in range(32 - DIGIT_BITS, -1, -DIGIT_BITS):
        now = leaves.now._replace(shift=shift)
        weights = labels.reduce_by_leaf(digit, now, leaves.of_rows, known)[:, :DIGITS]
        reached = weights.cumsum(axis=1)
        if wanted is None:
            total = reached[:, -1]
            empty = total == 0
            wanted = xp.minimum(xp.maximum((total * level).astype(np.int64), 1), total)
        found = (reached >= wanted[:, None]).argmax(axis=1)
        wanted = wanted - reached[each, found] + weights[each, found]
        known = known * DIGITS + found
    keys = backend.download(xp.where(empty, SIGN, known))
    bits = np.where(keys & SIGN, keys ^ SIGN, keys ^ WORD)
    return bits.astype(np.uint32).view(np.float32).astype(np.float64)


def paired_totals(backend: Backend, counters: Array) -> tuple[np.ndarray, np.ndarray]:
    """Each leaf's two sums, from a rule that spreads them over the even and the odd counters."""
    totals = backend.download(counters[:, :DIGITS].reshape(len(counters), -1, 2).sum(axis=1))
    return totals[:, 0], totals[:, 1]


def huber_pull(labels: DeviceLabels, leaves: Leaves) -> Pull:
    """Make the function that gives each leaf's slope and inner weight at trial values."""
    backend = labels.backend

    def pull(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        own = backend.upload(values.view(np.int64))
        counters = labels.reduce_by_leaf(
            leaf_reductions.huber_pull, leaves.now, leaves.of_rows, own
        )
        return paired_totals(backend, counters)

    return pull


def huber_minimum(pull: Pull, medians: np.ndarray, threshold: Any) -> np.ndarray:
    """Minimise the Huber loss by Newton's method, bisecting if it strays from the median."""
    values, low, high = medians, medians - threshold, medians + threshold
    for _ in range(MAX_STEPS):
        slope, weight = pull(values)
        low, high = np.where(slope >= 0, values, low), np.where(slope <= 0, values, high)
        stepped = values + threshold * slope / np.where(weight > 0, weight, np.nan)
        moved = np.where((low <= stepped) & (stepped <= high), stepped, (low + high) / 2)
        values, change = moved, np.abs(moved - values)
        if (change <= TOLERANCE * threshold).all():
            break
    return values
