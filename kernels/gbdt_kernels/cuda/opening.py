"""Starting a tree: its precision, and an entry for each of its rows."""

from numpy import int32

from gbdt_kernels.cuda.buffers import atomic_add, atomic_max, shared_array
from gbdt_kernels.cuda.compiler import cuda
from gbdt_kernels.cuda.growth import UNPLANTED, Growth, entry_of
from gbdt_kernels.cuda.threads import steps
from gbdt_kernels.rules.fixed_point import (
    NONZERO,
    TOP,
    TOTAL,
    exponents,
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


def choose_precision(growth: Growth, order: Array, exponent_stats: Array) -> None:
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


def fill_entries(growth: Growth, grad_hess: Array) -> None:
    """Write the root's entries: one for each row in the tree's sample."""
    fill = shared_array(2, int32)  # the block's sampled rows, and where they start
    settings, state, t = growth.tree.settings[0], growth.tree.state[0], cuda.threadIdx.x
    if not samples_rows(settings):
        for row in steps(cuda.grid(1), settings.rows, cuda.gridsize(1)):
            growth.entries[row] = entry_of(state, grad_hess, row, state.limbs - 1)
        return
    for first in steps(cuda.blockIdx.x * cuda.blockDim.x, settings.rows, cuda.gridsize(1)):
        if t == 0:
            fill[0] = 0
        cuda.syncthreads()
        row, place = first + t, -1
        if row < settings.rows and is_searched(growth.tree, grad_hess[state.output, row], row):
            place = atomic_add(fill, 0, 1)
        cuda.syncthreads()
        if t == 0:
            fill[1] = atomic_add(growth.fills, 0, fill[0])
        cuda.syncthreads()
        if place >= 0:
            growth.entries[fill[1] + place] = entry_of(state, grad_hess, row, state.limbs - 1)
