"""The CPU backend: NumPy arrays and Numba loops."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from gbdt_gpu.backends.base import (
    CELLS_PER_TILE,
    Backend,
    Grower,
    GrowerInputs,
    Step,
    padded,
    tiles,
)
from gbdt_gpu.backends.cpu.cluster_grower import CpuClusterGrower
from gbdt_gpu.backends.cpu.grower import CpuGrower
from gbdt_gpu.backends.cpu.sparse_cluster_grower import CpuSparseClusterGrower
from gbdt_gpu.backends.cpu.sparse_grower import CpuSparseGrower
from gbdt_gpu.backends.cpu.vector_passes import CpuVectorPasses
from gbdt_gpu.backends.explainer import Explainer
from gbdt_gpu.backends.vector_passes import VectorInputs, VectorPasses
from gbdt_gpu.binning.mapper import BinMapper
from gbdt_gpu.binning.sparse import SparseBins
from gbdt_gpu.collectives.partition import RowPartition
from gbdt_gpu.model.ensemble import Model, first_values, tree_runs
from gbdt_gpu.tables.derived import Blocks, host_blocks
from gbdt_gpu.threads import run_tasks
from gbdt_kernels.cpu import binning as binning_kernels
from gbdt_kernels.cpu import predict, ranking
from gbdt_kernels.cpu.gradient_sampling import reweight
from gbdt_kernels.cpu.jobs import Call, Jobs
from gbdt_kernels.cpu.leaf_reductions import choose_digits, move_leaves, reduce_by_leaf
from gbdt_kernels.cpu.rows import (
    accumulate,
    each_element,
    each_row,
    exponentiate,
    sum_rows,
    sum_terms,
    take_logarithms,
)
from gbdt_kernels.cpu.simd import aligned_zeros
from gbdt_kernels.cpu.thread_pool import open_thread_pool
from gbdt_kernels.rules.exact_sums import WORDS
from gbdt_kernels.rules.leaf_reductions import Pass, Search, Tally
from gbdt_kernels.rules.ranking import Queries
from gbdt_kernels.rules.records import ROW_PADDING, Forest, Rows, has_vector_leaves, leaf_width

COLUMNS_PER_TILE = 64  # whose edges stay in cache
WORK_PER_DOCUMENT = 10  # of a pass over queries, beside a pass over rows
WORK_PER_CALL = 1 << 29  # rows times leaves for each thread of a prediction: 0.1 s or so


def exp(values: Any) -> np.ndarray:
    """e ** values, with the same bits on every processor, which NumPy's own does not give."""
    result = np.array(values, np.float64, order="C")
    exponentiate(result.reshape(-1))
    return result


def log(values: Any) -> np.ndarray:
    """The natural logarithm, with the same bits on every processor."""
    result = np.array(values, np.float64, order="C")
    take_logarithms(result.reshape(-1))
    return result


