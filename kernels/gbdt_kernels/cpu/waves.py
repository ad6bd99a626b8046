"""Growing a tree on the CPU in steps, between which a cluster's workers add up their sums.

A *wave* expands a batch of nodes, its *tasks*. Search 2t is of the smaller child of task t, and
2t + 1 of the larger.
"""

from math import ceil
from typing import NamedTuple

import numpy as np

from gbdt_kernels.cpu.compiler import kernel
from gbdt_kernels.cpu.jobs import bound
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
    leaf_of_key,
    plant,
    queue_key,
    schedule,
    speculation_priority,
)
from gbdt_kernels.rules.primitives import Array, rule
from gbdt_kernels.rules.records import CANDIDATE, NO_SLOT, Layout, Tree

# A wrong guess costs a CPU real time, so it backs only this fraction of the splits to come.
# With 255 leaves, 0.4 took 25 waves and wasted a tenth of the expansions; 0.8, 17 and a quarter.
SPECULATED_FRACTION = 0.5
LARGEST_KEY = (1 << 63) - 1
TASKS, SUMMED = range(2)


class Wave(NamedTuple):
    """The work lists of one tree."""

    counts: Array  # int64: the wave's TASKS, and how many `slots` it has SUMMED
    expanded: Array  # int64: the tasks of every wave so far
    slots: Array  # int64
    best: Array  # CANDIDATE [task, 1, child]
    best_words: Array  # the same, as int64 [search, word]
    keys: Array  # int64: scratch for the guesses
    kept_slots: int  # the rest of the pool serves one wave at a time


def wave_space(expansions: int, tasks: int, kept_slots: int) -> Wave:
    """Allocate a `Wave`, for so many expansions in a tree and tasks at a time."""
    counts, expanded, slots, keys = (
        np.zeros(size, np.int64) for size in (2, expansions, 2 * tasks, 2 * expansions)
    )
    best = np.zeros((tasks, 1, 2), CANDIDATE)
    words = best.view(np.int64).reshape(2 * tasks, -1)
    return Wave(counts, expanded, slots, best, words, keys, kept_slots)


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
def plant_root(tree: Tree, wave: Wave, rows: int, held: int) -> None:
    """Start a tree on `rows` rows, of which this worker has `held`."""
    plant(tree, rows, held)
    wave.expanded[0], wave.counts[TASKS] = ORIGIN, 1


@rule
def _open_task(tree: Tree, wave: Wave, parent: int, task: int) -> None:
    """Schedule one expansion, and list the slots in which its children will be summed.

    A histogram that is not kept needs a slot all the same, until the wave's scan.
    """
    expansion = tree.state[0].expansions + task
    schedule(tree, parent, expansion, expansion if expansion < wave.kept_slots else NO_SLOT)
    for child, index in enumerate(by_size(tree, parent)):
        node = tree.nodes[index]
        if node.summed:
            if node.slot == NO_SLOT:
                node.slot = wave.kept_slots + 2 * task + child
            wave.slots[wave.counts[SUMMED]] = node.slot
            wave.counts[SUMMED] += 1


@rule
def _take_best(by_thread: Array, found: Array) -> None:
    """Move each child's best candidate, as words with the key first, from the threads' own."""
    for child in range(2):
        found[child, 0] = 0
        for thread in range(len(by_thread)):
            if by_thread[thread, child, 0] > found[child, 0]:
                for word in range(found.shape[1]):
                    found[child, word] = by_thread[thread, child, word]
            by_thread[thread, child, 0] = 0


@bound
def work(
    thread_pool: Array, tree: Tree, layout: Layout, words: Words, space: Histograms, rows: RowSpace,
    X_binned: Array, grad_hess: Array, wave: Wave, best_words: Array, step: int,
) -> None:  # fmt: skip
    """SUM the tasks' children; or SCAN the features of `words` for their best splits.

    `best_words` is `space.best` as int64.
    """
    wave.counts[SUMMED] = 0
    for task, parent in enumerate(wave.expanded[tree.state[0].expansions :][: wave.counts[TASKS]]):
        if step == SUM:
            if parent != ORIGIN:
                partition(thread_pool, tree, parent, X_binned[tree.found[parent].feature], rows)
            _open_task(tree, wave, parent, task)
        if len(words.first_block) > 1:
            search_children(
                thread_pool, tree, layout, words, space, X_binned, grad_hess, rows.order, parent,
                step,
            )  # fmt: skip
        if step != SUM:
            _take_best(best_words, wave.best_words[2 * task :])


@rule
def _cutoff(keys: Array, most: int) -> int:
    """A number that as many of some distinct keys exceed as may be, up to `most`."""
    low, high = 0, LARGEST_KEY
    while low < high:
        middle, above = low + (high - low >> 1), 0
        for key in keys:
            above += key > middle
        if above == most:
            return middle
        low, high = (middle + 1, high) if above > most else (low, middle)
    return low


@rule
def _guess(tree: Tree, wave: Wave, needed: int, guesses: Array) -> int:
    """List the other nodes that the tree is likeliest to need expanded, and return how many."""
    state, count = tree.state[0], 0
    for parent in wave.expanded[: state.expansions]:
        for node in range(tree.nodes[parent].left, tree.nodes[parent].left + 2):
            wave.keys[count] = queue_key(speculation_priority(tree, node), node)
            count += wave.keys[count] > 0
    keys, splits_left = wave.keys[:count], tree.settings[0].max_leaves - 1 - state.splits
    cutoff, count = _cutoff(keys, ceil(SPECULATED_FRACTION * splits_left)), 0
    for key in keys:
        keys[count], node = key, leaf_of_key(key)
        count += key > cutoff and node != needed and not tree.nodes[node].expanded
    # Guesses must leave room for an expansion of each split that is still to be made.
    room = min(len(wave.best) - 1, len(wave.expanded) - state.expansions - splits_left)
    keys, cutoff, count = keys[:count], _cutoff(keys[:count], max(room, 0)), 0
    for key in keys:
        if key > cutoff:
            guesses[count], count = leaf_of_key(key), count + 1
    return count


@bound
def plan(thread_pool: Array, tree: Tree, layout: Layout, wave: Wave) -> None:
    """Give the tasks' children their best splits, advance the tree, and list the next tasks."""
    for task, parent in enumerate(wave.expanded[tree.state[0].expansions :][: wave.counts[TASKS]]):
        adopt_best(tree, layout, by_size(tree, parent), wave.best[task])
        for index in by_size(tree, parent):
            if tree.nodes[index].slot >= wave.kept_slots:  # it was only borrowed
                tree.nodes[index].slot = NO_SLOT
    tree.state[0].expansions += wave.counts[TASKS]
    needed, tasks = advance(tree), wave.expanded[tree.state[0].expansions :]
    if needed == FINISHED:
        wave.counts[TASKS] = 0
    else:
        tasks[0], wave.counts[TASKS] = needed, 1 + _guess(tree, wave, needed, tasks[1:])


@kernel
def finish(thread_pool: Array, tree: Tree, rows: RowSpace, X_binned: Array) -> None:
    """Publish the tree, and sum this worker's rows by leaf."""
    sum_leaves(thread_pool, tree, X_binned, rows)
