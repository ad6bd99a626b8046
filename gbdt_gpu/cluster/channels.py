"""The workers of one fit, joined each to each by Dask's own connections."""

import asyncio
from collections.abc import Coroutine, Sequence
from concurrent.futures import CancelledError
from typing import Any

from distributed.comm import connect
from distributed.protocol import to_serialize

from gbdt_gpu.share import Peers


class Abandoned(ConnectionError):
    """Another worker has failed or is gone, or the client has called the fit off."""


class Channels(Peers):
    """It is made on the worker's event loop, where the connections live. The fit has a thread."""

    def __init__(self, worker: Any, name: str, addresses: Sequence[str]) -> None:
        self.rank, self.count = addresses.index(worker.address), len(addresses)
        self._worker, self._name, self._addresses = worker, name, addresses
        self._loop = asyncio.get_running_loop()
        self._comms = {k: self._loop.create_future() for k in range(self.count) if k != self.rank}
        self._closed, self._waiting = asyncio.Event(), set[asyncio.Task[Any]]()
        self._questions, self._answers = asyncio.Queue[Any](), asyncio.Queue[Any]()
        worker.extensions[name], worker.handlers[name] = self, self._accept

    async def _accept(self, comm: Any, rank: int) -> None:
        self._comms[rank].set_result(comm)
        await self._closed.wait()  # or the worker would read the next message as a request

    def join(self) -> None:
        async def dial() -> None:
            for rank, address in enumerate(self._addresses[: self.rank]):
                comm = await connect(address, **self._worker.connection_args)
                self._comms[rank].set_result(comm)
                await comm.write({"op": self._name, "rank": self.rank, "reply": False})

        self._wait_for(dial())

    def exchange(self, outgoing: Sequence[Any]) -> list[Any]:
        async def swap() -> list[Any]:
            for rank, comm in self._comms.items():
                await (await comm).write(to_serialize(outgoing[rank]))
            incoming = list(outgoing)
            for rank, comm in self._comms.items():
                incoming[rank] = await (await comm).read()
            return incoming

        return self._wait_for(swap())

    def tell_client(self, news: Any) -> None:
        self._loop.call_soon_threadsafe(self._questions.put_nowait, news)

    def ask_client(self, question: Any) -> Any:
        self.tell_client(question)
        return self._wait_for(self._answers.get())

    async def hear_client(self, answers: Sequence[Any], patience: float) -> Any:
        """Take the client's answer, if it has one, and give it the next question or None."""
        for answer in answers:
            self._answers.put_nowait(answer)
        try:
            return await asyncio.wait_for(self._questions.get(), patience)
        except TimeoutError:
            return None

    def _wait_for(self, work: Coroutine[Any, Any, Any]) -> Any:
        async def unless_closed() -> Any:
            task = asyncio.current_task()
            assert task is not None
            if self._closed.is_set():
                work.close()
                raise Abandoned
            self._waiting.add(task)
            try:
                return await work
            finally:
                self._waiting.remove(task)

        try:
            return asyncio.run_coroutine_threadsafe(unless_closed(), self._loop).result()
        except (OSError, CancelledError) as error:
            raise Abandoned from error

    def close(self) -> None:
        """From any thread. Whoever waits on this worker, here or elsewhere, is `Abandoned`."""
        self._loop.call_soon_threadsafe(self._close)

    def _close(self) -> None:
        self._closed.set()
        self._worker.extensions.pop(self._name, None)
        self._worker.handlers.pop(self._name, None)
        for comm in self._comms.values():
            if comm.done() and not comm.cancelled():
                comm.result().abort()
        for task in self._waiting:
            task.cancel()
