"""Predicting an array that is on a GPU, with a model that stays there."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Self
from weakref import WeakKeyDictionary

import cupy
import numpy as np

from gbdt_gpu.backends import memory
from gbdt_gpu.backends.base import Made
from gbdt_gpu.backends.cuda.backend import CudaBackend
from gbdt_gpu.backends.cuda.recipes import reads_in_place
from gbdt_gpu.model.ensemble import Model
from gbdt_gpu.tables import Table
from gbdt_gpu.tables.device import DeviceMatrix
from gbdt_kernels.cuda.allocator import Scratch, own_allocator
from gbdt_kernels.rules.primitives import Array


@dataclass
class _Resident:
    """What a model keeps on one GPU, until the model goes."""

    constants: dict[tuple[Any, ...], tuple[Any, Any]] = field(default_factory=dict)
    spare_blocks: list[Any] = field(default_factory=list)  # one for each call that ran at once


_residents = WeakKeyDictionary[Model, dict[int, _Resident]]()


class ServingBackend(CudaBackend):
    """Works on the caller's stream, and waits for no other.

    A small call's arrays fit in a block that the model keeps. The caller's allocator gives the
    result, and the arrays that do not fit.
    """

    def __init__(self, ordinal: int, resident: _Resident, stream: Any) -> None:
        super().__init__(ordinal, threads=1, pool_bytes=0)
        self._resident, self._stream = resident, stream
        self._callers_allocator = cupy.cuda.get_allocator()

    def __enter__(self) -> Self:
        self._resources.enter_context(self._serving())
        return self

    @contextlib.contextmanager
    def _serving(self) -> Iterator[None]:
        spare = self._resident.spare_blocks
        with self.device.on_stream(self._stream):
            try:
                block = spare.pop()
            except IndexError:
                with own_allocator(self.device.ordinal) as allocate:
                    block = allocate(memory.SCRATCH_BYTES)
            scratch = Scratch(block, memory.SCRATCH_BYTES, self._callers_allocator)
            with cupy.cuda.using_allocator(scratch):
                yield
        spare.append(block)  # only now has the stream finished with it

    def kept(self, make: Callable[..., Made], *constants: Any) -> Made:
        key, known = (make.__qualname__, *map(id, constants)), self._resident.constants
        if key not in known:
            with own_allocator(self.device.ordinal):
                made = make(*constants)
            self._stream.synchronize()  # before another stream can read it
            known.setdefault(key, (made, constants))  # so that their ids stay theirs
        return known[key][0]

    def empty_result(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        with cupy.cuda.using_allocator(self._callers_allocator):
            return cupy.empty(shape, dtype)


def serving(model: Model, table: Table) -> ServingBackend | None:
    """The backend for a table on a GPU, unless the host must take part in reading it."""
    source, ordinal = table.source, table.device
    if table.schema is not model.schema or not reads_in_place(table, model.derived_in_use.values()):
        return None
    assert isinstance(source, DeviceMatrix)
    assert ordinal is not None
    resident = _residents.setdefault(model, {}).setdefault(ordinal, _Resident())
    return ServingBackend(ordinal, resident, source.stream())
