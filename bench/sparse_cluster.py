"""Measure the memory and traffic of fits on a sparse table that local Dask workers hold.

Peak memory is beyond a worker's partition, and is that of the worker that takes the most. Each is a
new process with one thread. The counts come from workers that are threads.
"""

import itertools
from typing import Any

import psutil
from distributed import Client, LocalCluster

import timing
from cases import Case, Settings
from cluster import spread
from cluster_traffic import traffic
from fit import peak_growth
from peers import Product
from sparse_tables import add_table_arguments, make

OPTIONS: dict[str, Any] = {"threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}


def peak_megabytes(case: Case, workers: int) -> float:
    with LocalCluster(n_workers=workers, **OPTIONS) as cluster, Client(cluster) as client:
        Product(case.warm_up()).matched().fit(*spread(client, case.warm_up().train, workers))
        rows = spread(client, case.train, workers)
        processes = [psutil.Process(worker.pid) for worker in cluster.workers.values()]
        with peak_growth([lambda own=own: own.memory_info().rss for own in processes]) as peaks:
            Product(case).matched().fit(*rows)
    return max(peaks) / 1e6


def main() -> None:
    parser = timing.parser(__doc__)
    add_table_arguments(parser, rounds=5)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2, 4])
    args = parser.parse_args()
    settings = Settings("log_loss", args.device, 1, n_estimators=args.rounds)
    table = timing.Table(
        f"{args.rows:,} x {args.columns:,} at {args.density:.2%}; the counts are for a tree",
        ["Values", "Columns", "Workers", "Peak MB", "Exchanges", "MB from a worker"],
    )
    for labels in itertools.product(args.values, args.frequencies):
        train, test = make(args.rows, args.columns, args.density, *labels, args.seed)
        case = Case("binary", train, test, settings)
        for workers in args.workers:
            exchanges, _, sent, *_ = traffic(case, workers)
            table.row(*labels, workers, peak_megabytes(case, workers), exchanges, sent)


if __name__ == "__main__":
    main()
