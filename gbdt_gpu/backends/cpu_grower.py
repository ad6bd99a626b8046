"""Growing trees on the CPU."""

import numpy as np

from gbdt_gpu.backends.base import Grower, Grown, Problem, finished, tree_shapes
from gbdt_kernels.cpu import leaves, workspace
from gbdt_kernels.cpu.grow import grow
from gbdt_kernels.cpu.words import arrange, pack_words, word_memory
from gbdt_kernels.rules.records import BINS, MISSING, Layout, Tree


class CpuGrower(Grower):
    expansions_a_leaf = 1

    def __init__(self, team: np.ndarray, problem: Problem) -> None:
        columns, rows, settings, units, widest = problem
        n_rows, max_leaves = int(settings[0].rows), int(settings[0].max_leaves)
        blocks, lines = len(widest.first_line) - 1, int(widest.first_line[-1])
        shapes = tree_shapes(max_leaves, self.expansions_a_leaf * max_leaves)
        self._team, self._columns, self._rows = team, columns, rows
        self._tree = Tree(
            settings, units, **{name: np.zeros(*shape) for name, shape in shapes.items()}
        )
        self._row_space = workspace.row_space(n_rows, columns.shape[1], max_leaves, len(team))
        self.leaves = self._row_space.leaves
        slots = self._count_slots(
            workspace.POOL_BYTES // (lines * workspace.LINE_BYTES), max_leaves
        )
        self._space = workspace.histogram_space(lines, slots, len(team))
        self._word_memory = word_memory(blocks, columns.shape[1])
        self._complete = columns[:, :n_rows].min(axis=1, initial=BINS - 1) > MISSING

    def _count_slots(self, most: int, max_leaves: int) -> int:
        return min(most, max_leaves)

    def use(self, layout: Layout) -> None:
        count = int(self._tree.settings[0].tree_features)
        self._layout = layout
        self._words = arrange(layout, count, self._complete, self._word_memory)
        pack_words(self._team, self._columns, layout.features, self._words)

    def grow(self, output: int, seed: int) -> Grown:
        tree, pairs, resume = self._tree, self._rows.pairs[output], False
        spaces = self._layout, self._words, self._space, self._row_space
        while not grow(self._team, tree, *spaces, self._columns, pairs, seed, resume):
            resume = True
        return finished(tree.state, tree.splits, tree.leaves, tree.leaf_sums)

    def add(self, output: int, values: np.ndarray) -> None:
        leaves.add_values(self._team, values, self.leaves, self._rows.scores[output])
