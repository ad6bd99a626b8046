"""LETOR and SVMlight files, whose lines read `label qid:7 1:0.5 3:2`."""

import io
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gbdt_gpu.cli.sheet import Sheet

_HEAD = 1 << 16  # characters in which the first row must start
_FIRST_ROW = re.compile(r"\ufeff?(\s|#.*\n)*[-+.\deE]+[ \t]+(qid:|\d+:[-+.\w]+\s)")


def is_svmlight(path: Path, encoding: str) -> bool:
    """These files have no usual suffix, so the first row tells."""
    with path.open(encoding=encoding, errors="replace") as file:
        return bool(_FIRST_ROW.match(file.read(_HEAD)))


class SvmlightSheet(Sheet):
    """Its columns are `label`, `qid` if it has them, and each feature under the file's number."""

    target = "label"

    def find(self, names: Sequence[str]) -> list[int]:
        """A feature that no line mentions is zero throughout."""
        for name in names:
            if name.isdecimal() and name not in self.names:
                self.query(f"ALTER TABLE sheet ADD COLUMN c{len(self.names)} DOUBLE DEFAULT 0")
                self.names.append(name)
                self.types.append("DOUBLE")
        return super().find(names)

    def first_features(self, count: int) -> list[str]:
        """As in scikit-learn, the numbering starts at 1 unless the file has a feature 0."""
        start = 0 if "0" in self.names else 1
        return [str(start + index) for index in range(count)]

    def _open(self, expected: Sequence[str], encoding: str) -> None:
        from sklearn.datasets import load_svmlight_file

        text = io.BytesIO(self.path.read_text(encoding).removeprefix("\ufeff").encode())
        try:
            X, y, qid = load_svmlight_file(text, zero_based=True, query_id=True)
        except (ValueError, OverflowError) as error:
            raise ValueError(f"Cannot read {self.path} as an SVMlight file: {error}") from None
        if len(qid) not in (0, len(y)):
            raise ValueError(f"Only {len(qid):,} of the {len(y):,} rows of {self.path} have a qid.")
        whole = (np.abs(y) < 2**53).all() and not (y % 1).any()
        columns = {"label": y.astype(np.int64) if whole else y}
        if len(qid):
            self.query_ids, columns["qid"] = "qid", qid
        # Renumbering first keeps the table as narrow as the features that occur.
        numbers, narrow = np.unique(X.indices, return_inverse=True)
        values = np.zeros((len(numbers), len(y)))
        values[narrow, np.repeat(np.arange(len(y)), np.diff(X.indptr))] = X.data
        columns |= zip(map(str, numbers), values, strict=True)
        self._database.register("file", {f"c{i}": each for i, each in enumerate(columns.values())})
        self.query("CREATE TABLE sheet AS FROM file")
        self._database.unregister("file")
        self.names, self.n_rows = list(columns), len(y)
        self.types = [row[1] for row in self.query("DESCRIBE sheet")]
