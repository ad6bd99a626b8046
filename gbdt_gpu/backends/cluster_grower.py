"""Growing a tree on a cluster: each worker sums its own rows, and all search the total."""

from abc import abstractmethod

import numpy as np

from gbdt_gpu.backends.base import Grower, Grown
from gbdt_gpu.backends.histogram_sums import HistogramSums
from gbdt_gpu.share import Share
from gbdt_kernels.rules.draws import DRAWS
from gbdt_kernels.rules.fixed_point import TOP
from gbdt_kernels.rules.records import NO_SLOT


class ClusterGrower(Grower):
    """The exchanges between the steps of a tree. A device supplies the steps."""

    def __init__(self, share: Share, settings: np.ndarray) -> None:
        self._peers, self._all_rows = share.peers, share.n_rows
        self._sums = HistogramSums(share.peers)
        self._samples = settings[0].sample_below < DRAWS
        # Whoever holds one of the rows that `middle_gradient` reads tells the others its pair.
        anchors = np.array([0, share.n_rows // 2, share.n_rows - 1])
        places = np.searchsorted(share.rows, anchors)
        self._holds_anchor = np.searchsorted(share.rows, anchors, "right") > places
        self._anchor_places = places * self._holds_anchor

    def grow(self, output: int, seed: int) -> Grown:
        peers = self._peers
        anchors = peers.total(self._pairs_at(output, self._anchor_places) * self._holds_anchor)
        spreads = np.array(peers.gather(self._measure(output, seed, anchors)))
        spread = spreads.sum(axis=0)
        spread[:, TOP] = spreads[..., TOP].max(axis=0)
        held = self._sample(spread)
        self._plant(sum(peers.gather(held)) if self._samples else self._all_rows, held)
        more = True
        while more:
            slots = self._sum_round(output)
            self._add_up(slots[slots != NO_SLOT])
            more = self._scan_round(output)
        grown = self._finish(output)
        return grown._replace(leaf_sums=peers.total(grown.leaf_sums))

    @abstractmethod
    def _pairs_at(self, output: int, places: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _measure(self, output: int, seed: int, anchors: np.ndarray) -> np.ndarray:
        """The spread of this worker's pairs."""

    @abstractmethod
    def _sample(self, spread: np.ndarray) -> int:
        """Set the tree's precision, list its rows here, and return how many there are."""

    @abstractmethod
    def _plant(self, rows: int, held: int) -> None: ...

    @abstractmethod
    def _sum_round(self, output: int) -> np.ndarray:
        """Partition the round's nodes and sum their children. Return each search's slot."""

    @abstractmethod
    def _add_up(self, slots: np.ndarray) -> None:
        """Replace the histograms in these slots by their totals over the workers."""

    @abstractmethod
    def _scan_round(self, output: int) -> bool:
        """Search the children and plan the next round. Return whether there is one."""

    @abstractmethod
    def _finish(self, output: int) -> Grown: ...
