"""A CPU's steps in growing a cluster's trees."""

import math

import numpy as np

from gbdt_gpu.backends.base import EXPANSIONS_A_LEAF, Grown, Problem, divide_pool
from gbdt_gpu.backends.cluster_grower import ClusterGrower
from gbdt_gpu.backends.cpu_grower import CpuGrower
from gbdt_gpu.share import Share
from gbdt_kernels.cpu import rounds
from gbdt_kernels.cpu.search import SCAN, SUM
from gbdt_kernels.rules.fixed_point import NONZERO
from gbdt_kernels.rules.planner import FINISHED, ORIGIN

# A wrong guess costs a CPU real time, so it backs only this share of the splits still to be made.
# With 31 leaves, 0.4 to 0.7 were about equal; with 255, 0.2 to 0.4.
BOLDNESS = 0.4


class CpuClusterGrower(ClusterGrower, CpuGrower):
    expansions_a_leaf = EXPANSIONS_A_LEAF

    def __init__(self, team: np.ndarray, problem: Problem, share: Share) -> None:
        ClusterGrower.__init__(self, share, problem.settings)
        CpuGrower.__init__(self, team, problem)

    @property
    def _most_expansions(self) -> int:
        return self.expansions_a_leaf * self._max_leaves

    def _count_slots(self, most: int) -> int:
        slots, self._kept_slots, self._width = divide_pool(
            most, self._most_expansions, self._max_leaves
        )
        return slots

    def _pairs_at(self, output: int, places: np.ndarray) -> np.ndarray:
        return self._rows.pairs[output, places]

    def _measure(self, output: int, seed: int, anchors: np.ndarray) -> np.ndarray:
        self._tree.state["seed"], spreads = seed, self._row_space.spreads
        rounds.measure(self._team, self._rows.pairs[output], anchors, spreads)
        return spreads[0, :, : NONZERO + 1].copy()

    def _sample(self, spread: np.ndarray) -> int:
        return rounds.sample(self._team, self._tree, spread, self._row_space)

    def _plant(self, rows: int, held: int) -> None:
        rounds.plant_root(self._tree, rows, held)
        self._tasks = self._expanded = np.array([ORIGIN])

    def _work(self, output: int, step: int) -> np.ndarray:
        slots = np.empty(2 * len(self._tasks), np.int64)
        rounds.work(
            self._team, self._tree, self._layout, self._words, self._space, self._row_space,
            self._columns, self._rows.pairs[output], self._tasks, self._kept_slots, slots, step,
        )  # fmt: skip
        return slots

    def _sum_round(self, output: int) -> np.ndarray:
        return self._work(output, SUM)

    def _add_up(self, slots: np.ndarray) -> None:
        pool = self._space.pool
        if len(slots) and (np.diff(slots) == 1).all():  # as they are until the pool is full
            self._sums.add_up(pool[slots[0] : slots[-1] + 1])
        else:
            self._sums.add_up(histograms := pool[slots])
            pool[slots] = histograms

    def _scan_round(self, output: int) -> bool:
        self._work(output, SCAN)
        known, reaches = np.empty(2 * len(self._expanded), int), np.empty(2 * len(self._expanded))
        needed = rounds.plan(self._tree, self._expanded, known, reaches)
        if needed == FINISHED:
            return False
        splits_left = self._max_leaves - 1 - int(self._tree.state["splits"][0])
        likely = np.argsort(-reaches, kind="stable")[: math.ceil(BOLDNESS * splits_left)]
        likely = known[likely[reaches[likely] > 0]]
        guesses = likely[~self._tree.nodes["expanded"][likely] & (likely != needed)]
        # Guesses must leave room for an expansion of each split that is still to be made.
        room = min(self._width - 1, self._most_expansions - len(self._expanded) - splits_left)
        self._tasks = np.concatenate([[needed], guesses[: max(room, 0)]])
        self._expanded = np.concatenate([self._expanded, self._tasks])
        return True

    def _finish(self, output: int) -> Grown:
        pairs = self._rows.pairs[output]
        rounds.finish(self._team, self._tree, self._row_space, self._columns, pairs)
        return self._grown()
