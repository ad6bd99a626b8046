"""LETOR and SVMlight files, whose lines read `label qid:7 1:0.5 3:2`."""

import io
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array, hstack, vstack

from gbdt_gpu.cli.readers.sheet import Sheet, coded
from gbdt_gpu.cli.readers.stored import Values
from gbdt_gpu.tables.cells import Coded
from gbdt_gpu.tables.sources import SparseMatrix
from gbdt_gpu.tables.sparse_values import compact

_HEAD = 1 << 20  # characters in which the first feature must come
_BLOCK = 1 << 20  # characters that are parsed at a time
# The first feature or query id, after any comments and rows that have only a label.
_FIRST_ROW = re.compile(
    r"\ufeff?(?>\s|#.*\n|[-+.\deE]+[ \t]*(?=[#\n]))*[-+.\deE]+[ \t]+(qid:|\d+:[-+.\w]+(\s|$))"
)


def is_svmlight(path: Path, encoding: str) -> bool:
    """Tell by the first rows, since these files have no usual suffix."""
    with path.open(encoding=encoding, errors="replace") as file:
        return bool(_FIRST_ROW.match(file.read(_HEAD)))


class SvmlightSheet(Sheet):
    """Its columns are `label`, `qid` if it has them, and each feature under the file's number.

    They are kept as a sparse matrix.
    """

    target = "label"

    def __init__(self, path: Path, source: Path, encoding: str) -> None:
        self.path = path
        parts, labels, queries = map(list, zip(*self._blocks(source, encoding), strict=True))
        y, qid = np.concatenate(labels), np.concatenate(queries)
        if len(qid) not in (0, len(y)):
            raise ValueError(f"Only {len(qid):,} of the {len(y):,} rows of {self.path} have a qid.")
        whole = (np.abs(y) < 2**53).all() and not (y % 1).any()
        columns = {"label": y.astype(np.int64) if whole else y}
        if len(qid):
            self.query_ids, columns["qid"] = "qid", qid
        self._leading = list(columns.values())
        # Renumbering keeps the table as narrow as the features that occur.
        numbers = np.unique(np.concatenate([np.unique(part.indices) for part in parts]))
        for at, part in enumerate(parts):
            narrow = part.data, np.searchsorted(numbers, part.indices), part.indptr
            leading = csr_array(np.column_stack([labels[at], queries[at]][: len(columns)]))
            features = csr_array(narrow, (part.shape[0], len(numbers)))
            parts[at] = compact(hstack([leading, features], "csr"))
        self._matrix = vstack(parts, "csr")
        self.names, self.n_rows = [*columns, *map(str, numbers)], len(y)

    def find(self, names: Sequence[str]) -> list[int]:
        """Also find a feature that no line mentions, which is zero throughout."""
        for name in names:
            if name.isdecimal() and not self.matches(name):
                self._places[name] = [len(self.names)]
                self.names.append(name)
        self._matrix.resize(self.n_rows, len(self.names))
        return super().find(names)

    def in_order(self, count: int, others: Collection[int]) -> list[int]:
        """Count from 1 unless the file has a feature 0, as scikit-learn does."""
        start = 0 if "0" in self.names else 1
        return self.find([str(start + index) for index in range(count)])

    def texts(self, index: int) -> Coded:
        return coded(list(map(str, self.verbatim(index).tolist())))

    def values(self, index: int, kind: str | None) -> Values | None:
        return None if kind == "text" else self.verbatim(index)

    def verbatim(self, index: int) -> np.ndarray:
        if index < len(self._leading):
            return self._leading[index]
        return self._matrix[:, [index]].toarray().ravel()

    def table(self, columns: list[int], names: list[str], read: object) -> SparseMatrix:
        return SparseMatrix(compact(self._matrix[:, columns]), names)

    def _blocks(self, source: Path, encoding: str) -> Iterator[tuple[Any, np.ndarray, np.ndarray]]:
        """Parse in blocks, since scikit-learn's time is quadratic in the lines that have a qid."""
        from sklearn.datasets import load_svmlight_file

        with source.open(encoding=encoding) as file:
            while block := file.read(_BLOCK) + file.readline():
                text = io.BytesIO(block.removeprefix("\ufeff").encode())
                try:
                    yield load_svmlight_file(text, zero_based=True, query_id=True)
                except (ValueError, OverflowError) as error:
                    fault = f"Cannot read {self.path} as an SVMlight file: {error}"
                    raise ValueError(fault) from None
