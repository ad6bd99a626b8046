"""Decoding Universal Binary JSON, in which XGBoost writes its .ubj files.

Every count is checked against the bytes that are left, so a damaged one reserves nothing.
"""

import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

# By marker: the format of `struct`, which is also a NumPy type.
INTEGERS = {b"i": ">b", b"U": ">B", b"I": ">h", b"l": ">i", b"L": ">q"}
NUMBERS = INTEGERS | {b"d": ">f", b"D": ">d"}
CONSTANTS = {b"Z": None, b"T": True, b"F": False}


def loads(content: bytes) -> Any:
    """As `json.loads`, except that an array of one type of number becomes a NumPy array."""
    decoder = _Decoder(content)
    document = decoder.value()
    if decoder.position != len(content):
        raise ValueError("there are bytes after the end")
    return document


class _Decoder:
    """Reads values one after another. Each starts with a marker, a byte that gives its type."""

    def __init__(self, content: bytes) -> None:
        self._content, self.position = content, 0

    def value(self) -> Any:
        marker = self._take(1)
        if marker in NUMBERS:
            return self._number(marker)
        if marker in CONSTANTS:
            return CONSTANTS[marker]
        if marker == b"S":
            return self._text()
        if marker == b"{":
            return {self._text(): self.value() for _ in self._items(b"}")}
        if marker != b"[":
            raise ValueError(f"byte {self.position} starts no value")
        if not self._skip(b"$"):
            return [self.value() for _ in self._items(b"]")]
        kind = NUMBERS.get(self._take(1))
        if kind is None or not self._skip(b"#"):
            raise ValueError(f"the array at byte {self.position} has no type or no count")
        return np.frombuffer(self._take(self._count() * struct.calcsize(kind)), kind)

    def _items(self, closing: bytes) -> Iterator[None]:
        """Yield before each item of an array or object, which has a count or a closing byte."""
        if self._skip(b"#"):
            yield from (None for _ in range(self._count()))
            return
        while not self._skip(closing):
            yield None

    def _text(self) -> str:
        return self._take(self._count()).decode()

    def _count(self) -> int:
        marker = self._take(1)
        if marker not in INTEGERS or (count := self._number(marker)) < 0:
            raise ValueError(f"there is no count at byte {self.position}")
        return count

    def _number(self, marker: bytes) -> Any:
        kind = NUMBERS[marker]
        return struct.unpack(kind, self._take(struct.calcsize(kind)))[0]

    def _skip(self, marker: bytes) -> bool:
        """Pass over `marker` if it comes next, and say whether it did."""
        found = self._content.startswith(marker, self.position)
        self.position += found
        return found

    def _take(self, size: int) -> bytes:
        start, self.position = self.position, self.position + size
        if self.position > len(self._content):
            raise ValueError("it ends in the middle of a value")
        return self._content[start : self.position]
