"""Time whole fits on the synthetic tables, beside each installed peer.

A whole fit runs from a float32 array on the host to a model. Boosting is that less building the
library's binned data set. Peak memory is beyond the array. The test loss of ranking is
1 - NDCG@10.
"""

import math
import multiprocessing
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psutil

import cases
import timing
from cases import Case
from peers import Library
from workloads import REGIMES, SHAPES

# On the CPU, the shares of the rows and of the rounds that keep the peers' fits under a minute.
CPU_ROWS, CPU_ROUNDS = {"tall": 0.1, "wide": 0.1, "rank": 0.25, "rank_uneven": 0.25}, {"wide": 0.2}
ROUNDS = {"cover": 0.2}  # it grows seven trees a round
SAMPLE_SECONDS = 0.01  # often enough to see a large array, and too seldom to slow a fit
_inherited: dict[str, Case] = {}  # a forked child reads the table here, with no copy


@contextmanager
def peak_growth(gauges: list[Callable[[], int]]) -> Iterator[list[int]]:
    """How far each gauge rises above its first reading."""
    starts, peaks, done = [gauge() for gauge in gauges], [0] * len(gauges), threading.Event()

    def watch() -> None:
        finished = False
        while not finished:
            finished = done.wait(SAMPLE_SECONDS)
            for index, gauge in enumerate(gauges):
                peaks[index] = max(peaks[index], gauge() - starts[index])

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peaks
    finally:
        done.set()
        watcher.join()


def device_bytes() -> int:
    import cupy

    free, total = cupy.cuda.runtime.memGetInfo()
    return total - free


def measure_inherited(kind: type[Library]) -> timing.Result:
    case, process = _inherited["case"], psutil.Process()
    gauges = [lambda: process.memory_info().rss]
    if case.settings.device == "cuda":
        gauges.append(device_bytes)
    timing.warm_up(kind, case)
    library = kind(case)
    with peak_growth(gauges) as peaks:
        whole, boosting, model = timing.fit(library)
    loss = case.test_loss(library.predict(model, case.test.X))
    return timing.Result(whole, boosting, loss, tuple(peak / 1e6 for peak in peaks))


def measure_apart(kind: type[Library], case: Case) -> timing.Result:
    """In a process of its own, or a fit would reuse the memory that an earlier one freed."""
    _inherited["case"] = case
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(measure_inherited, kind).result()


def main() -> None:
    parser = timing.parser(__doc__, peers=True)
    parser.add_argument("--tables", nargs="+", choices=cases.TABLES, default=SHAPES)
    parser.add_argument("--regimes", nargs="+", choices=REGIMES, default=REGIMES)
    parser.add_argument("--rounds", type=int, default=100, help="some tables get a fifth of them")
    parser.add_argument("--scale", type=float, default=1.0, help="of the device's usual rows")
    parser.add_argument("--seed", type=int, default=0, help="of the tables")
    parser.add_argument("--subsample", type=float, default=1.0)
    parser.add_argument("--max-features-per-tree", type=float, default=1.0)
    parser.add_argument("--results", type=Path, help="a JSON file to write, for chart.py")
    args = parser.parse_args()

    on_cpu = args.device == "cpu"
    race = timing.Race(
        f"Fitting on {args.device}, {args.threads} threads",
        ["Table", "Regime"],
        ["Peak MB"] if on_cpu else ["Host peak MB", "Device peak MB"],
    )
    rows, rounds = (CPU_ROWS, ROUNDS | CPU_ROUNDS) if on_cpu else ({}, ROUNDS)
    for table in args.tables:
        case = cases.synthetic(
            table,
            args.scale * rows.get(table, 1),
            args.seed,
            device=args.device,
            n_jobs=args.threads,
            n_estimators=math.ceil(args.rounds * rounds.get(table, 1)),
            subsample=args.subsample,
            max_features_per_tree=args.max_features_per_tree,
        )
        label = "{} ({:,} x {:,}, {} rounds)".format(
            table, *case.train.X.shape, case.settings.n_estimators
        )
        for regime in args.regimes:
            race.run([label, regime], case.in_regime(regime), args.peers, measure_apart)
    race.summarise()
    if args.results:
        race.save(args.results)


if __name__ == "__main__":
    main()
