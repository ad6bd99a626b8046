"""Binning a table on a GPU, which also computes the derived features that it can."""

import functools
import itertools
from collections.abc import Iterator, Sequence

import cupy
import numpy as np

from gbdt_gpu.backends.base import Backend
from gbdt_gpu.backends.cuda.recipes import reads_in_place, upload_recipes
from gbdt_gpu.backends.cuda.staging import COLUMNS_PER_TILE, Strip, columns_per_tile, feed
from gbdt_gpu.binning.mapper import BinMapper, padded
from gbdt_gpu.tables import Schema, Table
from gbdt_gpu.tables.derived import Blocks, ColumnCopy, Derived, WithDerived
from gbdt_gpu.tables.derived.inputs import runs_of
from gbdt_gpu.tables.sources import Matrix, SparseMatrix
from gbdt_gpu.threads import spans
from gbdt_kernels.cuda.device import Device, upload
from gbdt_kernels.cuda.signatures import Kernel, Strided
from gbdt_kernels.cuda.tiles import BINNED_BYTES, BINNED_ROWS, TILE_THREADS
from gbdt_kernels.rules.derived import Recipes
from gbdt_kernels.rules.primitives import Array


class Binner:
    """Does the work of `Backend.bin`. Each tile is binned as it arrives, and is not kept."""

    def __init__(self, backend: Backend, device: Device, table: Blocks, mapper: BinMapper) -> None:
        self._backend, self._device, self._features = backend, device, table
        self._derived: tuple[Derived | None, ...] = ()
        if isinstance(table, WithDerived):
            self._derived, table = table.derivations.features, table.table
        assert isinstance(table, Table)
        self._table, self._width = table, len(mapper) - len(self._derived)
        edges = map(mapper.edges_for, map(np.dtype, ("f4", "f8")))
        self._edges = {own.itemsize: backend.kept(upload, own) for own in edges}

    def __call__(self, rows: slice) -> Array:
        features = self._width + len(self._derived)
        self._X_binned = cupy.zeros((features, padded(rows.stop - rows.start)), np.uint8)
        if self._table.device != self._device.ordinal:
            strips = list(self._strips_from_host())
        elif reads_in_place(self._table, self._derived):
            strips = [self._whole_array()]
        else:
            strips = [self._strip(self._features, [slice(0, features)], 0)]
        feed(self._device, self._backend.threads, strips, rows)
        return self._X_binned

    def _strip(
        self, table: Blocks, runs: list[slice], first: int | None, recipes: Recipes | None = None
    ) -> Strip:
        """Columns to bin as the features from `first`, unless it is None, and to derive from."""
        return Strip(table, runs, functools.partial(self._bin, first, recipes))

    def _whole_array(self) -> Strip:
        """A categorical column is binned as a number, and then again by its codes."""
        source = self._table.source
        assert isinstance(source, Matrix)
        recipes = self._backend.kept(self._array_recipes, self._table.schema, self._derived)
        return self._strip(
            source, [slice(0, source.n_columns)], 0 if self._width else None, recipes
        )

    def _array_recipes(self, schema: Schema, derived: Sequence[Derived | None]) -> Recipes | None:
        features = {index: ColumnCopy((index,)) for index in schema.recoded if self._width}
        wanted = features | {at: each for at, each in enumerate(derived, self._width) if each}
        recipes = {feature: each.recipe(schema) for feature, each in wanted.items()}
        return upload_recipes(recipes, schema, None) if recipes else None

    def _strips_from_host(self) -> Iterator[Strip]:
        table, width = self._table, self._width
        used = {feature: each for feature, each in enumerate(self._derived, width) if each}
        on_gpu = {feature: each for feature, each in used.items() if not each.needs_host}
        is_whole = 0 < width <= COLUMNS_PER_TILE  # so that one upload serves both purposes
        if isinstance(table.source, SparseMatrix) and not is_whole:
            on_gpu = {}  # each run of columns would take a pass over all the entries
        if on_gpu:
            needed = {column for each in on_gpu.values() for column in each.columns}
            columns = list(range(width)) if is_whole else sorted(needed)
            own = {feature: each.recipe(table.schema) for feature, each in on_gpu.items()}
            recipes = upload_recipes(own, table.schema, columns)
            yield self._strip(table, runs_of(columns), 0 if is_whole else None, recipes)
        if not (on_gpu and is_whole):
            for run in spans(width, columns_per_tile(table)):
                yield self._strip(table, [run], run.start)
        for is_done, group in itertools.groupby(used, on_gpu.__contains__):
            if not is_done:
                features = list(group)
                yield self._strip(
                    self._features, [slice(features[0], features[-1] + 1)], features[0]
                )

    def _bin(
        self, first: int | None, recipes: Recipes | None, values: Array, start: int, column: int
    ) -> None:
        device, X_binned, (rows, columns) = self._device, self._X_binned, values.shape
        if first is not None:
            kernel = Kernel("binning.bin_values", values.dtype.type, TILE_THREADS)
            across = -(-columns * values.dtype.itemsize // BINNED_BYTES)
            blocks = device.blocks_for(kernel, across * -(-rows // BINNED_ROWS) * TILE_THREADS)
            by_rows = int(columns > 1 and abs(values.strides[0]) > abs(values.strides[1]))
            arrays = Strided(values), self._edges[values.dtype.itemsize], X_binned
            blocks = max(blocks // across, 1) * across
            device.prepare(kernel, *arrays, first + column, start, by_rows, blocks=blocks)()
        if recipes:
            kernel = Kernel("derived.bin_derived", threads=TILE_THREADS)
            items = len(recipes.recipes) * (rows + -rows % TILE_THREADS)
            device.over(items, kernel, Strided(values), recipes, self._edges[8], X_binned, start)()
