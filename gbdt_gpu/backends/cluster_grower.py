"""Growing a tree on a cluster: each worker sums its own rows, and all search the total."""

from abc import abstractmethod

import numpy as np

from gbdt_gpu.backends.base import Grower, Step
from gbdt_gpu.backends.communicator import RowPartition
from gbdt_gpu.backends.histogram_sums import HistogramSums
from gbdt_kernels.rules.fixed_point import TOP
from gbdt_kernels.rules.planner import samples_rows
from gbdt_kernels.rules.records import NO_SLOT


class ClusterGrower(Grower):
    """Grows a tree in step with the other workers. A device supplies the steps."""

    def __init__(self, partition: RowPartition, settings: np.ndarray) -> None:
        self._communicator, self._all_rows = partition.communicator, partition.n_rows
        self._sums = HistogramSums(partition.communicator)
        self._samples = samples_rows(settings[0])
        # Whoever holds one of the rows that `middle_gradient` reads sends it to the others.
        anchors = np.array([0, partition.n_rows // 2, partition.n_rows - 1])
        places = np.searchsorted(partition.rows, anchors)
        self._holds_anchor = np.searchsorted(partition.rows, anchors, "right") > places
        self._anchor_places = places * self._holds_anchor

    def growing(self) -> list[Step]:
        return Grower.growing(self)  # each tree in turn, between exchanges

    def grow(self, output: int) -> None:
        communicator = self._communicator
        anchors = communicator.allreduce(
            self._grad_hess_at(output, self._anchor_places) * self._holds_anchor
        )
        part_exponent_stats = np.array(communicator.allgather(self._measure(output, anchors)))
        exponent_stats = part_exponent_stats.sum(axis=0)
        exponent_stats[:, TOP] = part_exponent_stats[..., TOP].max(axis=0)
        held = self._sample(output, exponent_stats)
        self._plant(sum(communicator.allgather(held)) if self._samples else self._all_rows, held)
        more = True
        while more:
            slots = self._sum_wave(output)
            self._add_up(slots[slots != NO_SLOT])
            more = self._scan_wave(output)
        self._finish(output)
        sums = self.trees.leaf_sums[output, : self.trees.state["splits"][output] + 1]
        sums[...] = communicator.allreduce(sums)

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
    def _plant(self, rows: int, held: int) -> None:
        """Make the root, which has `rows` rows in all and `held` of them here."""

    @abstractmethod
    def _sum_wave(self, output: int) -> np.ndarray:
        """Partition the wave's nodes and sum their children. Return each search's slot."""

    @abstractmethod
    def _add_up(self, slots: np.ndarray) -> None:
        """Replace the histograms in these slots by their totals over the workers."""

    @abstractmethod
    def _scan_wave(self, output: int) -> bool:
        """Search the children and plan the next wave. Return whether there is one."""

    @abstractmethod
    def _finish(self, output: int) -> None:
        """Find each row's leaf, and put the tree in `trees` with this worker's leaf sums."""
