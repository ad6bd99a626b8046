"""Reading a table as an imported model's own library would, by the schema's `Conventions`."""

import copy
from collections.abc import Callable, Sequence

import numpy as np

from gbdt_gpu.tables.cells import Coded, Reader, Rows, Typed
from gbdt_gpu.tables.conventions import OTHER_CODE, Conventions
from gbdt_gpu.tables.encoding import Naming, encode
from gbdt_gpu.tables.frames import PandasFrame
from gbdt_gpu.tables.schema import Column, Schema
from gbdt_gpu.tables.sources import CompressedArray, Matrix, Source, SparseMatrix


def converted(source: Source, conventions: Conventions) -> Source:
    """A matrix with its absent entries and its integers as the library takes them."""
    gaps = conventions.absent_is_missing and not isinstance(source, CompressedArray)
    if gaps and isinstance(source, SparseMatrix):
        source = copy.copy(source)
        source.absent = np.nan
    rounds = conventions.integers_as_float32
    if rounds and isinstance(source, Matrix) and source.array.dtype.kind in "iu":
        source = copy.copy(source)
        source.array = source.as_float32()
    return source


def encoders(
    source: Source, schema: Schema, positions: Sequence[int]
) -> dict[int, Callable[[Rows], np.ndarray]]:
    """The encoder of each column; or for a matrix, only of those that hold the library's codes."""
    conventions = schema.conventions
    assert conventions is not None
    wanted = conventions.code_columns if isinstance(source, Matrix) else range(len(positions))
    readers = {index: source.reader(positions[index]) for index in wanted}
    if conventions.unplaced_categories and not isinstance(source, Matrix):
        readers |= _placed(readers, schema, conventions)
    if conventions.pandas_gives_codes and isinstance(source, PandasFrame):
        for index in conventions.code_columns:
            if (series := source.native.iloc[:, positions[index]]).dtype == "category":
                readers[index] = _pandas_codes(series.cat.codes.to_numpy())
    return {
        index: _encoder(reader, schema.columns[index], index in conventions.code_columns)
        for index, reader in readers.items()
    }


def _encoder(reader: Reader, column: Column, holds_codes: bool) -> Callable[[Rows], np.ndarray]:
    if not holds_codes:
        return lambda rows: encode(reader(rows), column)
    as_number, other = Column(column.name), column.codes.get(OTHER_CODE, np.nan)

    def encode_codes(rows: Rows) -> np.ndarray:
        numbers = np.trunc(encode(reader(rows), as_number))
        floats = encode(Typed(numbers), column)
        floats[np.isnan(floats) & ~np.isnan(numbers)] = other
        return floats

    return encode_codes


def _pandas_codes(codes: np.ndarray) -> Reader:
    return lambda rows: Typed(codes[rows], codes[rows] < 0)


def _placed(
    readers: dict[int, Reader], schema: Schema, conventions: Conventions
) -> dict[int, Reader]:
    """Give each list of levels to the next column of text or categories, as LightGBM does."""

    def holds_labels(index: int) -> bool:
        with Naming(schema.columns[index].name, index):
            cells = readers[index](slice(None))
        return isinstance(cells, Coded) and (cells.categorical or str in map(type, cells.levels))

    def positions_in(levels: Column, reader: Reader) -> Reader:
        return lambda rows: Typed(encode(reader(rows), levels))

    found, lists = list(filter(holds_labels, readers)), conventions.unplaced_categories
    if len(found) != len(lists):
        raise ValueError(
            f"The imported model was trained on {len(lists)} pandas category columns, but does not "
            f"say which, and X has {len(found)} columns of categories or text. Give those columns "
            "the category type, or import the model again with category_columns."
        )
    return {
        index: positions_in(Column(None, "category" if own else "empty", own), readers[index])
        for index, own in zip(found, lists, strict=True)
    }
