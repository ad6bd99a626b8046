"""Running several pieces of a cluster's work side by side, so that they share each message."""

import contextlib
from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from gbdt_gpu.collectives.communicator import Communicator
from gbdt_gpu.collectives.recycler import Recycler

Result = TypeVar("Result")
# Work that talks. It yields an int64 vector for each worker, and is sent one from each.
Exchanging = Generator[list[np.ndarray], list[np.ndarray], Result]
SPARED_WORDS = 1 << 14  # that repay one more exchange: about 0.1 ms at 10 Gbit/s


class Seat(NamedTuple):
    """A job's place among those that share their messages."""

    number: int
    jobs: int


def gathered(array: np.ndarray, workers: int) -> Exchanging[np.ndarray]:
    """Stack every worker's int64 array, by rank."""
    parts = yield [array.reshape(-1)] * workers
    return np.concatenate(parts).reshape(workers, *array.shape)


def totalled(array: np.ndarray, workers: int) -> Exchanging[np.ndarray]:
    """Sum an int64 array over the workers. If it is large, each first totals a part of it."""
    if array.size * (workers - 2) < SPARED_WORDS:
        return (yield from gathered(array, workers)).sum(axis=0)
    own = np.sum((yield np.array_split(array.reshape(-1), workers)), axis=0)
    return np.concatenate((yield [own] * workers)).reshape(array.shape)


class SharedExchanges:
    """A step that takes some jobs to their ends. Each is started with its `Seat`."""

    def __init__(
        self, communicator: Communicator, jobs: Sequence[Callable[[Seat], Exchanging[None]]]
    ) -> None:
        self.communicator, self.jobs, self._recycler = communicator, jobs, Recycler()

    def __call__(self) -> None:
        running = [job(Seat(number, len(self.jobs))) for number, job in enumerate(self.jobs)]
        waiting = {job: next(job) for job in running}
        while waiting:
            answers = self._exchange(list(waiting.values()))
            running, waiting = list(waiting), {}
            for job, answer in zip(running, answers, strict=True):
                with contextlib.suppress(StopIteration):
                    waiting[job] = job.send(answer)

    def _exchange(self, by_job: list[list[np.ndarray]]) -> list[list[np.ndarray]]:
        """Send each worker one message: the lengths of the jobs' vectors, and then the vectors."""
        rank, count = self.communicator.rank, len(by_job)
        if count == 1:  # nothing to join
            return [self.communicator.alltoall(by_job[0])]
        outgoing = [
            None if other == rank else self._joined(vectors)
            for other, vectors in enumerate(zip(*by_job, strict=True))
        ]
        by_worker = [
            [own[rank] for own in by_job]
            if message is None
            else np.split(message[count:], message[: count - 1].cumsum())
            for message in self.communicator.alltoall(outgoing)
        ]
        return list(map(list, zip(*by_worker, strict=True)))

    def _joined(self, vectors: Sequence[np.ndarray]) -> np.ndarray:
        lengths = list(map(len, vectors))
        message = self._recycler.vector(len(lengths) + sum(lengths))
        return np.concatenate([np.array(lengths), *vectors], out=message)
