"""A source read under a schema."""

import contextlib
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import compress
from typing import Any

import numpy as np

from gbdt_gpu.tables import imported
from gbdt_gpu.tables.cells import Coded, Reader, Rows, Typed
from gbdt_gpu.tables.encoding import (
    FEW_KNOWN,
    TELLING_VALUES,
    KindError,
    Naming,
    encode,
    encode_value,
    report_unseen,
)
from gbdt_gpu.tables.records import Records
from gbdt_gpu.tables.schema import Column, Schema
from gbdt_gpu.tables.sources import Matrix, Source
from gbdt_gpu.tables.values import CellError, canonical

FEW_ROWS = 100  # up to here, Python on each cell beats a frame library's cost for each column
FEW_CELLS = 1 << 20  # up to here, so does copying a frame of numbers whole
CELLS_PER_RECODING = 40  # that Python reads in the time that NumPy recodes a matrix's column

Encoder = Callable[[Rows], np.ndarray]


class Table:
    """The rows of a source as floats: NaN for missing, and a category as its code.

    `encoders` has a function for each column that is not read straight from a numeric matrix.
    """

    def __init__(self, source: Source, schema: Schema, encoders: dict[int, Encoder]) -> None:
        self.schema = schema
        self.n_rows = source.n_rows
        self.device = source.device
        self.source = source
        self._encoders = encoders

    @property
    def is_plain_matrix(self) -> bool:
        """Whether the source is a matrix, and the schema alone says how to read it."""
        return isinstance(self.source, Matrix) and not self._encoders

    def like_input(self, result: Any) -> Any:
        """A CuPy result as a tensor, if the table is a PyTorch tensor."""
        return self.source.like_input(result)

    def blocks(self, rows: Rows, columns: slice) -> Iterator[tuple[int, Any]]:
        """Cover the columns with (first column, two-dimensional array). Threads may share this."""
        start, stop, _ = columns.indices(len(self.schema.columns))
        source = self.source
        if not isinstance(source, Matrix):
            for index in range(start, stop):
                yield index, self._column(rows, index)
            return
        for index in self.schema.recoded:
            if start <= index < stop:
                if start < index:
                    yield start, source.block(rows, slice(start, index))
                yield index, self._column(rows, index)
                start = index + 1
        if start < stop:
            yield start, source.block(rows, slice(start, stop))

    def cells(self, rows: Rows, index: int) -> Coded:
        """Some cells of a column as they are, whether or not the schema has them as categories."""
        with Naming(self.schema.columns[index].name, index):
            cells = self.source.reader(positions_of(self.source, self.schema)[index])(rows)
        return cells.coded() if isinstance(cells, Typed) else cells

    def _column(self, rows: Rows, index: int) -> Any:
        column = self.schema.columns[index]
        with Naming(column.name, index):
            if isinstance(self.source, Matrix) and index not in self._encoders:
                return self.source.recode(rows, index, column)
            return self._encoders[index](rows)[:, None]


class EncodedTable(Table):
    """Rows that were encoded in advance, perhaps from `cell_rows` of their source."""

    def __init__(
        self,
        schema: Schema,
        floats: np.ndarray,
        source: Source | None = None,
        cell_rows: Sequence[Sequence[Any]] = (),
    ) -> None:
        super().__init__(source or Matrix(floats), schema, {})
        self._floats, self._cell_rows = floats, cell_rows

    def cells(self, rows: Rows, index: int) -> Coded:
        if not self._cell_rows:
            return super().cells(rows, index)
        position = positions_of(self.source, self.schema)[index]
        levels = [canonical(row[position]) for row in self._cell_rows]
        return Coded(np.arange(self.n_rows)[rows], levels)

    def blocks(self, rows: Rows, columns: slice) -> Iterator[tuple[int, Any]]:
        yield columns.start, self._floats[rows, columns]


def read_table(source: Source, schema: Schema) -> Table:
    """Read a table for prediction or validation, with each column as it was in training."""
    if type(source) is Records:
        source = source.under(schema)
    positions = positions_of(source, schema)
    if source.names is None and schema.names:
        message = "X has no column names, but the training table had, so its columns are taken to"
        warnings.warn(f"{message} be in the order of training.", stacklevel=2)
    if schema.conventions:
        source = imported.converted(source, schema.conventions)
        if schema.conventions.recodes:
            return Table(source, schema, imported.encoders(source, schema, positions))
    cells_in_all = source.n_rows * source.n_columns
    if isinstance(source, Matrix) and cells_in_all > CELLS_PER_RECODING * len(schema.recoded):
        return Table(source, schema, {})
    small = cells_in_all <= FEW_CELLS
    all_plain = source.n_columns == len(schema.columns) and all(schema.plain)
    if small and all_plain and (floats := source.floats()) is not None:
        in_order = floats if isinstance(positions, range) else floats[:, positions]
        return EncodedTable(schema, in_order, source)
    if source.n_rows <= FEW_ROWS and (cells := source.cell_rows()) is not None:
        # Reading by column raises such an error again, with the column's name.
        with contextlib.suppress(CellError, KindError):
            return EncodedTable(schema, _by_cell(cells, positions, schema), source, cells)
    if isinstance(source, Matrix):
        return Table(source, schema, {})
    encoders = {j: encoder(source.reader(p), schema.columns[j]) for j, p in enumerate(positions)}
    return Table(source, schema, encoders)


def _by_cell(
    cells: Sequence[Sequence[Any]], positions: Sequence[int], schema: Schema
) -> np.ndarray:
    """Encode a few rows of Python objects, whose `positions` have the schema's columns."""
    plain, columns = schema.plain, schema.columns
    rows = [
        [
            cell if plain[j] and type(cell) is float else encode_value(canonical(cell), columns[j])
            for j, cell in enumerate(map(row.__getitem__, positions))
        ]
        for row in cells
    ]
    floats = np.array(rows, np.float64)
    for j in schema.recoded if len(rows) >= TELLING_VALUES else ():
        known = np.count_nonzero(floats[:, j] == floats[:, j])
        if columns[j].is_complete and known <= FEW_KNOWN * len(rows):
            unknown = compress(cells, np.isnan(floats[:, j]))
            unseen = Counter(canonical(row[positions[j]]) for row in unknown)
            report_unseen(columns[j], unseen, int(known))
    return floats


def encoder(reader: Reader, column: Column) -> Encoder:
    """A function from rows of one column to their floats."""
    return lambda rows: encode(reader(rows), column)


def positions_of(source: Source | Schema, schema: Schema) -> Sequence[int]:
    """Where each of the schema's columns is in the source."""
    if source.names is None or (names := schema.names) is None:
        if source.n_columns != len(schema.columns):
            raise ValueError(
                f"X has {source.n_columns} features, but GBDT is expecting "
                f"{len(schema.columns)} features as input."
            )
        return range(source.n_columns)
    if source.names == names:
        return range(source.n_columns)
    names = schema.names_among(source.names)
    positions = {name: position for position, name in enumerate(source.names)}
    if missing := [name for name in names if name not in positions]:
        raise ValueError(f"These columns were in the training data and are missing: {missing}.")
    return [positions[name] for name in names]
