"""Estimate where an H100 would spend one tree's time, from the compiled kernels' counted work.

The kernels run in the tests' executor of PTX, so this needs the `test` extra and no GPU. The counts
are exact, but the microseconds are a model's estimates: a guide for tuning, and never a figure to
publish. For a smaller trainer that was also timed on an H100, the model gave 0.71 to 0.88 of the
real time. Change its constants only by measurement on a card.
"""

import argparse
import sys
import time
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import workloads
from gbdt_gpu import GBDTClassifier
from gbdt_kernels.cuda.signatures import Kernel

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from emulator import arrays, driver, kernels

PROCESSORS, CYCLES_PER_MICROSECOND = 132, 1755
RESIDENT_BLOCKS, SCHEDULERS = 2, 4  # of a multiprocessor
LAUNCH_MICROSECONDS = 2.0  # from one kernel of a graph to the next
L2_BYTES, L2_BYTES_PER_MICROSECOND, MEMORY_BYTES_PER_MICROSECOND = 25e6, 4e6, 2.5e6
ATOMICS_PER_MICROSECOND, ATOMICS_ON_ONE_ADDRESS_PER_MICROSECOND = 2e5, 500
SUMMED = "instructions", "sectors", "shared_atomics", "bank_conflicts", "global_atomics"
GREATEST = "longest_warp", "dependent_loads"  # over a launch's blocks


def limits(counters: np.ndarray) -> dict[str, float]:
    """The microseconds that each limit alone would allow. A launch takes about the greatest."""

    def busiest(name: str) -> float:
        return np.bincount(np.arange(len(counters)) % PROCESSORS, counters[name]).max()

    touched = 32 * counters["new_sectors"].sum()
    cycles = max(counters["cycles"].max(), busiest("cycles") / RESIDENT_BLOCKS)
    return {
        "latency": cycles / CYCLES_PER_MICROSECOND,
        "issue": busiest("issues") / SCHEDULERS / CYCLES_PER_MICROSECOND,
        "shared": busiest("passes") / CYCLES_PER_MICROSECOND,
        "l2": 32 * counters["sectors"].sum() / L2_BYTES_PER_MICROSECOND,
        "memory": touched / MEMORY_BYTES_PER_MICROSECOND * (touched > L2_BYTES),
        "atomics": counters["global_atomics"].sum() / ATOMICS_PER_MICROSECOND,
        "one address": counters["hottest_address"].max() / ATOMICS_ON_ONE_ADDRESS_PER_MICROSECOND,
    }


class Profile:
    """Totals by kernel."""

    def __init__(self) -> None:
        self.totals: dict[str, Counter[str]] = defaultdict(Counter)
        self.bounds: dict[str, Counter[str]] = defaultdict(Counter)

    def add(self, kernel: Kernel, counters: np.ndarray) -> None:
        bound, least = max(limits(counters).items(), key=lambda limit: limit[1])
        self.bounds[str(kernel)][bound] += least
        total = self.totals[str(kernel)]
        total.update(launches=1, microseconds=LAUNCH_MICROSECONDS + least)
        total.update({name: counters[name].sum() for name in SUMMED})
        total.update({name: counters[name].max() for name in GREATEST})

    def show(self, trees: int) -> None:
        names = "launches", "microseconds", *SUMMED, *GREATEST
        whole = sum(self.totals.values(), Counter())
        print(f"{'Modelled, for one tree':30}", *(f"{name:>14}" for name in names), " bound by")
        for kernel, total in [*self.totals.items(), ("all", whole)]:
            cells = (f"{total[name] / trees:{max(14, len(name))},.1f}" for name in names)
            print(f"{kernel:30}", *cells, "", *dict(self.bounds[kernel].most_common(1)))


def host_microseconds(model: Any, X: np.ndarray, y: np.ndarray, trees: int) -> float:
    """Measure the product's own Python for a round: after a real one, CuPy's calls do nothing."""
    ends, nothing = [], lambda *arguments, **options: None
    patches = [
        mock.patch.object(kernels.Function, "__call__", nothing),
        mock.patch.multiple(arrays.DeviceArray, get=nothing, set=nothing),
    ]
    graphs, end_capture = [], driver.Stream.end_capture

    def recorded(stream: Any) -> Any:
        graphs.append(end_capture(stream))
        return graphs[-1]

    def tick(progress: Any) -> bool:
        if not ends:
            for graph in graphs:
                graph.launches.clear()
            for patch in patches:
                patch.start()
        ends.append(time.thread_time())
        if len(ends) > trees:
            mock.patch.stopall()
        return len(ends) > trees

    with mock.patch.object(driver.Stream, "end_capture", recorded):
        model.set_params(n_estimators=model.n_iter_ + trees + 1, callbacks=[tick]).fit(X, y)
    return 1e6 * float(np.median(np.diff(ends)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for argument in ("rows", "columns", "leaves"):
        parser.add_argument(argument, type=int)
    parser.add_argument("--after", type=int, default=40, help="rounds to grow first, on the CPU")
    parser.add_argument("--trees", type=int, default=2, help="rounds to count")
    parser.add_argument("--batch", type=int, default=1, help="trees in a round, one a label")
    parser.add_argument("--leaf-rows", type=int, default=20, help="the fewest rows in a leaf")
    parser.add_argument("--seed", type=int, default=0, help="of the table")
    parser.add_argument("--host", action="store_true", help="also time the host's Python")
    args = parser.parse_args()
    shape = workloads.Shape(args.rows, args.columns, "binary")
    table = workloads.of_shape(shape, np.random.default_rng([args.seed, 0]))
    # Each further label is the first, with a tenth of its rows flipped.
    flips = np.random.default_rng(args.seed).random((args.rows, args.batch)) < 0.1
    y = table.y if args.batch == 1 else (table.y[:, None] > 0) ^ flips
    model = GBDTClassifier(
        n_estimators=args.after, max_leaf_nodes=args.leaves, learning_rate=0.1,
        min_samples_leaf=args.leaf_rows, l2_regularization=1.0, warm_start=True, device="cpu",
        verbose=False,
    ).fit(table.X, y)  # fmt: skip
    profile = Profile()
    with driver.emulated_gpu("h100") as machine:
        machine.finds_races = False
        # The first tree is left out, since it does not yet know how many waves to launch.
        start = [lambda progress: setattr(machine, "observer", profile.add)]
        model.set_params(n_estimators=args.after + 1 + args.trees, device="cuda", callbacks=start)
        model.fit(table.X, y)
        machine.observer = None
        profile.show(args.trees * args.batch)
        if args.host:
            each = host_microseconds(model, table.X, y, 500) / args.batch
            print(f"\nHost, measured: {each:.1f} µs")


if __name__ == "__main__":
    main()
