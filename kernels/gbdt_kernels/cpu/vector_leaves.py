"""The passes over rows and outputs for a tree with vector leaves.

Scores and gradients are by output and then row, but a leaf's values and sums are side by side. So
these loops take a square of rows and outputs at a time, and transpose it in the registers.
"""

from numpy import float32, int32, uint64

from gbdt_kernels.cpu.compiler import routine
from gbdt_kernels.cpu.jobs import bound
from gbdt_kernels.cpu.simd import halves, lanes, repeat, transposed, zipped
from gbdt_kernels.cpu.thread_pool import bind, in_parallel, parts_for, span_of_part
from gbdt_kernels.rules.draws import DRAWS, is_sampled
from gbdt_kernels.rules.primitives import Array, Number, cast, rule, select
from gbdt_kernels.rules.records import ROW_PADDING
from gbdt_kernels.rules.vector_leaves import (
    Vectors,
    in_units,
    magnitude,
    projection_weights,
    rounder_for,
)

SIDE = 4  # of a square
PAIRS = 2 * SIDE  # the gradients and hessians of one line of a square
WIDTH, DOUBLE = 8, 16  # rows that are projected together, and their gradients and hessians
CACHED_ROWS = 1024  # whose sums or leaves stay in the first cache while every output passes
PART = 1 << 14  # cells of rows by outputs that repay a thread


@routine
def _project_part(part: int, parts: int, vectors: Vectors, seed: int, part_tops: Array) -> None:
    start, stop = span_of_part(len(vectors.projected), part, parts, ROW_PADDING)
    sums, tops = vectors.projected.view(float32), part_tops[part]
    tops[:] = 0
    for first in range(start, stop, CACHED_ROWS):
        last = min(first + CACHED_ROWS, stop)
        for at in range(first, last, WIDTH):
            vectors.projected[lanes(at, WIDTH)] = 0
        for k in range(len(vectors.grad_hess)):
            g_weight, h_weight = projection_weights(vectors.emphasis, seed, k)
            weights = zipped(repeat(g_weight, WIDTH), repeat(h_weight, WIDTH))
            words, top = vectors.grad_hess[k], repeat(int32(0), DOUBLE)
            for at in range(first, last, WIDTH):
                pairs, here = halves(words[lanes(at, WIDTH)]), lanes(2 * at, DOUBLE)
                sums[here], top = sums[here] + pairs * weights, max(top, magnitude(pairs))
            for lane in range(DOUBLE):
                tops[2 * k + lane % 2] = max(tops[2 * k + lane % 2], top[lane])


@bound
def project(thread_pool: Array, vectors: Vectors, state: Array, part_tops: Array) -> None:
    """Write the projection for the tree's seed, and the `tops`."""
    parts = parts_for(thread_pool, vectors.scores.size, PART)
    in_parallel(thread_pool, parts, bind(_project_part, (vectors, state[0].seed, part_tops)))
    for column in range(len(vectors.tops)):
        vectors.tops[column] = part_tops[0, column]
        for part in range(1, parts):
            vectors.tops[column] = max(vectors.tops[column], part_tops[part, column])


@rule
def _add_line(sums: Array, place: int, words: Number, rounders: Number) -> None:
    cells = lanes(place, PAIRS)
    sums[cells] = sums[cells] + in_units(halves(words), rounders)


