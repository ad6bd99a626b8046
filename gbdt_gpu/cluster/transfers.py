"""Sending and receiving on many sockets at once, from one thread.

A *transfer* is a generator that does what it can without blocking, and yields what it waits for.
Through Dask's connections and an event loop, a tree's messages took three times the processor.
"""

import pickle
import select
import socket
import ssl
import struct
import time
from collections.abc import Callable, Container, Generator, Sequence
from typing import Any, TypeVar

import cloudpickle
import numpy as np

from gbdt_gpu.collectives.recycler import Recycler

Result = TypeVar("Result")
Wait = tuple[int, int]  # a file's number, and READ or WRITE
Transfer = Generator[Wait, None, Result]
Buffer = bytes | memoryview

READ, WRITE = getattr(select, "POLLIN", 1), getattr(select, "POLLOUT", 4)
HEADER = struct.Struct("<qq")  # the length of a message's body, and how many buffers follow that
VECTOR = -1  # in place of that count: the body is int64s, and no pickle
SMALL_BYTES = 1 << 15  # under this, a copy costs less than another system call


def interleave(
    ready: list[Transfer[None]], alarm: socket.socket, deadline: float | None = None,
    is_done: Callable[[], bool] = lambda: False,
) -> None:  # fmt: skip
    """Take transfers to their ends, or until `is_done` or a deadline on the monotonic clock.

    A transfer may append others to `ready`. Once `alarm` can be read, this raises an `OSError`.
    """
    waiting: dict[Transfer[None], Wait] = {}
    try:
        while True:
            for transfer in ready:
                if wait := next(transfer, None):
                    waiting[transfer] = wait
                elif transfer in waiting:
                    del waiting[transfer]
            seconds = None if deadline is None else max(deadline - time.monotonic(), 0)
            if not waiting or is_done() or seconds == 0:
                return
            woken = _wait([(alarm.fileno(), READ), *waiting.values()], seconds)
            if alarm.fileno() in woken:
                raise ConnectionAbortedError("the fit was called off")
            ready[:] = [transfer for transfer, wait in waiting.items() if wait[0] in woken]
    finally:
        for transfer in waiting:
            transfer.close()


def _wait(waits: Sequence[Wait], seconds: float | None) -> Container[int]:
    """Sleep until some of the files are ready, and return those.

    `selectors` would double the cost of a message, and `select` refuses a number above 1,023.
    """
    if not hasattr(select, "poll"):  # Windows, which has no such limit
        reading, writing = ([f for f, event in waits if event == kind] for kind in (READ, WRITE))
        return set().union(*select.select(reading, writing, [], seconds))
    poll, events = select.poll(), dict[int, int]()
    for file, event in waits:
        events[file] = events.get(file, 0) | event
        poll.register(file, events[file])
    return dict(poll.poll(seconds and 1000 * seconds))


def when_ready(
    link: socket.socket, event: int, operation: Callable[..., Result], *arguments: Any
) -> Transfer[Result]:
    """Try an operation of a socket until it need not block. TLS may want the other `event`."""
    while True:
        try:
            return operation(*arguments)
        except BlockingIOError:
            wanted = event
        except ssl.SSLWantReadError:
            wanted = READ
        except ssl.SSLWantWriteError:
            wanted = WRITE
        yield link.fileno(), wanted


def send(link: socket.socket, buffers: Sequence[Buffer]) -> Transfer[None]:
    """Send all the bytes of some buffers, in order."""
    for buffer in buffers:
        rest = memoryview(buffer)
        while rest:
            rest = rest[(yield from when_ready(link, WRITE, link.send, rest)) :]


def receive(link: socket.socket, size: int) -> Transfer[np.ndarray]:
    """Receive exactly `size` bytes."""
    return receive_into(link, np.empty(size, np.uint8))


def receive_into(link: socket.socket, whole: np.ndarray) -> Transfer[np.ndarray]:
    """Fill an array, and return it."""
    rest = whole.data.cast("B")
    while rest:
        if not (count := (yield from when_ready(link, READ, link.recv_into, rest))):
            raise ConnectionResetError("the other worker hung up")
        rest = rest[count:]
    return whole


def framed(value: Any) -> list[Buffer]:
    """Make a value a message. Its large arrays are not copied."""
    if type(value) is np.ndarray and value.dtype == np.int64 and value.ndim == 1:
        head, body = HEADER.pack(value.nbytes, VECTOR), np.ascontiguousarray(value).data.cast("B")
        return [head + body] if len(body) < SMALL_BYTES else [head, body]
    large: list[memoryview] = []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        if not (is_small := len(raw := buffer.raw()) < SMALL_BYTES):
            large.append(raw)
        return is_small

    pickled = cloudpickle.dumps(value, 5, stays_inside)
    sizes = np.array(list(map(len, large)), np.int64).tobytes()
    return [HEADER.pack(len(pickled), len(large)) + pickled + sizes, *large]


def receive_value(link: socket.socket, recycler: Recycler) -> Transfer[Any]:
    """Receive what `framed` made. It may unpickle, so the sender must be trusted."""
    size, count = HEADER.unpack((yield from receive(link, HEADER.size)).data)
    if count == VECTOR:
        return (yield from receive_into(link, recycler.vector(size // 8)))
    body, large = (yield from receive(link, size)), []
    for size in (yield from receive(link, 8 * count)).view(np.int64):
        large.append((yield from receive(link, size)))
    return pickle.loads(body.data, buffers=large)
