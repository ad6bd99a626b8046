"""Writing a file whole or not at all."""

import contextlib
import os
import shutil
import signal
import threading
import uuid
from collections.abc import Iterator
from pathlib import Path

STOP_SIGNALS = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")]


def write_whole(path: str | os.PathLike[str], content: bytes) -> None:
    """Write a file, or if that fails leave it as it was."""
    with atomic_write(path) as temporary:
        temporary.write_bytes(content)


@contextlib.contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Give a temporary path beside `path`, and move it into place if the block succeeds."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot write {path}: it exists and is not a file.")
    temporary = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    with _removed_afterwards(temporary):
        temporary.touch()
        if target.exists():
            shutil.copymode(target, temporary)  # a private file stays private
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(target)


@contextlib.contextmanager
def _removed_afterwards(path: Path) -> Iterator[None]:
    """Remove a file when the block ends, even by a signal that would end the process at once."""

    def remove_and_die(number: int, frame: object) -> None:
        path.unlink(missing_ok=True)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    may_handle = threading.current_thread() is threading.main_thread()
    fatal = [
        each for each in STOP_SIGNALS if may_handle and signal.getsignal(each) == signal.SIG_DFL
    ]
    try:
        for each in fatal:
            signal.signal(each, remove_and_die)
        yield
    finally:
        path.unlink(missing_ok=True)
        for each in fatal:
            signal.signal(each, signal.SIG_DFL)
