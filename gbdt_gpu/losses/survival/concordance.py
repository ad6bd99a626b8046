"""Harrell's concordance index, for times that are censored in any way."""

import functools
from typing import NamedTuple

import numpy as np

from gbdt_gpu.collectives.communicator import ALONE, Communicator
from gbdt_gpu.collectives.statistics import exact_sum, in_units
from gbdt_gpu.losses.base import DegenerateLabels
from gbdt_kernels.cpu.concordance import add_discordant


class _Ends(NamedTuple):
    """One worker's events, in the order of their upper bounds, as this worker's rows see them."""

    weights: np.ndarray  # integers
    by_start: np.ndarray  # this worker's rows, in the order of `outlasted`
    outlasted: np.ndarray  # how many of the events each is known to come after


class Concordance:
    """Scores risks by the share of pairs in which the riskier row has its event first.

    A pair counts if its order is known, and weighs the product of its rows' weights. On a cluster,
    each worker in turn shows its events to the others.
    """

    def __init__(
        self, bounds: np.ndarray, weights: np.ndarray | None, communicator: Communicator = ALONE
    ) -> None:
        """`bounds` are [(lower, upper), row]."""
        (self._lower, self._upper), self._communicator = bounds, communicator
        weights = np.ones(len(self._lower)) if weights is None else weights
        self._integers, _ = in_units(communicator, weights / communicator.max(weights))
        self._by_end = np.argsort(self._upper, kind="stable")[: np.isfinite(self._upper).sum()]
        self._ends_of = functools.lru_cache(1)(self._ends) if communicator.size == 1 else self._ends
        earlier = np.zeros(len(weights), np.int64)
        for ends in map(self._ends_of, range(communicator.size)):
            reached = np.cumulative_sum(ends.weights, include_initial=True)
            earlier[ends.by_start] += reached[ends.outlasted]
        self._pairs = self._weigh(earlier)
        if not self._pairs:
            raise DegenerateLabels(
                "Concordance needs a row that is known to outlast another's event, and has none."
            )

    def __call__(self, risks: np.ndarray) -> float:
        twice = np.zeros(len(risks), np.int64)
        own_levels, own_ranks = np.unique(risks, return_inverse=True)
        for worker in range(self._communicator.size):
            ends, shown = self._ends_of(worker), (own_levels, own_ranks[self._by_end])
            levels, ranks = self._communicator.broadcast(shown, worker)
            bounds = np.array([levels.searchsorted(own_levels, side) for side in ("left", "right")])
            bounds, found = bounds.take(own_ranks[ends.by_start], axis=1), np.zeros_like(twice)
            tree = np.zeros(len(levels) + 1, np.int64)
            add_discordant(ranks + 1, ends.weights, ends.outlasted, bounds, tree, found)
            twice[ends.by_start] += found
        return 1 - self._weigh(twice) / 2 / self._pairs

    def _ends(self, worker: int) -> _Ends:
        own = self._upper[self._by_end], self._integers[self._by_end]
        ends, weights = self._communicator.broadcast(own, worker)
        # A censored row outlasts an event at its lower bound, but two equal events are tied.
        sides = (np.searchsorted(ends, self._lower, side) for side in ("left", "right"))
        outlasted = np.where(self._lower == self._upper, *sides)
        by_start = np.argsort(outlasted, kind="stable")
        return _Ends(weights.copy(), by_start, outlasted[by_start])

    def _weigh(self, by_row: np.ndarray) -> float:
        return float(exact_sum(self._communicator, by_row * self._integers.astype(np.float64)))
