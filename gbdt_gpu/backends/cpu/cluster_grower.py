"""A CPU's steps in growing a cluster's trees."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gbdt_gpu.backends.base import EXPANSIONS_PER_LEAF, GrowerInputs, Step, divide_pool
from gbdt_gpu.backends.cluster_grower import CANDIDATE_WORDS, ClusterGrower, DenseClusterGrower
from gbdt_gpu.backends.cpu.grower import CpuGrower, HostGrower
from gbdt_gpu.backends.exchanges import Exchanging, Seat, SharedExchanges
from gbdt_gpu.collectives.partition import RowPartition
from gbdt_kernels.cpu import waves, workspace
from gbdt_kernels.cpu.jobs import Call, Jobs
from gbdt_kernels.cpu.search import SCAN, SUM
from gbdt_kernels.rules.fixed_point import NONZERO
from gbdt_kernels.rules.records import Layout


class HostClusterGrower(ClusterGrower, HostGrower):
    """What a CPU does for a cluster's tree, whether the table is dense or sparse."""

    def growing_one(self, output: int) -> Step:
        return SharedExchanges(self._communicator, [partial(self._growth, output)])

    def growing(self) -> list[Step]:
        def grow_in_turn(team: int, seat: Seat) -> Exchanging[None]:
            for output in range(team, len(self.leaves), self._teams):
                yield from self._growth(output, seat)

        jobs = [partial(grow_in_turn, team) for team in range(self._teams)]
        return [SharedExchanges(self._communicator, jobs)]

    def _grad_hess_at(self, output: int, places: np.ndarray) -> np.ndarray:
        return self._searched[output, places]

    def _measure(self, output: int, anchors: np.ndarray) -> np.ndarray:
        part_exponent_stats = self._places[output][1].part_exponent_stats
        waves.measure(self._thread_pool, self._searched[output], anchors, part_exponent_stats)
        return part_exponent_stats[0, :, : NONZERO + 1].copy()

    def _sample(self, output: int, exponent_stats: np.ndarray) -> int:
        tree, rows = self._places[output]
        return waves.sample(self._thread_pool, tree, exponent_stats, self._searched[output], rows)


class CpuClusterGrower(HostClusterGrower, DenseClusterGrower, CpuGrower):
    """Grows one worker's part of each tree, a wave of node expansions at a time."""

    expansions_per_leaf = EXPANSIONS_PER_LEAF

    def __init__(
        self, thread_pool: np.ndarray, inputs: GrowerInputs, partition: RowPartition
    ) -> None:
        ClusterGrower.__init__(self, partition, inputs.settings)
        CpuGrower.__init__(self, thread_pool, inputs)
        sizes = self._most_expansions, self._width, self._kept_slots
        self._team_waves = [waves.wave_space(*sizes) for _ in range(self._teams)]

    def _form_teams(self, inputs: GrowerInputs) -> tuple[int, int]:
        """Teams take turns with all the threads. Each has a whole pool, on every worker alike."""
        pool = self._most_expansions * int(inputs.widest.first_line[-1]) * workspace.LINE_BYTES
        return min(max(workspace.POOL_BYTES // pool, 1), len(self.leaves)), len(self._thread_pool)

    def use(self, layout: Layout) -> None:
        super().use(layout)
        self._bound: dict[tuple[Any, ...], Jobs] = {}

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

    def _plant(self, output: int, rows: int, held: int) -> None:
        waves.plant_root(self._places[output][0], self._wave(output), rows, held)

    def _wave(self, output: int) -> waves.Wave:
        return self._team_waves[output % self._teams]

    def _run(self, bind: Callable[..., Call], *arguments: Any) -> None:
        """Make a call, which is bound only once for the features in use."""
        if (key := (bind.__name__, *arguments)) not in self._bound:
            self._bound[key] = Jobs(self._thread_pool, [[bind(*arguments)]])
        self._bound[key]()

    def _bind_search(self, output: int, blocks: range | None) -> Call:
        """Bind a wave's sums, or else its scan of some blocks."""
        (tree, rows), space = self._places[output], self._spaces[output % self._teams]
        words = self._words
        if blocks is not None:  # a scan reads no bins, so each block may pass for a word
            first_block = np.arange(blocks.start, blocks.stop + 1, dtype=np.int32)
            words = words._replace(first_block=first_block)
        return waves.work(
            tree, self._layout, words, space, rows, self._X_binned, self._searched[output],
            self._wave(output), space.best.view(np.int64).reshape(-1, 2, CANDIDATE_WORDS),
            SUM if blocks is None else SCAN, threads=self._threads, work=self._work,
        )  # fmt: skip

    def _bind_plan(self, output: int) -> Call:
        tree = self._places[output][0]
        return waves.plan(tree, self._layout, self._wave(output), threads=1, work=1)

    def _sum_wave(self, output: int) -> tuple[np.ndarray, np.ndarray]:
        self._run(self._bind_search, output, None)
        wave = self._wave(output)
        return self._spaces[output % self._teams].pool, wave.slots[: wave.counts[waves.SUMMED]]

    def _scan_wave(self, output: int, blocks: range) -> np.ndarray:
        self._run(self._bind_search, output, blocks)
        wave = self._wave(output)
        return wave.best_words[: 2 * wave.counts[waves.TASKS]]

    def _plan_wave(self, output: int, best: np.ndarray) -> bool:
        wave = self._wave(output)
        wave.best_words[: len(best)] = best
        self._run(self._bind_plan, output)
        return bool(wave.counts[waves.TASKS])

    def _finish(self, output: int) -> None:
        waves.finish(self._thread_pool, *self._places[output], self._X_binned)
