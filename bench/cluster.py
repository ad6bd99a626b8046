"""Time whole fits on two Dask workers, beside lightgbm.dask and xgboost.dask.

The rows are on the workers before the clock starts. Each worker is a process with one thread.
`cluster_traffic.py` counts what the workers exchange.
"""

import argparse
import contextlib
import itertools
import subprocess
import sys
from collections.abc import Callable, Iterator
from logging import ERROR
from typing import Any

import dask.array as da
import distributed
import numpy as np
from distributed import Client, wait

import cases
import timing
from cases import Case, Rows
from peers import LightGBM, Product, XGBoost
from workloads import REGIMES

Predict = Callable[[np.ndarray], np.ndarray]
Fit = Callable[[Client, Case, da.Array, da.Array], Predict]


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


@contextlib.contextmanager
def local_workers(count: int, host: str = "127.0.0.1") -> Iterator[Client]:
    options = {"threads_per_worker": 1, "dashboard_address": f"{host}:0", "protocol": "tcp"}
    local = distributed.LocalCluster(n_workers=count, host=host, silence_logs=ERROR, **options)
    with local, Client(local) as client:
        yield client


@contextlib.contextmanager
def workers_apart(far_namespace: str) -> Iterator[Client]:
    """One worker beside the scheduler, and one in the other network namespace."""
    from namespaces import FAR, NEAR

    with local_workers(1, NEAR) as client:
        worker = [sys.executable, "-m", "distributed.cli.dask_worker", client.scheduler.address]
        options = ["--host", FAR, "--nthreads", "1", "--no-dashboard"]
        command = ["nsenter", f"--net={far_namespace}", *worker, *options]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as far:
            try:
                client.wait_for_workers(2, timeout=120)
                yield client
            finally:
                far.terminate()


def fit_ours(client: Client, case: Case, X: Any, y: Any) -> Predict:
    model = Product(case).matched().fit(X, y)
    return lambda rows: Product(case).predict(model, rows)


def fit_lightgbm(client: Client, case: Case, X: da.Array, y: da.Array) -> Predict:
    peer, kind = LightGBM(case), "Regressor" if case.task == "regression" else "Classifier"
    options = peer.parameters() | {"n_estimators": case.settings.n_estimators}
    return getattr(peer.module, f"DaskLGBM{kind}")(**options).fit(X, y).booster_.predict


def fit_xgboost(client: Client, case: Case, X: da.Array, y: da.Array) -> Predict:
    from xgboost import collective, dask

    settings, host = case.settings, distributed.comm.get_address_host(client.scheduler.address)
    data = dask.DaskQuantileDMatrix(client, X, y, max_bin=settings.max_bins)
    arguments = client, XGBoost(case).parameters(), data, settings.n_estimators
    result = dask.train(*arguments, coll_cfg=collective.Config(tracker_host_ip=host))
    return result["booster"].inplace_predict


PEERS: dict[str, Fit] = {"lightgbm": fit_lightgbm, "xgboost": fit_xgboost}


def measure(
    client: Client, fit: Fit, case: Case, workers: int, repeats: int
) -> tuple[float, float]:
    """The least seconds of a whole fit, and its test loss. With no workers, it runs here."""

    def placed(rows: Rows) -> Any:
        return spread(client, rows, workers) if workers else (rows.X, rows.y)

    first = case.but(n_estimators=1)  # on all the rows, since a small table needs fewer kernels
    fit(client, first, *(rows := placed(case.train)))
    runs = [timing.timed(fit, client, case, *rows) for _ in range(repeats)]
    return min(seconds for seconds, _ in runs), case.test_loss(runs[0][1](case.test.X))


def race(client: Client, case: Case, title: str, args: argparse.Namespace) -> None:
    """The table comes last, since the peers print as they fit."""
    entrants = [(Product.name, fit_ours, count) for count in ([2] if args.delay else [2, 1, 0])]
    entrants += [(name, PEERS[name], 2) for name in args.peers]
    rows = []
    for regime in args.regimes:
        own = case.in_regime(regime)
        results = [measure(client, fit, own, count, args.repeats) for _, fit, count in entrants]
        for (name, _, count), (seconds, loss) in zip(entrants, results, strict=True):
            rows.append((regime, name, count or "No Dask", seconds, loss, seconds / results[0][0]))
    columns = ["Regime", "Library", "Workers", "Whole fit, s", "Test loss"]
    table = timing.Table(title, [*columns, "Times as long as ours on two"])
    for row in rows:
        table.row(*row)


def parser(description: str | None, scale: float, rounds: int) -> argparse.ArgumentParser:
    made = timing.parser(description)
    made.add_argument("--table", choices=("small", "tall", "year", "cover"), default="tall")
    made.add_argument("--regimes", nargs="+", choices=REGIMES, default=["leaves31"])
    made.add_argument("--scale", type=float, default=scale, help="of the table's rows")
    made.add_argument("--rounds", type=int, default=rounds)
    made.add_argument("--seed", type=int, default=0)
    return made


def case_of(args: argparse.Namespace) -> tuple[Case, str]:
    """What to fit, and its description."""
    settings = {"device": args.device, "n_jobs": 1, "n_estimators": args.rounds}
    case = cases.synthetic(args.table, args.scale, args.seed, **settings)
    return case, "{} ({:,} x {:,}, {} rounds)".format(args.table, *case.train.X.shape, args.rounds)


def main() -> None:
    options = parser(__doc__, scale=0.1, rounds=100)
    options.add_argument("--repeats", type=int, default=1)
    options.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    options.add_argument(
        "--delay", type=float, metavar="MS",
        help="put the workers in two network namespaces, this far apart each way; needs root",
    )  # fmt: skip
    options.add_argument("--far-namespace", help=argparse.SUPPRESS)
    args = options.parse_args()
    if args.delay and not args.far_namespace:
        from namespaces import run_near

        sys.exit(run_near([sys.executable, *sys.argv, "--far-namespace"], args.delay / 1000))
    case, name = case_of(args)
    network = f"with {args.delay:g} ms of delay each way" if args.delay else "on loopback"
    with workers_apart(args.far_namespace) if args.delay else local_workers(2) as client:
        race(client, case, f"Fitting {name} {network}", args)


if __name__ == "__main__":
    main()
