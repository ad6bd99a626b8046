"""Growing a tree on the CPU: expand just the node that the planner asks for, and waste nothing."""

from gbdt_kernels.cpu.jobs import WORK_PER_CALL, bound
from gbdt_kernels.cpu.leaves import sum_leaves
from gbdt_kernels.cpu.partition import partition, sample_rows
from gbdt_kernels.cpu.rows import measure_exponents
from gbdt_kernels.cpu.search import SCAN, SUM, search_children
from gbdt_kernels.cpu.words import Words
from gbdt_kernels.cpu.workspace import Histograms, RowSpace
from gbdt_kernels.rules.fixed_point import middle_gradient, set_precision
from gbdt_kernels.rules.planner import (
    FINISHED,
    ORIGIN,
    ROOT,
    advance,
    by_size,
    plant,
    schedule,
)
from gbdt_kernels.rules.primitives import Array, rule
from gbdt_kernels.rules.records import NO_SLOT, Layout, Tree

# Keeping a line of histogram in memory costs about as much as summing this many rows again.
KEEP_ROWS_PER_LINE = 4


@rule
def begin_tree(thread_pool: Array, tree: Tree, grad_hess: Array, rows: RowSpace) -> None:
    """Choose a tree's precision and its sample of rows, and plant its root."""
    settings, state = tree.settings[0], tree.state[0]
    measure_exponents(
        thread_pool, grad_hess, middle_gradient(grad_hess, settings.rows), rows.part_exponent_stats
    )
    set_precision(state, settings, rows.part_exponent_stats[0])
    count = sample_rows(thread_pool, tree, grad_hess, rows)
    plant(tree, count, count)


@rule
def _offer_slot(tree: Tree, words: Words, space: Histograms, parent: int) -> int:
    """A slot for the child that does not inherit one, if it is large enough to repay it."""
    state = tree.state[0]
    child = tree.nodes[ROOT if parent == ORIGIN else by_size(tree, parent)[0]]
    count, lines = len(words.first_block) - 1, words.first_line[-1]
    if state.slots == len(space.pool) or child.count * count < KEEP_ROWS_PER_LINE * lines:
        return NO_SLOT
    state.slots += 1
    return state.slots - 1


@bound
def grow(
    thread_pool: Array, tree: Tree, layout: Layout, words: Words, space: Histograms, rows: RowSpace,
    X_binned: Array, grad_hess: Array,
) -> bool:  # fmt: skip
    """Work on a tree for a while, and return whether it is finished."""
    state, work = tree.state[0], 0
    if not rows.paused[0]:
        begin_tree(thread_pool, tree, grad_hess, rows)
    rows.paused[0] = False
    while True:
        parent = advance(tree) if state.expansions else ORIGIN
        if parent == FINISHED:
            break
        if work > WORK_PER_CALL * len(thread_pool):
            rows.paused[0] = True
            return False
        if parent != ORIGIN:
            partition(thread_pool, tree, parent, X_binned[tree.found[parent].feature], rows)
        schedule(tree, parent, state.expansions, _offer_slot(tree, words, space, parent))
        search_children(
            thread_pool,
            tree,
            layout,
            words,
            space,
            X_binned,
            grad_hess,
            rows.order,
            parent,
            SUM | SCAN,
        )
        state.expansions += 1
        work += tree.nodes[parent].count * len(layout.first_line) + 4 * layout.first_line[-1]
    sum_leaves(thread_pool, tree, X_binned, rows)
    return True
