"""LETOR and SVMlight files, whose lines read `label qid:7 1:0.5 3:2`."""

import io
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array, hstack, vstack

from gbdt_gpu.cli.readers.sheet import Sheet
from gbdt_gpu.tables.sources import SparseMatrix
from gbdt_gpu.tables.sparse_values import compact

_HEAD = 1 << 16  # characters in which the first row must start
_BLOCK = 1 << 20  # characters that are parsed at a time
_FIRST_ROW = re.compile(r"\ufeff?(\s|#.*\n)*[-+.\deE]+[ \t]+(qid:|\d+:[-+.\w]+\s)")


def is_svmlight(path: Path, encoding: str) -> bool:
    """These files have no usual suffix, so the first row tells."""
    with path.open(encoding=encoding, errors="replace") as file:
        return bool(_FIRST_ROW.match(file.read(_HEAD)))


class SvmlightSheet(Sheet):
    """Its columns are `label`, `qid` if it has them, and each feature under the file's number.

    They are kept as a sparse matrix, and only those that are loaded join the SQL relation.
    """

    target = "label"

    def find(self, names: Sequence[str]) -> list[int]:
        """A feature that no line mentions is zero throughout."""
        for name in names:
            if name.isdecimal() and not self.matches(name):
                self._places[name] = [len(self.names)]
                self.names.append(name)
                self.types.append("DOUBLE")
        self._matrix.resize(self.n_rows, len(self.names))
        return super().find(names)

    def table(self, columns: list[int], names: list[str]) -> SparseMatrix:
        return SparseMatrix(compact(self._matrix[:, columns]), names)

    def load(self, saved: Collection[int], computed: Mapping[str, str]) -> None:
        for index in saved:
            if f"c{index}" not in self._loaded:
                self._loaded[f"c{index}"] = self._matrix[:, [index]].toarray().ravel()
        self._database.register("file", self._loaded)
        self.query("CREATE OR REPLACE TABLE sheet AS FROM file")
        self._database.unregister("file")

    def first_features(self, count: int) -> list[str]:
        """As in scikit-learn, the numbering starts at 1 unless the file has a feature 0."""
        start = 0 if "0" in self.names else 1
        return [str(start + index) for index in range(count)]

    def _blocks(self, encoding: str) -> Iterator[tuple[Any, np.ndarray, np.ndarray]]:
        """In blocks, since scikit-learn's time is quadratic in the lines that have a qid."""
        from sklearn.datasets import load_svmlight_file

        with self.path.open(encoding=encoding) as file:
            while block := file.read(_BLOCK) + file.readline():
                text = io.BytesIO(block.removeprefix("\ufeff").encode())
                try:
                    yield load_svmlight_file(text, zero_based=True, query_id=True)
                except (ValueError, OverflowError) as error:
                    fault = f"Cannot read {self.path} as an SVMlight file: {error}"
                    raise ValueError(fault) from None

    def _open(self, expected: Sequence[str], encoding: str) -> None:
        parts, labels, queries = map(list, zip(*self._blocks(encoding), strict=True))
        y, qid = np.concatenate(labels), np.concatenate(queries)
        if len(qid) not in (0, len(y)):
            raise ValueError(f"Only {len(qid):,} of the {len(y):,} rows of {self.path} have a qid.")
        whole = (np.abs(y) < 2**53).all() and not (y % 1).any()
        columns = {"label": y.astype(np.int64) if whole else y}
        if len(qid):
            self.query_ids, columns["qid"] = "qid", qid
        self._loaded = {f"c{index}": values for index, values in enumerate(columns.values())}
        self.types = ["BIGINT" if whole else "DOUBLE", "BIGINT"][: len(columns)]
        # Renumbering keeps the table as narrow as the features that occur.
        numbers = np.unique(np.concatenate([np.unique(part.indices) for part in parts]))
        for at, part in enumerate(parts):
            narrow = part.data, np.searchsorted(numbers, part.indices), part.indptr
            leading = csr_array(np.column_stack([labels[at], queries[at]][: len(columns)]))
            features = csr_array(narrow, (part.shape[0], len(numbers)))
            parts[at] = compact(hstack([leading, features], "csr"))
        self._matrix = vstack(parts, "csr")
        self.names, self.n_rows = [*columns, *map(str, numbers)], len(y)
        self.types += ["DOUBLE"] * len(numbers)
