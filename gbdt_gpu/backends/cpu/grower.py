"""Growing trees on the CPU."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gbdt_gpu.backends.base import Grower, GrowerInputs, Grown, finished, tree_shapes
from gbdt_kernels.cpu import leaves, workspace
from gbdt_kernels.cpu.grow import KEEP_ROWS_PER_LINE, grow
from gbdt_kernels.cpu.search import ROWS_PER_LINE
from gbdt_kernels.cpu.words import arrange, pack_words, word_memory
from gbdt_kernels.rules.records import BINS, MISSING, Layout, Tree


class HostGrower(Grower):
    """What growth needs on the CPU, whether the table is dense or sparse."""

    expansions_per_leaf = 1

    def __init__(self, thread_pool: np.ndarray, inputs: GrowerInputs) -> None:
        X_binned, self._rows, settings, sampling_group_ids, _ = inputs
        self._n_rows, self._max_leaves = int(settings[0].rows), int(settings[0].max_leaves)
        shapes = tree_shapes(self._max_leaves, self.expansions_per_leaf * self._max_leaves)
        arrays = {name: np.zeros(*shape) for name, shape in shapes.items()}
        self._thread_pool, self._tree = thread_pool, Tree(settings, sampling_group_ids, **arrays)
        self._row_space = workspace.row_space(
            self._n_rows, X_binned.shape[1], self._max_leaves, len(thread_pool)
        )
        self.leaves = self._row_space.leaves

    def _grow_with(self, kernel: Callable[..., bool], *arguments: Any) -> Grown:
        """Call a kernel until its tree is finished. It pauses so that Python can take Ctrl-C."""
        resume = False
        while not kernel(self._thread_pool, self._tree, *arguments, resume):
            resume = True
        return self._grown()

    def _grown(self) -> Grown:
        tree = self._tree
        return finished(tree.state, tree.splits, tree.leaves, tree.leaf_sums)

    def add(self, output: int, values: np.ndarray) -> None:
        leaves.add_values(self._thread_pool, values, self.leaves, self._rows.scores[output])


class CpuGrower(HostGrower):
    """Grows trees on a dense table, from a row-major copy of its bins."""

    def __init__(self, thread_pool: np.ndarray, inputs: GrowerInputs) -> None:
        super().__init__(thread_pool, inputs)
        self._X_binned, first_line = inputs.X_binned, inputs.widest.first_line
        blocks, lines = len(first_line) - 1, int(first_line[-1])
        # The nodes that keep a histogram share no rows, and each has enough to repay it.
        repaid = self._n_rows * blocks // (KEEP_ROWS_PER_LINE * lines)
        slots = self._count_slots(workspace.POOL_BYTES // (lines * workspace.LINE_BYTES), repaid)
        self._space = workspace.histogram_space(lines, slots, len(thread_pool))
        if self._n_rows < 2 * ROWS_PER_LINE * lines:  # threads will never divide the rows
            self._space = self._space._replace(partials=self._space.partials[:0].copy())
        self._word_memory = word_memory(blocks, self._X_binned.shape[1])
        self._complete = self._X_binned[:, : self._n_rows].min(axis=1, initial=BINS - 1) > MISSING

    def _count_slots(self, most: int, repaid: int) -> int:
        return min(most, repaid, self._max_leaves)

    def use(self, layout: Layout) -> None:
        count = int(self._tree.settings[0].tree_features)
        self._layout = layout
        self._words = arrange(layout, count, self._complete, self._word_memory)
        pack_words(self._thread_pool, self._X_binned, layout.features, self._words)

    def grow(self, output: int, seed: int) -> Grown:
        spaces = self._layout, self._words, self._space, self._row_space
        return self._grow_with(grow, *spaces, self._X_binned, self._rows.grad_hess[output], seed)
