"""A CPU's steps in growing a cluster's trees."""

import math
from functools import partial

import numpy as np

from gbdt_gpu.backends.base import EXPANSIONS_PER_LEAF, GrowerInputs, Step, divide_pool
from gbdt_gpu.backends.cluster_grower import CANDIDATE_WORDS, ClusterGrower
from gbdt_gpu.backends.communicator import RowPartition
from gbdt_gpu.backends.cpu.grower import CpuGrower
from gbdt_gpu.backends.exchanges import Exchanging, Seat, SharedExchanges
from gbdt_kernels.cpu import waves, workspace
from gbdt_kernels.cpu.search import SCAN, SUM
from gbdt_kernels.cpu.words import Words
from gbdt_kernels.rules.fixed_point import NONZERO
from gbdt_kernels.rules.planner import FINISHED, ORIGIN
from gbdt_kernels.rules.records import CANDIDATE, NO_SLOT

# A wrong guess costs a CPU real time, so it backs only this fraction of the splits to come.
# With 31 leaves, 0.4 to 0.7 were about equal; with 255, 0.2 to 0.4.
SPECULATED_FRACTION = 0.4


class CpuClusterGrower(ClusterGrower, CpuGrower):
    """Grows one worker's part of each tree, a wave of node expansions at a time."""

    expansions_per_leaf = EXPANSIONS_PER_LEAF

    def __init__(
        self, thread_pool: np.ndarray, inputs: GrowerInputs, partition: RowPartition
    ) -> None:
        ClusterGrower.__init__(self, partition, inputs.settings)
        CpuGrower.__init__(self, thread_pool, inputs)
        # By output: the nodes that this wave expands, and those of every wave.
        self._tasks, self._expanded = dict[int, np.ndarray](), dict[int, np.ndarray]()

    def _form_teams(self, inputs: GrowerInputs) -> tuple[int, int]:
        """Teams take turns with all the threads. Each has a whole pool, on every worker alike."""
        pool = self._most_expansions * int(inputs.widest.first_line[-1]) * workspace.LINE_BYTES
        return min(max(workspace.POOL_BYTES // pool, 1), len(self.leaves)), len(self._thread_pool)

    def grow(self, output: int) -> None:
        SharedExchanges(self._communicator, [partial(self._growth, output)])()

    def growing(self) -> list[Step]:
        def grow_in_turn(team: int, seat: Seat) -> Exchanging[None]:
            for output in range(team, len(self.leaves), self._teams):
                yield from self._growth(output, seat)

        jobs = [partial(grow_in_turn, team) for team in range(self._teams)]
        return [SharedExchanges(self._communicator, jobs)]

    @property
    def _first_line(self) -> np.ndarray:
        return self._layout.first_line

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
        part_exponent_stats = self._places[output][1].part_exponent_stats
        waves.measure(self._thread_pool, self._searched[output], anchors, part_exponent_stats)
        return part_exponent_stats[0, :, : NONZERO + 1].copy()

    def _sample(self, output: int, exponent_stats: np.ndarray) -> int:
        tree, rows = self._places[output]
        return waves.sample(self._thread_pool, tree, exponent_stats, self._searched[output], rows)

    def _plant(self, output: int, rows: int, held: int) -> None:
        waves.plant_root(self._places[output][0], rows, held)
        self._tasks[output] = self._expanded[output] = np.array([ORIGIN])

    def _search(self, output: int, words: Words, step: int) -> tuple[np.ndarray, np.ndarray]:
        """Run one step of the wave's searches. Return the slots of a SUM, and a SCAN's splits."""
        (tree, rows), space = self._places[output], self._spaces[output % self._teams]
        slots = np.empty(2 * len(self._tasks[output]), np.int64)
        found = np.zeros((len(slots), CANDIDATE_WORDS), np.int64)
        waves.work(
            self._thread_pool, tree, self._layout, words, space, rows, self._X_binned,
            self._searched[output], self._tasks[output], self._kept_slots, slots,
            space.best.view(np.int64).reshape(-1, 2, CANDIDATE_WORDS), found, step,
        )  # fmt: skip
        return slots, found

    def _sum_wave(self, output: int) -> tuple[np.ndarray, np.ndarray]:
        slots, _ = self._search(output, self._words, SUM)
        return self._spaces[output % self._teams].pool, slots[slots != NO_SLOT]

    def _scan_wave(self, output: int, blocks: range) -> np.ndarray:
        """A scan reads no bins, so it can be given these blocks as if each were a word."""
        first_block = np.arange(blocks.start, blocks.stop + 1, dtype=np.int32)
        return self._search(output, self._words._replace(first_block=first_block), SCAN)[1]

    def _plan_wave(self, output: int, best: np.ndarray) -> bool:
        tree, expanded = self._places[output][0], self._expanded[output]
        best = best.view(CANDIDATE).reshape(-1, 1, 2)
        waves.adopt(tree, self._layout, self._tasks[output], best)
        known, priorities = np.empty(2 * len(expanded), int), np.empty(2 * len(expanded))
        needed = waves.plan(tree, expanded, known, priorities)
        if needed == FINISHED:
            return False
        splits_left = self._max_leaves - 1 - int(tree.state["splits"][0])
        likely = np.argsort(-priorities, kind="stable")[
            : math.ceil(SPECULATED_FRACTION * splits_left)
        ]
        likely = known[likely[priorities[likely] > 0]]
        guesses = likely[~tree.nodes["expanded"][likely] & (likely != needed)]
        # Guesses must leave room for an expansion of each split that is still to be made.
        room = min(self._width - 1, self._most_expansions - len(expanded) - splits_left)
        self._tasks[output] = np.concatenate([[needed], guesses[: max(room, 0)]])
        self._expanded[output] = np.concatenate([expanded, self._tasks[output]])
        return True

    def _finish(self, output: int) -> None:
        waves.finish(self._thread_pool, *self._places[output], self._X_binned)
