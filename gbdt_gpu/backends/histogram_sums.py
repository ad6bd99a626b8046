"""Adding up the histograms of a cluster's workers."""

import numpy as np

from gbdt_gpu.backends.communicator import Communicator
from gbdt_kernels.cpu import wire
from gbdt_kernels.rules.records import BLOCK


class HistogramSums:
    """An allreduce for histograms, which packs them for sending.

    With more than two workers each totals a piece, so none sends over twice the histograms.
    """

    def __init__(self, communicator: Communicator) -> None:
        self._communicator = communicator
        # These are reused, since fresh memory is slow to touch.
        self._buffers = [np.empty(0, np.uint64)] * communicator.size

    def add_up(self, histograms: np.ndarray) -> None:
        """Replace the histograms by their totals over the workers."""
        communicator, lines = self._communicator, histograms.reshape(-1, 3, BLOCK)
        others = [rank for rank in range(communicator.size) if rank != communicator.rank]
        pieces = (
            np.array_split(lines, communicator.size)
            if len(others) > 1
            else [lines] * communicator.size
        )
        own = pieces[communicator.rank]
        outgoing = [
            self._pack(p, rank) if rank in others else None for rank, p in enumerate(pieces)
        ]
        incoming = communicator.alltoall(outgoing)
        for rank in others:
            wire.add_packed(*_parts(incoming[rank], len(own)), own)
        if len(others) > 1:
            totals = communicator.allgather(self._pack(own, communicator.rank))
            for rank in others:
                pieces[rank][...] = 0
                wire.add_packed(*_parts(totals[rank], len(pieces[rank])), pieces[rank])

    def _pack(self, lines: np.ndarray, rank: int) -> np.ndarray:
        header = _header(len(lines))
        if len(self._buffers[rank]) < (most := header + lines.size + 2 * BLOCK):
            self._buffers[rank] = np.zeros(2 * most, np.uint64)
        used = wire.pack(lines, *_parts(self._buffers[rank], len(lines)))
        return self._buffers[rank][: header + used]


def _header(lines: int) -> int:
    """The words that hold a byte for each sum of each group of lines."""
    return 3 * (lines // wire.GROUP + 1) // 8 + 1


def _parts(message: np.ndarray, lines: int) -> tuple[np.ndarray, np.ndarray]:
    widths = message.view(np.uint8)[: 3 * (lines // wire.GROUP + 1)]
    return widths.reshape(3, -1), message[_header(lines) :]
