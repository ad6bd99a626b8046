"""Searching the two children of a node.

Each thread takes some words of features, and sums, subtracts and scans a run of them while it is
in cache. The rows of a large node are first divided among the threads.
"""

from gbdt_kernels.cpu.by_rows import search_by_rows
from gbdt_kernels.cpu.compiler import routine
from gbdt_kernels.cpu.histogram import sum_rows
from gbdt_kernels.cpu.scan import scan_block
from gbdt_kernels.cpu.simd import lanes
from gbdt_kernels.cpu.thread_pool import bind, in_parallel, parts_for, span_of_part
from gbdt_kernels.cpu.words import RUN, Words
from gbdt_kernels.cpu.workspace import Histograms
from gbdt_kernels.rules.planner import adopt, by_size
from gbdt_kernels.rules.primitives import Array, Record, rule
from gbdt_kernels.rules.records import BLOCK, NO_SLOT, Layout, Tree

# Costs are in units of adding one word of one row, about 3 ns.
LINE_COST = 3  # of flushing and scanning a line for both children
COST_PER_PART = 600
ROWS_PER_LINE = 2  # the rows that a thread must sum to repay merging a line of its own histogram
SUM, SCAN = 1, 2  # the steps of a search; a cluster adds up its workers' histograms between them


@rule
def _combine(source: Array, sign: int, target: Array) -> None:
    """Add `source` to `target` (+1), subtract it (-1) or copy it (0)."""
    block = lanes(0, BLOCK)
    for line in range(len(target)):
        for which in range(3):
            value = source[line, which][block]
            if sign > 0:
                value = target[line, which][block] + value
            elif sign < 0:
                value = target[line, which][block] - value
            target[line, which][block] = value


@rule
def _line_of(words: Words, word: int) -> int:
    return words.first_line[words.first_block[word]]


@routine
def _sum_partial(
    part: int,
    parts: int,
    state: Record,
    words: Words,
    space: Histograms,
    grad_hess: Array,
    rows: Array,
) -> None:
    """Sum one part of a node's rows, for all features, into that thread's own histogram."""
    start, stop = span_of_part(len(rows), part, parts, 1)
    count = len(words.first_block) - 1
    for word in range(0, count, RUN):
        sum_rows(
            state, grad_hess, words, word, min(word + RUN, count), rows[start:stop],
            space.tiles[part], space.cells[part], space.partials[part, _line_of(words, word) :],
        )  # fmt: skip


@routine
def _merge_partials(part: int, parts: int, partials: Array, lines: int) -> None:
    """Add one part of the lines of every thread's histogram to the first thread's."""
    start, stop = span_of_part(lines, part, parts, 1)
    for other in range(1, parts):
        _combine(partials[other, start:], 1, partials[0, start:stop])


@rule
def _first_word(words: Words, rows: int, part: int, parts: int) -> int:
    """Where a part's words begin, so that all the parts cost about the same."""
    count, top = len(words.first_block) - 1, _line_of(words, 0)
    twice_target = 2 * (count * rows + (_line_of(words, count) - top) * LINE_COST) * part // parts
    for word in range(count):
        lines = _line_of(words, word) + _line_of(words, word + 1) - 2 * top
        if (2 * word + 1) * rows + lines * LINE_COST >= twice_target:
            return word
    return count


@rule
def _words_by_rows(most_rows: Array, node: Record) -> int:
    """How many words, from the first, a node searches by its rows. See `Words.most_rows`."""
    word = 0
    while word < len(most_rows) and node.count <= most_rows[word]:
        word += 1
    return word


