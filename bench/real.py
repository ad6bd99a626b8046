"""Fit a folder of real data sets: at matched settings beside LightGBM, or with --defaults.

The folder has datasets.json, a Parquet file for each set (see `cases.real`) and, for --defaults,
the recorded peer_scores.json. Both libraries start from the same frame. A set grows by repeating
its rows. The test loss of ranking is 1 - NDCG@10. With --defaults, times are CPU times, and
--rerun fits CatBoost to a few sets, to bring the times that were recorded to this processor.
"""

import argparse
import importlib
import json
import sys
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import numpy as np

import cases
import timing
from cases import Case, Rows
from peers import LightGBM, Product, queries

WARM_UP = {
    "n_estimators": 1,
    "early_stopping": True,
    "derived_features": ["projections", "pairs", "crosses", "calendar", "text"],
}
FRAMES = {
    "pandas": lambda frame: frame,
    "polars": lambda frame: importlib.import_module("polars").from_pandas(frame),
}


def repeated(rows: Rows, times: int) -> Rows:
    copy, index = np.divmod(np.arange(times * len(rows.y)), len(rows.y))
    qid = None if rows.qid is None else rows.qid[index] + copy * (rows.qid.max() + 1)
    return Rows(rows.X.iloc[index].reset_index(drop=True), rows.y[index], qid)


def load(args: argparse.Namespace, name: str) -> Case:
    return cases.real(args.folder, name, device=args.device, n_jobs=args.threads)


def matched(args: argparse.Namespace) -> None:
    for times in args.times:
        for frame in args.frames:
            title = f"From {frame}, {times} x the rows, on {args.device}, {args.threads} threads"
            race = timing.Race(title, ["Set"])
            for name in args.sets:
                case = load(args, name).but(n_estimators=args.rounds, l2_regularization=0.0)
                train, test = (
                    replace(rows, X=FRAMES[frame](rows.X))
                    for rows in (repeated(case.train, times), case.test)
                )
                race.run([name], replace(case, train=train, test=test), args.peers)
            race.summarise()


def catboost_scale(args: argparse.Namespace, recorded: dict[str, Any]) -> float:
    """CatBoost's time here over its recorded time, on the sets of --rerun."""
    import catboost

    table = timing.Table("CatBoost's defaults", ["Set", "Here, s", "Recorded, s"], ["Ratio"])
    ratios = []
    for name in args.rerun:
        case = load(args, name)
        X, text = case.train.X, list(case.train.X.select_dtypes("category"))
        X = X.assign(**{column: X[column].cat.codes for column in text})
        kind = "Regressor" if case.task == "regression" else "Classifier"
        model = getattr(catboost, f"CatBoost{kind}")(
            thread_count=1, verbose=False, allow_writing_files=False, cat_features=text
        )
        here, there = timing.cpu_timed(model.fit, X, case.train.y)[0], recorded[name]["fit_seconds"]
        ratios.append(here / there)
        table.row(name, here, there, ratios[-1])
    table.summarise()
    return geometric_mean(ratios)


def defaults(args: argparse.Namespace) -> None:
    scores = json.loads((args.folder / "peer_scores.json").read_text())["scores"]
    recorded = {name: own["default"]["catboost"] for name, own in scores.items()}
    scale = catboost_scale(args, recorded) if args.rerun else args.scale
    names = [name for name in args.sets if recorded[name]["score"] is not None]
    summaries = [
        [effort, *at_effort(args, effort, names, recorded, scale)] for effort in args.effort
    ]
    table = timing.Table(
        f"Over CatBoost's defaults, without ranking. Its recorded times are scaled by {scale:.2f}",
        ["Effort", "Sets", "Median loss", "Geometric mean", "Better on", "Worst", "Time"],
    )
    for summary in summaries:
        table.row(*summary)


def at_effort(
    args: argparse.Namespace, effort: str, names: list[str], recorded: dict[str, Any], scale: float
) -> list[Any]:
    """Print a row for each set, and return the cells that sum them up."""
    table = timing.Table(
        f"effort={effort!r} on {args.device}, {args.threads} threads",
        ["Set", "Blend", "Rounds", "CPU time, s", "Test loss", "CatBoost's loss"],
        ["Time ratio", "Loss ratio"],
    )
    losses, times = [], []
    for name in names:
        case, catboost = load(args, name), recorded[name]
        product, rows = Product(case), case.train
        with warnings.catch_warnings(action="ignore"):  # the kernels are loaded before the timing
            product.estimator(**WARM_UP).fit(rows.X, rows.y, **queries(rows))
            estimator = product.estimator(effort=effort)
            seconds, model = timing.cpu_timed(estimator.fit, rows.X, rows.y, **queries(rows))
        loss = case.test_loss(product.predict(model, case.test.X))
        target = 1 - catboost["score"] if case.task == "ranking" else catboost["score"]
        ratios = seconds / (scale * catboost["fit_seconds"]), loss / target
        kept = ", ".join(each["candidate"] for each in model.search_results_ if each["weight"])
        table.row(name, kept, model.n_iter_, seconds, loss, target, *ratios)
        if case.task != "ranking":
            times.append(ratios[0])
            losses.append(ratios[1])
    table.summarise()
    if not losses:
        return []
    means = median(losses), geometric_mean(losses)
    return [len(losses), *means, sum(r < 1 for r in losses), max(losses), geometric_mean(times)]


def saved_bytes(product: Product) -> bytes:
    rows = product.case.train
    with tempfile.TemporaryDirectory() as folder:
        product.matched().fit(rows.X, rows.y, **queries(rows)).save(path := Path(folder, "model"))
        return path.read_bytes()


def identical(args: argparse.Namespace) -> None:
    table = timing.Table(f"{args.rounds} rounds on {args.device}", ["Set", "The CPU's model file"])
    verdicts = []
    for name in args.sets:
        case = load(args, name).but(n_estimators=args.rounds)
        verdicts.append(saved_bytes(Product(case)) == saved_bytes(Product(case.but(device="cpu"))))
        table.row(name, "yes" if verdicts[-1] else "NO")
    sys.exit(not all(verdicts))


def main() -> None:
    parser = timing.parser(__doc__, peers=True)
    parser.set_defaults(peers=[LightGBM.name])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--defaults", action="store_true", help="on one thread, unless --threads")
    parser.add_argument("--effort", nargs="+", choices=("fast", "auto", "best"), default=["auto"])
    parser.add_argument("--rerun", nargs="+", metavar="SET", help="to scale CatBoost's times by")
    parser.add_argument("--scale", type=float, default=1.0, help="as an earlier --rerun found it")
    parser.add_argument("--identical", action="store_true", help="compare the model with the CPU's")
    parser.add_argument("--sets", nargs="+", help="default: all")
    parser.add_argument("--frames", nargs="+", choices=FRAMES, default=FRAMES)
    parser.add_argument("--times", nargs="+", type=int, default=[1, 10], help="copies of the rows")
    parser.add_argument("--rounds", type=int, default=100, help="at matched settings")
    if parser.parse_args().defaults:
        parser.set_defaults(threads=1)
    args = parser.parse_args()
    args.sets = args.sets or list(cases.real_tasks(args.folder))
    (identical if args.identical else defaults if args.defaults else matched)(args)


if __name__ == "__main__":
    main()
