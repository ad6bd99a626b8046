"""Time a fresh process that imports a library and fits a small table, and what compiling adds."""

import os
import subprocess
import sys
import tempfile
from functools import partial

import timing

PROGRAM = """
import numpy as np
from {package} import {estimator}

X = np.random.default_rng(0).standard_normal((2000, 10))
{estimator}(n_estimators=100, n_jobs={threads}, {options}).fit(X, X[:, 0] > X[:, 1] * X[:, 2])
"""


def run(program: str, **environment: str) -> None:
    subprocess.run([sys.executable, "-c", program], env=os.environ | environment, check=True)


def main() -> None:
    parser = timing.parser(__doc__)
    parser.add_argument("--repeats", type=int, default=5, help="the least time counts")
    parser.add_argument("--no-compile", action="store_true", help="skip the empty caches")
    args = parser.parse_args()
    program = partial(PROGRAM.format, threads=args.threads)
    ours = program(
        package="gbdt_gpu", estimator="GBDTClassifier", options=f"device={args.device!r}"
    )
    theirs = program(package="lightgbm", estimator="LGBMClassifier", options="verbose=-1")

    title = f"A fresh process on {args.device}, {args.threads} threads"
    table = timing.Table(title, ["Process", "Time, s", "Against LightGBM's"])
    peer = timing.least_time(partial(run, theirs), args.repeats)
    table.row("lightgbm", peer)
    run(ours)  # fills the cache
    seconds = timing.least_time(partial(run, ours), args.repeats)
    table.row("**gbdt_gpu**", seconds, seconds / peer)
    if not args.no_compile:
        with tempfile.TemporaryDirectory() as empty:
            first, _ = timing.timed(run, ours, NUMBA_CACHE_DIR=empty, XDG_CACHE_HOME=empty)
        table.row("**gbdt_gpu**, with an empty cache", first, first / peer)
        table.row("of which compiling", first - seconds)
        with tempfile.TemporaryDirectory() as empty:
            warmup = f"import gbdt_gpu; gbdt_gpu.warmup({args.device!r})"
            whole, _ = timing.timed(run, warmup, NUMBA_CACHE_DIR=empty, XDG_CACHE_HOME=empty)
        table.row("`warmup`, with an empty cache", whole)


if __name__ == "__main__":
    main()
