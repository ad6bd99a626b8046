"""Time prediction: large batches against XGBoost, a few rows against both peers, and files.

Each library predicts with a model that it trained itself, at the same settings on the same rows.
"""

import argparse
import itertools
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

import cases
import timing
from cases import Case
from peers import Library, LightGBM, Product, XGBoost, to_device
from workloads import REGIMES, SHAPES

SMALL_BATCHES = (1, 10, 100, 1000)
CALLS = 40  # each on other rows, or the processor would learn the way that a walk takes
CONTAINERS = {
    "NumPy": np.asarray,
    "pandas": lambda X: pd.DataFrame(X).add_prefix("x"),
    "Polars": pl.DataFrame,
}


def make_case(args: argparse.Namespace, table: str) -> Case:
    scale = args.train_rows / SHAPES[table].rows
    case = cases.synthetic(table, scale, args.seed, device=args.device, n_jobs=args.threads)
    return case.in_regime(args.regime)


def predictor(kind: type[Library], case: Case) -> Any:
    """The library's public prediction method."""
    *_, model = timing.fit(kind(case))
    if kind is Product:
        return getattr(model, "predict_proba", model.predict)
    return model.inplace_predict if kind is XGBoost else model.predict


def finished(predict: Any, X: Any) -> None:
    predict(X)
    if not isinstance(X, np.ndarray):
        X.device.synchronize()


def batches(args: argparse.Namespace) -> None:
    table = timing.Table(
        f"Batches of {args.rows:,} rows, {args.regime}, on {args.device}, {args.threads} threads",
        ["Table", "Rounds", "Array", "gbdt_gpu, million rows/s", "xgboost, million rows/s"],
        ["Speed-up"],
    )
    for name in args.tables:
        case = make_case(args, name)
        arrays = {"host": np.resize(case.test.X, (args.rows, SHAPES[name].features))}
        if args.device == "cuda":
            arrays["device"] = to_device(arrays["host"])
        for rounds in args.rounds:
            methods = [
                predictor(kind, case.but(n_estimators=rounds)) for kind in (Product, XGBoost)
            ]
            for place, X in arrays.items():
                rates = []
                for method in methods:
                    finished(method, X[: cases.WARM_UP_ROWS])
                    seconds = timing.least_time(partial(finished, method, X), args.repeats)
                    rates.append(args.rows / seconds / 1e6)
                table.row(name, rounds, place, *rates, rates[0] / rates[1])
    table.summarise()


def call_each(method: Any, batches: list[Any]) -> None:
    for batch in batches:
        method(batch)


def few_rows(args: argparse.Namespace) -> None:
    """On one thread of the CPU, as in a server."""
    table = timing.Table(
        f"A few rows, {args.rounds[0]} rounds of {args.regime}",
        ["Table", "Container", "Rows", "gbdt_gpu, µs", "lightgbm, µs", "xgboost, µs"],
        ["Speed-up"],
    )
    for name, container in itertools.product(args.tables, CONTAINERS):
        case = make_case(args, name).but(n_estimators=args.rounds[0], device="cpu", n_jobs=1)
        case = case.with_tables(CONTAINERS[container])
        ours, lightgbm, xgboost = (predictor(kind, case) for kind in (Product, LightGBM, XGBoost))
        X = case.test.X
        for size in SMALL_BATCHES:
            batches = [X[start : start + size] for start in range(0, len(X) - size, size)[:CALLS]]
            own, *theirs = (
                timing.least_time(partial(call_each, method, batches), args.repeats)
                * (1e6 / len(batches))
                for method in (ours, partial(lightgbm, num_threads=1), xgboost)
            )
            table.row(name, container, size, own, *theirs, min(theirs) / own)
    table.summarise()


def files(args: argparse.Namespace) -> None:
    title = f"The model file, {args.rounds[0]} rounds of {args.regime} on {args.tables[0]}"
    table = timing.Table(title, ["Library", "Save, ms", "Load, ms", "MB"])
    case = make_case(args, args.tables[0]).but(n_estimators=args.rounds[0])
    for kind in (Product, LightGBM, XGBoost):
        *_, model = timing.fit(library := kind(case))
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.ubj")  # which asks XGBoost for its binary form
            if kind is Product:
                steps = partial(model.save, path), partial(library.module.load, path)
            else:
                steps = partial(model.save_model, path), partial(type(model), model_file=path)
            times = [1e3 * timing.least_time(step, args.repeats) for step in steps]
            table.row(kind.name, *times, path.stat().st_size / 1e6)


def main() -> None:
    parser = timing.parser(__doc__)
    parser.add_argument("--tables", nargs="+", choices=SHAPES, default=["tall", "year"])
    parser.add_argument("--regime", choices=REGIMES, default="depth8")
    parser.add_argument("--rounds", nargs="+", type=int, default=[100, 1000])
    parser.add_argument("--rows", type=int, help="default: 200,000, or 2,000,000 on the GPU")
    parser.add_argument("--train-rows", type=int, default=50_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    args.rows = args.rows or (200_000 if args.device == "cpu" else 2_000_000)
    batches(args)
    few_rows(args)
    files(args)


if __name__ == "__main__":
    main()
