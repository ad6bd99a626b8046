"""Time whole fits on local Dask workers, beside lightgbm.dask, and count what they exchange.

The rows are on the workers before the clock starts. Each worker is a process with one thread.
The counts do not depend on the machine or its load, and come from workers that are threads.
"""

import itertools
import pickle
from typing import Any
from unittest import mock

import dask.array as da
import lightgbm
import numpy as np
from distributed import Client, LocalCluster, wait

import cases
import timing
from cases import Case, Rows
from gbdt_gpu.cluster.channels import Channels
from peers import LightGBM, Product
from workloads import REGIMES


def spread(client: Client, rows: Rows, workers: int) -> list[da.Array]:
    """X and y, with a partition on each of the first `workers`."""

    def placed(array: Any) -> da.Array:
        ends = itertools.pairwise(array.shape[0] * k // workers for k in range(workers + 1))
        pieces = zip((array[slice(*end)] for end in ends), sorted(client.nthreads()), strict=False)
        futures = [(p, client.scatter([p], workers=[at], hash=False)[0]) for p, at in pieces]
        parts = [da.from_delayed(f, p.shape, meta=p[:0]) for p, f in futures]
        return da.concatenate(parts).persist()

    wait(both := [placed(rows.X), placed(rows.y)])
    return both


def theirs(case: Case) -> Any:
    parameters = LightGBM(case).parameters()
    kind = lightgbm.DaskLGBMRegressor if case.task == "regression" else lightgbm.DaskLGBMClassifier
    return kind(n_estimators=case.settings.n_estimators, **parameters)


def traffic(client: Client, case: Case, workers: int) -> list[float]:
    """For a tree: the exchanges, a worker's messages, its mean MB out, and the most MB into one.

    They are those of a fit, less those of a fit of one round. The workers must be threads.
    """
    rows, alltoall = spread(client, case.train, workers), Channels.alltoall

    def of_fit(rounds: int) -> tuple[int, np.ndarray]:
        exchanges, sent = np.zeros(workers, int), np.zeros((workers, workers))

        def counted(self: Channels, outgoing: list[Any]) -> list[Any]:
            exchanges[self.rank] += 1
            for other in set(range(workers)) - {self.rank}:
                sent[self.rank, other] += len(pickle.dumps(outgoing[other]))
            return alltoall(self, outgoing)

        with mock.patch.object(Channels, "alltoall", counted):
            Product(case.but(n_estimators=rounds)).matched().fit(*rows)
        return exchanges[0], sent / 1e6

    rounds = case.settings.n_estimators
    trees = (rounds - 1) * LightGBM(case).classes
    exchanges, sent = ((a - b) / trees for a, b in zip(of_fit(rounds), of_fit(1), strict=True))
    return [exchanges, exchanges * (workers - 1), sent.sum(axis=1).mean(), sent.sum(axis=0).max()]


def race(client: Client, table: timing.Table, label: str, case: Case, repeats: int) -> None:
    def time_fit(make: Any, workers: int) -> tuple[float, float]:
        make(case.warm_up()).fit(*spread(client, case.warm_up().train, workers))
        model, rows = make(case), spread(client, case.train, workers)
        seconds = timing.least_time(lambda: model.fit(*rows), repeats)
        local = model.to_local() if hasattr(model, "to_local") else model
        return seconds, case.test_loss(Product(case).predict(local, case.test.X))

    def ours(case: Case) -> Any:
        return Product(case).matched()

    timing.warm_up(Product, case)
    alone = timing.least_time(lambda: ours(case).fit(case.train.X, case.train.y), repeats)
    (one, _), (two, loss) = time_fit(ours, 1), time_fit(ours, 2)
    peer, peer_loss = time_fit(theirs, 2)
    table.row(label, alone, one, two, peer, one / two, alone / two, peer / two, loss / peer_loss)


def main() -> None:
    parser = timing.parser(__doc__)
    parser.add_argument("--table", choices=("small", "tall", "year", "cover"), default="tall")
    parser.add_argument("--regimes", nargs="+", choices=REGIMES, default=["leaves31"])
    parser.add_argument("--scale", type=float, default=0.1, help="of the table's rows")
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, nargs="+", default=[2], help="for the counts")
    parser.add_argument("--counts-only", action="store_true", help="time nothing")
    args = parser.parse_args()
    settings = {"device": args.device, "n_jobs": 1, "n_estimators": args.rounds}
    case = cases.synthetic(args.table, args.scale, args.seed, **settings)
    options = {"threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    title = "{} ({:,} x {:,}, {} rounds)".format(args.table, *case.train.X.shape, args.rounds)
    if not args.counts_only:
        times = ["No Dask, one thread, s", "One worker, s", "Two, s", "lightgbm.dask on two, s"]
        ratios = ["Against one", "Against no Dask", "Against lightgbm.dask", "Loss ratio"]
        with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
            table = timing.Table(f"Fitting {title} on a cluster", ["Regime", *times], ratios)
            for regime in args.regimes:
                race(client, table, regime, case.in_regime(regime), args.repeats)

    options |= {"n_workers": max(args.workers), "processes": False, "protocol": "tcp"}
    counts = ["Exchanges", "Messages from a worker", "MB from a worker", "Most MB to a worker"]
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        table = timing.Table(f"The traffic for a tree of {title}", ["Regime", "Workers", *counts])
        for regime, workers in itertools.product(args.regimes, args.workers):
            table.row(regime, workers, *traffic(client, case.in_regime(regime), workers))


if __name__ == "__main__":
    main()
