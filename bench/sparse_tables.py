"""Time whole fits and predictions on wide sparse tables, beside LightGBM.

A whole fit runs from a CSR matrix to a model, and peak memory is beyond that matrix. The batch that
is predicted is the training table. Columns are equally full, or follow Zipf's law as words do.
At the default size LightGBM takes minutes on each table, whatever the rounds.
"""

import argparse
import itertools
import multiprocessing
import timeit
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import ClassVar

import numpy as np
import psutil
from scipy import sparse

import timing
from cases import Case, Rows, Settings
from fit import peak_growth
from peers import Library, LightGBM

VALUES, FREQUENCIES = ("continuous", "counts", "flags"), ("uniform", "zipf")
TEST_SHARE = 0.1
USEFUL_SHARE = 0.02  # of the columns
ONE_ROW_CALLS = 100


class RowWiseLightGBM(LightGBM):
    """Its quicker way on these tables. Left to choose, it would build and time both."""

    extra: ClassVar = {"force_row_wise": True}


def make(
    rows: int, columns: int, density: float, values: str, frequencies: str, seed: int = 0
) -> list[Rows]:
    """Training and test rows. The class follows a few of the columns, with noise."""
    rng, total = np.random.default_rng(seed), rows + round(rows * TEST_SHARE)
    shares = np.ones(columns) if frequencies == "uniform" else 1 / np.arange(1, columns + 1)
    sizes = np.zeros(columns)
    for _ in range(20):  # no column is more than half full, so the others make up for those
        wanted = density * total * columns
        sizes = np.minimum(sizes + shares * (wanted - sizes.sum()) / shares.sum(), total / 2)
    sizes = rng.poisson(rng.permutation(sizes)).clip(max=total)
    places = np.concatenate([rng.choice(total, size, replace=False) for size in sizes])
    entries = {
        "continuous": rng.lognormal,
        "counts": partial(rng.geometric, 0.5),
        "flags": lambda size: np.ones(size),
    }[values](size=len(places))
    arrays = entries.astype(np.float32), places, np.cumsum([0, *sizes])
    X = sparse.csc_matrix(arrays, shape=(total, columns)).tocsr()
    signal = X.log1p() @ (rng.normal(size=columns) * (rng.random(columns) < USEFUL_SHARE))
    y = (3 * (signal - signal.mean()) / signal.std() + rng.logistic(size=total) > 0).astype(int)
    return [Rows(X[:rows], y[:rows]), Rows(X[rows:], y[rows:])]


def measure(kind: type[Library], case: Case) -> timing.Result:
    kind, process = RowWiseLightGBM if kind is LightGBM else kind, psutil.Process()
    timing.warm_up(kind, case)
    library = kind(case)
    with peak_growth([lambda: process.memory_info().rss]) as peaks:
        whole, boosting, model = timing.fit(library)
    loss = case.test_loss(library.predict(model, case.test.X))
    batch, _ = timing.timed(library.predict, model, case.train.X)
    one_row = partial(library.predict, model, case.test.X[:1])
    row = min(timeit.repeat(one_row, number=ONE_ROW_CALLS, repeat=3)) / ONE_ROW_CALLS
    return timing.Result(whole, boosting, loss, (peaks[0] / 1e6, batch, row * 1e6))


def measure_apart(kind: type[Library], case: Case) -> timing.Result:
    """In a new process, or a fit would reuse the memory that making the table freed."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, kind, case).result()


def add_table_arguments(parser: argparse.ArgumentParser, rounds: int) -> None:
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--columns", type=int, default=50_000)
    parser.add_argument("--density", type=float, default=0.001)
    parser.add_argument("--values", nargs="+", choices=VALUES, default=VALUES)
    parser.add_argument("--frequencies", nargs="+", choices=FREQUENCIES, default=FREQUENCIES)
    parser.add_argument("--rounds", type=int, default=rounds)
    parser.add_argument("--seed", type=int, default=0)


def main() -> None:
    parser = timing.parser(__doc__)
    add_table_arguments(parser, rounds=100)
    args = parser.parse_args()

    race = timing.Race(
        f"{args.rows:,} x {args.columns:,} at {args.density:.2%}, {args.rounds} rounds, "
        f"on {args.device}, {args.threads} threads",
        ["Values", "Columns"],
        ["Host peak MB", "Predict, s", "One row, µs"],
    )
    settings = Settings("log_loss", args.device, args.threads, n_estimators=args.rounds)
    for labels in itertools.product(args.values, args.frequencies):
        train, test = make(args.rows, args.columns, args.density, *labels, args.seed)
        race.run(labels, Case("binary", train, test, settings), ["lightgbm"], measure_apart)
    race.summarise()


if __name__ == "__main__":
    main()
