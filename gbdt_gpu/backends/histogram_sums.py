"""Adding up the histograms of a cluster's workers, so that each has the totals of its features."""

import itertools

import numpy as np

from gbdt_gpu.backends.exchanges import Exchanging
from gbdt_kernels.cpu import wire
from gbdt_kernels.rules.records import BLOCK

NOTHING = np.empty(0, np.int64)


def owned_blocks(first_line: np.ndarray, workers: int, turn: int) -> list[range]:
    """Give each worker a run of a `Layout`'s blocks, with about as many lines as the others.

    The runs move on by one worker with each `turn`, which evens out a batch of trees.
    """
    middles = (first_line[:-1].astype(np.int64) + first_line[1:]) * workers // (2 * first_line[-1])
    starts = np.searchsorted(middles, np.arange(workers + 1)).tolist()
    runs = [range(*ends) for ends in itertools.pairwise(starts)]
    return [runs[(rank + turn) % workers] for rank in range(workers)]


def reduce_scatter(
    pool: np.ndarray, slots: np.ndarray, owned: list[range], rank: int
) -> Exchanging[None]:
    """In some slots of a pool [slot, line, sum, lane], total the lines `owned[k]` on worker k.

    If few workers own any, all first total an equal part, or those few would be swamped.
    """
    workers = len(owned)
    if 2 * sum(map(bool, owned)) >= workers:
        yield from _send_and_add(pool, slots, owned, [owned[rank]] * workers, rank)
        return
    n_lines = max(lines.stop for lines in owned)
    ends = [n_lines * k // workers for k in range(workers + 1)]
    parts = [range(*both) for both in itertools.pairwise(ends)]
    yield from _send_and_add(pool, slots, parts, [parts[rank]] * workers, rank)
    # The rest of this worker's own sums are now in the others' parts.
    start, stop = owned[rank].start, owned[rank].stop
    pool[slots, start : min(stop, ends[rank])] = pool[slots, max(start, ends[rank + 1]) : stop] = 0
    sent = [_shared(lines, parts[rank]) for lines in owned]
    yield from _send_and_add(pool, slots, sent, [_shared(owned[rank], p) for p in parts], rank)


def _shared(some: range, others: range) -> range:
    return range(max(some.start, others.start), min(some.stop, others.stop))


def _send_and_add(
    pool: np.ndarray, slots: np.ndarray, sent: list[range], received: list[range], rank: int
) -> Exchanging[None]:
    """Send each other worker some lines, and add those that it sends."""
    incoming = yield [
        _packed(pool, slots, lines) if lines and other != rank else NOTHING
        for other, lines in enumerate(sent)
    ]
    for message, lines in zip(incoming, received, strict=True):
        if len(message):
            wire.add_packed(pool, slots, lines.start, lines.stop, *_parts(message, slots, lines))


def _packed(pool: np.ndarray, slots: np.ndarray, lines: range) -> np.ndarray:
    header = _header(slots, lines)
    message = np.empty(header + (3 * len(slots) * len(lines) + 2) * BLOCK, np.int64)
    message[header - 1] = 0  # the widths do not fill it
    used = wire.pack(pool, slots, lines.start, lines.stop, *_parts(message, slots, lines))
    return message[: header + used]


def _header(slots: np.ndarray, lines: range) -> int:
    """The words that hold a byte for each sum of each group of lines."""
    return 3 * len(slots) * len(lines[:: wire.GROUP]) // 8 + 1


def _parts(message: np.ndarray, slots: np.ndarray, lines: range) -> tuple[np.ndarray, np.ndarray]:
    """A message's widths and words."""
    widths = np.ndarray((len(slots), len(lines[:: wire.GROUP]), 3), np.uint8, message)
    return widths, message[_header(slots, lines) :].view(np.uint64)
