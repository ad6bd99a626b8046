"""Steps that a batch joins into one copy to the GPU, a launch of each kernel, and one copy back."""

import functools
from collections.abc import Callable, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from gbdt_kernels.cuda.device import Device, Launch, Mirror
from gbdt_kernels.cuda.signatures import Kernel, View
from gbdt_kernels.rules.primitives import Array

GRAPHED_LAUNCHES = 3  # the fewest that are worth the making of a graph


class Job(NamedTuple):
    """`bind` makes its launches from the GPU's copies of the arrays `sent` and `fetched`."""

    bind: Callable[..., list[Launch]]
    sent: Sequence[np.ndarray] = ()
    fetched: Sequence[np.ndarray] = ()


def end_to_end(jobs: Sequence[Job]) -> Job:
    """Make one job of several. It sends before the first of them, and fetches after the last."""
    sent = [array for job in jobs for array in job.sent]
    fetched = [array for job in jobs for array in job.fetched]

    def bind(*copies: View) -> list[Launch]:
        inputs, outputs = iter(copies[: len(sent)]), iter(copies[len(sent) :])
        launches = []
        for job in jobs:
            launches += job.bind(*islice(inputs, len(job.sent)), *islice(outputs, len(job.fetched)))
        return launches

    return Job(bind, sent, fetched)


def clearing(device: Device, array: Array) -> Launch:
    """Bind the zeroing of a contiguous array, or of a `View`, whose items are whole words."""
    memory = array.memory if isinstance(array, View) else array.reshape(-1)
    words = memory.view(np.int32)
    return device.over(len(words), Kernel("rows.clear"), words)


class Jobs:
    """Runs some jobs whenever it is called. None depends on another."""

    def __init__(self, device: Device, jobs: Sequence[Job]) -> None:
        self.jobs, self._device = jobs, device

    @functools.cached_property
    def _bound(self) -> tuple[Mirror, Sequence[Callable[[], None]], Mirror]:
        sent = Mirror([array for job in self.jobs for array in job.sent])
        fetched = Mirror([array for job in self.jobs for array in job.fetched])
        chains = [
            job.bind(*map(sent.of, job.sent), *map(fetched.of, job.fetched)) for job in self.jobs
        ]
        launches = self._device.together(chains)
        is_long = len(launches) >= GRAPHED_LAUNCHES
        return sent, [self._device.graph(launches)] if is_long else launches, fetched

    def __call__(self) -> None:
        sent, launches, fetched = self._bound
        sent.send()
        for launch in launches:
            launch()
        fetched.fetch()
