"""The value that minimises a loss in each leaf. The rows stay on their device, unsorted."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gbdt_gpu.backends.exchanges import Exchanging, Seat, SharedExchanges, totalled
from gbdt_gpu.backends.steps import Step, Until
from gbdt_gpu.losses.base import Leaves
from gbdt_gpu.losses.labels import DeviceLabels
from gbdt_kernels.rules import leaf_reductions as rules
from gbdt_kernels.rules.leaf_reductions import KEY_BITS, MAX_STEPS, Search, Tally, first_counter
from gbdt_kernels.rules.primitives import Array
from gbdt_kernels.rules.records import STATE

# At a value for each leaf: the Huber loss's downward slope, and the weight within the threshold.
Pull = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
MANY_LEAVES = 4096  # with more, digits are of 4 bits and not 8, so that the counters stay small
USUAL_STEPS = 3  # of Newton's method, which are taken before the host looks


def fixed_leaves(of_rows: Array, count: int, now: rules.Pass) -> Leaves:
    """Treat groups of rows that never change as a tree's leaves."""
    tree = np.zeros(1, STATE)
    tree["splits"] = count - 1
    return Leaves(of_rows, count, tree, now)


class Counters:
    """Each leaf's counters, and the passes that add to them over all the workers."""

    def __init__(self, labels: DeviceLabels, leaves: Leaves, bits: int, **given: Array) -> None:
        """A leaf has 2 ** `bits` counters. `given` replace some arrays of the `Tally`."""
        backend, xp, self._labels, self._leaves = labels.backend, labels.backend.xp, labels, leaves
        shape = backend.counter_copies, first_counter(bits, leaves.most)
        self.tally = Tally(
            leaves.of_rows, xp.zeros(0, np.int32), xp.zeros(leaves.most, np.int64),
            xp.zeros(shape, np.int64), backend.upload(np.ones(1, np.int64)), bits,
        )._replace(**given)  # fmt: skip

    def counting(self, rule: Callable[..., Any], shift: int = 0) -> list[Step]:
        """Bind a pass of a rule of `leaf_reductions`."""
        labels, now = self._labels, self._leaves.now._replace(shift=shift)
        own = labels.backend.counting_step(rule, labels.rows, now, self.tally, self._leaves.tree)
        if not labels.partition.is_distributed:
            return [own]
        return [own, SharedExchanges(labels.partition.communicator, [self._add_up])]

    def _in_use(self) -> Array:
        count = int(self._leaves.tree["splits"][0]) + 1
        return self.tally.counters[0, : first_counter(self.tally.digit_bits, count)]

    def _add_up(self, _: Seat) -> Exchanging[None]:
        own, backend = self._in_use(), self._labels.backend
        workers = self._labels.partition.communicator.size
        own[...] = backend.upload((yield from totalled(backend.download(own), workers)))

    def take(self) -> np.ndarray:
        """Bring the counters [leaf, counter] to the host, and clear them."""
        own, width = self._in_use(), first_counter(self.tally.digit_bits, 1)
        found = self._labels.backend.download(own).reshape(-1, width)[:, :-1].copy()
        own[...] = 0
        return found


class _LineSearch:
    """Binds the passes of one search for a quantile, and of Newton's method after it."""

    def __init__(
        self, labels: DeviceLabels, leaves: Leaves, level: float, least: float = -np.inf
    ) -> None:
        self._backend, self._labels, self._leaves = labels.backend, labels, leaves
        xp, most = labels.backend.xp, leaves.most
        keys = xp.zeros(len(leaves.of_rows), np.int32)
        self._digits = Counters(labels, leaves, 8 if most <= MANY_LEAVES else 4, keys=keys)
        self._search = Search(
            self._backend.upload(np.array([level, least])), xp.zeros(most, np.int64),
            xp.zeros(most), xp.zeros(most), xp.zeros(1, np.int64),
        )  # fmt: skip

    def quantiles(self, rule: Callable[..., Any], found: Array) -> Step:
        """Find each leaf's weighted quantile, to float32's precision, a digit at a time."""
        tally, leaves, steps = self._digits.tally, self._leaves, list[Step]()
        for shift in reversed(range(0, KEY_BITS, tally.digit_bits)):
            steps += self._digits.counting(rules.next_digit if steps else rule, shift)
            arguments = leaves.now._replace(shift=shift), tally, self._search, leaves.tree
            steps.append(self._backend.digit_step(*arguments, found))
        return self._backend.in_order(steps)

    def huber_minima(self, found: np.ndarray) -> list[Step]:
        """Take Newton's steps from the quantiles, within a threshold of them."""
        backend, labels, leaves, search = self._backend, self._labels, self._leaves, self._search
        own, steps_left = self._digits.tally.own, np.zeros(1, np.int64)
        pulls = Counters(labels, leaves, 1, own=own, is_needed=search.steps_left)
        moving = backend.newton_step(
            labels.rows, leaves.now, pulls.tally, search, leaves.tree, found, steps_left
        )
        steps = [*pulls.counting(rules.huber_pull), moving]
        steps *= 1 if labels.partition.is_distributed else USUAL_STEPS
        return [
            self.quantiles(rules.residual_digit, own.view(np.float64)),
            Until(backend.in_order(steps), lambda: not steps_left[0]),
        ]


def quantiles(
    labels: DeviceLabels, leaves: Leaves, level: float, scale: float, values: np.ndarray
) -> Step:
    """Bind the writing to `values` of each leaf's quantile of the residuals, which have a scale."""
    found = np.zeros(leaves.most)
    searching = _LineSearch(labels, leaves, level).quantiles(rules.residual_digit, found)
    return labels.backend.in_order([searching, partial(np.divide, found, scale, values)])


def huber_minima(labels: DeviceLabels, leaves: Leaves, scale: float, values: np.ndarray) -> Step:
    """As `quantiles`, for the minimum of the Huber loss at the threshold of the moment."""
    found = np.zeros(leaves.most)
    searching = _LineSearch(labels, leaves, 0.5).huber_minima(found)
    return labels.backend.in_order([*searching, partial(np.divide, found, scale, values)])


def huber_threshold(labels: DeviceLabels, output: int, level: float, least: float) -> Step:
    """Bind the setting of an output's threshold, at a quantile of all its residuals' sizes."""
    of_rows = labels.backend.xp.zeros(len(labels.rows.weights), np.int32)
    everything = fixed_leaves(of_rows, 1, labels.every_row(output))
    search = _LineSearch(labels, everything, level, least)
    return search.quantiles(rules.size_digit, labels.rows.constants[1 + output :])


def huber_minimum(pull: Pull, medians: np.ndarray, threshold: Any) -> np.ndarray:
    """Minimise the Huber loss on the host, as `huber_minima` does on a device."""
    values, low, high = medians, medians - threshold, medians + threshold
    for _ in range(MAX_STEPS):
        values, low, high, settled = rules.newton_step(values, low, high, *pull(values), threshold)
        if settled.all():
            break
    return values
