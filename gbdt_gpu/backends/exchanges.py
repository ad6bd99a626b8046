"""Running several pieces of a cluster's work side by side, so that they share each message."""

import contextlib
from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from gbdt_gpu.backends.communicator import Communicator

Result = TypeVar("Result")
# Work that talks. It yields an int64 vector for each worker, and is sent one from each.
Exchanging = Generator[list[np.ndarray], list[np.ndarray], Result]


class Seat(NamedTuple):
    """A job's place among those that share their messages."""

    number: int
    jobs: int


def gathered(array: np.ndarray, workers: int) -> Exchanging[np.ndarray]:
    """Stack every worker's int64 array, by rank."""
    parts = yield [array.reshape(-1)] * workers
    return np.concatenate(parts).reshape(workers, *array.shape)


class SharedExchanges:
    """A step that takes some jobs to their ends. Each is started with its `Seat`."""

    def __init__(
        self, communicator: Communicator, jobs: Sequence[Callable[[Seat], Exchanging[None]]]
    ) -> None:
        self.communicator, self.jobs = communicator, jobs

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
            None if other == rank else np.concatenate([list(map(len, vectors)), *vectors])
            for other, vectors in enumerate(zip(*by_job, strict=True))
        ]
        by_worker = [
            [own[rank] for own in by_job]
            if message is None
            else np.split(message[count:], message[: count - 1].cumsum())
            for message in self.communicator.alltoall(outgoing)
        ]
        return list(map(list, zip(*by_worker, strict=True)))
