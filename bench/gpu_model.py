"""Estimate where an H100 would spend each path's time, from the compiled kernels' counted work.

The kernels run in the tests' executor of PTX, so this needs the `test` extra and no GPU. With a
table's shape, it lists the kernels and calls of one binary tree, or of one `--scenario`. With no
shape or with several scenarios, it prints a line for each. The times are never published.
"""

import argparse
import sys
import time
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from emulator import arrays, driver, kernels
from gpu_scenarios import SCENARIOS, Run

SHAPE = {"rows": 24_000, "columns": 20, "leaves": 31}


def host_microseconds(run: Run, trees: int) -> float:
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
        run.boost(trees + 1, "cuda", tick)
    return 1e6 * float(np.median(np.diff(ends)))


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in SHAPE.items():
        parser.add_argument(name, type=int, nargs="?", default=default)
    parser.add_argument("--scenario", nargs="+", choices=["all", *SCENARIOS], metavar="NAME",
                        help=f"all, or some of: {', '.join(SCENARIOS)}")  # fmt: skip
    parser.add_argument("--tables", action="store_true", help="list each scenario's kernels")
    parser.add_argument("--after", type=int, default=40, help="rounds to grow first, on the CPU")
    parser.add_argument("--trees", type=int, default=2, help="rounds to count")
    parser.add_argument("--batch", type=int, default=1, help="labels, classes or folds")
    parser.add_argument("--leaf-rows", type=int, default=20, help="the fewest rows in a leaf")
    parser.add_argument("--seed", type=int, default=0, help="of the table")
    parser.add_argument("--host", action="store_true", help="also time a round's Python")
    options = parser.parse_args()
    options.scenario = options.scenario or ["binary" if sys.argv[1:] else "all"]
    if "all" in options.scenario:
        options.scenario = list(SCENARIOS)
    return options


def main() -> None:
    options = parse()
    tables = options.tables or len(options.scenario) == 1
    for number, name in enumerate(options.scenario):
        with driver.emulated_gpu("h100") as machine:
            machine.finds_races = False
            SCENARIOS[name](run := Run(options, machine))
            profile, summary = run.profile, run.profile.summary()
            if tables:
                for show in (profile.show_kernels, profile.show_calls):
                    show()
                    print()
            if tables or not number:
                print(f"{'Modelled':16} for a", *(f"{each:>11}" for each in summary), " longest")
            cells = (f"{value:11,.1f}" for value in summary.values())
            print(f"{name:16} {profile.unit:5}", *cells, "", profile.longest(), flush=True)
            if options.host and profile.unit != "call":
                each = host_microseconds(run, 500) * options.trees / profile.units
                print(f"Host, measured: {each:.1f} µs")


if __name__ == "__main__":
    main()
