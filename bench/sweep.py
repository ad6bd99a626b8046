"""Look for the product's weak spots: many unlike fits beside the peers, the worst first.

`cells` varies one thing at a time from a plain fit. `growth` gives a fit ten times the rows.
`crowding` gives it more threads than cores, and then rivals for them. Another --seed gives other
tables, of slightly other shapes. --folder adds real sets, as for real.py.
"""

import argparse
import multiprocessing
import os
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

import cases
import timing
from cases import Case
from fit import measure_apart
from peers import Library, LightGBM, Product, peers_for
from workloads import Shape, of_shape

PLAIN = Shape(50_000, 20, "regression")
ROUNDS = 50
STEADY_SECONDS = 0.5  # a shorter fit is repeated, and its least time counts
CROWD = 4  # threads or fits for each core

Cells = Iterator[tuple[str, Callable[[], Case]]]


def plain(args: argparse.Namespace, rounds: int = ROUNDS, **shape: Any) -> Case:
    rng, wanted = np.random.default_rng(args.seed), replace(PLAIN, **shape)
    stretch = args.scale * (rng.uniform(0.8, 1.25) if args.seed else 1)
    features = wanted.features + (rng.integers(4) if args.seed else 0)
    made = of_shape(replace(wanted, rows=int(wanted.rows * stretch), features=features), rng)
    return cases.of_workload(made, device=args.device, n_jobs=args.threads, n_estimators=rounds)


def _mostly_missing(X: np.ndarray) -> np.ndarray:
    return np.where(np.abs(X) > 1.6, X, np.nan)  # 89% of the values


def _with_categories(X: np.ndarray) -> pd.DataFrame:
    """Every other column, with from 3 categories to 200."""
    frame = pd.DataFrame(X).add_prefix("x")
    names = frame.columns[::2]
    for name, count in zip(names, np.geomspace(3, 200, len(names)).astype(int), strict=True):
        codes = (count / (1 + np.exp(-1.7 * frame[name]))).astype(int).clip(0, count - 1)
        frame[name] = pd.Categorical.from_codes(codes, range(count))
    return frame


TABLES: dict[str, Callable[[np.ndarray], Any]] = {
    "float64": lambda X: X.astype(np.float64),
    "by columns": np.asfortranarray,
    "pandas": lambda X: pd.DataFrame(X).add_prefix("x"),
    "polars": pl.DataFrame,
    "skewed": lambda X: np.exp(3 * X),
    "flags": lambda X: (X > 0.5).astype(np.float32),
    "7 values": lambda X: X.round().clip(-3, 3),
    "mostly missing": _mostly_missing,
    "mostly zero": lambda X: np.nan_to_num(_mostly_missing(X)),
    "categories": _with_categories,
}
SHAPES: dict[str, dict[str, Any]] = {
    "1,000 rows": {"rows": 1000, "rounds": 100},
    "10,000 rows": {"rows": 10_000, "rounds": 100},
    "10 million rows": {"rows": 10_000_000, "features": 8, "rounds": 10},
    "3 columns": {"rows": 200_000, "features": 3},
    "9 columns": {"rows": 200_000, "features": 9},
    "1,000 columns": {"rows": 2000, "features": 1000, "rounds": 20},
    "3 classes": {"task": "multiclass", "classes": 3},
    "100 classes": {"rows": 20_000, "task": "multiclass", "classes": 100, "rounds": 5},
    "2,000 rounds": {"rows": 10_000, "rounds": 2000},
}
SETTINGS: dict[str, dict[str, Any]] = {
    "2 leaves": {"max_leaf_nodes": 2, "n_estimators": 500},
    "8 leaves": {"max_leaf_nodes": 8, "n_estimators": 200},
    "1,024 leaves": {"max_leaf_nodes": 1024, "n_estimators": 20},
    "depth 4": {"max_depth": 4, "n_estimators": 200},
    "15 bins": {"max_bins": 15},
    "subsample": {"subsample": 0.5},
    "max_features": {"max_features": 0.5},
    "max_features_per_tree": {"max_features_per_tree": 0.5},
    "l1_regularization": {"l1_regularization": 1.0},
}


