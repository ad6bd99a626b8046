"""The workers of one fit, joined each to each by Dask's own connections."""

import asyncio
import contextlib
import pickle
import queue
import threading
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

import numpy as np
from distributed.comm import connect, get_address_host, listen, parse_address
from distributed.comm.addressing import get_address_host_port, unparse_host_port
from distributed.protocol import to_serialize

from gbdt_gpu.backends.communicator import Communicator

IN_PROCESS = "inproc://"
SMALL_BYTES = 1 << 16  # under this, a copy costs less than Dask's way of avoiding one


class Abandoned(ConnectionError):
    """Another worker has failed or is gone, or the client has called the fit off."""


class Channels(Communicator):
    """A communicator over Dask's connections, which also carries talk with the client.

    It has an event loop of its own, which the fit's thread runs while it waits. Through the
    worker's loop, the handing over between threads made an exchange four times slower.
    """

    def __init__(self, worker: Any, name: str, rank: int, size: int) -> None:
        self.rank, self.size, self._name, self._security = rank, size, name, worker.security
        self._loop, self._running, self._closed = asyncio.new_event_loop(), threading.Lock(), False
        self._comms = {other: self._loop.create_future() for other in range(size) if other != rank}
        self._questions, self._answers = queue.SimpleQueue[Any](), queue.SimpleQueue[Any]()
        self.last_round: Callable[[], Any] | None = None  # its snapshot, for the client to resume

        async def start() -> Any:
            options = self._security.get_listen_args("worker")
            return await listen(_with_port(worker.listen_address, 0), self._accept, **options)

        self._listener = self._run(start)
        self.address: str = self._listener.contact_address

    async def _accept(self, comm: Any) -> None:
        name, rank = await comm.read()
        if name == self._name:
            self._comms[rank].set_result(comm)

    def join(self, addresses: Sequence[str], seconds: float) -> list[int]:
        """Call the workers before this one, and wait for the calls of those after it.

        Return the ranks of those that were not reached in time.
        """

        async def call(rank: int) -> None:
            options = self._security.get_connection_args("worker")
            with contextlib.suppress(OSError):  # it is then among those not reached
                comm = await connect(addresses[rank], seconds, **options)
                await comm.write((self._name, self.rank))
                self._comms[rank].set_result(comm)

        async def meet() -> list[int]:
            calls = [asyncio.create_task(call(rank)) for rank in range(self.rank)]
            if self._comms:
                await asyncio.wait([*calls, *self._comms.values()], timeout=seconds)
            for each in calls:
                each.cancel()
            self._listener.stop()
            return [rank for rank, future in self._comms.items() if not future.done()]

        return self._run(meet)

    def alltoall(self, outgoing: Sequence[Any]) -> list[Any]:
        async def swap() -> list[Any]:
            comms = {rank: future.result() for rank, future in self._comms.items()}
            for rank, comm in comms.items():
                await comm.write(_wrapped(outgoing[rank], comm))
            incoming = list(outgoing)
            for rank, comm in comms.items():
                message = await comm.read()
                incoming[rank] = pickle.loads(message) if isinstance(message, bytes) else message[0]
            for comm in comms.values():  # the loop is about to stop, so nothing may be left to send
                if (stream := getattr(comm, "stream", None)) and stream.writing():
                    await stream.write(b"")
            return incoming

        return self._run(swap)

    def tell_client(self, news: Any) -> None:
        self._questions.put(news)

    def ask_client(self, question: Any) -> Any:
        """Send the client a question, and wait for its answer."""
        self.tell_client(question)
        if (answer := self._answers.get()) is Abandoned:
            raise Abandoned
        return answer

    def hear_client(self, answers: Sequence[Any], patience: float) -> Any:
        """Take the client's answer, if it has one, and give it the next question or None."""
        for answer in answers:
            self._answers.put(answer)
        with contextlib.suppress(queue.Empty):
            return self._questions.get(timeout=patience)

    def _run(self, work: Callable[[], Coroutine[Any, Any, Any]]) -> Any:
        """Run a coroutine to its end on this thread. A broken connection is `Abandoned`."""
        with self._running:
            if self._closed:
                raise Abandoned
            try:
                return self._loop.run_until_complete(work())
            except (OSError, asyncio.CancelledError) as error:
                raise Abandoned(str(error)) from error

    def close(self) -> None:
        """Hang up, from any thread. Whoever waits on this worker is then `Abandoned`."""
        self._closed = True
        self._answers.put(Abandoned)
        with contextlib.suppress(RuntimeError):  # it is closed already
            self._loop.call_soon_threadsafe(self._cancel)
        with self._running:
            if self._loop.is_closed():
                return
            self._loop.call_soon(self._hang_up)
            self._loop.call_soon(self._loop.call_soon, self._loop.stop)  # once cancelled tasks end
            self._loop.run_forever()
            self._loop.close()

    def _cancel(self) -> None:
        for task in asyncio.all_tasks(self._loop):
            task.cancel()

    def _hang_up(self) -> None:
        self._listener.stop()
        for future in self._comms.values():
            if future.done() and not future.cancelled():
                future.result().abort()


def as_known(address: str, worker: str) -> str:
    """A worker's `Channels.address`, on the host by which the scheduler knows that `worker`."""
    if address.startswith(IN_PROCESS):
        return address
    return _with_port(worker, get_address_host_port(address)[1])


def _with_port(address: str, port: int) -> str:
    """The address of another port on the same host. Port 0 is any that is free."""
    if address.startswith(IN_PROCESS):
        return IN_PROCESS
    return f"{parse_address(address)[0]}://{unparse_host_port(get_address_host(address))}:{port}"


def _wrapped(value: Any, comm: Any) -> Any:
    """Serialise a message. Within one process, Dask would hand over the very object."""
    small = value is None or (isinstance(value, np.ndarray) and value.nbytes < SMALL_BYTES)
    return pickle.dumps(value) if small or not hasattr(comm, "stream") else [to_serialize(value)]
