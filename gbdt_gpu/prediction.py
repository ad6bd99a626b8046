"""Running a model over a table, a chunk of rows at a time."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from gbdt_gpu.backends import Backend, choose_device, host_memory, memory, open_backend, self_check
from gbdt_gpu.backends.cpu.backend import CpuBackend
from gbdt_gpu.binning.mapper import BinMapper, padded
from gbdt_gpu.binning.sparse import SparseBins, narrowed
from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.model.ensemble import FittedTree, Model, forest_of
from gbdt_gpu.model.links import two_classes
from gbdt_gpu.model.result import Finish, no_results
from gbdt_gpu.tables import Column, Schema, Table, as_source, read_table
from gbdt_gpu.tables.cells import as_floats
from gbdt_gpu.tables.sources import NoRowsError, SparseMatrix, is_sparse
from gbdt_gpu.tables.sparse_values import compressed
from gbdt_gpu.threads import spans
from gbdt_kernels.cpu.binning import bin_values
from gbdt_kernels.cpu.predict import SCRATCH, predict_by_replaying, predict_by_walking
from gbdt_kernels.cpu.routing import NARROW
from gbdt_kernels.cpu.sparse_binning import bin_rows
from gbdt_kernels.cuda import discovery
from gbdt_kernels.rules.primitives import Array
from gbdt_kernels.rules.records import SPLIT, Forest

BYTES_PER_CHUNK = 1 << 25
GPU_ROWS = 1 << 17  # with fewer in a chunk, part of a large GPU is idle
FEW_ROWS = 16  # that stay on the CPU whatever the device, and are made dense if they are sparse
SOME_ROWS = 256  # up to here, setting up a `Prediction` would take longer than the trees
FEW_GPU_ROWS = 4096  # that are predicted sooner than a GPU can say what memory it has free
WIDE = 8192  # columns, whose padded edges would take 24 MB
SPLITS_PER_WALK = 20  # that are replayed in the time that one row walks down a tree
SPLITS_PER_CELL = 50  # that a row passes in the time that one of its values is binned
CELLS_FOR_THREADS = 400_000  # or as much work; less is done before a thread has started

_HOST = CpuBackend(1)  # for links alone, which keep no state in it


def predict(
    model: Model, X: Any, offset: Any, finish: Finish, device: str, n_jobs: int | None
) -> Any:
    """Score the rows of `X`, and give what `finish` makes of the scores, row by row."""
    model = model.for_prediction
    try:
        data = _read(model, X)
    except NoRowsError:
        return no_results(model, finish, _HOST)
    _compile_together(isinstance(getattr(data, "source", None), SparseMatrix))
    return _predict(model, data, offset, finish, device, n_jobs)


@functools.cache
def _compile_together(sparse: bool) -> None:
    """Compile or load the kernels for every size of batch, so that a service pauses only once."""
    leaf = FittedTree(0, np.zeros(0, SPLIT), np.zeros(1), np.ones(1, np.int64), np.ones(1))
    bin_mapper, schema = BinMapper.of([np.zeros(1)]), Schema((Column(None),))
    model = Model(schema, bin_mapper, two_classes, np.zeros(1), False).with_trees([leaf])
    for dtype in (np.float32, np.float64):
        for rows in (1, SOME_ROWS, SOME_ROWS + 1):
            X = np.zeros((rows, 1), dtype)
            for table in (X, csr_array(X)) if sparse else (X,):
                _predict(model, _read(model, table), None, model.link, "cpu", 1)


def _predict(
    model: Model, data: Any, offset: Any, finish: Finish, device: str, n_jobs: int | None
) -> Any:
    """As `predict`. A few host rows take a short path, since a server counts microseconds."""
    plain = (
        offset is None and not model.uses_offset and isinstance(data, Table) and data.device is None
    )
    if not plain or data.n_rows > (FEW_ROWS if "cuda" in device else SOME_ROWS):
        return Prediction(model, data, device, n_jobs).scores(offset, finish)
    count, forest, kernel = data.n_rows, model.forest, predict_by_walking
    if is_sparse(data.source):
        if count > FEW_ROWS or model.derived or model.schema.recoded:
            return Prediction(model, data, device, n_jobs).scores(offset, finish)
        X_binned = _bin_few_sparse(model, data.source)
    elif _walks(forest, count):
        X_binned = _bin_few_dense(model, data, count)
    else:
        kernel = predict_by_replaying
        X_binned = _bin_few_dense(model, data, count + -count % NARROW)
    scores = np.empty((len(model.base_scores), count))
    kernel(*forest, model.base_scores, X_binned, np.empty(SCRATCH, np.int32), scores)
    return finish(_HOST, scores).T


def _walks(forest: Forest, rows: int) -> bool:
    """Whether walking each row beats replaying the splits on a whole vector of rows."""
    splits = len(forest.splits) // max(len(forest.outputs), 1)
    return rows <= min(2 + splits // SPLITS_PER_WALK, FEW_ROWS)


def _bin_few_dense(model: Model, table: Table, width: int) -> np.ndarray:
    """The bins [feature, row] of a few rows, with room for `width`."""
    count, features = table.n_rows, len(model.bin_mapper)
    blocks = [
        block
        for _, block in model.features_in_use(table).blocks(slice(0, count), slice(0, features))
    ]
    values = blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis=1, dtype=np.float64)
    X_binned = np.empty((features, width), np.uint8)
    bin_values(values, model.bin_mapper.edges_for(values.dtype), X_binned, 0)
    return X_binned


def _bin_few_sparse(model: Model, source: Any) -> np.ndarray:
    """The bins [feature, row] of a few sparse rows."""
    matrix, bin_mapper = source.array, model.bin_mapper
    if not matrix.has_canonical_format:
        matrix = matrix.tocsc()  # which keeps duplicates in their order, as a batch does
        matrix.sum_duplicates()
        matrix = matrix.tocsr()
    X_binned = np.empty((source.n_rows, len(bin_mapper)), np.uint8)
    X_binned[:] = bin_mapper.absent_bins(source.absent)
    starts, features = (each.astype(np.intp) for each in (matrix.indptr, matrix.indices))
    values = as_floats(matrix.data)
    bin_rows(starts, features, values, bin_mapper.edges, bin_mapper.starts, X_binned)
    return X_binned.T


def _read(model: Model, X: Any) -> Any:
    """`X` as a `Table` under the model's schema, unless it is a `Dataset`."""
    if isinstance(X, Dataset | Table):
        return X
    source = as_source(X)
    return read_table(source if source.n_columns < WIDE else compressed(source), model.schema)


