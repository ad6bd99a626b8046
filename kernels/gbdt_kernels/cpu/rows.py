"""Passes over every row that need no tree."""

import functools
from collections.abc import Callable
from typing import Any

from numpy import float32, int64, uint64

from gbdt_kernels.cpu.compiler import kernel, routine
from gbdt_kernels.cpu.exact_sums import add_to
from gbdt_kernels.cpu.jobs import Call, bound
from gbdt_kernels.cpu.simd import count_true, lanes, repeat
from gbdt_kernels.cpu.thread_pool import ROWS_PER_PART, bind, in_parallel, parts_for, span_of_part
from gbdt_kernels.rules.elementary import exp64, log64
from gbdt_kernels.rules.elementwise import LINE, risk
from gbdt_kernels.rules.fixed_point import NONZERO, TOP, TOTAL, exponents
from gbdt_kernels.rules.metrics import weighted
from gbdt_kernels.rules.primitives import Array, Number, cast, named_after, rule
from gbdt_kernels.rules.records import ROW_PADDING, G, H, Rows

WIDTH = 16
LOSS_WIDTH = 32  # a polynomial is one long chain; twice the rows made the log losses a fifth faster


@functools.cache
def each_row(loss: Callable[[Rows, Number], None]) -> Callable[..., Call]:
    """A kernel that applies a rule of `losses` to all the rows."""

    def apply_part(part: int, parts: int, rows: Rows) -> None:
        start, stop = span_of_part(len(rows.weights), part, parts, ROW_PADDING)
        for first in range(start, stop, LOSS_WIDTH):
            loss(rows, lanes(first, LOSS_WIDTH))

    def apply(thread_pool: Array, rows: Rows) -> None:
        in_parallel(
            thread_pool,
            parts_for(thread_pool, rows.grad_hess.size, ROWS_PER_PART),
            bind(apply_part, (rows,)),
        )

    routine(named_after(loss, apply_part))
    return bound(named_after(loss, apply))


@functools.cache
def sum_rows(metric: Callable[[Rows, Number], Number]) -> Callable[..., Call]:
    """A kernel that sums a rule of `metrics` times the weights, into words [part, WORDS]."""

    def total_part(part: int, parts: int, rows: Rows, sums: Array) -> None:
        start, stop = span_of_part(len(rows.weights), part, parts, ROW_PADDING)
        for first in range(start, stop, WIDTH):
            at = lanes(first, WIDTH)
            if count_true(rows.weights[at] > float32(0)):  # a small set is much padding
                terms = weighted(rows, at, metric(rows, at))
                for lane in range(WIDTH):
                    add_to(sums[part], terms[lane])

    def total(thread_pool: Array, rows: Rows, sums: Array) -> None:
        for part in range(len(sums)):
            for word in range(sums.shape[1]):
                sums[part, word] = 0
        parts = min(parts_for(thread_pool, rows.scores.size, ROWS_PER_PART), len(sums))
        in_parallel(thread_pool, parts, bind(total_part, (rows, sums)))

    routine(named_after(metric, total_part))
    return bound(named_after(metric, total))


@functools.cache
def sum_terms(term: Callable[[Any, int], int]) -> Callable[..., Call]:
    """A kernel that sums the terms of a rule of `ties`, into an int64 for each thread."""

    def total_part(part: int, parts: int, given: Any, places: int, sums: Array) -> None:
        (start, stop), own = span_of_part(places, part, parts, 1), 0
        for place in range(start, stop):
            own += term(given, place)
        sums[part] = own

    def total(thread_pool: Array, given: Any, places: int, sums: Array) -> None:
        for part in range(len(sums)):
            sums[part] = 0
        parts = parts_for(thread_pool, places, ROWS_PER_PART)
        in_parallel(thread_pool, parts, bind(total_part, (given, places, sums)))

    routine(named_after(term, total_part))
    return bound(named_after(term, total))


