"""Count what a cluster's workers exchange for a tree, and estimate a fit of a billion rows.

The counts do not depend on the machine or its load, and come from workers that are threads. The
cost of a message, of a MB and of a row are processor times, from two workers that are processes.
"""

import copy
import math
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from distributed import Client, get_worker

import cluster
import timing
from cases import Case
from gbdt_gpu.backends.exchanges import SharedExchanges
from gbdt_gpu.backends.histogram_sums import HistogramSums
from gbdt_gpu.cluster import attempts, working
from gbdt_gpu.cluster.transfers import framed
from gbdt_gpu.collectives.communicator import Communicator
from gbdt_gpu.collectives.recycler import Recycler
from gbdt_gpu.dataset.stores.sparse_shard import shard_of
from gbdt_kernels.cpu import wire
from peers import Product

# What the estimate assumes: 10 Gbit/s, and threads that scale perfectly.
ROWS, THREADS, LATENCY, SECONDS_A_MB = 10**9, 16, 0.1e-3, 0.8e-3


class Traffic(NamedTuple):
    """For one tree."""

    exchanges: float
    messages: float  # from a worker
    mean_mb: float  # from a worker
    most_mb: float  # to a worker
    bits: float  # that a sum of a dense histogram takes


class Costs(NamedTuple):
    """In seconds of a worker's processor."""

    message: float  # to send one and receive one
    mb: float  # to pack and send one, and to receive and add one


class Counting(Communicator):
    """Joins workers that are threads, and counts what sockets would carry. It needs no Dask."""

    def __init__(self, rank: int, barrier: threading.Barrier, mail: list[Any]) -> None:
        self.rank, self.size, self._barrier, self._mail = rank, len(mail), barrier, mail
        self.exchanges, self.sent = 0, np.zeros(self.size)  # in bytes, by receiver

    def alltoall(self, outgoing: Sequence[Any]) -> list[Any]:
        self.exchanges += 1
        for other in set(range(self.size)) - {self.rank}:
            self.sent[other] += sum(map(len, framed(outgoing[other])))
        self._mail[self.rank] = outgoing
        self._barrier.wait()
        incoming = [copy.deepcopy(sent[self.rank]) for sent in self._mail]
        self._barrier.wait()
        return incoming


