"""Passes over every row that need no tree."""

from collections.abc import Callable
from typing import Any

from numpy import float64, int32

from gbdt_kernels.cuda.buffers import atomic_add, local_array, shared_array
from gbdt_kernels.cuda.compiler import cuda
from gbdt_kernels.cuda.growth import WARP
from gbdt_kernels.cuda.threads import ALL_LANES, steps
from gbdt_kernels.cuda.wide_sums import add_wide, clear_wide, flush_wide, wide_sum
from gbdt_kernels.rules.elementary import exp64
from gbdt_kernels.rules.elementwise import LINE
from gbdt_kernels.rules.exact_sums import WORDS, digits
from gbdt_kernels.rules.gradient_sampling import reweighted
from gbdt_kernels.rules.metrics import weighted
from gbdt_kernels.rules.primitives import Array, named_after
from gbdt_kernels.rules.records import Rows

COPIES = 8  # of the words of an exact sum
WORD_SLOTS = WORDS * COPIES
PIECE_BITS = 7
PIECE = 1 << PIECE_BITS  # values of a line that `accumulate` holds at a time
SPACED_PIECE = PIECE + 1  # so that the lines fall in different banks
HELD = 16  # sums that stay in registers, so that their loads need not wait for stores


def each_row(loss: Callable[..., None]) -> Callable[..., None]:
    """A kernel that applies a rule of `losses` to all the rows."""

    def apply(rows: Rows) -> None:
        for row in steps(cuda.grid(1), len(rows.weights), cuda.gridsize(1)):
            loss(rows, row)

    return named_after(loss, apply)


def sum_rows(metric: Callable[..., Any]) -> Callable[..., None]:
    """A kernel that adds a rule of `metrics` times the weights to words [1, WORDS].

    Most terms fall in the same few words, so a block has copies of them for different lanes.
    """

    def total(rows: Rows, sums: Array) -> None:
        own, t = shared_array((2, WORD_SLOTS), int32), cuda.threadIdx.x
        for slot in steps(t, WORD_SLOTS, cuda.blockDim.x):
            clear_wide(own, slot)
        cuda.syncthreads()
        for row in steps(cuda.grid(1), len(rows.weights), cuda.gridsize(1)):
            first, low, middle, high = digits(weighted(rows, row, metric(rows, row)))
            slot = first * COPIES + (t & COPIES - 1)
            add_wide(own, slot, low)
            add_wide(own, slot + COPIES, middle)
            add_wide(own, slot + 2 * COPIES, high)
        cuda.syncthreads()
        if t < WORDS:
            word = 0
            for copy in range(COPIES):
                word += wide_sum(own, t * COPIES + (copy + t & COPIES - 1))
            if word:
                atomic_add(sums, (0, t), word)

    return named_after(metric, total)


def sum_terms(term: Callable[..., int]) -> Callable[..., None]:
    """A kernel that adds the terms of a rule of `ties` to one int64."""

    def total(given: Any, places: int, sums: Array) -> None:
        own, added = shared_array((2, 1), int32), 0
        if cuda.threadIdx.x == 0:
            clear_wide(own, 0)
        cuda.syncthreads()
        for place in steps(cuda.grid(1), places, cuda.gridsize(1)):
            added += term(given, place)
        for level in range(5):
            added += cuda.shfl_xor_sync(ALL_LANES, added, 1 << level)
        if cuda.laneid == 0:
            add_wide(own, 0, added)
        cuda.syncthreads()
        if cuda.threadIdx.x == 0:
            flush_wide(own, 0, sums, 0)

    return named_after(term, total)


def reweight(numbers: Array, grad_hess: Array, searched: Array, chances: Array) -> None:
    """Write `searched` [output, row], given each output's CHANCES and the rows' numbers."""
    for output in range(len(chances)):
        own = chances[output]
        for row in steps(cuda.grid(1), len(numbers), cuda.gridsize(1)):
            searched[output, row] = reweighted(
                grad_hess[output, row], numbers[row], own.seed, own.threshold, own.hessian_weight
            )


def take(array: Array, places: Array, taken: Array) -> None:
    for at in steps(cuda.grid(1), len(places), cuda.gridsize(1)):
        for line in range(len(array)):
            taken[line, at] = array[line, places[at]]


def clear(words: Array) -> None:
    for at in steps(cuda.grid(1), len(words), cuda.gridsize(1)):
        words[at] = 0


def exponentiate(values: Array) -> None:
    for at in steps(cuda.grid(1), len(values), cuda.gridsize(1)):
        values[at] = exp64(values[at])


def each_element(element: Callable[..., float]) -> Callable[..., None]:
    """A kernel that fills an array by a rule of `elementwise`."""

    def fill(first: Array, second: Array, result: Array) -> None:
        for at in steps(cuda.grid(1), len(result), cuda.gridsize(1)):
            result[at] = element(first, second, at)

    return named_after(element, fill)


def accumulate(values: Array) -> None:
    """Replace each LINE of the values by its running sums.

    A thread adds up a line, a piece at a time. The whole block moves the pieces to and from shared
    memory, so that no addition waits for a load.
    """
    pieces, held = shared_array((WARP, SPACED_PIECE), float64), local_array(HELD, float64)
    t, span = cuda.threadIdx.x, WARP * LINE
    for start in steps(cuda.blockIdx.x * span, len(values), cuda.gridDim.x * span):
        total = -0.0  # which leaves even a zero as it is
        for corner in steps(start, min(start + LINE, len(values)), PIECE):
            for cell in steps(t, WARP * PIECE, cuda.blockDim.x):
                line, column = cell >> PIECE_BITS, cell & PIECE - 1
                at = corner + line * LINE + column
                pieces[line, column] = values[at] if at < len(values) else 0.0
            cuda.syncthreads()
            if t < WARP:
                for first in steps(0, PIECE, HELD):
                    for k in range(HELD):
                        held[k] = total = total + pieces[t, first + k]
                    for k in range(HELD):
                        pieces[t, first + k] = held[k]
            cuda.syncthreads()
            for cell in steps(t, WARP * PIECE, cuda.blockDim.x):
                line, column = cell >> PIECE_BITS, cell & PIECE - 1
                at = corner + line * LINE + column
                if at < len(values):
                    values[at] = pieces[line, column]
