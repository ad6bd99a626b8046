"""Sending and receiving on many sockets at once, from one thread.

A *transfer* is a generator that does what it can without blocking, and yields what it waits for.
Through Dask's connections and an event loop, a tree's messages took three times the processor.
"""

import pickle
import selectors
import socket
import ssl
import struct
import time
from collections.abc import Callable, Generator, Sequence
from typing import Any, TypeVar

import cloudpickle
import numpy as np

from gbdt_gpu.backends.exchanges import Recycler

Result = TypeVar("Result")
Transfer = Generator[tuple[int, int], None, Result]  # it waits for an event of a file number
Buffer = bytes | memoryview

READ, WRITE = selectors.EVENT_READ, selectors.EVENT_WRITE
HEADER = struct.Struct("<qq")  # the length of a message's body, and how many buffers follow that
VECTOR = -1  # in place of that count: the body is int64s, and no pickle
SMALL_BYTES = 1 << 15  # under this, a copy costs less than another system call
# `select` cannot watch a file number above 1,023, but it is all that Windows has.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


def interleave(
    ready: list[Transfer[None]], alarm: socket.socket, deadline: float | None = None,
    is_done: Callable[[], bool] = lambda: False,
) -> None:  # fmt: skip
    """Take transfers to their ends, or until `is_done` or a deadline on the monotonic clock.

    A transfer may append others to `ready`. Once `alarm` can be read, this raises an `OSError`.
    """
    with _Selector() as selector:  # each socket's data are the transfers that wait on it
        selector.register(alarm, READ, [])
        try:
            while True:
                while ready:
                    _advance(ready.pop(0), selector)
                seconds = None if deadline is None else max(deadline - time.monotonic(), 0)
                if len(selector.get_map()) == 1 or is_done() or seconds == 0:
                    return
                for key, _ in selector.select(seconds):
                    if key.fileobj is alarm:
                        raise ConnectionAbortedError("the fit was called off")
                    ready += selector.unregister(key.fd).data
        finally:
            for key in selector.get_map().values():
                for transfer in key.data:
                    transfer.close()


def _advance(transfer: Transfer[None], selector: selectors.BaseSelector) -> None:
    """Run a transfer until it ends, or must wait."""
    if wait := next(transfer, None):
        link, event = wait
        if key := selector.get_map().get(link):
            selector.modify(link, key.events | event, [*key.data, transfer])
        else:
            selector.register(link, event, [transfer])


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
    for buffer in buffers:
        rest = memoryview(buffer)
        while rest:
            rest = rest[(yield from when_ready(link, WRITE, link.send, rest)) :]


def receive(link: socket.socket, size: int) -> Transfer[np.ndarray]:
    """Receive exactly `size` bytes."""
    return receive_into(link, np.empty(size, np.uint8))


def receive_into(link: socket.socket, whole: np.ndarray) -> Transfer[np.ndarray]:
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
