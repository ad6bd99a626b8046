"""A list that moves to disk when it grows."""

import pickle
import tempfile
import threading
import weakref
from collections.abc import Iterator
from typing import Any

BYTES_IN_MEMORY = 1 << 24


class Spool:
    """A list that can only be appended to, pickled into a temporary file.

    The file is private and has no name, so the system removes it however the process ends.
    """

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(BYTES_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._starts: list[int] = []
        self._lock = threading.Lock()

    def append(self, item: Any) -> None:
        self._starts.append(self._file.seek(0, 2))
        try:
            pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)
            self._file.flush()
        except OSError as error:
            raise OSError(
                f"Cannot keep rows in the temporary folder {tempfile.gettempdir()}: {error}. "
                "Set TMPDIR to a folder with more room."
            ) from error

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, index: int) -> Any:
        with self._lock:
            self._file.seek(self._starts[index])
            return pickle.load(self._file)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __reduce__(self) -> tuple[Any, ...]:
        return Spool, (), None, iter(self)