def _in_turns(
    forest: Forest, n_outputs: int, rows: int, threads: int
) -> Iterator[tuple[slice, Forest]]:
    """Cut a forest into runs of trees, between which Python may take Ctrl-C."""
    splits, values, first_split, outputs = forest
    work = first_split
    if has_vector_leaves(forest):  # adding one value takes about as long as replaying a split
        work = first_split + np.arange(len(first_split)) * n_outputs
    runs = tree_runs(work, WORK_PER_CALL * threads // rows)
    firsts = first_values(forest, n_outputs) if len(runs) > 1 else [0]
    for start, stop in runs:
        by_tree = first_split[start : stop + 1], outputs[start:stop]
        yield slice(start, stop), Forest(splits, values[firsts[start] :], *by_tree)


def _in_use(forest: Forest, n_outputs: int) -> Forest:
    """A forest without the room that it has to spare."""
    splits, values, first_split, outputs = forest
    n_values = (np.diff(first_split) + 1) @ leaf_width(outputs, n_outputs)
    return Forest(splits[: first_split[-1]], values[:n_values], first_split, outputs)


class CpuBackend(Backend):
    """Runs the CPU's kernels on NumPy arrays. Its threads start on first use."""

    name = "cpu"
    xp = np

    def __init__(self, threads: int) -> None:
        super().__init__(threads)
        self.counter_copies = threads

    @cached_property
    def thread_pool(self) -> np.ndarray:
        return self._resources.enter_context(open_thread_pool(self.threads))

    def upload(self, array: np.ndarray) -> np.ndarray:
        return array

    def download(self, array: np.ndarray) -> np.ndarray:
        return array

    def bin(self, table: Blocks, rows: slice, bin_mapper: BinMapper) -> np.ndarray:
        n_rows, n_features = rows.stop - rows.start, len(bin_mapper)
        X_binned = aligned_zeros((n_features, padded(n_rows)), np.uint8)

        def bin_tile(tile: tuple[slice, slice]) -> None:
            for first, block in host_blocks(table, *tile):
                edges, start = bin_mapper.edges_for(block.dtype), tile[0].start - rows.start
                binning_kernels.bin_values(block, edges[first:], X_binned[first:], start)

        work, _ = tiles(rows, n_features, COLUMNS_PER_TILE)
        run_tasks(bin_tile, work, self.threads if X_binned.size > 2 * CELLS_PER_TILE else 1)
        return X_binned

    def step(self, call: Call) -> Step:
        return Jobs(self.thread_pool, [[call]])

    def together(self, steps: Sequence[Step]) -> Step:
        jobs = [job for step in steps if isinstance(step, Jobs) for job in step.jobs]
        others = [step for step in steps if not isinstance(step, Jobs)]
        return super().together([Jobs(self.thread_pool, jobs), *others] if jobs else others)

    def _is_one_job(self, step: Step) -> bool:
        return isinstance(step, Jobs) and len(step.jobs) == 1

    def _as_one_job(self, steps: Sequence[Jobs]) -> Step:
        return Jobs(self.thread_pool, [[call for step in steps for call in step.jobs[0]]])

    def loss_step(self, loss: Callable[..., None], rows: Rows) -> Step:
        return self.step(each_row(loss)(rows, threads=self.threads, work=rows.scores.size))

    def metric_step(self, metric: Callable[..., Any], rows: Rows) -> tuple[Step, np.ndarray]:
        sums = np.zeros((self.threads, WORDS), np.int64)
        call = sum_rows(metric)(rows, sums, threads=self.threads, work=rows.scores.size)
        return self.step(call), sums

    def sampling_step(
        self, chances: np.ndarray, numbers: np.ndarray, grad_hess: np.ndarray, searched: np.ndarray
    ) -> Step:
        arrays = chances, numbers, grad_hess, searched
        return self.step(reweight(*arrays, threads=self.threads, work=searched.size))

    def fetching_step(self, array: np.ndarray, places: np.ndarray, taken: np.ndarray) -> Step:
        return partial(np.take, array, places, 1, taken)

    def forest_step(self, forest: Forest, X_binned: Any, scores: np.ndarray) -> Step:
        if isinstance(X_binned, SparseBins):
            return lambda: self.add_trees(_in_use(forest, len(scores)), X_binned, scores)
        return self._predicting(forest, X_binned, scores)

    def _predicting(self, forest: Forest, X_binned: np.ndarray, scores: np.ndarray) -> Step:
        arguments = forest, X_binned, scores, np.empty((self.threads, predict.SCRATCH), np.int32)
        work = scores.shape[1] * len(forest.outputs)
        return self.step(predict.predict(*arguments, threads=self.threads, work=work))

    def counting_step(
        self, rule: Callable[..., Any], rows: Rows, now: Pass, tally: Tally, tree: np.ndarray
    ) -> Step:
        arguments = rows, now, tally, tree, np.empty((self.threads, 3, ROW_PADDING), np.int64)
        return self.step(reduce_by_leaf(rule)(*arguments, threads=self.threads, work=now.rows))

    def digit_step(
        self, now: Pass, tally: Tally, search: Search, tree: np.ndarray, found: np.ndarray
    ) -> Step:
        return self.step(choose_digits(now, tally, search, tree, found, threads=1, work=1))

    def newton_step(
        self, rows: Rows, now: Pass, tally: Tally, search: Search, tree: np.ndarray,
        found: np.ndarray, steps_left: np.ndarray,
    ) -> Step:  # fmt: skip
        arguments = rows, now, tally, search, tree, found, steps_left
        return self.step(move_leaves(*arguments, threads=1, work=1))

    def _over_queries(self, kernel: Callable[..., Call], queries: Queries, *others: Any) -> Step:
        work = WORK_PER_DOCUMENT * len(queries.rows)
        return self.step(kernel(queries, *others, threads=self.threads, work=work))

    def _query_scratch(self, queries: Queries) -> np.ndarray:
        return np.empty((self.threads, 2, 2, len(queries.discounts)), np.int64)

    def ranking_step(self, queries: Queries, scores: np.ndarray) -> Step:
        return self._over_queries(ranking.rank, queries, scores, self._query_scratch(queries))

    def pairs_step(self, pair: Callable[..., Any], queries: Queries) -> Step:
        return self._over_queries(ranking.sum_pairs(pair), queries, self._query_scratch(queries))

    def emitting_step(self, queries: Queries, rows: Rows) -> Step:
        return self._over_queries(ranking.emit, queries, rows)

    def terms_step(
        self, term: Callable[..., int], given: Any, places: int
    ) -> tuple[Step, np.ndarray]:
        sums = np.zeros(self.threads, np.int64)
        call = sum_terms(term)(given, places, sums, threads=self.threads, work=places)
        return self.step(call), sums

    def grower(self, inputs: GrowerInputs, partition: RowPartition) -> Grower:
        if isinstance(inputs.X_binned, SparseBins):
            if not partition.is_distributed:
                return CpuSparseGrower(self.thread_pool, inputs)
            return CpuSparseClusterGrower(self.thread_pool, inputs, partition)
        if not partition.is_distributed:
            return CpuGrower(self.thread_pool, inputs)
        return CpuClusterGrower(self.thread_pool, inputs, partition)

    def vector_passes(self, inputs: VectorInputs) -> VectorPasses:
        return CpuVectorPasses(self.thread_pool, inputs)

    def predict(self, forest: Forest, X_binned: np.ndarray, scores: np.ndarray) -> None:
        for _, trees in _in_turns(forest, len(scores), scores.shape[1], self.threads):
            self._predicting(trees, X_binned, scores)()

    def find_leaves(self, forest: Forest, X_binned: np.ndarray) -> np.ndarray:
        found = np.empty((len(forest.outputs), X_binned.shape[1]), np.int32)
        for span, trees in _in_turns(forest, 1, found.shape[1], 1):
            predict.apply(trees, X_binned, found[span], np.empty(predict.SCRATCH, np.int32))
        return found

    def explainer(self, model: Model) -> Explainer:
        from gbdt_gpu.backends.cpu.explainer import CpuExplainer

        return CpuExplainer(self, model)

    def exp(self, values: np.ndarray) -> np.ndarray:
        return exp(values)

    def elementwise_step(
        self, rule: Callable[..., float], first: np.ndarray, second: np.ndarray, result: np.ndarray
    ) -> Step:
        call = each_element(rule)(first, second, result, threads=self.threads, work=len(result))
        return self.step(call)

    def accumulating_step(self, values: np.ndarray) -> Step:
        return self.step(accumulate(values, threads=1, work=len(values)))