def _cells(args: argparse.Namespace) -> Cells:
    base = plain(args)
    for name, case in cases.of_each_loss(base, plain(args, task="ranking")):
        yield name, case.but
    for name, change in TABLES.items():
        yield name, partial(base.with_tables, change)
    for name, shape in SHAPES.items():
        yield name, partial(plain, args, **shape)
    for name, settings in SETTINGS.items():
        yield name, partial(base.but, **settings)
    yield "monotonic_cst", partial(base.but, monotonic_cst=[1] + [0] * (base.train.X.shape[1] - 1))
    for name in cases.real_tasks(args.folder) if args.folder else ():
        yield name, partial(cases.real, args.folder, name, device=args.device, n_jobs=args.threads)


def steady(kind: type[Library], case: Case) -> timing.Result:
    result = timing.measure(kind, case)
    for _ in range(min(int(STEADY_SECONDS / result.whole), 4)):
        result.whole = min(result.whole, timing.fit(kind(case))[0])
    return result


def cells(args: argparse.Namespace) -> None:
    """The loss ratio is against LightGBM, or the fastest peer where LightGBM lacks the loss."""
    found = []
    for name, make in _cells(args):
        if not re.search(args.only, name):
            continue
        case = make()
        if peers := {peer.name: steady(peer, case) for peer in peers_for(case, args.peers)}:
            ours, fastest = steady(Product, case), min(peers, key=lambda peer: peers[peer].whole)
            theirs, loss = peers[fastest].whole, peers.get(LightGBM.name, peers[fastest]).loss
            row = name, ours.whole, fastest, theirs, ours.loss, ours.loss / loss
            found.append((*row, theirs / ours.whole))
    table = timing.Table(
        f"Whole fits on {args.device}, {args.threads} threads, seed {args.seed}",
        ["Cell", "Fit, s", "Fastest peer", "Its fit, s", "Test loss"],
        ["Loss ratio", "Speed-up"],
    )
    for row in sorted(found, key=lambda row: row[-1]):
        table.row(*row)
    table.summarise()


def growth(args: argparse.Namespace) -> None:
    columns = ["Task", "Rows", "Fit, s", "Peak MB", "Ten times, s", "Peak MB"]
    table = timing.Table("Ten times the rows", columns, ["Time ratio", "Memory ratio"])
    for task, rows in (("binary", 50_000), ("regression", 300_000)):
        both = [plain(args, task=task, rows=times * rows) for times in (1, 10)]
        few, many = (measure_apart(Product, case) for case in both)
        ratios = many.whole / few.whole, many.notes[0] / few.notes[0] if few.notes[0] else None
        figures = few.whole, few.notes[0], many.whole, many.notes[0]
        table.row(task, len(both[0].train.y), *figures, *ratios)


def _fit_seconds(case: Case, cores: set[int]) -> float:
    os.sched_setaffinity(0, cores)
    timing.warm_up(Product, case)
    return timing.fit(Product(case))[0]


def _at_once(case: Case, fits: int, cores: set[int]) -> float:
    with ProcessPoolExecutor(fits, multiprocessing.get_context("fork")) as pool:
        return max(pool.map(_fit_seconds, [case] * fits, [cores] * fits))


def crowding(args: argparse.Namespace) -> None:
    """The ideal is one thread's time for each fit that a core must serve."""
    case, cores = plain(args, rounds=4 * ROUNDS), os.sched_getaffinity(0)
    timing.warm_up(Product, case)
    one, many = {min(cores)}, CROWD * len(cores)
    alone = _at_once(case.but(n_jobs=1), 1, one)
    table = timing.Table("Crowded cores", ["Cores", "Fits", "Threads", "Time, s"], ["Over ideal"])
    for own, fits, threads in ((one, 1, many), (cores, 1, many), (cores, many, len(cores))):
        seconds = _at_once(case.but(n_jobs=threads), fits, own)
        table.row(len(own), fits, threads, seconds, seconds / (alone * fits / len(own)))


# Those that fork come first, since the peers' thread pools do not survive it.
PARTS = {part.__name__: part for part in (growth, crowding, cells)}


def main() -> None:
    parser = timing.parser(__doc__, peers=True)
    parser.set_defaults(peers=["lightgbm", "xgboost"])
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--only", default="", help="a regular expression for the cells' names")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scale", type=float, default=1.0, help="of the rows")
    parser.add_argument("--folder", type=Path, help="of real sets")
    args = parser.parse_args()
    for name, part in PARTS.items():
        if name in args.parts:
            part(args)


if __name__ == "__main__":
    main()
