"""Measure each Dask worker's peak memory in a fit, beside one process's on the whole table.

A figure is the growth of a process's resident set, from before it makes its rows to the end of the
fit. So it counts the rows' floats, and not the interpreter or the compiled code.
"""

import functools
import os
from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np
import psutil
from distributed import Client, wait

import timing
from cluster import local_workers
from fit import peak_growth
from gbdt_gpu import GBDTClassifier

COLUMNS, CATEGORIES, WARM_UP_ROWS = 28, 1000, 2000  # the last column is categorical
FITS: dict[str, dict[str, Any]] = {
    "fixed": {"n_estimators": 3},
    "stopping": {"n_estimators": 3, "early_stopping": True, "eval_metric": "auc"},
    "default": {"learning_rate": 1.0, "n_iter_no_change": 1},  # memory does not follow the rounds
}


def make_rows(count: int, seed: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((count, COLUMNS), np.float32)
    X[:, -1] = rng.integers(CATEGORIES, size=count, dtype=np.int16)
    return X


def make_target(X: np.ndarray) -> np.ndarray:
    return X[:, 0] * X[:, 1] + np.sin(X[:, -1]) + np.sin(9999 * X[:, 2]) > 0


def fit_alone(model: Any, client: Client, rows: int) -> None:
    """Fit plain arrays, in the one worker's process."""

    def fit() -> None:
        X = make_rows(rows, 0)
        model.fit(X, make_target(X))

    client.submit(fit, pure=False).result()


def fit_together(model: Any, client: Client, rows: int) -> None:
    workers = sorted(client.nthreads())
    share = rows // len(workers)
    made = [client.submit(make_rows, share, k, workers=[at]) for k, at in enumerate(workers)]
    wait(made)
    X = da.concatenate([da.from_delayed(part, (share, COLUMNS), np.float32) for part in made])
    model.fit(X, X.map_blocks(make_target, drop_axis=1, dtype=bool))


def peak_megabytes(fit: Callable[..., None], model: Any, workers: int, rows: int) -> list[float]:
    """Those of the client, and of the worker that takes the most."""
    with local_workers(workers) as client:
        fit(model, client, min(rows, WARM_UP_ROWS))
        processes = map(psutil.Process, [os.getpid(), *client.run(os.getpid).values()])
        with peak_growth([lambda own=own: own.memory_info().rss for own in processes]) as peaks:
            fit(model, client, rows)
    return [peaks[0] / 1e6, max(peaks[1:]) / 1e6]


def main() -> None:
    parser = timing.parser(__doc__)
    parser.add_argument("--rows", type=int, default=8_000_000)
    parser.add_argument("--workers", type=int, nargs="+", default=[2, 4, 8])
    parser.add_argument("--fits", nargs="+", choices=FITS, default=["fixed", "stopping"])
    args = parser.parse_args()
    columns = ["Fit", "Workers", "One process", "Client", "A worker", "Its share", "Over its share"]
    table = timing.Table(f"Peak MB on {args.rows:,} x {COLUMNS}", columns)
    make = functools.partial(
        GBDTClassifier, categorical_features=[COLUMNS - 1], device=args.device, n_jobs=1
    )
    for name in args.fits:
        model = make(verbose=False, **FITS[name])
        _, alone = peak_megabytes(fit_alone, model, 1, args.rows)
        for workers in args.workers:
            client, worker = peak_megabytes(fit_together, model, workers, args.rows)
            share = max(alone, 1) / workers  # a tiny table may take no new page
            table.row(name, workers, alone, client, worker, share, worker / share)


if __name__ == "__main__":
    main()
