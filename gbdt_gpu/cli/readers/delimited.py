"""CSV and TSV files."""

import re
import tempfile
from collections.abc import Collection, Mapping, Sequence
from itertools import islice
from pathlib import Path

from gbdt_gpu.cli.readers.sheet import Sheet, tidy
from gbdt_gpu.threads import thread_count

_HEAD_LINES = 100  # how far down the header may be
_HEAD_ROWS = 200  # that suggest which columns hold plain numbers
_BYTES_PER_GROUP = 1 << 24  # of rows that each thread holds before it writes them
_BYTES_FOR_THREADS = 1 << 29  # they parse far ahead of the writer, and so hold much of the file
_FEW_VALUES = 2048  # trying for a larger dictionary slows every column of floats
_BLOCK = 1 << 20  # characters that are copied at a time
_ODD_SIGNS = ("_", "+-")  # DuckDB takes 1_000 and +-1 for numbers
_SPACES_ALONE = re.compile(r"\n[^\S\n]+$", re.MULTILINE)
_TOTAL = re.compile(r"((grand )?totals?|sum):?", re.IGNORECASE)
_SHORT = 32  # no cell that names a total is longer
_PARSED = "read_parquet(getvariable('parsed'), hive_partitioning = false)"
_DIALECT = """getvariable('text'), skip = getvariable('skip'), comment = '', quote = '"',
    escape = '"', hive_partitioning = false"""


class DelimitedSheet(Sheet):
    """It is parsed into a temporary Parquet file, from which one column at a time can be read."""

    def _open(self, expected: Sequence[str], encoding: str) -> None:
        self._folder = Path(self._resources.enter_context(tempfile.TemporaryDirectory()))
        self._loaded: dict[str, str] = {}
        copy = self._folder / "text"
        self.define(text=str(copy), skip=self._copy_text(copy, expected, encoding))
        # Ignoring errors makes the header settle the dialect. The read itself is strict.
        self.delimiter, width = self.first(
            f"SELECT Delimiter, len(Columns) FROM sniff_csv({_DIALECT}, header = false, "
            "all_varchar = true, ignore_errors = true)"
        )
        self.define(delimiter=self.delimiter)
        self.types = ["VARCHAR"] * width
        header, *rows = self.query(f"FROM {self._lines(header=False)} LIMIT {_HEAD_ROWS}")
        self.names = [tidy(name or "") for name in header]
        self.head = list(zip(*rows, strict=True))

    def _lines(self, header: bool) -> str:
        columns = {f"c{index}": kind for index, kind in enumerate(self.types)}
        return f"""read_csv({_DIALECT}, header = {header}, auto_detect = false,
            delim = getvariable('delimiter'), columns = {columns})"""

    def load(self, saved: Collection[int], computed: Mapping[str, str]) -> None:
        wanted = {f"c{index}": f"c{index}" for index in saved} | dict(computed)
        if self._loaded and wanted.keys() <= self._loaded.keys():
            return
        self._loaded |= wanted
        cells = ", ".join(f"c{index}" for index in range(len(self.names)))
        selected = "".join(f"{sql} AS {name}, " for name, sql in self._loaded.items())
        self._parse(
            f"""SELECT {selected}
            CASE WHEN trim(c0) != '' THEN false ELSE trim(concat({cells})) = '' END AS empty,
            CASE WHEN strlen(coalesce({cells})) < {_SHORT} THEN coalesce({cells}) END AS opening
            FROM {self._lines(header=True)}"""
        )
        counts = "count(*) FILTER (NOT empty), count(*) FILTER (empty)"
        self.n_rows, self.n_empty_rows = self.first(f"SELECT {counts} FROM {_PARSED}")
        self._create("*", f"{_PARSED} WHERE NOT empty" if self.n_empty_rows else _PARSED)
        super().load(saved, computed)
        self._refuse_totals()

    def _parse(self, sql: str) -> None:
        for earlier in self._folder.glob("*.parquet"):
            earlier.unlink()
        path = str(self._folder / f"{len(self._loaded)}.parquet")  # DuckDB caches by the name
        longest = sum(8 + max(len(cell or "") for cell in cells) for cells in self.head)
        rows = _BYTES_PER_GROUP // (longest + 1) + 1
        options = f"""FORMAT parquet, COMPRESSION uncompressed, ROW_GROUP_SIZE {rows},
            DICTIONARY_SIZE_LIMIT {_FEW_VALUES}"""
        if (self._folder / "text").stat().st_size < _BYTES_FOR_THREADS:
            self.query(f"SET threads = {thread_count(None)}")
        self.query(f"COPY ({sql}) TO $path ({options})", path=path)
        self.query("SET threads = 1")
        self.define(parsed=path)

    def _refuse_totals(self) -> None:
        [cell] = self.first(f"SELECT opening FROM sheet OFFSET {self.n_rows - 1}")
        if cell and _TOTAL.fullmatch(cell.strip()) and self.n_rows > 1:
            [count] = self.first("SELECT count(*) FROM sheet WHERE opening = $cell", cell=cell)
            if count == 1:
                raise ValueError(
                    f"The last row of {self.path} starts with {cell!r}, so it seems to hold "
                    "totals. Remove it, or move it up if it is data."
                )

    def _copy_text(self, copy: Path, expected: Sequence[str], encoding: str) -> int:
        """Copy the file as UTF-8, and blank the lines above its header. Return their number."""
        with self.path.open(encoding=encoding) as file, copy.open("w", encoding="utf-8") as out:
            first = file.readline().removeprefix("\ufeff")
            head = [first, *islice(file, _HEAD_LINES)]
            if not "".join(head).strip():
                raise ValueError(f"{self.path} is empty.")
            skip = _header_line(head, expected)
            out.write("\n" * skip + head[skip])
            block, self.signs = "".join(head[skip + 1 :]) + file.readline(), set()
            while block:
                out.write(_SPACES_ALONE.sub("\n", "\n" + block)[1:])
                # One character is found far faster than two.
                self.signs.update(sign for sign in _ODD_SIGNS if sign[0] in block and sign in block)
                block = file.read(_BLOCK) + file.readline()
        return skip


def _header_line(head: list[str], expected: Sequence[str]) -> int:
    names = "|".join(re.escape(tidy(name).replace('"', '""')) for name in expected)
    cell = re.compile(rf'(^|[,;\t|])[\s"]*({names})[\s"]*([,;\t|]|$)', re.IGNORECASE)
    filled = [number for number, line in enumerate(head) if line.strip()]
    named = (number for number in filled if expected and cell.search(tidy(head[number])))
    number = next(named, filled[0])
    while "".join(head[:number]).count('"') % 2:  # a line break inside a quoted name
        number -= 1
    return number
