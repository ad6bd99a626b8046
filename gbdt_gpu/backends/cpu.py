"""The CPU backend: NumPy arrays and Numba loops."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from gbdt_gpu.backends.base import (
    CELLS_A_TILE,
    Backend,
    Grower,
    Problem,
    padded,
    tiles,
)
from gbdt_gpu.backends.cpu_cluster_grower import CpuClusterGrower
from gbdt_gpu.backends.cpu_grower import CpuGrower
from gbdt_gpu.backends.cpu_sparse_grower import CpuSparseGrower
from gbdt_gpu.backends.explainer import Explainer
from gbdt_gpu.binning import Binning
from gbdt_gpu.derived import Blocks, host_blocks
from gbdt_gpu.model import Model
from gbdt_gpu.share import Share
from gbdt_gpu.sparse_bins import SparseBins
from gbdt_gpu.threads import run_tasks
from gbdt_kernels.cpu import binning as binning_kernels
from gbdt_kernels.cpu import predict, ranking
from gbdt_kernels.cpu.rows import each_row, exponentiate, sum_rows, take_logarithms
from gbdt_kernels.cpu.simd import aligned_zeros
from gbdt_kernels.cpu.tally import tally_rows
from gbdt_kernels.cpu.team import open_team
from gbdt_kernels.rules.metrics import PARTIAL_SUMS
from gbdt_kernels.rules.ranking import Queries
from gbdt_kernels.rules.records import ROW_PADDING, Forest, Rows
from gbdt_kernels.rules.tallies import COUNTERS, Pass

COLUMNS_A_TILE = 64  # whose edges stay in cache


def exp(values: Any) -> np.ndarray:
    """NumPy's own functions round otherwise on different processors."""
    result = np.array(values, np.float64, order="C")
    exponentiate(result.reshape(-1))
    return result


def log(values: Any) -> np.ndarray:
    result = np.array(values, np.float64, order="C")
    take_logarithms(result.reshape(-1))
    return result


class CpuBackend(Backend):
    name = "cpu"
    xp = np

    @cached_property
    def team(self) -> np.ndarray:
        return self._resources.enter_context(open_team(self.threads))

    def upload(self, array: np.ndarray) -> np.ndarray:
        return array

    def download(self, array: np.ndarray) -> np.ndarray:
        return array

    def bin(self, table: Blocks, rows: slice, binning: Binning) -> np.ndarray:
        n_rows, n_features = rows.stop - rows.start, len(binning)
        columns = aligned_zeros((n_features, padded(n_rows)), np.uint8)

        def bin_tile(tile: tuple[slice, slice]) -> None:
            for first, block in host_blocks(table, *tile):
                edges, start = binning.edges_for(block.dtype), tile[0].start - rows.start
                binning_kernels.bin_values(block, edges[first:], columns[first:], start)

        work, _ = tiles(rows, n_features, COLUMNS_A_TILE)
        run_tasks(bin_tile, work, self.threads if columns.size > 2 * CELLS_A_TILE else 1)
        return columns

    def apply_loss(self, loss: Callable[..., None], rows: Rows) -> None:
        each_row(loss)(self.team, rows)

    def partial_sums(self, metric: Callable[..., Any], rows: Rows) -> np.ndarray:
        sums = np.zeros(PARTIAL_SUMS)
        sum_rows(metric)(self.team, rows, sums)
        return sums

    def tally(
        self, rule: Callable[..., Any], rows: Rows, now: Pass, leaves: np.ndarray, own: np.ndarray
    ) -> np.ndarray:
        scratch = np.empty((self.threads, 3, ROW_PADDING), np.int64)
        counters = np.zeros((self.threads, len(own) * COUNTERS), np.int64)
        tally_rows(rule)(self.team, rows, now, leaves, own, scratch, counters)
        return counters.sum(axis=0).reshape(-1, COUNTERS)

    def _query_scratch(self, queries: Queries) -> np.ndarray:
        return np.empty((self.threads, 2, 2, len(queries.discounts)), np.int64)

    def rank(self, queries: Queries, scores: np.ndarray) -> None:
        ranking.rank(self.team, queries, scores, self._query_scratch(queries))

    def sum_pairs(self, pair: Callable[..., Any], queries: Queries) -> None:
        ranking.sum_pairs(pair)(self.team, queries, self._query_scratch(queries))

    def emit_pairs(self, queries: Queries, rows: Rows) -> None:
        ranking.emit(self.team, queries, rows)

    def grower(self, problem: Problem, share: Share | None) -> Grower:
        if isinstance(problem.columns, SparseBins):
            return CpuSparseGrower(self.team, problem)
        if share is None:
            return CpuGrower(self.team, problem)
        return CpuClusterGrower(self.team, problem, share)

    def predict(self, forest: Forest, columns: np.ndarray, scores: np.ndarray) -> None:
        scratch = np.empty((self.threads, predict.SCRATCH), np.int32)
        predict.predict(self.team, forest, columns, scores, scratch)

    def find_leaves(self, forest: Forest, columns: np.ndarray) -> np.ndarray:
        found = np.empty((len(forest.outputs), columns.shape[1]), np.int32)
        predict.apply(forest, columns, found, np.empty(predict.SCRATCH, np.int32))
        return found

    def explainer(self, model: Model) -> Explainer:
        from gbdt_gpu.backends.cpu_explainer import CpuExplainer

        return CpuExplainer(self, model)

    def exp(self, values: np.ndarray) -> np.ndarray:
        return exp(values)