def _chunk_rows(features: int, bytes_per_row: int) -> int:
    """How many rows' bins and results fit in BYTES_PER_CHUNK."""
    return max(1, BYTES_PER_CHUNK // (features + bytes_per_row))


class Prediction:
    """One table, ready for one model. Results stay on the GPU if the table is there.

    Of a sparse table, a chunk has only the features that the trees use.
    """

    gpu_work_per_chunk = 1 << 37  # rows times splits, after which Python may take Ctrl-C

    def __init__(self, model: Model, X: Any, device: str, n_jobs: int | None) -> None:
        model = model.for_prediction
        self._model, self._wanted = model, device
        self._result_bytes = 8 * max(model.n_outputs, 2)  # a row; two classes have one score
        self._data = _read(model, X)
        if isinstance(self._data, Dataset):
            self._n_rows, self._on_gpu = len(X), False
            self._sparse = X.store.is_sparse
            self._device = X.device if device == "auto" else device
        else:
            self._n_rows, self._on_gpu = self._data.n_rows, self._data.device is not None
            self._sparse = is_sparse(self._data.source)
            self._device = f"cuda:{self._data.device}" if self._on_gpu else device
        # Both devices give the same bits, so a model from a GPU may run where there is none.
        kind, _, ordinal = self._device.partition(":")
        if kind == "cuda" and not self._on_gpu and discovery.obstacle(int(ordinal or 0)):
            self._device = "cpu"
        if not (self._on_gpu and self_check.is_trusted(int(ordinal))):  # finding a GPU is slow
            work = self._n_rows * len(model.forest.outputs)
            self._device = choose_device(self._device, work, n_jobs)
        cells = self._n_rows * (len(model.bin_mapper) + len(model.forest.values) // SPLITS_PER_CELL)
        self._n_jobs = n_jobs if cells >= CELLS_FOR_THREADS else 1

    def scores(self, offset: Any, finish: Finish) -> Any:
        """Run the whole model, and give what `finish` makes of the scores, row by row."""
        offset, bytes_per_row = self._check_offset(offset), self._result_bytes
        with self._serving() or self._open(bytes_per_row, bytes_per_row) as backend:
            features, forest = self._forest(backend)

            def score(rows: slice, X_binned: Array) -> Array:
                scores = self._starting_scores(backend, rows, X_binned, offset)
                backend.predict(forest, X_binned, scores)
                return finish(backend, scores[:, : rows.stop - rows.start])

            return self._collect(backend, score, bytes_per_row, features)

    def staged(self, offset: Any, finish: Finish) -> Iterator[Any]:
        """The results after each round. No backend stays open while the caller has control."""
        model, rows, offset = self._model, slice(0, self._n_rows), self._check_offset(offset)
        with self._open(self._result_bytes, None) as backend:
            X_binned = self._X_binned(backend, rows)
            scores = self._starting_scores(backend, rows, X_binned, offset)
        for stage in range(model.n_rounds):
            with open_backend(self._device, 1) as backend:
                backend.add_trees(forest_of(model.trees(stage, stage + 1)), X_binned, scores)
                result = finish(backend, scores[:, rows]).T.copy()
                result = self._deliver(self._placed(backend, result))
            yield result

    def leaves(self) -> Any:
        """Each row's leaf for each round and output. A vector leaf serves all of its round."""
        trees = self._model.tree_numbers().ravel()
        bytes_per_row = 4 * len(trees)
        with self._open(bytes_per_row, bytes_per_row) as backend:
            features, forest = self._forest(backend)

            def find(rows: slice, X_binned: Array) -> Array:
                found = backend.find_leaves(forest, X_binned)
                if len(found) < len(trees):
                    found = backend.xp.take(found, backend.upload(trees), axis=0)
                return found[:, : rows.stop - rows.start]

            return self._collect(backend, find, bytes_per_row, features)

    def _serving(self) -> Backend | None:
        """A backend on the caller's own stream, if the table is on a GPU and needs no host."""
        if not self._on_gpu:
            return None
        from gbdt_gpu.backends.cuda.serving import serving

        if (backend := serving(self._model, self._data)) and self._n_rows > FEW_GPU_ROWS:
            self._find_room(self._result_bytes, self._result_bytes, memory.SCRATCH_BYTES)
        return backend

    def _open(self, bytes_per_row: int, chunked_as: int | None, besides: int = 0) -> Backend:
        """The device if it has room. `chunked_as` is for `_collect`, or None for all the rows."""
        self._find_room(bytes_per_row, chunked_as, besides)
        return open_backend(self._device, self._n_jobs)

    def _find_room(self, bytes_per_row: int, chunked_as: int | None, besides: int) -> None:
        def need() -> int:
            forest, rows = self._model.forest, self._n_rows
            features = len(narrowed(forest)[0] if self._sparse else self._model.bin_mapper)
            rows = rows if chunked_as is None else min(rows, _chunk_rows(features, chunked_as))
            work = memory.prediction_bytes(forest, rows, features, bytes_per_row)
            return work + besides + self._on_gpu * self._n_rows * bytes_per_row

        wanted = self._device if self._on_gpu else self._wanted  # results go where the table is
        self._device = memory.find_room("The prediction", need, self._device, wanted)
        if not self._on_gpu:
            result = self._n_rows * bytes_per_row
            host_memory.require("The result", result, "Ask for fewer rows at a time.")

    def _forest(self, backend: Backend) -> tuple[np.ndarray | None, Any]:
        """The features that a chunk needs, or None for all, and the uploaded forest over those."""
        forest = self._model.forest
        features, forest = narrowed(forest) if self._sparse else (None, forest)
        return features, backend.upload_forest(forest)

    def _chunks(
        self, backend: Backend, bytes_per_row: int, features: np.ndarray | None
    ) -> Iterator[tuple[slice, Array]]:
        """Cover the table with spans of rows, each with its bins on the device."""
        features = np.arange(len(self._model.bin_mapper)) if features is None else features
        step = _chunk_rows(len(features), bytes_per_row)
        if self._device != "cpu":
            splits = len(self._model.forest.splits) + 1
            step = min(step, max(GPU_ROWS, self.gpu_work_per_chunk // splits))
        if not self._sparse:
            yield from ((rows, self._X_binned(backend, rows)) for rows in spans(self._n_rows, step))
            return
        bins = self._X_binned(backend, slice(0, self._n_rows))
        for rows in spans(self._n_rows, step):
            width = padded(rows.stop - rows.start)
            yield rows, backend.upload(bins.dense(features, rows.start, width, backend.threads))

    def _collect(
        self,
        backend: Backend,
        compute: Callable[[slice, Array], Array],
        bytes_per_row: int,
        features: np.ndarray | None = None,
    ) -> Any:
        """Join what `compute` gives for each chunk of rows."""
        result = None
        for rows, X_binned in self._chunks(backend, bytes_per_row, features):
            part = self._placed(backend, compute(rows, X_binned).T)
            if result is None:
                empty = np.empty if isinstance(part, np.ndarray) else backend.empty_result
                result = empty((self._n_rows, *part.shape[1:]), part.dtype)
            result[rows] = part
        return self._deliver(result)

    def _placed(self, backend: Backend, part: Any) -> Any:
        """Move a result to the host, unless the table is on the GPU."""
        return part if self._on_gpu or isinstance(part, np.ndarray) else backend.download(part)

    def _deliver(self, result: Any) -> Any:
        """Give a GPU result the user's own array type."""
        if isinstance(result, np.ndarray) or isinstance(self._data, Dataset):
            return result
        return self._data.like_input(result)

    def _X_binned(self, backend: Backend, rows: slice) -> Array:
        """The bins of some rows, dense on the device or sparse on the host."""
        if isinstance(self._data, Dataset):
            data = self._data if rows == slice(0, self._n_rows) else self._data.subset(rows)
            return data._bins_for(backend, self._model)
        model = self._model
        if not self._sparse:
            return backend.bin(model.features_in_use(self._data), rows, model.bin_mapper)
        used = model.forest.splits["feature"]
        return SparseBins.read(
            self._data, rows, model.bin_mapper, model.derived, backend.threads, used
        )

    def _starting_scores(
        self, backend: Backend, rows: slice, X_binned: Array, offset: np.ndarray | None
    ) -> Array:
        own = None if offset is None else offset[rows]
        width = rows.stop - rows.start if self._on_gpu else X_binned.shape[1]
        return backend.starting_scores(self._model.base_scores, own, width)

    def _check_offset(self, offset: Any) -> np.ndarray | None:
        if offset is None and isinstance(self._data, Dataset):
            offset = self._data.offset
        return self._model.checked_offset(offset, self._n_rows)
