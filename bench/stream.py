"""Fit a table whose floats are larger than the memory that the process is allowed.

    python bench/stream.py [--rows 4000000] [--columns 128] [--limit 3] [--csv]

Each step is a process under RLIMIT_DATA, which Linux applies to all private, writable memory.
Loading the table must fail there, and the streamed fits must give the same predictions.
"""

import argparse
import functools
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl

ROWS_PER_FILE = 250_000
THREADS = 2  # every thread's stack and buffers count against the limit
# Arrow's own allocator reserves a gigabyte that it does not touch, which this kind of limit counts.
ARROW = {"ARROW_DEFAULT_MEMORY_POOL": "system"}
LOAD = "import pandas; pandas.read_parquet('parts')"
FIT = """
from gbdt_gpu import Dataset, GBDTRegressor
data = Dataset.from_parquet('parts', target='y', device='cpu')
GBDTRegressor(n_estimators={trees}).fit(data).save('python.gbdt')
"""


def write_table(folder: Path, rows: int, columns: int, csv: bool) -> None:
    (folder / "parts").mkdir(parents=True)
    for start in range(0, rows, ROWS_PER_FILE):
        rng, count = np.random.default_rng(start), min(ROWS_PER_FILE, rows - start)
        X = rng.integers(-9999, 9999, (columns, count)) / 100
        y = np.sin(X[0] / 30) + X[1] * X[2] / 5000 + rng.normal(0, 0.3, count)
        frame = pl.DataFrame({f"x{index}": column for index, column in enumerate(X)} | {"y": y})
        frame.write_parquet(folder / "parts" / f"part-{start}.parquet", compression="lz4")
        if csv:
            with (folder / "table.csv").open("ab") as file:
                frame.write_csv(file, include_header=not start)


def confine(limit: int) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:THREADS])


def run(arguments: list[str], folder: Path, limit: int) -> tuple[bool, str]:
    """Whether it succeeded, and a line about it."""
    start, output = time.perf_counter(), folder / "output.txt"
    with output.open("w") as file:
        process = subprocess.Popen(
            [sys.executable, *arguments],
            cwd=folder,
            env=os.environ | ARROW,
            stdout=file,
            stderr=file,
            preexec_fn=functools.partial(confine, limit),
        )
        _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    line = f"{time.perf_counter() - start:6.1f} s  peak {usage.ru_maxrss * 1024 / 1e9:.2f} GB"
    last = output.read_text().strip().rpartition("\n")[2]
    return not status, f"{line}  failed: {last[:80]}" if status else line


def steps(trees: int, csv: bool) -> dict[str, list[str]]:
    train = f"--target y -o command.gbdt --holdout 0 --n-estimators {trees} --device cpu"
    found = {"Dataset.from_parquet and fit": ["-c", FIT.format(trees=trees)]}
    commands = {"train, Parquet": f"train parts {train}"}
    if csv:
        commands["train, CSV"] = f"train table.csv {train}"
    commands["predict, Parquet"] = "predict command.gbdt parts -o predictions.parquet"
    return found | {f"gbdt-gpu {k}": ["-m", "gbdt_gpu", *v.split()] for k, v in commands.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=4_000_000)
    parser.add_argument("--columns", type=int, default=128)
    parser.add_argument("--limit", type=float, default=3.0, help="in GB")
    parser.add_argument("--trees", type=int, default=10)
    parser.add_argument("--csv", action="store_true", help="train from a CSV file too")
    args = parser.parse_args()
    limit, floats = int(args.limit * 1e9), 8 * args.rows * args.columns / 1e9
    print(
        f"{args.rows:,} x {args.columns} floats are {floats:.2f} GB; the limit is {args.limit} GB."
    )

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # A child's peak memory includes its parent's, so the parent stays small.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as writer:
            writer.submit(write_table, folder, args.rows, args.columns, args.csv).result()
        loaded, line = run(["-c", LOAD], folder, limit)
        print(f"{'pandas.read_parquet':30}{line}", flush=True)
        if loaded:
            sys.exit("The table fits under this limit. Lower it, or add rows.")
        for title, arguments in steps(args.trees, args.csv).items():
            succeeded, line = run(arguments, folder, limit)
            print(f"{title:30}{line}", flush=True)
            if not succeeded:
                sys.exit(1)

        import gbdt_gpu

        rows = pl.read_parquet(folder / "parts" / "part-0.parquet")
        found = pl.read_parquet(folder / "predictions.parquet")["prediction"][: len(rows)]
        if not np.array_equal(gbdt_gpu.load(folder / "python.gbdt").predict(rows), found):
            sys.exit("The two models differ.")
        print("Python and the command line give the same predictions.")


if __name__ == "__main__":
    main()
