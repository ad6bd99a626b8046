"""A CPU's steps in growing a cluster's trees."""

import math

import numpy as np

from gbdt_gpu.backends.base import EXPANSIONS_PER_LEAF, GrowerInputs, divide_pool
from gbdt_gpu.backends.cluster_grower import ClusterGrower
from gbdt_gpu.backends.communicator import RowPartition
from gbdt_gpu.backends.cpu.grower import CpuGrower
from gbdt_kernels.cpu import waves
from gbdt_kernels.cpu.search import SCAN, SUM
from gbdt_kernels.rules.fixed_point import NONZERO
from gbdt_kernels.rules.planner import FINISHED, ORIGIN

# A wrong guess costs a CPU real time, so it backs only this fraction of the splits to come.
# With 31 leaves, 0.4 to 0.7 were about equal; with 255, 0.2 to 0.4.
SPECULATED_FRACTION = 0.4


class CpuClusterGrower(ClusterGrower, CpuGrower):
    """Grows one worker's part of each tree, a wave of node expansions at a time."""

    expansions_per_leaf, grows_side_by_side = EXPANSIONS_PER_LEAF, False

    def __init__(
        self, thread_pool: np.ndarray, inputs: GrowerInputs, partition: RowPartition
    ) -> None:
        ClusterGrower.__init__(self, partition, inputs.settings)
        CpuGrower.__init__(self, thread_pool, inputs)
        (self._space,) = self._spaces

    @property
    def _most_expansions(self) -> int:
        return self.expansions_per_leaf * self._max_leaves

    def _count_slots(self, most: int, repaid: int) -> int:
        """Workers exchange whole histograms, so even a small node needs a slot."""
        slots, self._kept_slots, self._width = divide_pool(
            most, self._most_expansions, self._max_leaves
        )
        return slots

    def _grad_hess_at(self, output: int, places: np.ndarray) -> np.ndarray:
        return self._searched[output, places]

    def _measure(self, output: int, anchors: np.ndarray) -> np.ndarray:
        self._tree, self._row_space = self._places[output]
        part_exponent_stats = self._row_space.part_exponent_stats
        waves.measure(self._thread_pool, self._searched[output], anchors, part_exponent_stats)
        return part_exponent_stats[0, :, : NONZERO + 1].copy()

    def _sample(self, output: int, exponent_stats: np.ndarray) -> int:
        arrays = exponent_stats, self._searched[output], self._row_space
        return waves.sample(self._thread_pool, self._tree, *arrays)

    def _plant(self, rows: int, held: int) -> None:
        waves.plant_root(self._tree, rows, held)
        self._tasks = self._expanded = np.array([ORIGIN])

    def _search(self, output: int, step: int) -> np.ndarray:
        """Run one step of the wave's searches, and return the slots of their histograms."""
        slots = np.empty(2 * len(self._tasks), np.int64)
        waves.work(
            self._thread_pool, self._tree, self._layout, self._words, self._space, self._row_space,
            self._X_binned, self._searched[output], self._tasks, self._kept_slots, slots,
            step,
        )  # fmt: skip
        return slots

    def _sum_wave(self, output: int) -> np.ndarray:
        return self._search(output, SUM)

    def _add_up(self, slots: np.ndarray) -> None:
        """Sum these slots' histograms over all the workers, in place."""
        pool = self._space.pool
        if len(slots) and (np.diff(slots) == 1).all():  # as they are until the pool is full
            self._sums.add_up(pool[slots[0] : slots[-1] + 1])
        else:
            self._sums.add_up(histograms := pool[slots])
            pool[slots] = histograms

    def _scan_wave(self, output: int) -> bool:
        """Find the wave's splits and choose the next wave. Return whether there is one."""
        self._search(output, SCAN)
        known, priorities = (
            np.empty(2 * len(self._expanded), int),
            np.empty(2 * len(self._expanded)),
        )
        needed = waves.plan(self._tree, self._expanded, known, priorities)
        if needed == FINISHED:
            return False
        splits_left = self._max_leaves - 1 - int(self._tree.state["splits"][0])
        likely = np.argsort(-priorities, kind="stable")[
            : math.ceil(SPECULATED_FRACTION * splits_left)
        ]
        likely = known[likely[priorities[likely] > 0]]
        guesses = likely[~self._tree.nodes["expanded"][likely] & (likely != needed)]
        # Guesses must leave room for an expansion of each split that is still to be made.
        room = min(self._width - 1, self._most_expansions - len(self._expanded) - splits_left)
        self._tasks = np.concatenate([[needed], guesses[: max(room, 0)]])
        self._expanded = np.concatenate([self._expanded, self._tasks])
        return True

    def _finish(self, output: int) -> None:
        waves.finish(self._thread_pool, self._tree, self._row_space, self._X_binned)
