"""Time the training features: each loss, a validation set, cross-validation and distributions.

The peers' Huber losses have a fixed threshold, so all are scored by their MAE. No fast library has
the exponential loss, so it races their log loss. Distributions need --folder, as for real.py.
"""

import argparse
import importlib.util
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold

import cases
import gbdt_gpu
import timing
from cases import Case
from peers import LightGBM, Product
from workloads import REGIMES, SHAPES

FOLDS, COVERAGE = 5, 0.9


def synthetic(args: argparse.Namespace, table: str = "year") -> Case:
    running = {"device": args.device, "n_jobs": args.threads, "n_estimators": args.rounds}
    scale = args.rows / SHAPES[table].rows
    return cases.synthetic(table, scale, **running).in_regime(args.regime)


def losses(args: argparse.Namespace) -> None:
    race = timing.Race(f"Losses, {conditions(args)}", ["Loss"])
    for name, case in cases.of_each_loss(synthetic(args), synthetic(args, "rank")):
        race.run([name], case, args.peers)
    race.summarise()


def validation(args: argparse.Namespace) -> None:
    """The extra time includes binning the validation rows."""
    columns = ["Task", "Boosting, s", "With validation, s", "Extra"]
    table = timing.Table(f"A validation set a fifth the size, {conditions(args)}", columns)
    for name in ("year", "small", "cover"):
        case = synthetic(args, name)
        timing.warm_up(Product, case)
        product = Product(case)
        data = product.ingest(case.train)
        held = product.ingest(case.train.head(args.rows // 5), like=data)
        Product(case.warm_up()).boost(data, held)
        plain, watched = (
            timing.least_time(partial(product.boost, data, each), args.repeats)
            for each in (None, held)
        )
        table.row(case.task, plain, watched, f"{watched / plain - 1:.1%}")


def cross_validation(args: argparse.Namespace) -> None:
    """Both start from the array, use the same folds, and end with the held-out RMSE."""
    splitter = KFold(FOLDS, shuffle=True, random_state=0)

    def ours(case: Case) -> float:
        X, y = case.train.X, case.train.y
        found = gbdt_gpu.cross_validate(Product(case).matched(), X, y, cv=splitter)
        return float(np.sqrt(np.mean((found.predictions - y) ** 2)))

    def theirs(case: Case) -> float:
        peer, folds = LightGBM(case), splitter.split(case.train.y)
        found = peer.module.cv(
            peer.parameters(), peer.ingest(case.train), case.settings.n_estimators, folds
        )
        return float(np.sqrt(found["valid l2-mean"][-1]))

    case = synthetic(args)
    columns = ["Function", "Time, s", "RMSE", "Speed-up"]
    table = timing.Table(f"{FOLDS} folds, {conditions(args)}", columns)
    for run in (ours, theirs):
        run(case.warm_up())
    peer_seconds, rmse = timing.timed(theirs, case)
    table.row("lightgbm.cv", peer_seconds, rmse)
    seconds, rmse = timing.timed(ours, case)
    table.row("**gbdt_gpu.cross_validate**", seconds, rmse, peer_seconds / seconds)


def ngboost_distribution(case: Case, loss: str) -> tuple[float, Any]:
    import ngboost

    # It takes only numbers, and none that are missing.
    X, X_test = (pd.get_dummies(rows.X, dtype=float) for rows in (case.train, case.test))
    X, X_test = (frame.fillna(X.median()).to_numpy() for frame in (X, X_test))
    family = ngboost.distns.Normal if loss == "normal" else ngboost.distns.LogNormal
    model = ngboost.NGBRegressor(Dist=family, verbose=False, random_state=0)
    seconds, _ = timing.timed(model.fit, X, case.train.y)
    return seconds, model.pred_dist(X_test).dist


def distributions(args: argparse.Namespace) -> None:
    """Each library at its defaults."""
    if not args.folder:
        return
    table = timing.Table(
        f"Predictive distributions at the defaults, on {args.device}, {args.threads} threads",
        ["Set", "Loss", "Library", "Fit, s", f"{COVERAGE:.0%} interval covers", "Log-likelihood"],
        ["Speed-up"],
    )

    def quality(distribution: Any, y: np.ndarray) -> tuple[str, float]:
        low, high = distribution.interval(COVERAGE)
        return f"{np.mean((low <= y) & (y <= high)):.1%}", float(distribution.logpdf(y).mean())

    tasks = cases.real_tasks(args.folder)
    for name in args.sets or [name for name in tasks if tasks[name] == "regression"]:
        case = cases.real(args.folder, name, device=args.device, n_jobs=args.threads)
        case = replace(case, train=sample(case.train, args.rows))
        if min(case.train.y.min(), case.test.y.min()) <= 0 and not args.sets:
            continue  # counts, which neither distribution describes
        for loss in args.distributions:
            peer_seconds = None
            if importlib.util.find_spec("ngboost"):
                peer_seconds, distribution = ngboost_distribution(case, loss)
                table.row(name, loss, "ngboost", peer_seconds, *quality(distribution, case.test.y))
            timing.warm_up(Product, case.but(loss=loss))
            model = Product(case).estimator(loss=loss)
            seconds, _ = timing.timed(model.fit, case.train.X, case.train.y)
            scores = quality(model.predict_distribution(case.test.X), case.test.y)
            speed_up = peer_seconds and peer_seconds / seconds
            table.row(name, loss, f"**{Product.name}**", seconds, *scores, speed_up)
    table.summarise()


def sample(rows: cases.Rows, most: int) -> cases.Rows:
    """At random, since a real set may be sorted."""
    index = np.sort(np.random.default_rng(0).permutation(len(rows.y))[:most])
    return cases.Rows(rows.X.iloc[index], rows.y[index])


def conditions(args: argparse.Namespace) -> str:
    trees = f"{args.rounds} rounds of {args.regime}"
    return f"{args.rows:,} rows, {trees}, on {args.device}, {args.threads} threads"


PARTS = {part.__name__: part for part in (losses, validation, cross_validation, distributions)}


def main() -> None:
    parser = timing.parser(__doc__, peers=True)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--rows", type=int, default=200_000, help="at most, for a real set")
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--regime", choices=REGIMES, default="leaves31")
    parser.add_argument("--repeats", type=int, default=3, help="of the validation timings")
    parser.add_argument("--folder", type=Path, help="of real sets")
    parser.add_argument("--sets", nargs="+", help="default: regression sets with positive targets")
    families = ("normal", "lognormal")
    parser.add_argument("--distributions", nargs="+", choices=families, default=families)
    args = parser.parse_args()
    for part in args.parts:
        PARTS[part](args)


if __name__ == "__main__":
    main()
