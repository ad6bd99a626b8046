"""Ranking the documents of each query, and summing over their pairs.

A thread takes a document and not a query, so uneven queries still fill the GPU.
"""

from collections.abc import Callable
from typing import Any

from numpy import int32, int64

from gbdt_kernels.cuda.buffers import atomic_add, shared_array
from gbdt_kernels.cuda.compiler import cuda
from gbdt_kernels.cuda.growth import divide
from gbdt_kernels.cuda.threads import steps
from gbdt_kernels.cuda.wide_sums import add_wide, clear_wide, flush_wide
from gbdt_kernels.rules.primitives import Array, Number, named_after, rule, select
from gbdt_kernels.rules.ranking import (
    Queries,
    document,
    emit_place,
    has_gaps,
    put,
    query_unit,
    score_key,
)
from gbdt_kernels.rules.records import G, H, Rows

TILE = 256  # places that a block takes at a time, one for each of its threads
SLOTS = 2 * TILE  # a tile's own places, and then the top places of a query that began before it
GROUP = 8  # keys that are compared in one turn of a loop


@rule
def _count_ahead(keys: Array, start: int, stop: int, at: int) -> Number:
    """How many keys of an unsorted run go before one of them. A warp reads the same key at once."""
    own, ahead, rest = keys[at], int32(0), stop - (stop - start & GROUP - 1)
    for first in steps(start, rest, GROUP):
        bar = own - (first + GROUP <= at)  # a tie goes to the earlier place
        for k in range(GROUP):
            ahead = int32(ahead + (keys[first + k] > bar))
    for other in steps(rest, stop, 1):
        ahead = int32(ahead + (keys[other] > own))
    for other in steps(at - (at - start & GROUP - 1), at, 1):
        ahead = int32(ahead + (keys[other] == own))
    return ahead


def sort_runs(queries: Queries, scores: Array, keys: Array, rows: Array) -> None:
    """Sort each *run*, the part of a query within one tile, by counting the documents ahead."""
    unsorted, t = shared_array(TILE, int64), cuda.threadIdx.x
    for first in steps(cuda.blockIdx.x * TILE, len(queries.rows), cuda.gridDim.x * TILE):
        place = min(first + t, len(queries.rows) - 1)
        row, query = queries.rows[place], queries.query_of[place]
        unsorted[t] = own = score_key(scores[row])
        start = max(queries.starts[query] - first, 0)
        stop = min(queries.starts[query + 1] - first, TILE)
        cuda.syncthreads()
        if t < stop:
            ranked = first + start + _count_ahead(unsorted, start, stop, t)
            keys[ranked], rows[ranked] = own, row
        cuda.syncthreads()


@rule
def _count_above(keys: Array, start: int, stop: int, bar: int) -> int:
    """How many keys of a sorted run are greater than `bar`."""
    low, high = start + 0, stop + 0
    while low < high:
        middle = low + high >> 1
        is_above = keys[middle] > bar
        low, high = select(is_above, middle + 1, low), select(is_above, high, middle)
    return low - start


def merge_runs(queries: Queries, scores: Array, keys: Array, rows: Array) -> None:
    """Rank each document, by finding its place in each other run of its query."""
    for place in steps(cuda.grid(1), len(queries.rows), cuda.gridsize(1)):
        query, own, own_tile = queries.query_of[place], keys[place], place & -TILE
        start, stop = queries.starts[query], queries.starts[query + 1]
        ranked = start + place - max(start, own_tile)
        for first in steps(start & -TILE, stop, TILE):
            if first != own_tile:
                bar = own - (first < own_tile)  # a tie goes to the earlier run
                ranked += _count_above(keys, max(first, start), min(first + TILE, stop), bar)
        put(queries, ranked, rows[place], scores)
        if place == start:
            queries.totals[query] = 0


def sum_pairs(pair: Callable[..., Any]) -> Callable[..., None]:
    """A kernel that applies a pair rule to ranked queries. A thread takes the lower document."""

    def pairs(queries: Queries) -> None:
        sums, totals = shared_array((2, 2, SLOTS), int32), shared_array((2, TILE), int32)
        t = cuda.threadIdx.x
        for first in steps(cuda.blockIdx.x * TILE, len(queries.rows), cuda.gridDim.x * TILE):
            for which in range(2):
                clear_wide(sums[which], t)
                clear_wide(sums[which], TILE + t)
            clear_wide(totals, t)
            cuda.syncthreads()
            low = first + t
            if low < len(queries.rows):
                query = queries.query_of[low]
                start = queries.starts[query]
                above, own_g, own_h, total = min(low - start, queries.depth), 0, 0, 0
                lower, any_gap = document(queries, low, low - start), has_gaps(queries, query)
                turn = divide(t, max(above, 1))[1]  # so that neighbours' atomics seldom meet
                for _ in steps(0, above, 1):
                    turn = turn + 1 if turn + 1 < above else 0
                    high = start + turn
                    g, h = pair(queries, document(queries, high, turn), lower, any_gap)
                    own_g, own_h, total = own_g - g, own_h + h, total + abs(g)
                    slot = select(high >= first, high - first, TILE + turn)
                    if slot < SLOTS:
                        add_wide(sums[G], slot, g)
                        add_wide(sums[H], slot, h)
                    elif g | h:
                        atomic_add(queries.sums, (G, high), g)
                        atomic_add(queries.sums, (H, high), h)
                add_wide(sums[G], t, own_g)
                add_wide(sums[H], t, own_h)
                add_wide(totals, max(start - first, 0), total)
            cuda.syncthreads()
            earlier = queries.starts[queries.query_of[first]] + t
            for which in range(2):
                flush_wide(sums[which], t, queries.sums[which], low)
                flush_wide(sums[which], TILE + t, queries.sums[which], earlier)
            if low < len(queries.rows):
                flush_wide(totals, t, queries.totals, queries.query_of[low])

    return named_after(pair, pairs)


def emit(queries: Queries, rows: Rows) -> None:
    for place in steps(cuda.grid(1), len(queries.rows), cuda.gridsize(1)):
        emit_place(queries, place, query_unit(queries, queries.query_of[place]), rows)
