"""Growing a tree on the CPU in steps, between which a cluster's workers add up their sums.

A *wave* expands a batch of nodes, its *tasks*. Search 2t is of the smaller child of task t, and
2t + 1 of the larger.
"""

from gbdt_kernels.cpu.compiler import kernel
from gbdt_kernels.cpu.leaves import sum_leaves
from gbdt_kernels.cpu.partition import partition, sample_rows
from gbdt_kernels.cpu.rows import measure_exponents
from gbdt_kernels.cpu.search import SUM, adopt_best, search_children
from gbdt_kernels.cpu.words import Words
from gbdt_kernels.cpu.workspace import Histograms, RowSpace
from gbdt_kernels.rules.fixed_point import middle_gradient, set_precision
from gbdt_kernels.rules.planner import (
    FINISHED,
    ORIGIN,
    advance,
    by_size,
    plant,
    schedule,
    speculation_priority,
)
from gbdt_kernels.rules.primitives import Array, rule
from gbdt_kernels.rules.records import NO_SLOT, Layout, Tree


@kernel
def measure(
    thread_pool: Array, grad_hess: Array, anchors: Array, part_exponent_stats: Array
) -> None:
    """Gather this worker's exponent statistics. `anchors` are the same on every worker."""
    measure_exponents(
        thread_pool, grad_hess, middle_gradient(anchors, len(anchors)), part_exponent_stats
    )


@kernel
def sample(
    thread_pool: Array, tree: Tree, exponent_stats: Array, searched: Array, rows: RowSpace
) -> int:
    """Set the tree's precision, and return how many of this worker's rows are in its sample."""
    set_precision(tree.state[0], tree.settings[0], exponent_stats)
    return sample_rows(thread_pool, tree, searched, rows)


@kernel
def plant_root(tree: Tree, rows: int, held: int) -> None:
    """Start a tree on `rows` rows, of which this worker has `held`."""
    plant(tree, rows, held)


@rule
def _open_task(tree: Tree, parent: int, task: int, kept_slots: int, slots: Array) -> None:
    """Schedule one expansion, and write the slots in which its children will be summed.

    A histogram that is not kept needs a slot all the same, until the wave's scan.
    """
    state = tree.state[0]
    expansion = state.expansions + task
    schedule(tree, parent, expansion, expansion if expansion < kept_slots else NO_SLOT)
    for child, index in enumerate(by_size(tree, parent)):
        node, search = tree.nodes[index], 2 * task + child
        if node.slot == NO_SLOT and node.summed:
            node.slot = kept_slots + search
        slots[search] = node.slot if node.summed else NO_SLOT


@rule
def _close_task(tree: Tree, parent: int, kept_slots: int) -> None:
    """Take back the slots that an expansion only borrowed, and count it."""
    for index in by_size(tree, parent):
        if tree.nodes[index].slot >= kept_slots:
            tree.nodes[index].slot = NO_SLOT
    tree.state[0].expansions += 1


@rule
def _take_best(by_thread: Array, found: Array) -> None:
    """Move each child's best candidate, as words with the key first, from the threads' own."""
    for thread in range(len(by_thread)):
        for child in range(2):
            if by_thread[thread, child, 0] > found[child, 0]:
                for word in range(found.shape[1]):
                    found[child, word] = by_thread[thread, child, word]
            by_thread[thread, child, 0] = 0


@kernel
def work(
    thread_pool: Array, tree: Tree, layout: Layout, words: Words, space: Histograms, rows: RowSpace,
    X_binned: Array, grad_hess: Array, tasks: Array, kept_slots: int, slots: Array,
    best_words: Array, found: Array, step: int,
) -> None:  # fmt: skip
    """SUM the tasks' children and write the `slots` that hold them, by search; or SCAN those.

    A scan writes to `found` the best splits of `words`. `best_words` is `space.best` as int64.
    """
    for task, parent in enumerate(tasks):
        if step == SUM:
            if parent != ORIGIN:
                partition(thread_pool, tree, parent, X_binned[tree.found[parent].feature], rows)
            _open_task(tree, parent, task, kept_slots, slots)
        if len(words.first_block) > 1:
            search_children(
                thread_pool, tree, layout, words, space, X_binned, grad_hess, rows.order, parent,
                step,
            )  # fmt: skip
        if step != SUM:
            _take_best(best_words, found[2 * task :])
            _close_task(tree, parent, kept_slots)


@kernel
def adopt(tree: Tree, layout: Layout, tasks: Array, best: Array) -> None:
    """Give the tasks' children their `best` splits: CANDIDATE [task, 1, child]."""
    for task, parent in enumerate(tasks):
        adopt_best(tree, layout, by_size(tree, parent), best[task])


@kernel
def plan(tree: Tree, expanded: Array, known: Array, priorities: Array) -> int:
    """Advance the tree. List the children of the `expanded` nodes, each with its priority."""
    needed = advance(tree)
    for at in range(0 if needed == FINISHED else 2 * len(expanded)):
        known[at] = tree.nodes[expanded[at >> 1]].left + (at & 1)
        priorities[at] = speculation_priority(tree, known[at])
    return needed


@kernel
def finish(thread_pool: Array, tree: Tree, rows: RowSpace, X_binned: Array) -> None:
    """Publish the tree, and sum this worker's rows by leaf."""
    sum_leaves(thread_pool, tree, X_binned, rows)
