"""Adding up the histograms of a cluster's workers, so that each has the totals of its features."""

import itertools

import numpy as np

from gbdt_gpu.backends.exchanges import Exchanging
from gbdt_gpu.collectives.recycler import Recycler
from gbdt_kernels.cpu import wire

NOTHING = np.empty(0, np.int64)


def owned_blocks(first_line: np.ndarray, workers: int, turn: int) -> list[range]:
    """Give each worker a run of a `Layout`'s blocks, with about as many lines as the others.

    The runs move on by one worker with each `turn`, which evens out a batch of trees.
    """
    middles = (first_line[:-1].astype(np.int64) + first_line[1:]) * workers // (2 * first_line[-1])
    starts = np.searchsorted(middles, np.arange(workers + 1)).tolist()
    runs = [range(*ends) for ends in itertools.pairwise(starts)]
    return [runs[(rank + turn) % workers] for rank in range(workers)]


class HistogramSums:
    """One worker's side of totalling a tree's histograms. Worker k gets the lines `owned[k]`.

    If few workers own any, all first total an equal part, or those few would be swamped.
    """

    def __init__(self, owned: list[range], rank: int, recycler: Recycler) -> None:
        self._owned, self._rank, self._recycler = owned, rank, recycler
        workers, lines = len(owned), max(own.stop for own in owned)
        ends = [lines * k // workers for k in range(workers + 1)]
        self._parts = owned
        if 2 * sum(map(bool, owned)) < workers:
            self._parts = [range(*both) for both in itertools.pairwise(ends)]

    def reduce_scatter(self, pool: np.ndarray, slots: np.ndarray) -> Exchanging[None]:
        """Total this worker's lines in place, in some slots of a pool [slot, line, sum, lane]."""
        part, own = self._parts[self._rank], self._owned[self._rank]
        yield from self._send_and_add(pool, slots, self._parts, [part] * len(self._parts))
        if self._parts is self._owned:
            return
        # What this worker summed outside its part is now in the others' parts.
        pool[slots, own.start : min(own.stop, part.start)] = 0
        pool[slots, max(own.start, part.stop) : own.stop] = 0
        sent = [_shared(lines, part) for lines in self._owned]
        yield from self._send_and_add(pool, slots, sent, [_shared(own, p) for p in self._parts])

    def _send_and_add(
        self, pool: np.ndarray, slots: np.ndarray, sent: list[range], received: list[range]
    ) -> Exchanging[None]:
        """Send each other worker some lines, and add those that it sends."""
        incoming = yield [
            self._packed(pool, slots, lines) if lines and other != self._rank else NOTHING
            for other, lines in enumerate(sent)
        ]
        for message, lines in zip(incoming, received, strict=True):
            if len(message):
                wire.add_packed(pool, slots, lines.start, lines.stop, message)

    def _packed(self, pool: np.ndarray, slots: np.ndarray, lines: range) -> np.ndarray:
        message = self._recycler.vector(wire.most_words(len(slots), len(lines)))
        return message[: wire.pack(pool, slots, lines.start, lines.stop, message)]


def _shared(some: range, others: range) -> range:
    return range(max(some.start, others.start), min(some.stop, others.stop))
