"""Feeding a table to a GPU's kernels a tile at a time, through pinned memory if it is not there."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import cupy
import numpy as np

from gbdt_gpu.backends import base, memory
from gbdt_gpu.tables import Table
from gbdt_gpu.tables.cells import Rows
from gbdt_gpu.tables.derived import Blocks, host_blocks
from gbdt_gpu.tables.device import DeviceMatrix
from gbdt_gpu.tables.sources import Matrix
from gbdt_gpu.threads import run_tasks, spans
from gbdt_kernels.cuda.allocator import own_allocator
from gbdt_kernels.cuda.device import Device, free_bytes, selected, upload
from gbdt_kernels.rules.primitives import Array

COLUMNS_PER_TILE = 512
FRAME_COLUMNS_PER_TILE = 8  # each is read by a call of its own, which should have many rows
UNDIVIDED_CELLS = 1 << 16
TILES_IN_PLACE = 16  # that are read at once where the table is on the GPU, and may be copied


class Strip(NamedTuple):
    """Some columns of a table, and what to do with each tile of them.

    `take` is given floats [row, column], and where they begin among the rows and columns that are
    fed. A tile from the host has all the strip's columns.
    """

    table: Blocks
    runs: list[slice]
    take: Callable[[Array, int, int], None]

    @property
    def width(self) -> int:
        return sum(run.stop - run.start for run in self.runs)


def columns_per_tile(table: Table) -> int:
    return COLUMNS_PER_TILE if isinstance(table.source, Matrix) else FRAME_COLUMNS_PER_TILE


def feed(device: Device, threads: int, strips: Sequence[Strip], rows: Rows) -> None:
    """Pass over some rows of each strip. Work that follows on the current stream comes after."""
    count = rows.stop - rows.start if isinstance(rows, slice) else len(rows)
    in_place = strips[0].table.device == device.ordinal
    cells = base.CELLS_PER_TILE * (TILES_IN_PLACE if in_place else 1)
    work = [(strip, span) for strip in strips for span in spans(count, -(-cells // strip.width))]

    def among(span: slice) -> Rows:
        if isinstance(rows, slice):
            return slice(rows.start + span.start, rows.start + span.stop)
        return rows[span]

    if in_place:
        for strip, span in work:
            column = 0
            for run in strip.runs:
                for _, block in strip.table.blocks(among(span), run):
                    values = upload(block) if isinstance(block, np.ndarray) else block
                    strip.take(values, span.start, column)
                    column += block.shape[1]
        return

    workers = min(memory.UPLOADERS, threads, len(work))
    cells = max(strip.width * (span.stop - span.start) for strip, span in work)
    width = max(strip.width for strip in strips)
    # A lone thread fills one buffer while the other is on its way.
    stages = [_Stage(cells, width) for _ in range(max(workers, min(2, len(work))))]
    cupy.cuda.get_current_stream().synchronize()  # for the arrays that the stages' kernels use

    def send_share(worker: int) -> None:
        own = itertools.cycle(stages[worker::workers])
        with selected(device.ordinal):
            for strip, span in work[worker::workers]:
                read = (host_blocks(strip.table, among(span), run) for run in strip.runs)
                blocks, stage = [block for each in read for _, block in each], next(own)
                with stage.stream:
                    for top, values in stage.send(blocks):
                        strip.take(values, span.start + top, 0)

    try:
        run_tasks(send_share, range(workers), workers)
    finally:
        for stage in stages:
            stage.stream.synchronize()


def moved(device: Device, threads: int, table: Table) -> Table:
    """The GPU's copy of a host array of plain floats, if there is ample room. Or else `table`."""
    source = table.source
    if type(source) is not Matrix or table.schema.recoded or not table.is_plain_matrix:
        return table
    array, room = source.array, free_bytes(device.ordinal) // memory.TABLE_DIVISOR
    if array.dtype not in (np.float32, np.float64) or array.nbytes > room:
        return table
    with own_allocator(device.ordinal):  # so that it goes back to the driver with the copy
        copy = cupy.empty(array.shape, array.dtype, "F" if array.flags.f_contiguous else "C")

    def place(first: int, values: Array, start: int, _: int) -> None:
        copy[start : start + len(values), first : first + values.shape[1]] = values

    runs = spans(source.n_columns, COLUMNS_PER_TILE)
    strips = [Strip(table, [run], functools.partial(place, run.start)) for run in runs]
    feed(device, threads, strips, slice(0, table.n_rows))
    return Table(DeviceMatrix(copy), table.schema, {})


class _Stage:
    """A stream, and a buffer on each side for a tile of at most these cells and columns."""

    def __init__(self, cells: int, width: int) -> None:
        self.stream = cupy.cuda.Stream(non_blocking=True)
        # Pinning is slow, so a full tile of float64 goes in two halves.
        size = 8 * min(cells, max(cells // 2 + width, UNDIVIDED_CELLS))
        self._pinned = np.frombuffer(cupy.cuda.alloc_pinned_memory(size), np.uint8, size)
        self._device = cupy.empty(size, np.uint8)

    def send(self, blocks: Sequence[np.ndarray]) -> Iterator[tuple[int, Array]]:
        """Join blocks [row, column] side by side. Yield parts of that, each with its first row.

        A part lasts only for the work that is put on the stream before the next is asked for.
        """
        dtype = np.dtype(f"f{max(block.itemsize for block in blocks)}")
        widest = max(blocks, key=lambda block: block.shape[1])
        # The order in memory is kept, since the GPU turns a tile faster than the host.
        by_rows = widest.shape[1] > 1 and abs(widest.strides[0]) >= abs(widest.strides[1])
        width = sum(block.shape[1] for block in blocks)
        for rows in spans(len(widest), len(self._pinned) // (width * dtype.itemsize)):
            height = rows.stop - rows.start
            size, shape = height * width * dtype.itemsize, (width, height)[:: 1 - 2 * by_rows]
            pinned, device = self._pinned[:size], self._device[:size]
            tile, values = (each.view(dtype).reshape(shape) for each in (pinned, device))
            self.stream.synchronize()  # the last part has left both buffers
            np.concatenate(
                [block[rows] for block in blocks], axis=1, out=tile if by_rows else tile.T
            )
            device.set(pinned, self.stream)
            yield rows.start, values if by_rows else values.T
