"""Ranking the documents of each query, and summing over their pairs."""

import functools
from collections.abc import Callable
from typing import Any

from numpy import int32

from gbdt_kernels.cpu.compiler import routine
from gbdt_kernels.cpu.jobs import Call, bound
from gbdt_kernels.cpu.simd import count_true, lanes, repeat, sum_lanes
from gbdt_kernels.cpu.thread_pool import bind, in_parallel, parts_for
from gbdt_kernels.rules.primitives import Array, cast, named_after, rule, select
from gbdt_kernels.rules.ranking import (
    PLACE_PADDING,
    Queries,
    document,
    emit_place,
    has_gaps,
    put,
    query_unit,
    score_key,
)
from gbdt_kernels.rules.records import BLOCK, G, H, Rows

WIDTH = PLACE_PADDING
RUN = 128  # documents that are ranked by counting; longer queries merge such runs
LOWEST_KEY = -(1 << 63)
ROWS_PER_PART = 512


@rule
def _own_queries(queries: Queries, part: int, parts: int) -> range:
    """The queries that begin in one part's span of the places."""
    places = len(queries.rows)
    if not places:  # a worker may hold none
        return range(places)
    start = queries.query_of[places * part // parts - 1] + 1 if part else 0
    return range(start, queries.query_of[places * (part + 1) // parts - 1] + 1)


@rule
def _sort_run(keys: Array, rows: Array, count: int, sorted_keys: Array, sorted_rows: Array) -> None:
    """Sort a short run by falling key, by counting the keys above each.

    `keys` is padded with the lowest key. A tie finds its rank taken, and takes the next.
    """
    for at in range(count):
        sorted_rows[at] = -1
    for at in range(count):
        rank = 0
        for first in range(0, count, BLOCK):
            rank += count_true(keys[lanes(first, BLOCK)] > keys[at])
        while sorted_rows[rank] >= 0:
            rank += 1
        sorted_keys[rank], sorted_rows[rank] = keys[at], rows[at]


@rule
def _merge(source: Array, start: int, middle: int, stop: int, target: Array) -> None:
    """Merge two sorted runs of [key or row, place], stably."""
    left, right = start, middle
    for at in range(start, stop):
        from_left = right == stop or (left < middle and source[0, left] >= source[0, right])
        taken = select(from_left, left, right)
        target[0, at], target[1, at] = source[0, taken], source[1, taken]
        left, right = left + from_left, right + 1 - from_left


@routine
def _rank_part(part: int, parts: int, queries: Queries, scores: Array, scratch: Array) -> None:
    """Sort each of one part's queries: short runs by counting, and then by merging."""
    for query in _own_queries(queries, part, parts):
        start = queries.starts[query]
        count = queries.starts[query + 1] - start
        source = scratch[part, 0]
        target = scratch[part, 1]
        for at in range(count):
            row = queries.rows[start + at]
            target[0, at], target[1, at] = score_key(scores[row]), row
        target[0][lanes(count, BLOCK)] = LOWEST_KEY
        for at in range(0, count, RUN):
            _sort_run(
                target[0, at:], target[1, at:], min(RUN, count - at), source[0, at:], source[1, at:]
            )
        run = RUN
        while run < count:
            for at in range(0, count, 2 * run):
                _merge(source, at, min(at + run, count), min(at + 2 * run, count), target)
            source, target, run = target, source, 2 * run
        for at in range(count):
            put(queries, start + at, source[1, at], scores)


@bound
def rank(thread_pool: Array, queries: Queries, scores: Array, scratch: Array) -> None:
    """Order each query's documents by falling score.

    `scratch` is int64 [thread, 2, 2, padded length of the longest query].
    """
    parts = parts_for(thread_pool, len(queries.rows), ROWS_PER_PART)
    in_parallel(thread_pool, parts, bind(_rank_part, (queries, scores, scratch)))


@functools.cache
def sum_pairs(pair: Callable[..., Any]) -> Callable[..., Call]:
    """A kernel that applies a pair rule to ranked queries. `scratch` is as for `rank`."""

    def pairs_part(part: int, parts: int, queries: Queries, scratch: Array) -> None:
        g_sums, h_sums, counting = scratch[part, 0, G], scratch[part, 0, H], scratch[part, 1, 0]
        for lane in range(WIDTH):
            counting[lane] = lane
        steps, zeros = cast(counting[lanes(0, WIDTH)], int32), repeat(0, WIDTH)
        for query in _own_queries(queries, part, parts):
            start = queries.starts[query]
            count, total = queries.starts[query + 1] - start, zeros
            any_gap = has_gaps(queries, query)
            for first in range(0, count, WIDTH):
                g_sums[lanes(first, WIDTH)] = h_sums[lanes(first, WIDTH)] = zeros
            for high in range(min(queries.depth, count - 1)):
                higher, own_g, own_h = document(queries, start + high, high), zeros, zeros
                for first in range((high + 1) // WIDTH * WIDTH, count, WIDTH):
                    low = lanes(first, WIDTH)
                    lower = document(queries, lanes(start + first, WIDTH), low)
                    g, h = pair(queries, higher, lower, any_gap)
                    counts = (steps > high - first) & (steps < count - first)
                    g, h = select(counts, g, 0), select(counts, h, 0)
                    g_sums[low], h_sums[low] = g_sums[low] - g, h_sums[low] + h
                    own_g, own_h, total = own_g + g, own_h + h, total + max(g, 0 - g)
                g_sums[high] += sum_lanes(own_g)
                h_sums[high] += sum_lanes(own_h)
            queries.totals[query] = sum_lanes(total)
            for at in range(count):
                queries.sums[G, start + at], queries.sums[H, start + at] = g_sums[at], h_sums[at]

    def pairs(thread_pool: Array, queries: Queries, scratch: Array) -> None:
        parts = parts_for(thread_pool, len(queries.rows), ROWS_PER_PART)
        in_parallel(thread_pool, parts, bind(pairs_part, (queries, scratch)))

    routine(named_after(pair, pairs_part))
    return bound(named_after(pair, pairs))


@routine
def _emit_part(part: int, parts: int, queries: Queries, rows: Rows) -> None:
    for query in _own_queries(queries, part, parts):
        unit = query_unit(queries, query)
        for place in range(queries.starts[query], queries.starts[query + 1]):
            emit_place(queries, place, unit, rows)


@bound
def emit(thread_pool: Array, queries: Queries, rows: Rows) -> None:
    """Make the sums over pairs the rows' gradients and hessians."""
    parts = parts_for(thread_pool, len(queries.rows), ROWS_PER_PART)
    in_parallel(thread_pool, parts, bind(_emit_part, (queries, rows)))
