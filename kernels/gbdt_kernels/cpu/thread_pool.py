"""Fork and join from compiled code, in well under a microsecond.

Each worker watches a mailbox, without the GIL, for the length of a fit. The caller takes back any
part that its worker has not begun, so a worker that is asleep, crowded off its core or lost in a
`fork` delays nothing.
"""

import contextlib
import platform
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gbdt_kernels.cpu.compiler import kernel, routine
from gbdt_kernels.cpu.simd import aligned_zeros, call_llvm
from gbdt_kernels.rules.primitives import Array, rule

STATUS, FUNCTION, ARGUMENTS, PART, PARTS = range(5)
MAILBOX = 16  # int64s: two cache lines, since neighbouring lines are fetched together
IDLE, POSTED, RUNNING, CLOSED = range(4)
ROWS_PER_PART = 2048  # a few microseconds of the cheapest pass over rows
SPINS = 500  # about 10 microseconds
YIELDS = 5000  # a few milliseconds, which covers the host's work between trees

WINDOWS = sys.platform == "win32"
_yield_core = types.ExternalFunction("SwitchToThread" if WINDOWS else "sched_yield", types.int32())
_sleep = types.ExternalFunction("Sleep" if WINDOWS else "usleep", types.int32(types.int32))
NAP = 1 if WINDOWS else 100  # milliseconds there, microseconds elsewhere


@contextlib.contextmanager
def open_thread_pool(threads: int) -> Iterator[np.ndarray]:
    """Run `threads - 1` workers, and give the mailboxes that `in_parallel` needs."""
    thread_pool = aligned_zeros((threads, MAILBOX), np.int64)
    thread_pool[0, STATUS] = CLOSED
    _serve(thread_pool[0])  # returns at once, and leaves the workers nothing to compile
    workers = [threading.Thread(target=_serve, args=[box], daemon=True) for box in thread_pool[1:]]
    try:
        for worker in workers:
            worker.start()
        yield thread_pool
    finally:
        thread_pool[:, STATUS] = CLOSED
        for worker in filter(threading.Thread.is_alive, workers):
            worker.join()


@routine
def in_parallel(thread_pool: Array, parts: int, job: tuple[int, int]) -> None:
    """Run each part of a job from `bind`, and wait for them all."""
    (function, address), posted = job, min(parts, len(thread_pool))
    for part in range(1, posted):
        box = thread_pool[part]
        box[FUNCTION], box[ARGUMENTS], box[PART], box[PARTS] = function, address, part, parts
        exchange(box, IDLE, POSTED)
    for part in range(parts):
        box = thread_pool[min(part, posted - 1)]
        if not 0 < part < posted or (_status(box) == POSTED and exchange(box, POSTED, IDLE)):
            _invoke(function, address, part, parts)
    for part in range(1, posted):
        waits = 0
        while _status(thread_pool[part]) != IDLE:
            waits = _back_off(waits)


@rule
def parts_for(thread_pool: Array, work: int, grain: int) -> int:
    """As many parts as there are threads, while each has `grain` of the work."""
    return max(1, min(len(thread_pool), work // grain))


@rule
def span_of_part(count: int, part: int, parts: int, unit: int) -> tuple[int, int]:
    """The range of one part's items. It starts at a multiple of `unit`."""
    units = (count + unit - 1) // unit
    return units * part // parts * unit, min(units * (part + 1) // parts * unit, count)


@kernel
def _serve(box: Array) -> None:
    """A worker's whole life: run each job that is posted in its mailbox, until it closes."""
    waits = 0
    while _status(box) != CLOSED:
        if _status(box) == POSTED and exchange(box, POSTED, RUNNING):
            _invoke(box[FUNCTION], box[ARGUMENTS], box[PART], box[PARTS])
            exchange(box, RUNNING, IDLE)
            waits = 0
        else:
            waits = _back_off(waits)


@rule
def _back_off(waits: int) -> int:
    """Wait a little: spin at first, then yield the core, and then sleep."""
    if waits < SPINS:
        _pause()
    elif waits < SPINS + YIELDS:
        _yield_core()
    else:
        _sleep(NAP)
    return waits + 1


@intrinsic
def _pause(typing: Any) -> Any:
    """Tell the processor that this is a spin loop."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if platform.machine() in ("x86_64", "AMD64"):
            call_llvm(builder, "llvm.x86.sse2.pause", ir.VoidType())
        return context.get_dummy_value()

    return types.none(), lower


@intrinsic
def _status(typing: Any, box: Any) -> Any:
    """Read a mailbox's status atomically."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(box)(context, builder, values[0]).data
        return builder.load_atomic(data, "acquire", 8)

    return types.int64(box), lower


@intrinsic
def exchange(typing: Any, box: Any, old: Any, new: Any) -> Any:
    """Set the status to `new` if it is `old`, and say whether it was."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(box)(context, builder, values[0]).data
        return builder.extract_value(builder.cmpxchg(data, *values[1:], "acq_rel", "acquire"), 1)

    return types.boolean(box, types.int64, types.int64), lower


def _entry_type(context: Any) -> Any:
    """The LLVM type of a function that is called by its address, with three words."""
    return context.call_conv.get_function_type(types.boolean, (types.int64,) * 3)


def define_entry(context: Any, builder: Any, emit: Callable[..., Any]) -> Any:
    """Make such a function, and give its address. `emit(builder, *words)` writes its body."""
    module = builder.module
    entry = ir.Function(module, _entry_type(context), module.get_unique_name("entry"))
    entry.linkage = "internal"
    inner = ir.IRBuilder(entry.append_basic_block())
    result = emit(inner, *context.call_conv.get_arguments(entry))
    context.call_conv.return_value(inner, context.get_return_value(inner, types.boolean, result))
    return builder.ptrtoint(entry, ir.IntType(64))


def call_entry(context: Any, builder: Any, address: Any, *words: Any) -> Any:
    """Emit a call to a function from `define_entry`."""
    prototype = _entry_type(context)
    result, error = (cgutils.alloca_once(builder, kind.pointee) for kind in prototype.args[:2])
    builder.call(builder.inttoptr(address, prototype.as_pointer()), [result, error, *words])
    return context.get_returned_value(builder, types.boolean, builder.load(result))


@intrinsic
def bind(typing: Any, body: Any, arguments: Any) -> Any:
    """A job that calls `body(part, parts, *arguments)`. It lives on the caller's stack."""
    given = (types.int64, types.int64, *map(types.unliteral, arguments))
    called = typing.resolve_function_type(body, given, {})
    packed_type = types.Tuple.from_types(called.args[2:])

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        packed = cgutils.alloca_once_value(builder, values[1])

        def enter(inner: Any, address: Any, part: Any, parts: Any) -> Any:
            loaded = cgutils.unpack_tuple(inner, inner.load(inner.inttoptr(address, packed.type)))
            context.get_function(body, called)(inner, [part, parts, *loaded])
            return cgutils.true_bit

        job = define_entry(context, builder, enter), builder.ptrtoint(packed, cgutils.intp_t)
        return context.make_tuple(builder, signature.return_type, job)

    return types.UniTuple(types.int64, 2)(body, packed_type), lower


@intrinsic
def _invoke(typing: Any, function: Any, address: Any, part: Any, parts: Any) -> Any:
    """Run one part of a job from `bind`."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return call_entry(context, builder, *values)

    return types.boolean(*(types.int64,) * 4), lower
