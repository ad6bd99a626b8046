"""Time `gbdt-gpu train` and `predict` on files, beside short scripts that do the same.

Each is a fresh process that reads a file and writes one. The scripts read and write through Polars,
which is quicker than the peers' own readers.
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import polars as pl

import cases
import timing
from cases import Case
from peers import LightGBM, XGBoost
from workloads import SHAPES

READ = {
    "csv": "t = pl.read_csv('table.csv'); X, y = t.drop('y').to_numpy(), t['y'].to_numpy()",
    "parquet": "t = pl.read_parquet('table.parquet'); X, y = t.drop('y').to_numpy(), t['y']",
}
TRAIN = {
    LightGBM: "peer.train({parameters}, peer.Dataset(X, y), {rounds}).save_model('lightgbm.txt')",
    XGBoost: "peer.train({parameters}, peer.QuantileDMatrix(X, y, max_bin=255), {rounds})"
    ".save_model('xgboost.ubj')",
}
PREDICT = {
    LightGBM: "found = peer.Booster(model_file='lightgbm.txt').predict(X)",
    XGBoost: "found = peer.Booster(model_file='xgboost.ubj').inplace_predict(X)",
}
WRITE = "pl.DataFrame(dict(prediction=found)).write_csv('out.csv')"


def write_table(case: Case, path: Path) -> None:
    frame = pl.DataFrame(case.train.X).with_columns(y=case.train.y)
    getattr(frame, f"write_{path.suffix[1:]}")(path)


def commands(case: Case, kind: str) -> dict[str, dict[str, list[str]]]:
    """Python's arguments, by step and then by library."""
    settings = case.settings
    train = f"train table.{kind} -o model --holdout 0 --n-estimators {settings.n_estimators}"
    train += f" --l2-regularization 1 --n-jobs {settings.n_jobs} --target y"
    ours = {"train": train, "predict": f"predict model table.{kind} -o out.csv"}
    found = {
        step: {"gbdt_gpu": ["-m", "gbdt_gpu", *words.split(), "--device", settings.device]}
        for step, words in ours.items()
    }
    for peer in TRAIN:
        start = f"import polars as pl, {peer.package} as peer; {READ[kind]}"
        fit = TRAIN[peer].format(parameters=peer(case).parameters(), rounds=settings.n_estimators)
        found["train"][peer.name] = ["-c", f"{start}; {fit}"]
        found["predict"][peer.name] = ["-c", f"{start}; {PREDICT[peer]}; {WRITE}"]
    return found


def main() -> None:
    parser = timing.parser(__doc__)
    parser.add_argument("--table", choices=("small", "tall", "year"), default="tall")
    parser.add_argument("--rows", nargs="+", type=int, default=[10_000, 1_000_000])
    parser.add_argument("--formats", nargs="+", choices=READ, default=READ)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=2, help="the least time counts")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    settings = {"device": args.device, "n_jobs": args.threads, "n_estimators": args.rounds}
    table = timing.Table(
        f"The command line on {args.table}, {args.rounds} rounds, {args.threads} threads",
        ["Rows", "File", "Command", "gbdt_gpu, s", "lightgbm, s", "xgboost, s"],
        ["Speed-up"],
    )
    for rows in args.rows:
        case = cases.synthetic(args.table, rows / SHAPES[args.table].rows, args.seed, **settings)
        for kind in args.formats:
            with tempfile.TemporaryDirectory() as folder:
                write_table(case, Path(folder, f"table.{kind}"))
                run = partial(subprocess.run, cwd=folder, check=True, capture_output=True)
                for step, by_library in commands(case, kind).items():
                    ours, *theirs = (
                        timing.least_time(partial(run, [sys.executable, *words]), args.repeats)
                        for words in by_library.values()
                    )
                    table.row(rows, kind, step, ours, *theirs, min(theirs) / ours)
    table.summarise()


if __name__ == "__main__":
    main()
