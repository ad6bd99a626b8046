"""Time `gbdt_gpu.runtime` beside LightGBM's `Booster` and our own estimator, on the same trees.

LightGBM runs as if neither scikit-learn nor pandas were installed, which is its lightest form.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import lightgbm
import numpy as np

import gbdt_gpu
import timing
from gbdt_gpu import runtime

FEATURES = 28
BATCHES = (1, 10, 100, 1000, 10_000)
CALLS = 40  # each on other rows, or the processor would learn the way that a walk takes
LOADING = {
    "lightgbm.Booster": """
sys.modules.update(dict.fromkeys(["sklearn", "pandas", "polars", "pyarrow", "dask", "matplotlib"]))
from lightgbm import Booster
Booster(model_file="model.txt").predict(np.load("rows.npy"), num_threads=1)
""",
    "**gbdt_gpu.runtime**": """
from gbdt_gpu.runtime import load
load("model.gbdt").predict_proba(np.load("rows.npy"))
""",
    "gbdt_gpu.load, compiled already": """
from gbdt_gpu import load
load("model.gbdt").set_params(n_jobs=1).predict_proba(np.load("rows.npy"))
""",
}
# A child's `ru_maxrss` starts from its parent's, so ask Linux for this program's own peak.
PROGRAM = """
import sys
import numpy as np
{}
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def peak_kilobytes(loading: str, folder: Path) -> int:
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    command = [sys.executable, "-c", PROGRAM.format(loading)]
    return int(subprocess.check_output(command, cwd=folder, env=environment))


def fresh_processes(folder: Path, repeats: int) -> None:
    title = "A fresh process that loads the model and scores 1,000 rows"
    table = timing.Table(title, ["Library", "Time, s", "Peak memory, MB"])
    for name, loading in LOADING.items():
        peak = peak_kilobytes(loading, folder) * 1024 / 1e6  # which also fills the caches
        table.row(name, timing.least_time(partial(peak_kilobytes, loading, folder), repeats), peak)


def calls(folder: Path, X: np.ndarray, repeats: int) -> None:
    columns = ["Rows", "gbdt_gpu.runtime, µs", "gbdt_gpu.load, µs", "lightgbm.Booster, µs"]
    table = timing.Table("One call, on one thread", columns)
    methods = (
        runtime.load(folder / "model.gbdt").predict_proba,
        gbdt_gpu.load(folder / "model.gbdt").set_params(n_jobs=1).predict_proba,
        partial(lightgbm.Booster(model_file=folder / "model.txt").predict, num_threads=1),
    )
    for size in (size for size in BATCHES if size <= len(X)):
        batches = [X[start : start + size] for start in range(0, len(X) - size + 1, size)[:CALLS]]
        every = (partial(lambda f, own: list(map(f, own)), each, batches) for each in methods)
        table.row(size, *(timing.least_time(work, repeats) * 1e6 / len(batches) for work in every))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--leaves", type=int, default=31)
    parser.add_argument("--rows", type=int, default=50_000, help="to train on")
    parser.add_argument("--threads", type=int, help="to train with")
    parser.add_argument("--repeats", type=int, default=5, help="the least time counts")
    args = parser.parse_args()
    rng = np.random.default_rng(0)
    X = rng.standard_normal((args.rows, FEATURES))
    y = X[:, 0] + X[:, 1] * X[:, 2] + np.sin(X[:, 3:12]).sum(axis=1) > rng.standard_normal(len(X))
    sizes = {"n_estimators": args.rounds, "max_leaf_nodes": args.leaves}
    model = gbdt_gpu.GBDTClassifier(**sizes, n_jobs=args.threads).fit(X, y)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model.save(folder / "model.gbdt")
        model.to_lightgbm(folder / "model.txt")
        np.save(folder / "rows.npy", X[:1000])
        fresh_processes(folder, args.repeats)
        calls(folder, X, args.repeats)


if __name__ == "__main__":
    main()
