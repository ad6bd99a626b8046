"""Fit a folder of real data sets: at matched settings beside LightGBM, or with --defaults.

The folder has datasets.json, a Parquet file for each set (see `cases.real`) and, for --defaults,
the recorded peer_scores.json. Both libraries start from the same frame. A set grows by repeating
its rows. The test loss of ranking is 1 - NDCG@10.
"""

import argparse
import importlib
import json
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean

import numpy as np

import cases
import timing
from cases import Case, Rows
from peers import LightGBM, Product, queries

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


def defaults(args: argparse.Namespace) -> None:
    recorded = json.loads((args.folder / "peer_scores.json").read_text())["scores"]
    table = timing.Table(
        f"Defaults on {args.device}, {args.threads} threads, against CatBoost's recorded defaults",
        ["Set", "Rounds", "Fit, s", "CatBoost, s", "Test loss", "CatBoost's loss"],
        ["Loss ratio"],
    )
    ours = theirs = 0.0
    unranked = []
    for name in args.sets:
        case, catboost = load(args, name), recorded[name]["default"]["catboost"]
        if catboost["score"] is None:
            table.row(f"{name} (CatBoost has no score)")
            continue
        timing.warm_up(Product, case)
        product, rows = Product(case), case.train
        seconds, model = timing.timed(product.estimator().fit, rows.X, rows.y, **queries(rows))
        loss = case.test_loss(product.predict(model, case.test.X))
        target = 1 - catboost["score"] if case.task == "ranking" else catboost["score"]
        ratio = loss / target
        table.row(name, model.n_iter_, seconds, catboost["fit_seconds"], loss, target, ratio)
        ours, theirs = ours + seconds, theirs + catboost["fit_seconds"]
        if case.task != "ranking":
            unranked.append(ratio)
    table.summarise()
    if unranked:
        mean, worst = geometric_mean(unranked), max(unranked)
        print(f"\nWithout ranking, the loss ratio is {mean:.4f}, and {worst:.4f} at worst.")
    if theirs:
        print(
            f"\nThe fits took {ours:.1f} s, or {ours / theirs:.3f} of CatBoost's {theirs:.1f} s, "
            "which were recorded on one thread in another run."
        )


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
