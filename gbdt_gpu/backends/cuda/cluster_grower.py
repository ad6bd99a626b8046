"""A GPU's steps in growing a cluster's trees."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import cupy
import numpy as np

from gbdt_gpu.backends.base import Grower, GrowerInputs, Step
from gbdt_gpu.backends.cluster_grower import CANDIDATE_WORDS, ClusterGrower, DenseClusterGrower
from gbdt_gpu.backends.cuda.batch import BoundTree, Place, PlacedTrees, TreeJob, WorkSpace, in_turns
from gbdt_gpu.backends.cuda.grower import CudaGrower
from gbdt_gpu.backends.exchanges import Exchanging, Seat, SharedExchanges
from gbdt_gpu.collectives.communicator import Communicator
from gbdt_gpu.collectives.partition import RowPartition
from gbdt_kernels.cuda.device import Launch, compile_together, upload
from gbdt_kernels.cuda.signatures import Kernel
from gbdt_kernels.rules.records import BLOCK, NO_SLOT


class _PausingWaves(PlacedTrees):
    """One tree, whose waves stop after the sums and after the scan."""

    def __init__(self, space: WorkSpace, job: TreeJob, start: int) -> None:
        """Its part of the work space begins at byte `start`."""

        def bind(place: Place) -> BoundTree:
            return job.bind(place._replace(memory=place.memory[start:]))

        super().__init__(space, [job._replace(bind=bind, bytes=start + job.bytes)])
        device, (tree,) = space.device, self.trees
        self.tree, growth = tree, tree.growth
        self.slots = cupy.empty(len(growth.searches), np.int64)
        listing = device.over(len(self.slots), Kernel("histogram.list_summed"), growth, self.slots)
        summing, planning = [*tree.summing, listing], tree.planning + tree.closing
        compile_together(planning + tree.scanning + summing + tree.opening, space.cores)
        self.sum, self.plan = device.graph(summing), device.graph(planning)
        self.scans: dict[range, Launch] = {}  # by the blocks of features that this worker owns
        self.pool = growth.pool.memory.view(np.int64).reshape(len(growth.pool), -1, 3, BLOCK)
        self.best_keys = growth.best_keys.memory.view(np.int64)
        words = growth.candidates.memory.view(np.int64)
        self.candidates = words.reshape(*growth.candidates.shape, CANDIDATE_WORDS)
        self.searches, self.summed = 0, list[int]()  # in this wave


class ClusterTree(NamedTuple):
    """One tree to grow every round, once it has a place."""

    job: TreeJob
    growth: Callable[[_PausingWaves, Seat], Exchanging[None]]


class ClusterTrees:
    """Grows some trees whenever it is called. As many as every GPU has room for share messages."""

    def __init__(
        self, space: WorkSpace, communicator: Communicator, trees: Sequence[ClusterTree]
    ) -> None:
        self._space, self.communicator, self.trees = space, communicator, trees
        # Python 3.11 locks a cached_property for all instances, so one that talks could deadlock.
        self._turns: list[SharedExchanges] = []

    def _plan_turns(self) -> list[SharedExchanges]:
        space, own = self._space, [tree.job for tree in self.trees]
        sizes = [space.budget(), *(job.bytes for job in own)]
        budgets, *by_job = zip(*self.communicator.allgather(sizes), strict=True)
        largest = [
            job._replace(bytes=max(each), goes_alone=False)
            for job, each in zip(own, by_job, strict=True)
        ]
        ends = itertools.accumulate(map(len, in_turns(largest, min(budgets), len(own))), initial=0)
        turns = [self.trees[slice(*span)] for span in itertools.pairwise(ends)]
        space.take(max(sum(tree.job.bytes for tree in turn) for turn in turns))
        return list(map(self._placed, turns))

    def _placed(self, trees: Sequence[ClusterTree]) -> SharedExchanges:
        starts = itertools.accumulate((tree.job.bytes for tree in trees), initial=0)
        jobs = [
            functools.partial(tree.growth, _PausingWaves(self._space, tree.job, start))
            for tree, start in zip(trees, starts, strict=False)
        ]
        return SharedExchanges(self.communicator, jobs)

    def __call__(self) -> None:
        self._turns = self._turns or self._plan_turns()
        for turn in self._turns:
            turn()


class CudaClusterGrower(DenseClusterGrower, CudaGrower):
    small_rows = 0  # workers exchange histograms, so every node needs one

    def __init__(self, space: WorkSpace, inputs: GrowerInputs, partition: RowPartition) -> None:
        ClusterGrower.__init__(self, partition, inputs.settings)
        CudaGrower.__init__(self, space, inputs)
        self._placed: dict[int, _PausingWaves] = {}  # by output, while its tree grows

    def _trees(self, outputs: Sequence[int]) -> ClusterTrees:
        def growth(output: int, waves: _PausingWaves, seat: Seat) -> Exchanging[None]:
            self._placed[output] = waves
            yield from self._growth(output, seat)
            del self._placed[output]

        trees = [ClusterTree(self._job(k), functools.partial(growth, k)) for k in outputs]
        return ClusterTrees(self._space, self._communicator, trees)

    def twins(self) -> Sequence[Grower]:
        """Every worker must take the same turns, whatever room its GPU has."""
        return [self]

    def growing_one(self, output: int) -> Step:
        return self._trees([output])

    def growing(self) -> list[Step]:
        return [self._trees(range(len(self.leaves)))]

    def _pool_bytes(self) -> int:
        """The pool decides which nodes are summed, so it has one size on every GPU."""
        return min(self._communicator.allgather(super()._pool_bytes()))

    @property
    def _first_line(self) -> np.ndarray:
        return self._layout.host["first_line"]

    def _grad_hess_at(self, output: int, places: np.ndarray) -> np.ndarray:
        return self._searched[output][upload(places)].get()

    def _measure(self, output: int, anchors: np.ndarray) -> np.ndarray:
        exponent_stats, on_device = self._placed[output].exponent_stats[0], upload(anchors)
        self._bind_measuring(output, on_device, exponent_stats)()
        return exponent_stats.get()

    def _sample(self, output: int, exponent_stats: np.ndarray) -> int:
        waves = self._placed[output]
        waves.exponent_stats[0].set(exponent_stats)
        waves.orders.send()
        for launch in waves.tree.opening:
            launch()
        return int(waves.tree.growth.fills.memory.view(np.int64)[0])

    def _plant(self, output: int, rows: int, held: int) -> None:
        waves, sampled = self._placed[output], upload(np.array([rows], np.int64))
        self._bind_plan(waves.tree.growth, sampled)()
        self._fetch_plan(waves)

    def _sum_wave(self, output: int) -> tuple[np.ndarray, np.ndarray]:
        """A slot comes at a time, so that the GPU needs no room for a copy."""
        waves = self._placed[output]
        waves.sum()
        waves.summed = [slot for slot in waves.slots.get().tolist() if slot != NO_SLOT]
        histograms = np.empty((len(waves.summed), *waves.pool.shape[1:]), np.int64)
        for slot, histogram in zip(waves.summed, histograms, strict=True):
            waves.pool[slot].get(out=histogram)
        return histograms, np.arange(len(histograms))

    def _keep(self, output: int, pool: np.ndarray, lines: range) -> None:
        waves, own = self._placed[output], slice(lines.start, lines.stop)
        if lines:
            for slot, histogram in zip(waves.summed, pool, strict=True):
                waves.pool[slot, own].set(histogram[own])

    def _scan_wave(self, output: int, blocks: range) -> np.ndarray:
        waves = self._placed[output]
        if not blocks:
            return np.zeros((waves.searches, CANDIDATE_WORDS), np.int64)
        if blocks not in waves.scans:
            waves.scans[blocks] = self._bind_scan(waves.tree.growth, blocks)
        candidates = waves.candidates[: waves.searches]
        candidates.set(np.zeros(candidates.shape, np.int64))  # the scan writes only what it finds
        waves.scans[blocks]()
        found = candidates.get()
        return found[np.arange(len(found)), found[..., 0].argmax(axis=1)]

    def _plan_wave(self, output: int, best: np.ndarray) -> bool:
        """Every column gets the best split, so the plan finds it in that of its feature."""
        waves = self._placed[output]
        waves.candidates[: len(best)].set(best[:, None].repeat(waves.candidates.shape[1], axis=1))
        waves.best_keys[: len(best)].set(best[:, 0].copy())
        waves.plan()
        return self._fetch_plan(waves)

    def _fetch_plan(self, waves: _PausingWaves) -> bool:
        waves.reports.fetch()
        waves.searches = 2 * int(waves.controls["tasks"][0])
        return waves.searches > 0

    def _finish(self, output: int) -> None:
        """The last wave has found the leaves, and fetched the tree."""
