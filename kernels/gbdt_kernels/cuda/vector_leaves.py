"""The passes over rows and outputs for a tree with vector leaves."""

from numpy import float32, int32

from gbdt_kernels.cuda.buffers import atomic_add, atomic_max, shared_array
from gbdt_kernels.cuda.compiler import cuda
from gbdt_kernels.cuda.growth import WARP, divide
from gbdt_kernels.cuda.instructions import warp_max
from gbdt_kernels.cuda.threads import steps
from gbdt_kernels.cuda.wide_sums import add_wide, clear_wide, flush_wide
from gbdt_kernels.rules.draws import is_sampled
from gbdt_kernels.rules.fixed_point import pack_grad_hess
from gbdt_kernels.rules.primitives import Array, Number, cast, rule, view
from gbdt_kernels.rules.records import G, H
from gbdt_kernels.rules.vector_leaves import (
    Vectors,
    in_units,
    magnitude,
    projection_weights,
    rounder_for,
)

MEASURED_ROWS = 32 * WARP  # of one output, for each of a warp's atomic operations
SHARED_CELLS = 2048  # sums; a tree with more in one output has few threads meeting at a leaf


@rule
def _half(word: int, which: int) -> Number:
    """The gradient or the hessian of a packed word."""
    return view(cast(word >> 32 * which, int32), float32)


def project(vectors: Vectors, state: Array) -> None:
    """Write the projection, and raise `tops`, which must start at zero."""
    (outputs, rows), seed = vectors.grad_hess.shape, state[0].seed
    for row in steps(cuda.grid(1), rows, cuda.gridsize(1)):
        g = h = float32(0)
        for k in range(outputs):
            word = vectors.grad_hess[k, row]
            g_weight, h_weight = projection_weights(vectors.emphasis, seed, k)
            g, h = g + _half(word, G) * g_weight, h + _half(word, H) * h_weight
        vectors.projected[row] = pack_grad_hess(g, h)

    units = outputs * ((rows + MEASURED_ROWS - 1) // MEASURED_ROWS)
    for unit in steps(cuda.grid(1) >> 5, units, cuda.gridsize(1) >> 5):
        span, k = divide(unit, outputs)
        start, g_top, h_top = span * MEASURED_ROWS, int32(0), int32(0)
        for row in steps(start + cuda.laneid, min(start + MEASURED_ROWS, rows), WARP):
            word = vectors.grad_hess[k, row]
            g_top = max(g_top, magnitude(_half(word, G)))
            h_top = max(h_top, magnitude(_half(word, H)))
        g_top, h_top = warp_max(g_top), warp_max(h_top)
        if cuda.laneid == 0:
            atomic_max(vectors.tops, 2 * k + G, g_top)
            atomic_max(vectors.tops, 2 * k + H, h_top)


def sum_vectors(
    vectors: Vectors, state: Array, sums: Array, tops: Array, sample_below: int, bits: int
) -> None:
    """Add to `sums` [leaf, output and then G or H], and copy to `tops` those of `vectors`.

    A block takes a chunk of rows, and as many outputs as its shared memory has cells for.
    """
    shared = shared_array((2, SHARED_CELLS), int32)
    (outputs, rows), t, threads = vectors.grad_hess.shape, cuda.threadIdx.x, cuda.blockDim.x
    seed, n_leaves = state[0].seed, state[0].splits + 1
    for column in steps(cuda.grid(1), len(tops), cuda.gridsize(1)):
        tops[column] = vectors.tops[column]
    group = max(min(divide(SHARED_CELLS // 2, n_leaves)[0], outputs), 1)
    groups, cells = divide(outputs + group - 1, group)[0], min(2 * group * n_leaves, SHARED_CELLS)
    chunk = max(rows * groups // cuda.gridDim.x + 1, threads)
    for unit in steps(cuda.blockIdx.x, groups * ((rows + chunk - 1) // chunk), cuda.gridDim.x):
        start, first = divide(unit, groups)
        start, first, last = start * chunk, first * group, min((first + 1) * group, outputs)
        for cell in steps(t, cells, threads):
            clear_wide(shared, cell)
        cuda.syncthreads()
        for row in steps(start + t, min(start + chunk, rows), threads):
            if not is_sampled(seed, sample_below, vectors.sampling_group_ids, row):
                continue
            leaf = vectors.leaves[row]
            for column in range(2 * first, 2 * last):
                value = _half(vectors.grad_hess[column >> 1, row], column & 1)
                amount = in_units(value, rounder_for(vectors.tops[column], bits))
                cell = (column - 2 * first) * n_leaves + leaf
                if cell < SHARED_CELLS:
                    add_wide(shared, cell, amount)
                else:
                    atomic_add(sums, (leaf, column), amount)
        cuda.syncthreads()
        for cell in steps(t, cells, threads):
            column, leaf = divide(cell, n_leaves)
            flush_wide(shared, cell, sums[leaf], 2 * first + column)


def add_vectors(vectors: Vectors, values: Array) -> None:
    """Add to each row's scores the `values` [leaf, output] of its leaf."""
    outputs, rows = vectors.scores.shape
    for row in steps(cuda.grid(1), rows, cuda.gridsize(1)):
        own = values[vectors.leaves[row]]
        for k in range(outputs):
            vectors.scores[k, row] += own[k]
