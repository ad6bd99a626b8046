"""The memory in which the CPU grows trees."""

from typing import NamedTuple

import numpy as np

from gbdt_kernels.cpu.histogram import TILE, TILE_SCRATCH
from gbdt_kernels.cpu.routing import WALKERS
from gbdt_kernels.cpu.scan import KEYS
from gbdt_kernels.cpu.simd import CACHE_LINE, aligned_zeros
from gbdt_kernels.cpu.words import MAX_WORD_LINES, RUN
from gbdt_kernels.rules.primitives import Array
from gbdt_kernels.rules.records import BINS, BLOCK, CANDIDATE, ROW_PADDING

LINE = (3, BLOCK)
LINE_BYTES = 3 * BLOCK * 8
POOL_BYTES = 1 << 30  # past this, histograms are summed again rather than kept
PARTIAL_BYTES = 1 << 27  # past this, threads divide the features and never the rows
APART = 2 * CACHE_LINE // 8  # int64s between two threads' counters
RANKED_ROWS = 160  # the most whose bins are ranked; the cost of that grows as their square
LEAF_CELLS = 8  # a leaf's two sums are kept four times, so that a row need not wait for the last


class Histograms(NamedTuple):
    """The histograms that nodes keep, in `pool`; and each thread's scratch for a search."""

    pool: Array  # [slot, line, sum, lane]
    partials: Array  # [thread, line, sum, lane], for nodes whose rows the threads divide
    temporary: Array  # [thread, child, line, sum, lane]: one run of a histogram that is not kept
    tiles: Array
    cells: Array
    category_cells: Array
    ranking: Array
    gathered: Array  # uint8 [thread, 3, row * BLOCK + lane], and the next three: see `by_rows`
    gathered_words: Array  # the same, as int64
    positions: Array
    directions: Array
    best: Array  # CANDIDATE [thread, child]


class RowSpace(NamedTuple):
    """The order and the leaves of the rows; and scratch for partitioning and summing them."""

    order: Array  # uint32: the rows, node by node
    leaves: Array  # int32: each row's leaf in the last tree
    grad_hess: Array  # that the leaves sum; the search may see a reweighted sample of them
    paused: Array  # one bool: a tree is half grown
    spill: Array
    sides: Array
    flags: Array
    lefts: Array
    part_exponent_stats: Array
    walkers: Array
    quantized: Array
    partial_sums: Array
    partial_counts: Array


def histogram_space(lines: int, slots: int, threads: int, divides: bool) -> Histograms:
    """Allocate `slots` histograms of `lines` lines, and the threads' scratch.

    `divides` says whether there are rows enough for the threads to divide them.
    """
    size = lines * LINE_BYTES
    dividing = threads if divides and threads > 1 and threads * size <= PARTIAL_BYTES else 0
    gathered = aligned_zeros((threads, 3, (TILE + 17) * BLOCK), np.uint8)
    return Histograms(
        pool=aligned_zeros((slots, lines, *LINE), np.int64),
        partials=aligned_zeros((dividing, lines, *LINE), np.int64),
        temporary=aligned_zeros(
            (threads, 2, min(lines + 2, RUN * MAX_WORD_LINES), *LINE), np.int64
        ),
        tiles=aligned_zeros((threads, TILE_SCRATCH + APART), np.int64),
        cells=aligned_zeros((threads, 2, 2 * BINS * BLOCK), np.int64),
        category_cells=aligned_zeros((threads, 3, BINS), np.int64),
        ranking=aligned_zeros((threads, 3, BINS + KEYS), np.int32),
        gathered=gathered,
        gathered_words=gathered.view(np.int64),
        positions=aligned_zeros((threads, 2 * APART), np.int32),
        directions=aligned_zeros((threads, 2 * APART), np.float32),
        best=aligned_zeros((threads, 2), CANDIDATE),
    )


def row_space(
    rows: int, leaves: Array, grad_hess: Array, max_leaves: int, threads: int
) -> RowSpace:
    """Allocate a `RowSpace`."""
    return RowSpace(
        order=aligned_zeros((rows,), np.uint32),
        leaves=leaves,
        grad_hess=grad_hess,
        paused=np.zeros(1, bool),
        spill=aligned_zeros((2, rows), np.uint32),
        sides=aligned_zeros((BINS,), np.uint8),
        flags=aligned_zeros((rows,), np.uint8),
        lefts=aligned_zeros((threads, APART), np.int64),
        part_exponent_stats=aligned_zeros((threads, 2, APART), np.int64),
        walkers=aligned_zeros((threads, WALKERS), np.int32),
        quantized=aligned_zeros((threads, 2 * ROW_PADDING), np.int64),
        partial_sums=aligned_zeros((threads, LEAF_CELLS * max_leaves + APART), np.int64),
        partial_counts=aligned_zeros((threads, LEAF_CELLS * max_leaves + APART), np.int32),
    )
