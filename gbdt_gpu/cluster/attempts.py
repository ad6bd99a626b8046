"""One task on each worker that holds rows, as the client sees them."""

import contextlib
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import dask
import distributed
from dask.utils import parse_timedelta

from gbdt_gpu.cluster import working
from gbdt_gpu.cluster.channels import Abandoned, host_of
from gbdt_gpu.cluster.placing import PATIENCE, Tables, WorkerLost, have_ended
from gbdt_gpu.version import __version__


class Attempt:
    """Some work that the workers do in step. It is over if one of them is lost."""

    def __init__(self, client: Any, own_tables: dict[str, Tables]) -> None:
        self._client, self._own_tables, self._addresses = client, own_tables, list(own_tables)
        self._name, self._tasks = f"gbdt-gpu-{uuid.uuid4().hex}", list[Any]()
        self.question: Any = working.FINISHED  # or the round and history that await an answer

    def start(self, work: Callable[..., Any], *arguments: Any) -> None:
        """Connect the workers, and call `work(channels, tables, *arguments)` on each."""
        with self._blaming_a_loss():
            connect(self._client, self._name, self._addresses)
        for address, own in self._own_tables.items():
            self._tasks.append(
                self._client.submit(
                    working.run, self._name, own, work, *arguments,
                    key=f"{self._name}-{len(self._tasks)}", workers=[address],
                )
            )  # fmt: skip

    def answer(self, stop: bool) -> None:
        self.question = self.converse(stop)

    def converse(self, *answer: Any) -> Any:
        """Answer the first worker's last question, if any, and wait for its next."""
        answers = [answer]

        def hear() -> Any:
            unsent = answers.pop() if answers else ()
            return self._call(self._addresses[0], working.hear_client, unsent, PATIENCE)

        return self._until(hear)

    def result(self) -> Any:
        """Wait for the tasks, and return the first one's result."""

        def fetch() -> Any:
            done = have_ended(self._tasks) and all(t.status == "finished" for t in self._tasks)
            return self._tasks[0].result() if done else None

        with self._blaming_a_loss():
            return self._until(fetch)

    def last_round(self) -> Any:
        """The fitted state after the last round that a worker that remains has finished."""
        alive = self._client.nthreads()
        states = (self._call(at, working.last_round) for at in self._addresses if at in alive)
        return next(filter(None, states), None)

    def close(self) -> None:
        self._client.run(working.close_channels, self._name, on_error="ignore")
        self._client.cancel(self._tasks)

    def _call(self, address: str, function: Callable[..., Any], *arguments: Any) -> Any:
        """Run a function on one worker. It gives None if that is gone."""
        options = {"workers": [address], "on_error": "ignore"}
        return self._client.run(function, self._name, *arguments, **options).get(address)

    def _until(self, attempt: Callable[[], Any]) -> Any:
        """Poll until `attempt` gives something, or a worker fails."""
        while True:
            self._check()  # first, since Dask is slow to give up calling a dead worker
            if (result := attempt()) is not None:
                return result

    def _check(self) -> None:
        """Raise the error that stopped a worker, and not those of the workers that it left."""
        failed = [task.exception() for task in self._tasks if task.status == "error"]
        for error in failed:
            if not isinstance(error, Abandoned | distributed.KilledWorker):
                raise error
        if self._has_lost_one() or (failed and all(task.done() for task in self._tasks)):
            raise WorkerLost

    def _has_lost_one(self) -> bool:
        return not self._client.nthreads().keys() >= set(self._addresses)

    @contextlib.contextmanager
    def _blaming_a_loss(self) -> Iterator[None]:
        """Dask has many errors for a call to a worker that is gone."""
        try:
            yield
        except Exception as error:
            if self._has_lost_one():
                raise WorkerLost from error
            raise


def connect(client: Any, name: str, workers: list[str]) -> None:
    """Join the workers each to each, within Dask's own time limit for a connection."""
    seconds = parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
    own = client.run(working.own_address, workers=workers)
    ranked = [own[worker] for worker in workers]
    opened = client.run(working.open_channels, name, ranked, __version__, workers=workers)
    doors = [(host_of(worker), opened[worker]) for worker in workers]
    try:
        missed = client.run(working.join_channels, name, doors, seconds, workers=workers)
    except OSError as error:
        raise WorkerLost from error
    for rank, worker in enumerate(workers):
        if missed[worker]:
            called, caller = sorted([rank, missed[worker][0]])
            host, invitation = doors[called]
            raise RuntimeError(
                f"The Dask worker {workers[caller]} could not reach port {invitation.port} of "
                f"{host} in {seconds:g} seconds. A fit's workers call each other on free ports "
                "beside their own, so a firewall must allow every port between them."
            )
