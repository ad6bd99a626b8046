"""Adding up the histograms of a cluster's workers."""

import numpy as np

from gbdt_gpu.share import Peers
from gbdt_kernels.cpu import wire
from gbdt_kernels.rules.records import BLOCK


class HistogramSums:
    """With more than two workers each totals a piece, so none sends over twice the histograms."""

    def __init__(self, peers: Peers) -> None:
        self._peers = peers
        self._buffers = [np.empty(0, np.int64)] * peers.count  # fresh memory is slow to touch

    def add_up(self, histograms: np.ndarray) -> None:
        """In place."""
        peers, lines = self._peers, histograms.reshape(-1, 3, BLOCK)
        others = [rank for rank in range(peers.count) if rank != peers.rank]
        pieces = np.array_split(lines, peers.count) if len(others) > 1 else [lines] * peers.count
        own = pieces[peers.rank]
        outgoing = [
            self._pack(p, rank) if rank in others else None for rank, p in enumerate(pieces)
        ]
        incoming = peers.exchange(outgoing)
        for rank in others:
            wire.add_packed(*_parts(incoming[rank], len(own)), own)
        if len(others) > 1:
            totals = peers.gather(self._pack(own, peers.rank))
            for rank in others:
                pieces[rank][...] = 0
                wire.add_packed(*_parts(totals[rank], len(pieces[rank])), pieces[rank])

    def _pack(self, lines: np.ndarray, rank: int) -> np.ndarray:
        if len(self._buffers[rank]) < _header(len(lines)) + lines.size:
            self._buffers[rank] = np.zeros(2 * lines.size, np.int64)
        used = wire.pack(lines, *_parts(self._buffers[rank], len(lines)))
        return self._buffers[rank][: _header(len(lines)) + used]


def _header(lines: int) -> int:
    """The words that hold a byte for each sum of each line."""
    return -(-3 * lines // 8)


def _parts(message: np.ndarray, lines: int) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
    widths, words = message.view(np.uint8)[: 3 * lines], message[_header(lines) :]
    return widths.reshape(3, lines), tuple(words.view(f"i{size}") for size in (1, 2, 4, 8))
