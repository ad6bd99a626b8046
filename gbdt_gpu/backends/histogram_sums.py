"""Adding up the histograms of a cluster's workers, so that each has the totals of its features."""

import itertools

import numpy as np

from gbdt_gpu.backends.exchanges import Exchanging
from gbdt_kernels.cpu import wire
from gbdt_kernels.rules.records import BLOCK


def owned_blocks(first_line: np.ndarray, workers: int, turn: int) -> list[range]:
    """Give each worker a run of a `Layout`'s blocks, with about as many lines as the others.

    The runs move on by one worker with each `turn`, which evens out a batch of trees.
    """
    middles = (first_line[:-1].astype(np.int64) + first_line[1:]) * workers // (2 * first_line[-1])
    starts = np.searchsorted(middles, np.arange(workers + 1)).tolist()
    runs = [range(*ends) for ends in itertools.pairwise(starts)]
    return [runs[(rank + turn) % workers] for rank in range(workers)]


def reduce_scatter(pieces: list[np.ndarray], rank: int) -> Exchanging[np.ndarray]:
    """Total piece k, of lines [line, sum, lane], on worker k. The pieces are overwritten.

    If few workers have a piece, all first total an equal part, or those few would be swamped.
    """
    sizes = list(map(len, pieces))
    if 2 * np.count_nonzero(sizes) >= len(pieces):
        return (yield from _reduce_directly(pieces, rank))
    parts = np.array_split(np.concatenate(pieces), len(pieces))
    own = yield from _reduce_directly(parts, rank)
    piece_ends, part_ends = np.cumsum([0, *sizes]), np.cumsum([0, *map(len, parts)])
    by_owner = np.split(own, (piece_ends[1:-1] - part_ends[rank]).clip(0))
    incoming = yield list(map(_packed, by_owner))
    totals = np.zeros_like(pieces[rank])
    by_sender = np.split(totals, (part_ends[1:-1] - piece_ends[rank]).clip(0))
    for message, lines in zip(incoming, by_sender, strict=True):
        _add_packed(message, lines)
    return totals


def _reduce_directly(pieces: list[np.ndarray], rank: int) -> Exchanging[np.ndarray]:
    incoming = yield [_packed(piece[:0] if k == rank else piece) for k, piece in enumerate(pieces)]
    for message in incoming:
        _add_packed(message, pieces[rank])
    return pieces[rank]


def _packed(lines: np.ndarray) -> np.ndarray:
    if not len(lines):
        return np.empty(0, np.int64)
    header = _header(len(lines))
    message = np.empty(header + lines.size + 2 * BLOCK, np.int64)
    message[:header] = 0
    used = header + wire.pack(lines, *_parts(message, len(lines)))
    message[used - BLOCK : used] = 0  # which the reader only looks ahead to
    return message[:used]


def _add_packed(message: np.ndarray, lines: np.ndarray) -> None:
    if len(message):
        wire.add_packed(*_parts(message, len(lines)), lines)


def _header(lines: int) -> int:
    """The words that hold a byte for each sum of each group of lines."""
    return 3 * (lines // wire.GROUP + 1) // 8 + 1


def _parts(message: np.ndarray, lines: int) -> tuple[np.ndarray, np.ndarray]:
    widths = message.view(np.uint8)[: 3 * (lines // wire.GROUP + 1)]
    return widths.reshape(3, -1), message[_header(lines) :].view(np.uint64)
