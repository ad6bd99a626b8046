"""Workers that are threads with no Dask between them, for quick tests of work on divided rows."""

import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from gbdt_gpu.collectives.communicator import Communicator
from gbdt_gpu.collectives.partition import RowPartition


class Threads(Communicator):
    """Copies what it sends, and fails if the workers do not all call from the same place."""

    def __init__(self, rank, barrier, mail):
        self.rank, self.size, self._barrier, self._mail = rank, len(mail), barrier, mail
        self.largest = 0  # of the bytes that one exchange has brought

    def alltoall(self, outgoing):
        frame, callers = sys._getframe(), []
        while frame := frame.f_back:
            callers.append((frame.f_code.co_name, frame.f_lineno))
        self._mail[self.rank] = callers, [pickle.dumps(each) for each in outgoing]
        self._barrier.wait()
        mail = list(self._mail)
        self._barrier.wait()
        assert callers == mail[0][0], "the workers are out of step"
        self.largest = max(self.largest, sum(len(sent[self.rank]) for _, sent in mail))
        return [pickle.loads(sent[self.rank]) for _, sent in mail]


def on_workers(count, work):
    """Call `work(communicator)` on each worker, and list the results."""
    barrier, mail = threading.Barrier(count, timeout=120), [None] * count

    def run(rank):
        try:
            return work(Threads(rank, barrier, mail))
        except BaseException:
            barrier.abort()
            raise

    with ThreadPoolExecutor(count) as pool:
        tasks = [pool.submit(run, rank) for rank in range(count)]
    for task in tasks:
        if not isinstance(task.exception(), threading.BrokenBarrierError):
            task.result()
    return [task.result() for task in tasks]


def dealt(rows, workers, seed):
    """Give uneven runs of rows to random workers. Some workers may get none."""
    rng = np.random.default_rng(seed)
    cuts = np.sort(rng.integers(rows + 1, size=rng.integers(1, 8)))
    return rng.integers(workers, size=len(cuts) + 1).repeat(np.diff([0, *cuts, rows]))


def on_rows(holders, workers, work):
    """Call `work(partition, rows)` on each worker, with the numbers of the rows that it holds."""

    def run(communicator):
        rows = np.flatnonzero(holders == communicator.rank)
        return work(RowPartition.of_rows(communicator, rows), rows)

    return on_workers(workers, run)
