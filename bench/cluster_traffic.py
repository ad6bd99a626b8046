"""Count what a cluster's workers exchange for a tree, and estimate a fit of a billion rows.

The counts do not depend on the machine or its load, and come from workers that are threads. The
cost of a message, of a MB and of a row are processor times, from two workers that are processes.
"""

import math
import time
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from distributed import Client, get_worker

import cluster
import timing
from cases import Case
from gbdt_gpu.backends.exchanges import Recycler, SharedExchanges
from gbdt_gpu.backends.histogram_sums import HistogramSums
from gbdt_gpu.cluster import attempts, working
from gbdt_gpu.cluster.channels import Channels
from gbdt_gpu.cluster.transfers import framed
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


def traffic(client: Client, case: Case, workers: int) -> Traffic:
    """That of a fit, less that of a fit of one round. The workers must be threads."""
    rows, alltoall, pack = cluster.spread(client, case.train, workers), Channels.alltoall, wire.pack

    def of_fit(rounds: int) -> tuple[int, np.ndarray, float]:
        exchanges, sent, packed = np.zeros(workers, int), np.zeros((workers, workers)), []

        def counted(self: Channels, outgoing: list[Any]) -> list[Any]:
            exchanges[self.rank] += 1
            for other in set(range(workers)) - {self.rank}:
                sent[self.rank, other] += sum(map(len, framed(outgoing[other])))
            return alltoall(self, outgoing)

        def weighed(pool: np.ndarray, slots: np.ndarray, start: int, stop: int, out: Any) -> int:
            words = pack(pool, slots, start, stop, out)
            packed.append((64 * words, len(slots) * (stop - start) * pool[0, 0].size))
            return words

        with (
            mock.patch.object(Channels, "alltoall", counted),
            mock.patch.object(wire, "pack", weighed),
        ):
            Product(case.but(n_estimators=rounds)).matched().fit(*rows)
        bits, sums = np.sum([(0, 0), *packed], axis=0)
        return exchanges[0], sent / 1e6, bits / max(sums, 1)

    rounds = case.settings.n_estimators
    trees = (rounds - 1) * Product(case).classes
    (*whole, bits), (*first, _) = of_fit(rounds), of_fit(1)
    exchanges, sent = ((a - b) / trees for a, b in zip(whole, first, strict=True))
    mb = sent.sum(axis=1).mean(), sent.sum(axis=0).max()
    return Traffic(exchanges, exchanges * (workers - 1), *mb, bits)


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
    with cluster.local_workers(max(args.workers), processes=False) as client:
        title = f"The traffic for a tree of {name}"
        table = timing.Table(title, ["Regime", "Workers", *columns, "Bits a sum"])
        for regime in args.regimes:
            for workers in args.workers:
                counts[regime, workers] = traffic(client, case.in_regime(regime), workers)
                table.row(regime, workers, *counts[regime, workers])
    if not args.estimate:
        return

    with cluster.local_workers(2) as client:
        cost = costs(client, repeats=10 * args.rounds)
    table = timing.Table("The processor time of talking", ["A message, ms", "A packed MB, ms"])
    table.row(1000 * cost.message, 1000 * cost.mb)
    growth, args.scale = ROWS / len(case.train.y), args.estimate
    larger = cluster.case_of(args)[0]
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
