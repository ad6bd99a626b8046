"""Growing a batch of trees on a GPU. They share each launch, and the host waits about once.

A *turn* is as many trees as there is memory for. Turns follow each other in one work space, which
all the models on the GPU share, since nothing in it outlasts a tree.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import cupy
import numpy as np

from gbdt_kernels.cuda.device import Device, Launch, Mirror, compile_together, free_bytes
from gbdt_kernels.cuda.growth import CONTROL, Growth
from gbdt_kernels.rules.primitives import Array

TREES_PER_PROCESSOR = 2  # in a turn; more would take memory and add no speed


class Place(NamedTuple):
    """What a turn gives one tree."""

    memory: Array  # bytes of work space, which hold anything at first
    report: dict[str, Any]  # the arrays of `Growth` and `Tree` that go back to the host
    order: Array  # one STATE, with the output and the seed
    exponent_stats: Array
    unfinished: Array
    blocks: int  # its share of the multiprocessors


class BoundTree(NamedTuple):
    """A tree's launches. Within each list, the kernels that not every tree has come last."""

    growth: Growth
    measuring: list[Launch]
    opening: list[Launch]
    summing: list[Launch]
    scanning: list[Launch]
    planning: list[Launch]
    closing: list[Launch]


class TreeJob(NamedTuple):
    """One tree to grow every round."""

    bind: Callable[[Place], BoundTree]
    report: dict[str, np.ndarray]  # where the host wants it
    bytes: int  # of work space
    goes_alone: bool


class WorkSpace:
    """The memory in which one GPU grows trees. It grows to the most that was ever asked for."""

    def __init__(self, device: Device, pool_bytes: int, cores: int) -> None:
        self.device, self.cores, self._pool_bytes = device, cores, pool_bytes
        self._memory: Array = ()

    def budget(self) -> int:
        """The bytes to spend. Another process may have taken some since the fit was planned."""
        return min(self._pool_bytes, max(free_bytes(self.device.ordinal) // 2, len(self._memory)))

    def take(self, size: int) -> Array:
        if size > len(self._memory):
            self.release()
            self._memory = cupy.empty(size, np.uint8)
        return self._memory

    def release(self) -> None:
        self._memory = ()


class PlacedTrees:
    """Some trees that are bound side by side in the work space."""

    def __init__(self, space: WorkSpace, jobs: Sequence[TreeJob]) -> None:
        self.controls = np.zeros(len(jobs), CONTROL)
        reports = [{"control": self.controls[k : k + 1], **j.report} for k, j in enumerate(jobs)]
        self.orders = Mirror([job.report["state"] for job in jobs])
        self.reports = Mirror([array for report in reports for array in report.values()])
        self.exponent_stats = cupy.zeros((len(jobs), 2, 3), np.int64)
        memory, unfinished = space.take(_bytes(jobs)), cupy.zeros(1, np.int32)
        self.trees, blocks = list[BoundTree](), max(space.device.processors // len(jobs), 1)
        for job, report, stats in zip(jobs, reports, self.exponent_stats, strict=True):
            views = {name: self.reports.of(array) for name, array in report.items()}
            order = self.orders.of(report["state"])
            self.trees.append(job.bind(Place(memory, views, order, stats, unfinished, blocks)))
            memory = memory[job.bytes :]


class Turn(PlacedTrees):
    """Grows its trees whenever it is called."""

    def __init__(self, space: WorkSpace, jobs: Sequence[TreeJob]) -> None:
        super().__init__(space, jobs)
        device, (_, *stages) = space.device, zip(*self.trees, strict=True)
        # A tree alone keeps its arguments as parameters, which spares its plan many loads.
        joined = self.trees[0][1:] if len(jobs) == 1 else map(device.together, stages)
        measuring, opening, summing, scanning, planning, closing = joined
        # The slowest to compile come first.
        compile_together(planning + scanning + summing + closing + opening + measuring, space.cores)
        self._open = device.graph(measuring + opening + planning)
        self._wave = device.graph(summing + scanning + planning)
        self._close, self._usual_waves = device.graph(closing), 1

    def __call__(self) -> None:
        self.orders.send()
        self._open()
        # A wave with nothing to do costs less than a wait, so run as many as trees have needed.
        waves = self._usual_waves
        while True:
            for _ in range(waves):
                self._wave()
            self._close()
            self.reports.fetch()
            if not self.controls["tasks"].any():
                break
            waves = 2
        self._usual_waves = max(int(self.controls["waves"].max()), self._usual_waves - 1)


class TreeJobs:
    """Grows some trees, turn by turn, whenever it is called."""

    def __init__(self, space: WorkSpace, jobs: Sequence[TreeJob]) -> None:
        self.jobs, self._space = jobs, space

    @functools.cached_property
    def _turns(self) -> list[Turn]:
        space = self._space
        most = TREES_PER_PROCESSOR * space.device.processors
        turns = list(in_turns(self.jobs, space.budget(), most))
        space.take(max(map(_bytes, turns)))
        return [Turn(space, jobs) for jobs in turns]

    def __call__(self) -> None:
        for turn in self._turns:
            turn()


def _bytes(jobs: Sequence[TreeJob]) -> int:
    return sum(job.bytes for job in jobs)


def in_turns(jobs: Sequence[TreeJob], budget: int, most: int) -> Iterator[list[TreeJob]]:
    """Fill each turn up to `budget` bytes and `most` trees. A larger tree has a turn to itself."""
    turn, size = list[TreeJob](), 0
    for job in jobs:
        if job.goes_alone:
            yield [job]
            continue
        if turn and (size + job.bytes > budget or len(turn) == most):
            yield turn
            turn, size = [], 0
        turn.append(job)
        size += job.bytes
    if turn:
        yield turn
