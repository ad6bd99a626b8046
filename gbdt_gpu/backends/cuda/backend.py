"""The CUDA backend: CuPy arrays and numba-cuda kernels."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import cupy
import numpy as np

from gbdt_gpu.backends.base import Backend, Grower, GrowerInputs, Step
from gbdt_gpu.backends.cpu.backend import CpuBackend
from gbdt_gpu.backends.cuda import edges, forests, staging
from gbdt_gpu.backends.cuda.batch import TreeJobs, WorkSpace
from gbdt_gpu.backends.cuda.binner import Binner
from gbdt_gpu.backends.cuda.cluster_grower import ClusterTrees, CudaClusterGrower
from gbdt_gpu.backends.cuda.grower import CudaGrower
from gbdt_gpu.backends.cuda.jobs import Job, Jobs, clearing, end_to_end
from gbdt_gpu.backends.cuda.sparse_cluster_grower import CudaSparseClusterGrower
from gbdt_gpu.backends.cuda.sparse_grower import CudaSparseGrower, upload_sparse
from gbdt_gpu.backends.cuda.vector_passes import CudaVectorPasses
from gbdt_gpu.backends.explainer import Explainer
from gbdt_gpu.backends.vector_passes import VectorInputs, VectorPasses
from gbdt_gpu.binning.fitting import with_categories
from gbdt_gpu.binning.mapper import BinMapper
from gbdt_gpu.binning.sparse import SparseBins
from gbdt_gpu.collectives.partition import RowPartition
from gbdt_gpu.model.ensemble import Model
from gbdt_gpu.tables import Table
from gbdt_gpu.tables.derived import Blocks
from gbdt_gpu.tables.sources import is_sparse
from gbdt_kernels.cuda.allocator import own_allocator
from gbdt_kernels.cuda.device import Device, upload, upload_together
from gbdt_kernels.cuda.growth import FULL_BLOCK, WARP
from gbdt_kernels.cuda.listed_rows import ListedRows
from gbdt_kernels.cuda.signatures import Kernel
from gbdt_kernels.rules.elementwise import LINE
from gbdt_kernels.rules.exact_sums import WORDS
from gbdt_kernels.rules.leaf_reductions import Pass, Search, Tally
from gbdt_kernels.rules.primitives import Array
from gbdt_kernels.rules.ranking import Queries
from gbdt_kernels.rules.records import Forest, Rows


class CudaBackend(Backend):
    xp = cupy

    def __init__(self, ordinal: int, threads: int, pool_bytes: int) -> None:
        super().__init__(threads)
        self.name, self.device = f"cuda:{ordinal}", Device(ordinal)
        self._space = WorkSpace(self.device, pool_bytes, threads)
        self._host = self._resources.enter_context(CpuBackend(threads))

    def __enter__(self) -> Self:
        self._resources.enter_context(self.device.in_use())
        self._resources.callback(self._space.release)
        return self

    def __exit__(self, *error: Any) -> None:
        self._resources.__exit__(*error)  # the GPU explains an error of its memory

    def upload(self, array: np.ndarray) -> Array:
        return upload(array)

    def upload_all(self, arrays: Iterable[np.ndarray]) -> list[Array]:
        return upload_together(arrays)

    def download(self, array: Array) -> np.ndarray:
        return self._copied(array).get()

    def take_rows(self, X_binned: Array, rows: np.ndarray) -> Array:
        return self._copied(self.share_rows(X_binned, rows))

    def _copied(self, array: Array) -> Array:
        return array[:] if isinstance(array, ListedRows) else array

    def share_rows(self, X_binned: Array, rows: np.ndarray) -> Array:
        if isinstance(X_binned, SparseBins):
            return X_binned.take(rows)
        index = self._padded_index(rows)
        if isinstance(X_binned, ListedRows):
            X_binned, index = X_binned.table, X_binned.rows[index]
        return ListedRows(X_binned, index, cupy.zeros((0, len(index)), np.uint8))

    def with_features(self, X_binned: Array, more: np.ndarray) -> Array:
        if isinstance(X_binned, ListedRows):
            return X_binned._replace(own=upload(more))
        return super().with_features(X_binned, more)

    def _run(self, items: int, kernel: Kernel, *arguments: Any) -> None:
        self.device.over(items, kernel, *arguments)()

    def bin(self, table: Blocks, rows: slice, bin_mapper: BinMapper) -> Array:
        return Binner(self, self.device, table, bin_mapper)(rows)

    def at_hand(self, table: Table) -> Table:
        is_large = table.n_rows * len(table.schema.columns) >= edges.LEAST_CELLS
        return staging.moved(self.device, self.threads, table) if is_large else table

    def fit_bin_mapper(
        self, table: Table, rows: np.ndarray | None, max_bins: int, however_small: bool = False
    ) -> BinMapper:
        cells = (table.n_rows if rows is None else len(rows)) * len(table.schema.columns)
        if is_sparse(table.source) or (cells < edges.LEAST_CELLS and not however_small):
            return super().fit_bin_mapper(table, rows, max_bins)
        with own_allocator(self.device.ordinal):  # the fit has no use for so large a block
            found = edges.numeric_edges(self.device, self.threads, table, rows, max_bins)
        return with_categories(table.schema, found, max_bins)

    def together(self, steps: Sequence[Step]) -> Step:
        jobs = [job for step in steps if isinstance(step, Jobs) for job in step.jobs]
        trees = [job for step in steps if isinstance(step, TreeJobs) for job in step.jobs]
        joined: list[Step] = [Jobs(self.device, jobs)] if jobs else []
        joined += [TreeJobs(self._space, trees)] if trees else []
        if talking := [step for step in steps if isinstance(step, ClusterTrees)]:
            shared = [tree for step in talking for tree in step.trees]
            joined.append(ClusterTrees(self._space, talking[0].communicator, shared))
        others = [s for s in steps if not isinstance(s, Jobs | TreeJobs | ClusterTrees)]
        return super().together(joined + others)

    def _is_one_job(self, step: Step) -> bool:
        return isinstance(step, Jobs) and len(step.jobs) == 1

    def _as_one_job(self, steps: Sequence[Jobs]) -> Step:
        return Jobs(self.device, [end_to_end([step.jobs[0] for step in steps])])

    def _step(self, items: int, kernel: Kernel, *arguments: Any, **host_arrays: Any) -> Step:
        """Bind a kernel whose last arguments are the copies of a `Job`'s arrays."""
        bind = functools.partial(self.device.over, items, kernel, *arguments)
        return Jobs(self.device, [Job(lambda *copies: [bind(*copies)], **host_arrays)])

    def loss_step(self, loss: Callable[..., None], rows: Rows) -> Step:
        return self._step(len(rows.weights), Kernel("rows.each_row", loss), rows)

    def _summing(
        self, shape: Any, items: int, kernel: Kernel, *arguments: Any
    ) -> tuple[Step, np.ndarray]:
        """Bind a kernel whose last argument is int64 sums, which start at 0 and go to the host."""
        device, sums = self.device, np.zeros(shape, np.int64)
        add = functools.partial(device.over, items, kernel, *arguments)
        job = Job(lambda copy: [clearing(device, copy), add(copy)], fetched=[sums])
        return Jobs(device, [job]), sums

    def metric_step(self, metric: Callable[..., Any], rows: Rows) -> tuple[Step, np.ndarray]:
        return self._summing((1, WORDS), len(rows.weights), Kernel("rows.sum_rows", metric), rows)

    def sampling_step(
        self, chances: np.ndarray, numbers: Array, grad_hess: Array, searched: Array
    ) -> Step:
        arrays = numbers, grad_hess, searched
        return self._step(len(numbers), Kernel("rows.reweight"), *arrays, sent=[chances])

    def fetching_step(self, array: Array, places: Array, taken: np.ndarray) -> Step:
        return self._step(len(places), Kernel("rows.take"), array, places, fetched=[taken])

    def forest_step(self, forest: Forest, X_binned: Array, scores: Array) -> Step:
        if isinstance(X_binned, SparseBins):
            X_binned = upload_sparse(X_binned)
        bind = functools.partial(forests.adding, self.device, X_binned, scores)
        job = Job(lambda *copies: [bind(Forest(*copies), forests.NO_WORDS)], sent=forest)
        return Jobs(self.device, [job])

    def counting_step(
        self, rule: Callable[..., Any], rows: Rows, now: Pass, tally: Tally, tree: np.ndarray
    ) -> Step:
        kernel = Kernel("leaf_reductions.reduce_by_leaf", rule, threads=512)
        return self._step(now.rows, kernel, rows, now, tally, sent=[tree])

    def digit_step(
        self, now: Pass, tally: Tally, search: Search, tree: np.ndarray, found: Array
    ) -> Step:
        kernel, arguments = Kernel("leaf_reductions.choose_digits"), (now, tally, search)
        over = functools.partial(self.device.over, WARP * len(tally.own), kernel, *arguments)
        if isinstance(found, np.ndarray):
            return Jobs(self.device, [Job(lambda *copies: [over(*copies)], [tree], [found])])
        return Jobs(self.device, [Job(lambda copy: [over(copy, found)], [tree])])

    def newton_step(
        self, rows: Rows, now: Pass, tally: Tally, search: Search, tree: np.ndarray,
        found: np.ndarray, steps_left: np.ndarray,
    ) -> Step:  # fmt: skip
        kernel, arguments = Kernel("leaf_reductions.move_leaves"), (rows, now, tally, search)
        return self._step(1, kernel, *arguments, sent=[tree], fetched=[found, steps_left])

    def ranking_step(self, queries: Queries, scores: Array) -> Step:
        places, names = len(queries.rows), ("ranking.sort_runs", "ranking.merge_runs")
        arrays = queries, scores, cupy.empty(places, np.int64), cupy.empty(places, np.int32)
        return self.in_order([self._step(places, Kernel(name), *arrays) for name in names])

    def pairs_step(self, pair: Callable[..., Any], queries: Queries) -> Step:
        return self._step(len(queries.rows), Kernel("ranking.sum_pairs", pair), queries)

    def emitting_step(self, queries: Queries, rows: Rows) -> Step:
        return self._step(len(queries.rows), Kernel("ranking.emit"), queries, rows)

    def terms_step(
        self, term: Callable[..., int], given: Any, places: int
    ) -> tuple[Step, np.ndarray]:
        return self._summing(1, places, Kernel("rows.sum_terms", term), given, places)

    def grower(self, inputs: GrowerInputs, partition: RowPartition) -> Grower:
        if isinstance(inputs.X_binned, SparseBins):
            if not partition.is_distributed:
                return CudaSparseGrower(self._space, inputs)
            return CudaSparseClusterGrower(self.device, self._host.thread_pool, inputs, partition)
        if not partition.is_distributed:
            return CudaGrower(self._space, inputs)
        return CudaClusterGrower(self._space, inputs, partition)

    def vector_passes(self, inputs: VectorInputs) -> VectorPasses:
        return CudaVectorPasses(self.device, inputs)

    def upload_forest(self, forest: Forest) -> forests.PackedForest:
        return self.kept(self._packed, forest)

    def _packed(self, forest: Forest) -> forests.PackedForest:
        return forests.packed(self.device, forest)

    def predict(self, forest: forests.PackedForest, X_binned: Array, scores: Array) -> None:
        forests.adding(self.device, X_binned, scores, *forest)()

    def find_leaves(self, forest: forests.PackedForest, X_binned: Array) -> Array:
        found = cupy.empty((len(forest.trees.outputs), X_binned.shape[1]), np.int32)
        self._run(found.size, Kernel("prediction.apply"), *forest, X_binned, found)
        return found

    def explainer(self, model: Model) -> Explainer:
        from gbdt_gpu.backends.cuda.explainer import CudaExplainer

        return CudaExplainer(self, self.device, model)

    def exp(self, values: Array) -> Array:
        result = values.astype(np.float64, order="C")
        self._run(result.size, Kernel("rows.exponentiate"), result.reshape(-1))
        return result

    def elementwise_step(
        self, rule: Callable[..., float], first: Array, second: Array, result: Array
    ) -> Step:
        return self._step(len(result), Kernel("rows.each_element", rule), first, second, result)

    def accumulating_step(self, values: Array) -> Step:
        lines = -(-len(values) // LINE)
        return self._step(lines * WARP, Kernel("rows.accumulate", threads=FULL_BLOCK), values)
