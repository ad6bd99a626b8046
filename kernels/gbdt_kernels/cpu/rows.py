"""Passes over every row that need no tree."""

import functools
from collections.abc import Callable

from numpy import int64

from gbdt_kernels.cpu.compiler import kernel, routine, stage
from gbdt_kernels.cpu.simd import lanes, repeat
from gbdt_kernels.cpu.team import ROWS_A_PART, bind, in_parallel, parts_for, share
from gbdt_kernels.rules.elementary import exp64, log64
from gbdt_kernels.rules.fixed_point import NONZERO, TOP, TOTAL, exponents
from gbdt_kernels.rules.metrics import PARTIAL_SUMS, weighted
from gbdt_kernels.rules.primitives import Array, Number, cast, named_after
from gbdt_kernels.rules.records import ROW_PADDING, G, H, Rows

WIDTH = 16


@functools.cache
def each_row(loss: Callable[[Rows, Number], None]) -> Callable[[Array, Rows], None]:
    """A kernel that applies a rule of `losses` to all the rows."""

    def apply_part(part: int, parts: int, rows: Rows) -> None:
        start, stop = share(len(rows.weights), part, parts, ROW_PADDING)
        for first in range(start, stop, WIDTH):
            loss(rows, lanes(first, WIDTH))

    def apply(team: Array, rows: Rows) -> None:
        in_parallel(team, parts_for(team, rows.pairs.size, ROWS_A_PART), bind(apply_part, (rows,)))

    routine(named_after(loss, apply_part))
    return kernel(named_after(loss, apply))


@functools.cache
def sum_rows(metric: Callable[[Rows, Number], Number]) -> Callable[[Array, Rows, Array], None]:
    """A kernel that adds a rule of `metrics`, times the weights, to the partial sums."""

    def total_part(part: int, parts: int, rows: Rows, sums: Array) -> None:
        start, stop = share(PARTIAL_SUMS, part, parts, ROW_PADDING)
        for lap in range(0, len(rows.weights), PARTIAL_SUMS):
            for first in range(start, min(stop, len(rows.weights) - lap), WIDTH):
                at, own = lanes(lap + first, WIDTH), lanes(first, WIDTH)
                sums[own] = sums[own] + weighted(rows, at, metric(rows, at))

    def total(team: Array, rows: Rows, sums: Array) -> None:
        parts = parts_for(team, rows.scores.size, ROWS_A_PART)
        in_parallel(team, parts, bind(total_part, (rows, sums)))

    routine(named_after(metric, total_part))
    return kernel(named_after(metric, total))


@routine
def _measure_part(part: int, parts: int, pairs: Array, middle: Number, spreads: Array) -> None:
    start, stop = share(len(pairs), part, parts, ROW_PADDING)
    g_top = g_total = g_count = h_top = h_total = h_count = repeat(0, WIDTH)
    for first in range(start, stop, WIDTH):
        size, g, h = exponents(pairs[lanes(first, WIDTH)], middle)
        g_top, g_total, g_count = max(g_top, size), g_total + g, g_count + cast(g > 0, int64)
        h_top, h_total, h_count = max(h_top, h), h_total + h, h_count + cast(h > 0, int64)
    for which, top, total, count in ((G, g_top, g_total, g_count), (H, h_top, h_total, h_count)):
        spread = spreads[part, which]
        spread[TOP] = spread[TOTAL] = spread[NONZERO] = 0
        for lane in range(WIDTH):
            spread[TOP] = max(spread[TOP], top[lane])
            spread[TOTAL] += total[lane]
            spread[NONZERO] += count[lane]


@stage
def measure_spread(team: Array, pairs: Array, middle: Number, spreads: Array) -> None:
    """Leave the spread of `pairs` in `spreads[0]`."""
    parts = parts_for(team, len(pairs), ROWS_A_PART)
    in_parallel(team, parts, bind(_measure_part, (pairs, middle, spreads)))
    for part in range(1, parts):
        for which in (G, H):
            spreads[0, which, TOP] = max(spreads[0, which, TOP], spreads[part, which, TOP])
            spreads[0, which, TOTAL] += spreads[part, which, TOTAL]
            spreads[0, which, NONZERO] += spreads[part, which, NONZERO]


@kernel
def exponentiate(values: Array) -> None:
    for at in range(len(values)):
        values[at] = exp64(values[at])


@kernel
def take_logarithms(values: Array) -> None:
    for at in range(len(values)):
        values[at] = log64(values[at])