@routine
def _search_part(
    part: int, parts: int, tree: Tree, layout: Layout, words: Words, space: Histograms,
    X_binned: Array, grad_hess: Array, order: Array, children: tuple[int, int], rows_to_sum: int,
    partials: int, steps: int, unbuilt: tuple[int, int], by_rows: tuple[int, int],
) -> None:  # fmt: skip
    """Build and scan both children's histograms, for one part of the words.

    A histogram comes from the child's rows, from the threads' `partials`, or by subtraction. A
    child has none for its first `unbuilt` words, and searches its first `by_rows` by its rows.
    """
    first = _first_word(words, rows_to_sum, part, parts)
    last = _first_word(words, rows_to_sum, part + 1, parts)
    for child in range(2):
        node, best = tree.nodes[children[child]], space.best[part, child]
        best.key, stop = 0, min(by_rows[child], last)
        if node.searched and first < stop:
            search_by_rows(
                tree, layout, node, words.first_block[first] + 0, words.first_block[stop] + 0,
                X_binned, grad_hess, order[node.start : node.start + node.held], space, part, best,
            )  # fmt: skip
    for run in range(first // RUN, (last + RUN - 1) // RUN if first < last else 0):
        stop, sibling = min((run + 1) * RUN, last), space.temporary[part, 0]
        for child in range(2):
            start = max(run * RUN, first, unbuilt[child])
            if start >= stop:
                continue
            node, histogram = tree.nodes[children[child]], space.temporary[part, child]
            top = _line_of(words, start)
            if node.slot != NO_SLOT:
                histogram = space.pool[node.slot, top:]
            if steps & SUM and node.summed and not partials:
                rows = order[node.start : node.start + node.held]
                sum_rows(
                    tree.state[0], grad_hess, words, start, stop, rows, space.tiles[part],
                    space.cells[part], histogram,
                )  # fmt: skip
            upcoming, large = histogram, tree.nodes[children[1]]
            if large.slot != NO_SLOT:
                upcoming = space.pool[large.slot, top:]
            for block in range(words.first_block[start], words.first_block[stop]):
                low, high = layout.first_line[block], layout.first_line[block + 1]
                lines = histogram[low - top : high - top]
                if steps & SCAN and node.subtracted:
                    _combine(sibling[low - top :], -1, lines)
                for other in range(partials if node.summed else 0):
                    _combine(space.partials[other, low:], other, lines)
                if steps & SCAN and node.searched and block >= words.first_block[by_rows[child]]:
                    scan_block(
                        tree, layout, node, block, lines, space.category_cells[part],
                        space.ranking[part], space.best[part, child], upcoming[low - top :],
                    )  # fmt: skip
            sibling = histogram


@rule
def adopt_best(tree: Tree, layout: Layout, children: tuple[int, int], found: Array) -> None:
    """Give each child the best of the candidates in `found` [part, child]."""
    for child in range(2):
        best = found[0, child]
        for part in range(1, len(found)):
            if found[part, child].key > best.key:
                best = found[part, child]
        if best.key:
            adopt(tree, layout, children[child], best)


@rule
def search_children(
    thread_pool: Array, tree: Tree, layout: Layout, words: Words, space: Histograms,
    X_binned: Array, grad_hess: Array, order: Array, parent: int, steps: int,
) -> None:  # fmt: skip
    """Find and adopt the best split of each child of a scheduled node."""
    children = by_size(tree, parent)
    small, large = tree.nodes[children[0]], tree.nodes[children[1]]
    count, lines = len(words.first_block) - 1, layout.first_line[-1]
    rows_to_sum = small.summed * small.held + large.summed * large.held if steps & SUM else 0

    by_rows = unbuilt = 0, 0
    if steps == SUM | SCAN:  # a worker of a cluster has only some of the rows
        most_rows, most_if_built = words.most_rows[0], words.most_rows[1]
        by_rows = unbuilt = _words_by_rows(most_rows, small), _words_by_rows(most_rows, large)
        if large.subtracted:  # and so needs the smaller's histogram
            unbuilt = unbuilt[1], unbuilt[1]
            by_rows = max(unbuilt[0], _words_by_rows(most_if_built, small)), unbuilt[1]

    grain = max(ROWS_PER_LINE * lines, COST_PER_PART)
    partials = min(len(space.partials), parts_for(thread_pool, rows_to_sum, grain))
    if partials < 2 or unbuilt[0] or (small.summed and large.summed):
        partials = 0
    else:
        start = small.start if small.summed else large.start
        rows, rows_to_sum = order[start : start + rows_to_sum], 0
        in_parallel(
            thread_pool,
            partials,
            bind(_sum_partial, (tree.state[0], words, space, grad_hess, rows)),
        )
        if partials > count:  # merging word by word would leave threads idle
            in_parallel(thread_pool, partials, bind(_merge_partials, (space.partials, lines)))
            partials = 1

    work = count * rows_to_sum + min(lines, 2 * count * large.count) * LINE_COST
    parts = min(count, parts_for(thread_pool, work, COST_PER_PART))
    arguments = (
        tree, layout, words, space, X_binned, grad_hess, order, children, rows_to_sum, partials,
        steps, unbuilt, by_rows,
    )  # fmt: skip
    in_parallel(thread_pool, parts, bind(_search_part, arguments))
    if steps == SUM | SCAN:  # a worker of a cluster has only some of the features
        adopt_best(tree, layout, children, space.best[:parts])
