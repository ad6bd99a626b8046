"""Choosing a dense table's bin edges on a GPU. They are those that the host would choose."""

import functools

import cupy
import numpy as np

from gbdt_gpu.backends import memory
from gbdt_gpu.backends.cuda.staging import Strip, columns_per_tile, feed
from gbdt_gpu.binning.fitting import is_sampled, sample_rows
from gbdt_gpu.tables import Table
from gbdt_gpu.tables.derived.inputs import runs_of
from gbdt_gpu.threads import spans
from gbdt_kernels.cuda.device import Device, free_bytes, upload
from gbdt_kernels.cuda.growth import FULL_BLOCK, WARP
from gbdt_kernels.cuda.signatures import Kernel, Strided
from gbdt_kernels.cuda.tiles import COLLECTED_ROWS, LEVEL_SLOTS, NAN_KEY, TILE_THREADS
from gbdt_kernels.rules.primitives import Array
from gbdt_kernels.rules.records import BINS

LEAST_CELLS = 1 << 21  # the host cuts fewer about as soon


def numeric_edges(
    device: Device, threads: int, table: Table, rows: np.ndarray | None, max_bins: int
) -> np.ndarray:
    """The edges [column, BINS] of the numeric columns, from `rows` or from all of them."""
    numeric, count = np.flatnonzero(~table.schema.categorical), len(table.schema.columns)
    edges = np.full((count, BINS), np.inf)
    sorter = _Sorter(device, table, rows, len(numeric))
    for group in spans(len(numeric), sorter.width):
        edges[numeric[group]] = sorter.edges_of(numeric[group], max_bins, threads)
    return edges


class _Sorter:
    """Room to sort the samples of `width` columns at a time."""

    def __init__(self, device: Device, table: Table, rows: np.ndarray | None, columns: int) -> None:
        self._device, self._table = device, table
        self._rows = slice(0, table.n_rows) if rows is None else rows
        count = table.n_rows if rows is None else len(rows)
        self._places = np.r_[sample_rows(count, None)]  # among those rows
        self._places_here, self._has_levels = upload(self._places), is_sampled(count, None)
        height = len(self._places) + LEVEL_SLOTS * self._has_levels
        room = min(memory.SORTING_BYTES, free_bytes(device.ordinal) // 2)
        turns = max(1, -(-columns * 16 * height // max(room, 1)))
        self.width = max(1, -(-columns // turns))
        self._both = cupy.empty((2, self.width, height), np.int64)

    def edges_of(self, columns: np.ndarray, max_bins: int, threads: int) -> np.ndarray:
        device, table, count = self._device, self._table, len(columns)
        keys, spare = self._both[:, :count]
        keys[:, len(self._places) :] = NAN_KEY
        counts = cupy.zeros(count * self._has_levels, np.int32)
        extremes = upload(np.full((count, 2), -NAN_KEY))
        strips, first = [], 0
        for run in runs_of(columns.tolist()):
            for part in spans(run.stop - run.start, columns_per_tile(table)):
                own = (each[first + part.start :] for each in (keys, counts, extremes))
                span = slice(run.start + part.start, run.start + part.stop)
                strips.append(Strip(table, [span], functools.partial(self._collect, *own)))
            first += run.stop - run.start
        feed(device, threads, strips, self._rows)
        values, lists = keys.view(np.float64), spare.view(np.int32).reshape(count, 2, -1)
        lengths, edges = cupy.empty((count, 2), np.int32), cupy.empty((count, BINS))
        arguments = keys, spare, counts, extremes, max_bins, values, lists, lengths
        device.over(
            count * FULL_BLOCK, Kernel("edges.sort_into_runs", None, FULL_BLOCK), *arguments
        )()
        device.over(count * WARP, Kernel("edges.cut"), values, lists, lengths, max_bins, edges)()
        return edges.get()

    def _collect(
        self, keys: Array, counts: Array, extremes: Array, values: Array, start: int, column: int
    ) -> None:
        first, stop = self._places.searchsorted([start, start + len(values)]).tolist()
        own = keys[column:], counts[column:], extremes[column:]
        units = -(-len(values) // COLLECTED_ROWS) * values.shape[1]
        kernel = Kernel("edges.collect", threads=TILE_THREADS)
        arguments = Strided(values), start, self._places_here[first:stop], first, *own
        self._device.over(units * TILE_THREADS, kernel, *arguments)()
