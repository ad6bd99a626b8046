"""Measure a GPU: its main kernels against its limits, and the size at which it overtakes the CPU.

`kernels` times each kernel's pass over all the rows, with CUDA events. The bytes are those that the
pass must move. The limit on atomics is one for each bank of shared memory in each cycle.

`crossover` times the first fit of a new process, which has to start CUDA, on ever larger tables.
The result is the value for GPU_WORK_PER_THREAD in gbdt_gpu/backends/__init__.py.
"""

import argparse
import multiprocessing
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any
from unittest import mock

import joblib
import numpy as np

import timing
from gbdt_gpu import GBDTClassifier

BANKS = 32


def table(rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, columns), np.float32)
    return X, X[:, 0] + np.sin(X[:, -1]) + rng.standard_normal(rows) > 0


def launch_seconds(work: Callable[[], object]) -> dict[str, list[float]]:
    """Of each launch that `work` makes, by kernel. Graphs are taken apart for it."""
    import cupy

    from gbdt_kernels.cuda.device import Device, Launch

    call, events = Launch.__call__, defaultdict(list)

    def timed(launch: Launch, *last: int) -> None:
        start, end = cupy.cuda.Event(), cupy.cuda.Event()
        start.record()
        call(launch, *last)
        end.record()
        events[launch.build.kernel.name].append((start, end))

    def one_by_one(device: Device, launches: Any) -> Any:
        return lambda: [launch() for launch in launches]

    with (
        mock.patch.object(Launch, "__call__", timed),
        mock.patch.object(Device, "graph", one_by_one),
    ):
        work()  # which ends by waiting for the card
    elapsed = cupy.cuda.get_elapsed_time
    return {name: [elapsed(*pair) / 1e3 for pair in pairs] for name, pairs in events.items()}


def kernels(args: argparse.Namespace) -> None:
    import cupy

    facts = cupy.cuda.Device(0).attributes  # its clocks are in kHz
    bandwidth = 2e3 * facts["MemoryClockRate"] * facts["GlobalMemoryBusWidth"] / 8
    most_atomics = 1e3 * facts["ClockRate"] * facts["MultiProcessorCount"] * BANKS
    X, y = table(args.rows, args.columns)
    X, words = cupy.asarray(X), args.columns + -args.columns % 32
    bytes_per_row = {
        "binning.bin_values": 5 * args.columns,
        "binning.pack_words": args.columns + words,
        "rows.each_row": 28,
        "opening.measure_exponents": 8,
        "opening.fill_entries": 16,
        "histogram.sum_histograms": 8 + words,
        "partition.partition": 17,
        "leaves.sum_leaves": 14,
        "leaves.add_values": 20,
    }
    # In a tree this shallow, a kernel's longest launch is the root's, which has every row.
    model = GBDTClassifier(n_estimators=1, max_depth=2, device="cuda:0")
    fits = [launch_seconds(lambda: model.fit(X, y)) for _ in range(args.repeats)]
    report = timing.Table(
        f"Kernels on {args.rows:,} x {args.columns:,}",
        ["Kernel", "ms", "GB/s", "% of limit", "Billion atomics/s", "% of limit"],
    )
    for name in fits[0]:
        whole = sum if name == "binning.bin_values" else max  # that one takes a tile at a time
        seconds, cells = min(whole(fit[name]) for fit in fits), []
        if name in bytes_per_row:
            rate = bytes_per_row[name] * args.rows / seconds
            cells += [rate / 1e9, 100 * rate / bandwidth]
        if name == "histogram.sum_histograms":
            rate = 3 * args.columns * args.rows / seconds
            cells += [rate / 1e9, 100 * rate / most_atomics]
        report.row(name, 1e3 * seconds, *cells)


def fit_seconds(device: str, rows: int, args: argparse.Namespace) -> float:
    X, y = table(rows, args.columns)
    model = GBDTClassifier(n_estimators=args.rounds, device=device, n_jobs=args.threads)
    return timing.timed(model.fit, X, y)[0]


def in_new_process(*arguments: Any) -> float:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(fit_seconds, *arguments).result()


def crossover(args: argparse.Namespace) -> None:
    report = timing.Table(
        f"First fits of {args.rounds} rounds on {args.columns} columns, {args.threads} threads",
        ["Rows", "Work a thread", "CPU, s", "GPU, s"],
    )
    for rows in sorted({max(args.rows >> halvings, 1) for halvings in range(args.sizes)}):
        work = rows * args.columns * args.rounds // args.threads
        cpu, gpu = (  # the least, so that compiling does not count
            min(in_new_process(device, rows, args) for _ in range(args.repeats))
            for device in ("cpu", "cuda")
        )
        report.row(f"{rows:,}", f"{work:,}", cpu, gpu)
        if gpu < cpu:
            print(f"\nThe GPU is first faster at a GPU_WORK_PER_THREAD of {work:_}.")
            return
    print("\nThe CPU was faster at every size.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=("kernels", "crossover"))
    parser.add_argument("--rows", type=int, default=10_000_000, help="for crossover, the most")
    parser.add_argument("--columns", type=int, default=32)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--sizes", type=int, default=11, help="for crossover; each is twice the last"
    )
    parser.add_argument("--rounds", type=int, default=100, help="for crossover")
    parser.add_argument("--threads", type=int, default=joblib.cpu_count(), help="for crossover")
    args = parser.parse_args()
    {"kernels": kernels, "crossover": crossover}[args.what](args)


if __name__ == "__main__":
    main()