@functools.cache
def each_element(element: Callable[..., float]) -> Callable[..., Call]:
    """A kernel that fills an array by a rule of `elementwise`."""

    def fill_part(part: int, parts: int, first: Array, second: Array, result: Array) -> None:
        start, stop = span_of_part(len(result), part, parts, ROW_PADDING)
        for at in range(uint64(start), uint64(stop)):
            result[at] = element(first, second, at)

    def fill_vectors(part: int, parts: int, first: Array, second: Array, result: Array) -> None:
        start, stop = span_of_part(len(result), part, parts, ROW_PADDING)
        whole = stop - (stop - start) % WIDTH
        for at in range(start, whole, WIDTH):
            result[lanes(at, WIDTH)] = element(first, second, lanes(at, WIDTH))
        for at in range(whole, stop):
            result[at] = element(first, second, at)

    # LLVM puts the others on vectors where that pays, but takes an exponential lane by lane.
    own = routine(named_after(element, fill_vectors if element is risk else fill_part))

    def fill(thread_pool: Array, first: Array, second: Array, result: Array) -> None:
        parts = parts_for(thread_pool, len(result), ROWS_PER_PART)
        in_parallel(thread_pool, parts, bind(own, (first, second, result)))

    return bound(named_after(element, fill))


@bound
def accumulate(thread_pool: Array, values: Array) -> None:
    """Replace each LINE of the values by its running sums."""
    for start in range(0, len(values), LINE):
        total = values[start]
        for at in range(start + 1, min(start + LINE, len(values))):
            values[at] = total = total + values[at]


@routine
def _measure_part(
    part: int, parts: int, grad_hess: Array, middle: Number, part_exponent_stats: Array
) -> None:
    """Gather the exponent statistics of one part's gradients and hessians."""
    start, stop = span_of_part(len(grad_hess), part, parts, ROW_PADDING)
    g_top = g_total = g_count = h_top = h_total = h_count = repeat(0, WIDTH)
    for first in range(start, stop, WIDTH):
        size, g, h = exponents(grad_hess[lanes(first, WIDTH)], middle)
        g_top, g_total, g_count = max(g_top, size), g_total + g, g_count + cast(g > 0, int64)
        h_top, h_total, h_count = max(h_top, h), h_total + h, h_count + cast(h > 0, int64)
    for which, top, total, count in ((G, g_top, g_total, g_count), (H, h_top, h_total, h_count)):
        exponent_stats = part_exponent_stats[part, which]
        exponent_stats[TOP] = exponent_stats[TOTAL] = exponent_stats[NONZERO] = 0
        for lane in range(WIDTH):
            exponent_stats[TOP] = max(exponent_stats[TOP], top[lane])
            exponent_stats[TOTAL] += total[lane]
            exponent_stats[NONZERO] += count[lane]


@rule
def measure_exponents(
    thread_pool: Array, grad_hess: Array, middle: Number, part_exponent_stats: Array
) -> None:
    """Leave the statistics of `grad_hess` in `part_exponent_stats[0]`."""
    parts = parts_for(thread_pool, len(grad_hess), ROWS_PER_PART)
    in_parallel(thread_pool, parts, bind(_measure_part, (grad_hess, middle, part_exponent_stats)))
    for part in range(1, parts):
        for which in (G, H):
            part_exponent_stats[0, which, TOP] = max(
                part_exponent_stats[0, which, TOP], part_exponent_stats[part, which, TOP]
            )
            part_exponent_stats[0, which, TOTAL] += part_exponent_stats[part, which, TOTAL]
            part_exponent_stats[0, which, NONZERO] += part_exponent_stats[part, which, NONZERO]


def _in_place(function: Callable[[Number], Number]) -> Callable[[Array], None]:
    """A kernel that applies a rule of `elementary` to each value of a flat array."""

    def apply(values: Array) -> None:
        whole = len(values) // WIDTH * WIDTH
        for first in range(0, whole, WIDTH):
            values[lanes(first, WIDTH)] = function(values[lanes(first, WIDTH)])
        for at in range(whole, len(values)):
            values[at] = function(values[at])

    return kernel(named_after(function, apply))


exponentiate, take_logarithms = _in_place(exp64), _in_place(log64)
