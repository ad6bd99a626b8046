"""The user's batches, checked and read as parts of one table."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from gbdt_gpu.dataset.label_checks import CHECKS, IDS, check_label_name
from gbdt_gpu.dataset.streams.spool import Spool
from gbdt_gpu.tables import Source, as_source, labels
from gbdt_gpu.tables.cells import Cells, Coded
from gbdt_gpu.tables.encoding import Naming
from gbdt_gpu.tables.held import Held, array_of
from gbdt_gpu.tables.sources import Matrix, SparseMatrix


class Part(NamedTuple):
    """A batch that has rows."""

    source: Source
    labels: dict[str, np.ndarray]


class _Form(NamedTuple):
    """What every batch must have in common with the first."""

    names: Any
    labels: list[str]
    sparse: bool

    @classmethod
    def of(cls, part: Part) -> "_Form":
        return cls(part.source.names, sorted(part.labels), isinstance(part.source, SparseMatrix))

    def check(self, later: "_Form") -> None:
        """Refuse a later batch of another form. Its columns are left to `schema_of`."""
        if later.labels != self.labels:
            raise ValueError(f"Its labels are {later.labels}, but the first has {self.labels}.")
        if later.sparse != self.sparse:
            raise ValueError("Either every batch must be a sparse matrix, or none may.")


class Roles(NamedTuple):
    """The columns of a batch that are not features."""

    labels: dict[str, str]  # a column's name by a label's
    drop: list[str]

    @classmethod
    def of(cls, target: str | None, others: dict[str, Any], drop: list[str]) -> "Roles":
        for label, name in {"target": target, **others}.items():
            if label == "y" or label not in ("target", *CHECKS):
                known = ", ".join(["target", *list(CHECKS)[1:]])
                raise TypeError(f"There is no option {label!r}. Columns may be named for {known}.")
            if not isinstance(name, str | None):
                raise TypeError(f"{label} must be the name of a column, not {type(name)}.")
        named = {"y": target, **others}
        return cls({label: name for label, name in named.items() if name is not None}, drop)


class Batches:
    """The user's batches as parts of a table. Read `first_pass` to its end before iterating."""

    def __init__(self, batches: Iterable[Any] | Callable[[], Iterable[Any]], roles: Roles) -> None:
        if not isinstance(batches, Iterable) and not callable(batches):
            raise TypeError(f"batches must be an iterable or a function, not {type(batches)}.")
        self._spool = Spool() if isinstance(batches, Iterator) else None
        self._batches, self._roles = batches, roles
        self._checksums: list[int] = []

    def first_pass(self) -> Iterator[Part]:
        """Yield each part with its labels, and keep it on disk or note its checksum."""
        for part in self._parts():
            if isinstance(part.source, SparseMatrix):
                pass  # such batches are joined, and not read again
            elif self._spool is None:
                self._checksums.append(_checksum(part.source))
            else:
                self._spool.append(part.source)
            yield part
        if self._spool is not None:
            self._batches = ()  # a generator cannot be pickled

    def __iter__(self) -> Iterator[Source]:
        """Yield the same sources again, or refuse batches that have changed."""
        if self._spool is not None:
            yield from self._spool
            return
        for part, checksum in zip_longest(self._parts(), self._checksums):
            if part is None or _checksum(part.source) != checksum:
                raise ValueError(
                    "The batches differ from those that were read before. They are read several "
                    "times, so each reading must give the same batches in the same order. If it "
                    "cannot, pass an iterator, such as iter(batches), which is read once."
                )
            yield part.source

    def _parts(self) -> Iterator[Part]:
        """Read and check each batch that has rows. An error names the batch."""
        batches, first = self._batches, None
        for number, batch in enumerate(batches if isinstance(batches, Iterable) else batches(), 1):
            try:
                X, given = _unpacked(batch)
                if _is_empty(X):
                    continue
                part = _part(as_source(X), given, self._roles, first and first.names)
                first = first or _Form.of(part)
                first.check(_Form.of(part))
            except (TypeError, ValueError) as error:
                kind = TypeError if isinstance(error, TypeError) else ValueError
                raise kind(f"Batch {number}: {error}") from error
            yield part


def _unpacked(batch: Any) -> tuple[Any, dict[str, Any]]:
    """Take a batch apart into its table and its labels by name."""
    # PyTorch's loaders give lists, and a list of rows has no table for its first item.
    listed = isinstance(batch, list) and batch and len(getattr(batch[0], "shape", ())) == 2
    match batch if isinstance(batch, tuple) or listed else (batch, None):
        case X, y:
            return X, {"y": y}
        case X, y, Mapping() as others:
            return X, {"y": y, **others}
    raise TypeError("A batch must be X, (X, y) or (X, y, {'sample_weight': ...}).")


def _is_empty(X: Any) -> bool:
    if isinstance(X, Mapping):
        return not any(map(np.size, X.values()))
    return tuple(getattr(X, "shape", ()))[:1] == (0,) or (isinstance(X, list) and not X)


def _part(source: Source, given: dict[str, Any], roles: Roles, order: list[str] | None) -> Part:
    """Separate a batch's labels from its features, which go in the first batch's `order`."""
    places = {name: index for index, name in enumerate(source.names or ())}
    named = [*roles.labels.values(), *roles.drop]
    if absent := [name for name in named if name not in places]:
        raise ValueError(f"It has no column named {absent}. Its columns are {list(places)}.")
    for label, name in roles.labels.items():
        if given.get(label) is not None:
            raise ValueError(f"It comes with {label}, for which the column {name!r} is named too.")
        given[label] = array_of(_cells(source, places[name]))
    for label in sorted(given):
        check_label_name(label)
    own = {
        label: _label(label, values, source.n_rows)
        for label, values in given.items()
        if values is not None
    }
    if isinstance(source, Matrix):
        whole = slice(None), slice(None)
        return Part(source if source.device is None else Matrix(source.on_host(*whole)), own)
    names = [name for name in places if name not in named]
    names = order if order and set(order) == set(names) else names
    kept = [places[name] for name in names] if places else range(source.n_columns)
    return Part(Held([_cells(source, index) for index in kept], names or None, source.n_rows), own)


def _cells(source: Source, index: int) -> Cells:
    with Naming(source.names[index] if source.names else None, index):
        return source.reader(index)(slice(None))


def _label(label: str, values: Any, n_rows: int) -> np.ndarray:
    """Check and copy a label, since the next batch may reuse its buffer.

    Ids are numbered later, once all are known.
    """
    if label in IDS:
        return labels.one_per_row(values, label, n_rows).copy()
    return CHECKS[label](values, n_rows=n_rows).copy()


def _checksum(source: Any) -> int:
    """Hash a part's cells, to tell whether a second reading gives the same."""
    held = isinstance(source, Held)
    arrays = map(_comparable, source.columns) if held else [np.ma.filled(source.array, 0)]
    checksum = zlib.crc32(repr((source.names, source.n_rows)).encode())
    for array in arrays:
        checksum = zlib.crc32(array.ravel("K").view(np.uint8).data, checksum)
    return checksum


def _comparable(cells: Cells) -> np.ndarray:
    """Drop what may vary between readings: the order of levels, and what lies under nulls."""
    if isinstance(cells, Coded):
        hashes = [zlib.crc32(repr(level).encode()) for level in (*cells.levels, None)]
        return np.array(hashes, np.uint32).take(cells.codes)
    return cells.values if cells.null is None else cells.values[~cells.null]