def counted_fit(case: Case, workers: int) -> tuple[int, np.ndarray]:
    """The exchanges of a fit, and its MB by sender and receiver."""
    barrier, mail, rows = threading.Barrier(workers), [None] * workers, len(case.train.y)

    def fit(rank: int) -> Counting:
        own = Counting(rank, barrier, mail)
        span = slice(rows * rank // workers, rows * (rank + 1) // workers)
        try:
            X = shard_of(own, {rank: case.train.X[span]})
            Product(case).matched().fit(X, case.train.y[span])
        except BaseException:
            barrier.abort()
            raise
        return own

    with ThreadPoolExecutor(workers) as threads:
        everyone = list(threads.map(fit, range(workers)))
    return everyone[0].exchanges, np.array([each.sent for each in everyone]) / 1e6


def traffic(case: Case, workers: int) -> Traffic:
    """That of a fit, less that of a fit of one round."""
    pack, packed = wire.pack, [(0, 0)]

    def weighed(pool: np.ndarray, slots: np.ndarray, start: int, stop: int, message: Any) -> int:
        words = pack(pool, slots, start, stop, message)
        packed.append((64 * words, len(slots) * (stop - start) * pool[0, 0].size))
        return words

    with mock.patch.object(wire, "pack", weighed):
        whole, first = counted_fit(case, workers), counted_fit(case.but(n_estimators=1), workers)
    trees = (case.settings.n_estimators - 1) * Product(case).classes
    exchanges, sent = ((a - b) / trees for a, b in zip(whole, first, strict=True))
    mb, (bits, sums) = (sent.sum(axis=1).mean(), sent.sum(axis=0).max()), np.sum(packed, axis=0)
    return Traffic(exchanges, exchanges * (workers - 1), *mb, bits / max(sums, 1))


def time_exchanges(name: str, repeats: int) -> tuple[float, float]:
    """One of two workers' side of `costs`."""
    channels = working._channels[name, get_worker().address]
    bins = np.random.default_rng(0).integers(1 << 12, size=(30, 1024, 3, 8))
    pool, slots, halves = bins.cumsum(axis=1), np.arange(len(bins)), [range(512), range(512, 1024)]
    sums = HistogramSums(halves, channels.rank, Recycler())
    mb = next(sums.reduce_scatter(pool, slots))[1 - channels.rank].nbytes / 1e6
    totalling = SharedExchanges(channels, [lambda _: sums.reduce_scatter(pool, slots)])

    def each(work: Any, times: int) -> float:
        work()
        start = time.thread_time()
        for _ in range(times):
            work()
        return (time.thread_time() - start) / times

    return each(lambda: channels.allgather(slots), 20 * repeats), each(totalling, repeats) / mb


def costs(client: Client, repeats: int) -> Costs:
    name, workers = "costs", sorted(client.nthreads())
    attempts.connect(client, name, workers)
    tasks = [client.submit(time_exchanges, name, repeats, workers=[w], pure=False) for w in workers]
    measured = Costs(*np.mean(client.gather(tasks), axis=0))
    client.run(working.close_channels, name)
    return measured


def seconds_a_row(case: Case) -> float:
    """Of one thread, for one tree."""
    timing.warm_up(Product, case)
    product = Product(case)
    seconds, _ = timing.cpu_timed(product.boost, product.ingest(case.train))
    return seconds / (len(case.train.y) * case.settings.n_estimators * product.classes)


def talking_seconds(counted: Traffic, cost: Costs, growth: float) -> float:
    """For a tree, with `growth` times the rows. Each doubling of them may add a bit to each sum."""
    mb = counted.most_mb * (1 + math.log2(growth) / counted.bits)
    waiting = counted.exchanges * LATENCY + mb * SECONDS_A_MB
    return waiting + counted.messages * cost.message + mb * cost.mb


def main() -> None:
    parser = cluster.parser(__doc__, scale=0.01, rounds=6)
    parser.add_argument("--workers", type=int, nargs="+", default=[2])
    parser.add_argument("--estimate", type=float, metavar="SCALE", help="at which to time a row")
    args = parser.parse_args()
    (case, name), counts = cluster.case_of(args), {}
    columns = ["Exchanges", "Messages from a worker", "MB from a worker", "Most MB to a worker"]
    title = f"The traffic for a tree of {name}"
    table = timing.Table(title, ["Regime", "Workers", *columns, "Bits a sum"])
    for regime in args.regimes:
        for workers in args.workers:
            counts[regime, workers] = traffic(case.in_regime(regime), workers)
            table.row(regime, workers, *counts[regime, workers])
    if not args.estimate:
        return

    with cluster.local_workers(2) as client:
        cost = costs(client, repeats=10 * args.rounds)
    table = timing.Table("The processor time of talking", ["A message, ms", "A packed MB, ms"])
    table.row(1000 * cost.message, 1000 * cost.mb)
    growth, args.scale = ROWS / len(case.train.y), args.estimate
    larger = cluster.case_of(args)[0].but(n_estimators=5 * args.rounds)  # to dilute the set-up
    by_row = {regime: seconds_a_row(larger.in_regime(regime)) for regime in args.regimes}
    columns = ["A row, ns", "Its rows, s", "Talking, s", "A tree, s", "Times one worker"]
    title = f"An estimate, and no measurement: a tree of {ROWS:,} rows, {THREADS} threads a worker"
    table = timing.Table(title, ["Regime", "Workers", *columns])
    for (regime, workers), counted in counts.items():
        alone, talking = ROWS * by_row[regime] / THREADS, talking_seconds(counted, cost, growth)
        tree = alone / workers + talking
        table.row(
            regime, workers, 1e9 * by_row[regime], tree - talking, talking, tree, alone / tree
        )


if __name__ == "__main__":
    main()
