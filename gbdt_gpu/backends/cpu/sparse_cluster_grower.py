"""A CPU's steps in growing a cluster's trees on a sparse table."""

import numpy as np

from gbdt_gpu.backends.base import GrowerInputs
from gbdt_gpu.backends.cluster_grower import ClusterGrower
from gbdt_gpu.backends.cpu.cluster_grower import HostClusterGrower
from gbdt_gpu.backends.cpu.sparse_grower import CpuSparseGrower, most_cells
from gbdt_gpu.backends.exchanges import Exchanging, Seat, gathered
from gbdt_gpu.backends.sparse_cells import dealt
from gbdt_gpu.collectives.partition import RowPartition
from gbdt_kernels.cpu import sparse_workers as kernels
from gbdt_kernels.cpu.simd import aligned_zeros
from gbdt_kernels.cpu.sparse_scan import CONTENDER
from gbdt_kernels.cpu.sparse_wire import parcel_words
from gbdt_kernels.cpu.workspace import POOL_BYTES
from gbdt_kernels.rules.planner import FINISHED
from gbdt_kernels.rules.records import CANDIDATE
from gbdt_kernels.rules.sparse_cells import SUMS, Cells


class CpuSparseClusterGrower(HostClusterGrower, CpuSparseGrower):
    """Grows one worker's part of each tree, a node at a time: sparse trees are mostly chains."""

    def __init__(
        self, thread_pool: np.ndarray, inputs: GrowerInputs, partition: RowPartition
    ) -> None:
        ClusterGrower.__init__(self, partition, inputs.settings)
        CpuSparseGrower.__init__(self, thread_pool, inputs)
        cells, hands = self._cells, self._hands()
        size = 1 + most_cells(cells, cells.first_column)
        # The teams share this, since each has sent its parcels before the next begins to sum.
        self._outbox = kernels.Outbox(
            hands=hands,
            histograms=aligned_zeros((len(cells.row_starts), size * SUMS), np.int64),
            counts=np.zeros(len(cells.columns), np.int32),
            parcels=np.empty((len(hands) - 1, 2 * parcel_words(most_cells(cells, hands))), int),
            lengths=np.zeros(len(hands) - 1, np.int64),
        )
        self._owned = self._searched_cells()

    def _form_teams(self, inputs: GrowerInputs) -> tuple[int, int]:
        """Teams take turns with all the threads. Each has a pool of up to a cell for each entry."""
        entries = max(self._communicator.allgather(inputs.X_binned.codes.nnz))
        teams = POOL_BYTES // (8 * SUMS * entries + 1)
        return min(max(teams, 1), len(self.leaves)), len(self._thread_pool)

    def _hands(self) -> np.ndarray:
        stripes = len(self._cells.row_starts)
        return dealt(len(self._cells.columns) - 1, stripes * self._communicator.size)

    def _searched_cells(self) -> Cells:
        stripes = len(self._cells.row_starts)
        own = self._hands()[self._communicator.rank * stripes :][: stripes + 1]
        return self._cells._replace(first_column=own)

    def _plant(self, output: int, rows: int, held: int) -> None:
        tree, row_space = self._places[output]
        kernels.plant_root(tree, self._tagged[output], row_space, rows, held)

    def _expand(self, output: int, seat: Seat) -> Exchanging[None]:
        """A node takes two exchanges, and two more if it has cells to open."""
        tree, tagged, cells = self._places[output][0], self._tagged[output], self._cells
        summing = self._thread_pool, tree, self._table, cells, tagged, self._slots, self._outbox
        while (parent := kernels.sum_next(*summing)) != FINISHED:
            parcels = np.concatenate((yield self._parcels_by_owner()))
            best, by_owner = yield from self._search(output, parent, parcels)
            if any(map(len, by_owner)):
                best = yield from self._open(output, parent, best, by_owner)
            kernels.adopt(tree, self._layout, parent, best[None])

    def _parcels_by_owner(self) -> list[np.ndarray]:
        out, stripes = self._outbox, len(self._cells.row_starts)
        by_hand = [words[:length] for words, length in zip(out.parcels, out.lengths, strict=True)]
        return [np.concatenate(by_hand[k : k + stripes]) for k in range(0, len(by_hand), stripes)]

    def _search(
        self, output: int, parent: int, parcels: np.ndarray
    ) -> Exchanging[tuple[np.ndarray, list[np.ndarray]]]:
        """Scan the owned columns. Return each child's best split so far, and the contenders."""
        tree, space = self._places[output][0], self._spaces[output % self._teams]
        found = np.empty(len(space.best), np.int64)
        kernels.search(
            self._thread_pool, tree, self._layout, self._owned, space, self._tagged[output],
            parcels, parent, found,
        )  # fmt: skip
        listed = (own[:count] for own, count in zip(space.contenders, found, strict=True))
        records = [each.view(np.int64) for each in (space.best.reshape(-1), *listed)]
        messages = yield [np.concatenate(records)] * self._communicator.size
        heads, tails = zip(*(np.split(own, [len(records[0])]) for own in messages), strict=True)
        return _best_of(np.concatenate(heads)), [own.view(CONTENDER) for own in tails]

    def _open(
        self, output: int, parent: int, best: np.ndarray, by_owner: list[np.ndarray]
    ) -> Exchanging[np.ndarray]:
        """Have each owner try the cuts inside its contenders. Return each child's best split."""
        tree, cells = self._places[output][0], self._cells
        rank, workers = self._communicator.rank, self._communicator.size
        contenders, counts = np.concatenate(by_owner), np.array(list(map(len, by_owner)))
        first, bins = counts[:rank].sum(), int(cells.widths[contenders["cell"]].sum())
        opened, ends = np.zeros((bins + 1) * SUMS, np.int64), np.empty(workers, np.int64)
        words = np.empty(parcel_words(bins) + workers * parcel_words(0), np.int64)
        kernels.open_contenders(
            tree, cells, self._tagged[output], parent, best, contenders, counts, opened, words, ends
        )
        if not counts.any():
            return best
        parcels = np.concatenate((yield np.split(words, ends)[:-1]))
        kernels.try_contenders(
            tree, self._layout, cells, parent, best, contenders[first:][: counts[rank]], parcels,
            opened, self._outbox.counts[:0],
        )  # fmt: skip
        return _best_of((yield from gathered(best.view(np.int64), workers)))

    def _finish(self, output: int) -> None:
        tree, rows = self._places[output]
        kernels.finish(tree, self._tagged[output], rows)


def _best_of(words: np.ndarray) -> np.ndarray:
    """Each child's best split, among pairs of them that came as words."""
    splits = words.reshape(-1).view(CANDIDATE).reshape(-1, 2)
    return splits[splits["key"].argmax(axis=0), [0, 1]]
