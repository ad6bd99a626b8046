"""Growing a tree on a cluster: each worker sums its own rows, and searches its own features."""

from abc import abstractmethod

import numpy as np

from gbdt_gpu.backends.base import Grower
from gbdt_gpu.backends.exchanges import Exchanging, Seat, gathered, totalled
from gbdt_gpu.backends.histogram_sums import HistogramSums, owned_blocks
from gbdt_gpu.collectives.partition import RowPartition
from gbdt_gpu.collectives.recycler import Recycler
from gbdt_kernels.rules.fixed_point import TOP
from gbdt_kernels.rules.planner import samples_rows
from gbdt_kernels.rules.records import CANDIDATE

# A split travels as int64s, of which its key is the first.
CANDIDATE_WORDS = CANDIDATE.itemsize // 8
# Under this many lines times leaves, two workers do better to swap a lone tree's whole histograms
# and spare an exchange a wave. On loopback, the two ways cost the same at about half this many.
SMALL_TREE_LINES = 1 << 16


class ClusterGrower(Grower):
    """Grows a tree in step with the other workers. A device supplies the steps."""

    def __init__(self, partition: RowPartition, settings: np.ndarray) -> None:
        self._communicator, self._all_rows = partition.communicator, partition.n_rows
        self._samples, self._recycler = samples_rows(settings[0]), Recycler()
        # Whoever holds one of the rows that `middle_gradient` reads sends it to the others.
        anchors = np.array([0, partition.n_rows // 2, partition.n_rows - 1])
        places = np.searchsorted(partition.rows, anchors)
        self._holds_anchor = np.searchsorted(partition.rows, anchors, "right") > places
        self._anchor_places = places * self._holds_anchor

    def _growth(self, output: int, seat: Seat) -> Exchanging[None]:
        """Grow one output's tree."""
        workers = self._communicator.size
        own_anchors = self._grad_hess_at(output, self._anchor_places) * self._holds_anchor
        anchors = yield from totalled(own_anchors, workers)
        part_exponent_stats = yield from gathered(self._measure(output, anchors), workers)
        exponent_stats = part_exponent_stats.sum(axis=0)
        exponent_stats[:, TOP] = part_exponent_stats[..., TOP].max(axis=0)
        held, rows = self._sample(output, exponent_stats), self._all_rows
        if self._samples:
            rows = int((yield from totalled(np.array([held], np.int64), workers))[0])
        self._plant(output, rows, held)
        yield from self._expand(output, seat)
        self._finish(output)
        sums = self.trees.leaf_sums[output, : self.trees.state["splits"][output] + 1]
        sums[...] = yield from totalled(sums, workers)

    @abstractmethod
    def _grad_hess_at(self, output: int, places: np.ndarray) -> np.ndarray:
        """Download some rows' packed gradients and hessians."""

    @abstractmethod
    def _measure(self, output: int, anchors: np.ndarray) -> np.ndarray:
        """The exponent statistics of this worker's gradients and hessians."""

    @abstractmethod
    def _sample(self, output: int, exponent_stats: np.ndarray) -> int:
        """Set the tree's precision, list its rows here, and return how many there are."""

    @abstractmethod
    def _plant(self, output: int, rows: int, held: int) -> None:
        """Make the root, which has `rows` rows in all and `held` of them here."""

    @abstractmethod
    def _expand(self, output: int, seat: Seat) -> Exchanging[None]:
        """Expand nodes until the tree is finished."""

    @abstractmethod
    def _finish(self, output: int) -> None:
        """Find each row's leaf, and put the tree in `trees` with this worker's leaf sums."""


class DenseClusterGrower(ClusterGrower):
    """Expands nodes by waves, and exchanges whole histograms."""

    def _expand(self, output: int, seat: Seat) -> Exchanging[None]:
        """A worker owns the same features throughout a tree, since it subtracts their totals."""
        rank, workers = self._communicator.rank, self._communicator.size
        first_line = self._first_line
        owned = owned_blocks(first_line, workers, seat.number)
        is_small = int(first_line[-1]) * self.trees.values.shape[1] < SMALL_TREE_LINES
        if both_own_all := workers == 2 and seat.jobs == 1 and is_small:
            owned = [range(len(first_line) - 1)] * workers
        lines = [range(first_line[blocks.start], first_line[blocks.stop]) for blocks in owned]
        sums, more = HistogramSums(lines, rank, self._recycler), True
        while more:
            pool, slots = self._sum_wave(output)
            yield from sums.reduce_scatter(pool, slots)
            self._keep(output, pool, lines[rank])
            best = self._scan_wave(output, owned[rank])
            if not both_own_all:
                found = yield from gathered(best, workers)
                best = found[found[..., 0].argmax(axis=0), np.arange(len(best))]
            more = self._plan_wave(output, best)

    @property
    @abstractmethod
    def _first_line(self) -> np.ndarray:
        """That of the `Layout` in use, on the host."""

    @abstractmethod
    def _sum_wave(self, output: int) -> tuple[np.ndarray, np.ndarray]:
        """Partition the wave's nodes and sum their children.

        Return a pool [slot, line, sum, lane] on the host, and its slots that have those sums.
        The lines that this worker owns are then totalled in place.
        """

    def _keep(self, output: int, pool: np.ndarray, lines: range) -> None:
        """Take back the totalled lines, if that pool was a copy."""

    @abstractmethod
    def _scan_wave(self, output: int, blocks: range) -> np.ndarray:
        """Find each child's best split in some blocks, as [search, CANDIDATE_WORDS]."""

    @abstractmethod
    def _plan_wave(self, output: int, best: np.ndarray) -> bool:
        """Adopt each child's best split, and plan the next wave. Return whether there is one."""
