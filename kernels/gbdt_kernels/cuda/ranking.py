"""Ranking the documents of each query, and summing over their pairs.

A thread takes a document and not a query, so uneven queries still fill the GPU.
"""

from collections.abc import Callable
from typing import Any

from gbdt_kernels.cuda.buffers import atomic_add
from gbdt_kernels.cuda.compiler import cuda
from gbdt_kernels.cuda.threads import steps
from gbdt_kernels.rules.primitives import Array, named_after
from gbdt_kernels.rules.ranking import Queries, emit_place, put, query_unit, score_key
from gbdt_kernels.rules.records import G, H, Rows


def gather_keys(queries: Queries, scores: Array, keys: Array) -> None:
    for place in steps(cuda.grid(1), len(queries.rows), cuda.gridsize(1)):
        keys[place] = score_key(scores[queries.rows[place]])
        if place < len(queries.totals):
            queries.totals[place] = 0


def rank(queries: Queries, scores: Array, keys: Array) -> None:
    """Count the documents ahead. A warp reads the same key at once, so counting is cheap."""
    for place in steps(cuda.grid(1), len(queries.rows), cuda.gridsize(1)):
        query, own = queries.query_of[place], keys[place]
        ranked = queries.starts[query] + 0
        for other in range(queries.starts[query], queries.starts[query + 1]):
            ranked += keys[other] > own - (other < place)
        put(queries, ranked, queries.rows[place], scores)


def sum_pairs(pair: Callable[..., Any]) -> Callable[..., None]:
    """A kernel that applies a pair rule to ranked queries. A thread takes the lower document."""

    def pairs(queries: Queries) -> None:
        for low in steps(cuda.grid(1), len(queries.rows), cuda.gridsize(1)):
            query = queries.query_of[low]
            start = queries.starts[query]
            above, own_g, own_h, total = min(low - start, queries.depth), 0, 0, 0
            turn = low % max(above, 1)  # neighbours start apart, so that their atomics seldom meet
            for _ in range(above):
                turn = turn + 1 if turn + 1 < above else 0
                g, h = pair(queries, query, start + turn, low, low - start)
                if g or h:
                    atomic_add(queries.sums, (G, start + turn), g)
                    atomic_add(queries.sums, (H, start + turn), h)
                    own_g, own_h, total = own_g - g, own_h + h, total + abs(g)
            atomic_add(queries.sums, (G, low), own_g)
            atomic_add(queries.sums, (H, low), own_h)
            atomic_add(queries.totals, query, total)

    return named_after(pair, pairs)


def emit(queries: Queries, rows: Rows) -> None:
    for place in steps(cuda.grid(1), len(queries.rows), cuda.gridsize(1)):
        emit_place(queries, place, query_unit(queries, queries.query_of[place]), rows)
