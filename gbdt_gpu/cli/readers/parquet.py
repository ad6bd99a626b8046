"""A Parquet file, or a folder of them."""

import glob
from collections.abc import Sequence

from gbdt_gpu.cli.readers.sheet import Sheet
from gbdt_gpu.dataset.streams.parquet import check_same_columns, parquet_files

_FILES = "read_parquet(getvariable('paths'), hive_partitioning = false, union_by_name = true)"


class ParquetSheet(Sheet):
    def _open(self, expected: Sequence[str], encoding: str) -> None:
        files = parquet_files(self.path)
        paths = [glob.escape(str(file.path)) for file in files]
        self.define(paths=paths)
        saved = [self._saved_names(path) for path in paths]
        for file, names in zip(files, saved, strict=True):
            check_same_columns(files[0].path, saved[0], file.path, names)
        self.names = [row[0] for row in self.query(f"DESCRIBE FROM {_FILES}")]
        if len(saved[0]) == len(self.names):  # DuckDB renames those that differ only in case
            self.names = saved[0]
        selected = [f"#{index + 1} AS c{index}" for index in range(len(self.names))]
        for key in dict.fromkeys(key for file in files for key in file.partition):
            if key not in self.names:
                column = f"c{len(self.names)}"
                self.define(**{column: [file.partition.get(key) for file in files]})
                selected.append(f"getvariable('{column}')[file_index::BIGINT + 1] AS {column}")
                self.names.append(key)
        [self.n_rows] = self.first(f"SELECT count(*) FROM {_FILES}")
        self._create(", ".join(selected), _FILES)
        self.types = [row[1] for row in self.query("DESCRIBE sheet")[:-1]]

    def _saved_names(self, path: str) -> list[str]:
        return [name for (name,) in self.query("SELECT name FROM parquet_schema($p)", p=path)[1:]]
