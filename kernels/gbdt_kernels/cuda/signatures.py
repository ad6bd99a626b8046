"""Naming a kernel and its arguments without importing the compiler."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np


class Kernel(NamedTuple):
    """`name` is "module.function". With a `variant`, that function makes the kernel from it."""

    name: str
    variant: Any = None
    threads: int = 256  # in a block; so few leave a rule all the registers that it wants

    def __str__(self) -> str:
        variant = getattr(self.variant, "__name__", self.variant)
        return self.name if variant is None else f"{self.name}-{variant}"


class Build(NamedTuple):
    """A kernel for arguments of these `kinds`, on GPUs of this compute capability.

    If it is `batched`, it takes a table with such arguments in each row; see `batching`.
    """

    kernel: Kernel
    kinds: tuple[Any, ...]
    capability: tuple[int, int]
    batched: bool = False


class Cubin(NamedTuple):
    """A compiled kernel, and the name of its entry."""

    code: bytes
    entry: str


@dataclass(frozen=True)
class ArrayKind:
    dtype: np.dtype
    ndim: int
    dense: bool = True  # its last axis is contiguous


@dataclass(frozen=True)
class View:
    """Part of a CuPy array of bytes, read as any type: CuPy itself cannot hold records."""

    memory: Any
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def data(self) -> Any:
        return self.memory.data

    @property
    def strides(self) -> tuple[int, ...]:
        after = range(1, len(self.shape) + 1)
        return tuple(math.prod(self.shape[axis:]) * self.dtype.itemsize for axis in after)

    def __len__(self) -> int:
        return self.shape[0]


@dataclass(frozen=True)
class Strided:
    """A CuPy array whose kernel is to be compiled for any strides."""

    array: Any


TABLE = ArrayKind(np.dtype(np.int64), 2)  # the argument of a batched kernel


def count_words(kind: Any) -> int:
    """How many parameters `flatten` gives for an argument of this kind."""
    if isinstance(kind, tuple):
        return sum(map(count_words, kind))
    return 1 + 2 * kind.ndim - kind.dense if isinstance(kind, ArrayKind) else 1


def flatten(argument: Any, words: list[int]) -> Any:
    """Append an argument's 64-bit parameters to `words`, and return its kind for the compiler.

    It is an integer, an array or a named tuple of them. An array gives the words of a `Buffer`.
    """
    if isinstance(argument, tuple):
        return type(argument)(*[flatten(item, words) for item in argument])
    if isinstance(argument, int):
        words.append(argument)
        return "int64"
    array = argument.array if isinstance(argument, Strided) else argument
    shape, strides, itemsize = array.shape, array.strides, array.dtype.itemsize
    dense = array is argument and (strides[-1] == itemsize or shape[-1] < 2 or 0 in shape)
    words += array.data.ptr, *shape, *[step // itemsize for step in strides[: len(shape) - dense]]
    return ArrayKind(array.dtype, len(shape), dense)
