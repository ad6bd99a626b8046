"""Growing trees on the CPU."""

from abc import abstractmethod
from functools import cached_property

import numpy as np

from gbdt_gpu.backends.base import Grower, GrowerInputs, Step, host_trees, tree_shapes
from gbdt_gpu.backends.cpu.costs import most_rows
from gbdt_kernels.cpu import leaves, workspace
from gbdt_kernels.cpu.grow import KEEP_ROWS_PER_LINE, grow
from gbdt_kernels.cpu.jobs import Call, Jobs, teams_for
from gbdt_kernels.cpu.search import LINE_COST, ROWS_PER_LINE
from gbdt_kernels.cpu.simd import aligned_zeros
from gbdt_kernels.cpu.words import arrange, pack_words, word_memory
from gbdt_kernels.rules.records import BINS, MISSING, Layout, Tree


class HostGrower(Grower):
    """What growth needs on the CPU, whether the table is dense or sparse.

    The outputs are dealt to some teams of threads, and each team has its own work space.
    """

    expansions_per_leaf = 1

    def __init__(self, thread_pool: np.ndarray, inputs: GrowerInputs, work: int) -> None:
        """`work` is that of summing all the rows."""
        _, self._rows, self._settings, self._sampling_group_ids, _, self._searched = inputs
        self._n_rows = int(self._settings["rows"][0])
        self._max_leaves = int(self._settings["max_leaves"][0])
        self._thread_pool, self._work = thread_pool, work
        self.leaves = aligned_zeros(self._rows.scores.shape, np.int32)
        self.trees = host_trees(len(self.leaves), self._max_leaves)
        self._teams, self._threads = self._form_teams(inputs)

    def _form_teams(self, inputs: GrowerInputs) -> tuple[int, int]:
        """How many teams there are, and the threads of each."""
        teams = teams_for(len(self._thread_pool), len(self.leaves), self._work)
        return teams, len(self._thread_pool) // teams

    @cached_property
    def _places(self) -> list[tuple[Tree, workspace.RowSpace]]:
        """Where each output's tree grows."""
        shapes = tree_shapes(self._max_leaves, self.expansions_per_leaf * self._max_leaves)
        trees, places = self.trees, list[tuple[Tree, workspace.RowSpace]]()
        for k, own in enumerate(zip(self.leaves, self._rows.grad_hess, strict=True)):
            if k < self._teams:
                arrays = {name: np.zeros(*shape) for name, shape in shapes.items()}
                tree = Tree(self._settings, self._sampling_group_ids, **arrays)
                rows = workspace.row_space(self._n_rows, *own, self._max_leaves, self._threads)
            else:
                tree, rows = places[k % self._teams]
            tree = tree._replace(
                state=trees.state[k : k + 1], splits=trees.splits[k], leaves=trees.leaves[k],
                leaf_sums=trees.leaf_sums[k],
            )  # fmt: skip
            places.append((tree, rows._replace(leaves=own[0], grad_hess=own[1])))
        return places

    @abstractmethod
    def _bind(self, output: int) -> Call:
        """Bind the growth of one tree."""

    def growing_one(self, output: int) -> Step:
        return lambda: Jobs(self._thread_pool, [[self._bind(output)]])()

    def growing(self) -> list[Step]:
        calls = [self._bind(output) for output in range(len(self.leaves))]
        return [Jobs(self._thread_pool, [calls[t :: self._teams] for t in range(self._teams)])]

    def adding(self) -> list[Step]:
        each, threads = (self.trees.values, self.leaves, self._rows.scores), len(self._thread_pool)
        jobs = [
            [leaves.add_values(*own, threads=threads, work=self._n_rows)]
            for own in zip(*each, strict=True)
        ]
        return [Jobs(self._thread_pool, jobs)]


class CpuGrower(HostGrower):
    """Grows trees on a dense table, from a row-major copy of its bins."""

    def __init__(self, thread_pool: np.ndarray, inputs: GrowerInputs) -> None:
        self._X_binned, first_line = inputs.X_binned, inputs.widest.first_line
        blocks, lines = len(first_line) - 1, int(first_line[-1])
        super().__init__(thread_pool, inputs, self._X_binned.shape[1] * blocks + LINE_COST * lines)
        # The nodes that keep a histogram share no rows, and each has enough to repay it.
        repaid = self._n_rows * blocks // (KEEP_ROWS_PER_LINE * lines)
        most = workspace.POOL_BYTES // (self._teams * lines * workspace.LINE_BYTES)
        slots, divides = self._count_slots(most, repaid), self._n_rows >= 2 * ROWS_PER_LINE * lines
        self._spaces = [
            workspace.histogram_space(lines, slots, self._threads, divides)
            for _ in range(self._teams)
        ]
        self._word_memory = word_memory(blocks, self._X_binned.shape[1])
        self._complete = self._X_binned[:, : self._n_rows].min(axis=1, initial=BINS - 1) > MISSING

    def _count_slots(self, most: int, repaid: int) -> int:
        return min(most, repaid, self._max_leaves)

    def use(self, layout: Layout) -> None:
        count = int(self._settings["tree_features"][0])
        self._layout = layout
        self._words = arrange(layout, count, self._complete, self._word_memory)
        self._words.most_rows[:] = most_rows(self._words, self._settings[0], self._X_binned.shape)
        pack_words(self._thread_pool, self._X_binned, layout.features, self._words)

    def _bind(self, output: int) -> Call:
        (tree, rows), space = self._places[output], self._spaces[output % self._teams]
        return grow(
            tree, self._layout, self._words, space, rows, self._X_binned,
            self._searched[output], threads=self._threads, work=self._work,
        )  # fmt: skip
