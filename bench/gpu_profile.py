"""Counting what the emulated GPU is asked to do, and modelling the time that an H100 would take.

The counts are exact, but the microseconds are a model's estimates: a guide for tuning, and never a
figure to publish. For a smaller trainer that was also timed on an H100, the model of the kernels
gave 0.71 to 0.88 of the real time. Change its constants only by measurement on a card.
"""

import threading
from collections import Counter, defaultdict
from typing import Any

import numpy as np

from gbdt_kernels.cuda.signatures import Kernel

PROCESSORS, CYCLES_PER_MICROSECOND = 132, 1755
RESIDENT_BLOCKS, SCHEDULERS = 2, 4  # of a multiprocessor
LAUNCH_MICROSECONDS = 2.0  # from one kernel of a graph to the next
L2_BYTES, L2_BYTES_PER_MICROSECOND, MEMORY_BYTES_PER_MICROSECOND = 25e6, 4e6, 2.5e6
ATOMICS_PER_MICROSECOND, ATOMICS_ON_ONE_ADDRESS_PER_MICROSECOND = 2e5, 500
SUMMED = "instructions", "sectors", "shared_atomics", "bank_conflicts", "global_atomics"
GREATEST = "longest_warp", "dependent_loads"  # over a launch's blocks

# Beside the kernels. The speeds of copies were measured on an H100, and the rest are assumed.
BYTES_PER_MICROSECOND, PINNED_BYTES_PER_MICROSECOND = 6.5e3, 41e3
CALL_MICROSECONDS = {"launch": 8.0, "copy": 3.0, "wait": 8.0, "allocation": 1.0, "graph": 0.0}
DRIVER_ALLOCATION_MICROSECONDS = 50.0
SORTS, SORT_PASSES = ("sort", "argsort", "unique"), 8  # of a radix sort, over keys of 64 bits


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


def call_microseconds(kind: str, name: str, size: int) -> float:
    """The time of a call that is not one of the product's kernels, if nothing overlaps it."""
    least = CALL_MICROSECONDS[kind]
    if kind == "launch":
        speed = MEMORY_BYTES_PER_MICROSECOND if size > L2_BYTES else L2_BYTES_PER_MICROSECOND
        return (SORT_PASSES if name in SORTS else 1) * max(least, size / speed)
    if kind == "copy":
        speed = PINNED_BYTES_PER_MICROSECOND if "pinned" in name else BYTES_PER_MICROSECOND
        return least + size / speed
    if kind == "allocation" and name != "from a pool":
        return DRIVER_ALLOCATION_MICROSECONDS
    return least


class Profile:
    """Totals by kernel, and by each other kind of call."""

    def __init__(self) -> None:
        self.totals: dict[str, Counter[str]] = defaultdict(Counter)
        self.bounds: dict[str, Counter[str]] = defaultdict(Counter)
        self.calls: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        self.unit, self.units = "call", 1  # what the totals are divided by
        self._lock = threading.RLock()  # uploaders run side by side

    def start(self, machine: Any) -> None:
        machine.observer, machine.listener = self._add_kernel, self._add_call

    def stop(self, machine: Any) -> None:
        machine.observer, machine.listener = None, lambda *call: None

    def _add_kernel(self, kernel: Kernel, counters: np.ndarray) -> None:
        bound, least = max(limits(counters).items(), key=lambda limit: limit[1])
        with self._lock:
            self.bounds[str(kernel)][bound] += least
            total = self.totals[str(kernel)]
            total.update(launches=1, microseconds=LAUNCH_MICROSECONDS + least)
            total.update({name: counters[name].sum() for name in SUMMED})
            total.update({name: counters[name].max() for name in GREATEST})

    def _add_call(self, kind: str, name: str, size: int) -> None:
        microseconds = call_microseconds(kind, name, size)
        with self._lock:
            self.calls[kind, name].update(calls=1, microseconds=microseconds, bytes=size)

    def _of_kind(self, *kinds: str) -> Counter[str]:
        return sum((each for (kind, _), each in self.calls.items() if kind in kinds), Counter())

    def show_kernels(self) -> None:
        names = "launches", "microseconds", *SUMMED, *GREATEST
        whole = sum(self.totals.values(), Counter())
        title = f"Modelled, for one {self.unit}"
        print(f"{title:30}", *(f"{name:>14}" for name in names), " bound by")
        for kernel, total in [*self.totals.items(), ("all", whole)]:
            cells = (f"{total[name] / self.units:{max(14, len(name))},.1f}" for name in names)
            print(f"{kernel:30}", *cells, "", *dict(self.bounds[kernel].most_common(1)))

    def show_calls(self) -> None:
        names = "calls", "microseconds", "bytes"
        rows = [(" ".join(call), total) for call, total in sorted(self.calls.items())]
        print(f"{'Beside the kernels':30}", *(f"{name:>14}" for name in names))
        for call, total in [*rows, ("all", self._of_kind(*CALL_MICROSECONDS))]:
            print(f"{call:30}", *(f"{total[name] / self.units:14,.1f}" for name in names))

    def summary(self) -> dict[str, float]:
        kernels, copies = sum(self.totals.values(), Counter()), self._of_kind("copy")
        beside = self._of_kind(*CALL_MICROSECONDS)["microseconds"]
        whole = {
            "µs": kernels["microseconds"] + beside,
            "in kernels": kernels["microseconds"],
            "launches": kernels["launches"],
            "CuPy's own": self._of_kind("launch")["calls"],
            "waits": self._of_kind("wait")["calls"],
            "copies": copies["calls"],
            "kB copied": copies["bytes"] / 1000,
            "allocations": self._of_kind("allocation")["calls"],
        }
        return {name: total / self.units for name, total in whole.items()}

    def longest(self) -> str:
        """Name the kernel or call that takes the most time."""
        parts = {**self.totals, **{" ".join(call): each for call, each in self.calls.items()}}
        name = max(parts, key=lambda name: parts[name]["microseconds"])
        return f"{name} ({parts[name]['microseconds'] / self.units:,.0f})"
