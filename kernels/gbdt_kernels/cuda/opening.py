"""Starting a tree: its precision, and an entry for each of its rows."""

from numpy import int32

from gbdt_kernels.cuda.buffers import atomic_add, atomic_max, atomic_min, shared_array
from gbdt_kernels.cuda.compiler import cuda
from gbdt_kernels.cuda.growth import UNPLANTED, Growth, entry_of
from gbdt_kernels.cuda.threads import steps
from gbdt_kernels.rules.fixed_point import (
    NONZERO,
    TOP,
    TOTAL,
    exponents,
    histogram_grad_hess,
    middle_gradient,
    set_precision,
)
from gbdt_kernels.rules.planner import is_searched, samples_rows
from gbdt_kernels.rules.primitives import Array, rule
from gbdt_kernels.rules.records import G, H


def measure_exponents(grad_hess: Array, anchors: Array, exponent_stats: Array) -> None:
    """Add to `exponent_stats`, which starts at zero. A block takes at most 2 ** 23 rows."""
    shared = shared_array((2, 3), int32)
    t = cuda.threadIdx.x
    if t < 6:
        shared[t & 1, t >> 1] = 0
    cuda.syncthreads()
    g_top = g_total = g_count = h_top = h_total = h_count = 0
    middle = middle_gradient(anchors, len(anchors))
    for row in steps(cuda.grid(1), len(grad_hess), cuda.gridsize(1)):
        size, g, h = exponents(grad_hess[row], middle)
        g_top, g_total, g_count = max(g_top, size), g_total + g, g_count + (g > 0)
        h_top, h_total, h_count = max(h_top, h), h_total + h, h_count + (h > 0)
    _add_stats(shared[G], g_top, g_total, g_count)
    _add_stats(shared[H], h_top, h_total, h_count)
    cuda.syncthreads()
    if t < 2:
        _add_stats(exponent_stats[t], shared[t, TOP], shared[t, TOTAL], shared[t, NONZERO])


@rule
def _add_stats(stats: Array, top: int, total: int, count: int) -> None:
    atomic_max(stats, TOP, top)
    atomic_add(stats, TOTAL, total)
    atomic_add(stats, NONZERO, count)


def choose_precision(growth: Growth, grad_hess: Array, order: Array, exponent_stats: Array) -> None:
    """Set the tree's scales, and clear the counters of its opening. It runs as one thread.

    `order` is the host's STATE, which names the output and the seed.
    """
    settings, state = growth.tree.settings[0], growth.tree.state[0]
    state.output, state.seed = order[0].output, order[0].seed
    atomic_add(growth.unfinished, 0, 1)
    set_precision(state, settings, exponent_stats)
    for statistic in range(3):
        exponent_stats[G, statistic] = exponent_stats[H, statistic] = 0
    # The root is filled as if it were the left child of task 0.
    growth.fills[0] = 0 if samples_rows(settings) else settings.rows
    growth.control[0].tasks = UNPLANTED
    first = grad_hess[state.output, 0] if settings.rows else 0
    growth.hessian[0] = histogram_grad_hess(state, first)[H]


@rule
def _enter(growth: Growth, grad_hess: Array, row: int, place: int) -> bool:
    """Write a row's entry, and return whether its hessian differs from the first row's."""
    state = growth.tree.state[0]
    differs = grad_hess[state.output, row] >> 32 != grad_hess[state.output, 0] >> 32
    growth.entries[place] = entry_of(state, grad_hess, row, state.limbs - 1)
    return differs


@rule
def _enter_sample(growth: Growth, grad_hess: Array) -> bool:
    """As `_enter`, for this thread's rows that are in the tree's sample."""
    fill = shared_array(2, int32)  # the block's sampled rows, and where they start
    rows, output = growth.tree.settings[0].rows, growth.tree.state[0].output
    t, differs = cuda.threadIdx.x, False
    for first in steps(cuda.blockIdx.x * cuda.blockDim.x, rows, cuda.gridsize(1)):
        if t == 0:
            fill[0] = 0
        cuda.syncthreads()
        row, place = first + t, -1
        if row < rows and is_searched(growth.tree, grad_hess[output, row], row):
            place = atomic_add(fill, 0, 1)
        cuda.syncthreads()
        if t == 0:
            fill[1] = atomic_add(growth.fills, 0, fill[0])
        cuda.syncthreads()
        if place >= 0:
            differs |= _enter(growth, grad_hess, row, fill[1] + place)
    return differs


def fill_entries(growth: Growth, grad_hess: Array) -> None:
    """Write the root's entries, one for each row in the tree's sample, and settle `hessian`."""
    differing = shared_array(1, int32)
    settings, differs = growth.tree.settings[0], False
    if cuda.threadIdx.x == 0:
        differing[0] = 0
    cuda.syncthreads()
    if samples_rows(settings):
        differs = _enter_sample(growth, grad_hess)
    else:
        for row in steps(cuda.grid(1), settings.rows, cuda.gridsize(1)):
            differs |= _enter(growth, grad_hess, row, row)
    if differs and not atomic_max(differing, 0, 1):  # one thread speaks for the block
        atomic_min(growth.hessian, 0, 0)
