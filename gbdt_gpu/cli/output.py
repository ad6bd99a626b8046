"""Where a command's result goes: a file that is replaced whole or not at all, or a stream."""

import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from gbdt_gpu.dataset.streams.parquet import PARQUET_SUFFIXES
from gbdt_gpu.model.atomic import atomic_write

STDOUT = Path("-")
# Suffixes that promise a format. Any other, such as .txt or .out, takes the command's usual one.
COMPRESSIONS = {".gz": "gzip", ".zst": "zstd"}
TABLE_SUFFIXES = {".csv", ".tsv", ".tab", *PARQUET_SUFFIXES, *COMPRESSIONS}
PAGE_SUFFIXES = {".html", ".htm"}
_OTHER_SUFFIXES = """.7z .arrow .avro .bz2 .db .docx .dta .duckdb .feather .h5 .hdf5 .ipc .json
    .jsonl .lz4 .md .ndjson .npy .npz .ods .onnx .orc .pdf .pickle .pkl .png .rds .sav .sqlite .svg
    .tar .tgz .xls .xlsb .xlsm .xlsx .xml .xz .yaml .yml .zip"""


def check_output(output: Path, *inputs: Path, suffixes: set[str] | None = None) -> None:
    """Fail before the work, not after it. `suffixes` are those of the formats that it may have."""
    if output == STDOUT:
        return
    if output.is_dir():
        raise ValueError(f"The output {output} is a folder. Name a file.")
    if not output.parent.is_dir():
        raise ValueError(f"The output's folder {output.parent} does not exist.")
    for each in inputs:
        source = os.fstat(0) if str(each) == "-" else each.stat()
        if output.is_file() and os.path.samestat(output.stat(), source):
            raise ValueError(f"The output {output} is also an input. Choose another name.")
        if each.is_dir() and output.resolve().is_relative_to(each.resolve()):
            raise ValueError(f"The output {output} is inside the input's folder. Put it elsewhere.")
    suffix, compression = suffixes_of(output)
    promised = {suffix, compression} & {*TABLE_SUFFIXES, *PAGE_SUFFIXES, *_OTHER_SUFFIXES.split()}
    if suffixes and (promised - suffixes or (compression and suffix in PARQUET_SUFFIXES)):
        raise ValueError(
            f"This command cannot write a {suffix}{compression} file. End the output's name with "
            f"one of {', '.join(sorted(suffixes))}."
        )


def is_stdout(output: Path) -> bool:
    """Whether it is `-`, or any name of the standard output, such as /dev/stdout."""
    return output == STDOUT or (output.exists() and os.path.samestat(output.stat(), os.fstat(1)))


@contextlib.contextmanager
def writing(output: Path) -> Iterator[Path]:
    """Give a temporary path to write. It then replaces a file, or is appended to a stream."""
    # Such names as /dev/stderr and /dev/fd/3 stand for what the shell has opened.
    folder = output.parent.resolve()
    opened = folder == Path("/dev") or folder == Path("/dev/fd").resolve()
    if not (is_stdout(output) or opened or (output.exists() and not output.is_file())):
        with atomic_write(output) as temporary:
            yield temporary
        return
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        yield (temporary := Path(scratch, "output"))
        stream = sys.stdout.buffer if is_stdout(output) else stack.enter_context(output.open("ab"))
        shutil.copyfileobj(stack.enter_context(temporary.open("rb")), stream)
        stream.flush()


def suffixes_of(output: Path) -> tuple[str, str]:
    """The suffix of the format, and that of its compression or none."""
    last = output.suffix.lower()
    return (Path(output.stem).suffix.lower(), last) if last in COMPRESSIONS else (last, "")