@routine
def _sum_part(
    part: int, parts: int, vectors: Vectors, settings: Array, state: Array, rounders: Array,
    part_places: Array, part_sums: Array,
) -> None:  # fmt: skip
    """Sum one part's rows. Those outside the sample go to a spare leaf, after the tree's."""
    seed, below, spare = state[0].seed, settings[0].sample_below, state[0].splits + 1
    grad_hess, places, sums = vectors.grad_hess, part_places[part], part_sums[part]
    columns, last = len(rounders), len(grad_hess) - 1
    for cell in range(0, spare * columns, PAIRS):
        sums[lanes(cell, PAIRS)] = 0
    start, stop = span_of_part(len(vectors.leaves), part, parts, ROW_PADDING)
    for first in range(start, stop, ROW_PADDING):
        leaves = vectors.leaves[first:]
        for at in range(ROW_PADDING):
            used = below == DRAWS or is_sampled(seed, below, vectors.sampling_group_ids, first + at)
            places[at] = select(used, leaves[at], spare) * columns
        for k in range(0, last + 1, SIDE):
            own, rounder = sums[2 * k :], rounders[lanes(2 * k, PAIRS)]
            a, b = grad_hess[k], grad_hess[min(k + 1, last)]
            c, d = grad_hess[min(k + 2, last)], grad_hess[min(k + 3, last)]
            for at in range(0, ROW_PADDING, SIDE):
                here = lanes(first + at, SIDE)
                lines = transposed(a[here], b[here], c[here], d[here])
                found = places[at], places[at + 1], places[at + 2], places[at + 3]
                _add_line(own, found[0], lines[0], rounder)
                _add_line(own, found[1], lines[1], rounder)
                _add_line(own, found[2], lines[2], rounder)
                _add_line(own, found[3], lines[3], rounder)


@bound
def sum_vectors(
    thread_pool: Array, vectors: Vectors, settings: Array, state: Array, rounders: Array,
    part_places: Array, part_sums: Array,
) -> None:  # fmt: skip
    """Leave the leaves' sums in `part_sums[0]`, with a column for each of the `rounders`."""
    for column in range(len(vectors.tops)):
        rounders[column] = rounder_for(vectors.tops[column], settings[0].sum_bits)
    parts = parts_for(thread_pool, vectors.scores.size, PART)
    arguments = vectors, settings, state, rounders, part_places, part_sums
    in_parallel(thread_pool, parts, bind(_sum_part, arguments))
    for part in range(1, parts):
        for cell in range(0, (state[0].splits + 1) * len(rounders), PAIRS):
            cells = lanes(cell, PAIRS)
            part_sums[0][cells] = part_sums[0][cells] + part_sums[part][cells]


@routine
def add_vectors(values: Array, leaves: Array, scores: Array, first: int) -> None:
    """Add `values`, which are by leaf and then output, to the `scores` of the rows from `first`."""
    outputs, count = len(scores), len(leaves)
    whole_outputs, whole_rows = outputs - outputs % SIDE, count - count % SIDE
    for k in range(0, whole_outputs, SIDE):
        own, some = values[k:], (scores[k], scores[k + 1], scores[k + 2], scores[k + 3])
        for at in range(0, whole_rows, SIDE):
            found, here = leaves[lanes(at, SIDE)] * outputs, lanes(first + at, SIDE)
            a, b, c, d = transposed(
                own[lanes(found[0], SIDE)],
                own[lanes(found[1], SIDE)],
                own[lanes(found[2], SIDE)],
                own[lanes(found[3], SIDE)],
            )
            sums = some[0][here] + a, some[1][here] + b, some[2][here] + c, some[3][here] + d
            some[0][here], some[1][here], some[2][here], some[3][here] = sums
    for k in range(outputs):
        own, rest = values[k:], scores[k, first:]
        for at in range(whole_rows if k < whole_outputs else 0, count):
            rest[cast(at, uint64)] += own[cast(leaves[cast(at, uint64)] * outputs, uint64)]


@routine
def _add_part(part: int, parts: int, vectors: Vectors, values: Array) -> None:
    start, stop = span_of_part(len(vectors.leaves), part, parts, ROW_PADDING)
    for first in range(start, stop, CACHED_ROWS):
        leaves = vectors.leaves[first : min(first + CACHED_ROWS, stop)]
        add_vectors(values, leaves, vectors.scores, first)


@bound
def add_to_scores(thread_pool: Array, vectors: Vectors, values: Array) -> None:
    """Add to each row's scores the values of its leaf."""
    parts = parts_for(thread_pool, vectors.scores.size, PART)
    in_parallel(thread_pool, parts, bind(_add_part, (vectors, values)))
