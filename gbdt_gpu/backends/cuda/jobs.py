"""Steps that a batch joins into one copy to the GPU, a launch of each kernel, and one copy back."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gbdt_kernels.cuda.device import Device, Launch, Mirror
from gbdt_kernels.cuda.signatures import Kernel, View
from gbdt_kernels.rules.primitives import Array


class Job(NamedTuple):
    """`bind` makes its launches from the GPU's copies of the arrays `sent` and `fetched`."""

    bind: Callable[..., list[Launch]]
    sent: Sequence[np.ndarray] = ()
    fetched: Sequence[np.ndarray] = ()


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
    def _bound(self) -> tuple[Mirror, list[Launch], Mirror]:
        sent = Mirror([array for job in self.jobs for array in job.sent])
        fetched = Mirror([array for job in self.jobs for array in job.fetched])
        chains = [
            job.bind(*map(sent.of, job.sent), *map(fetched.of, job.fetched)) for job in self.jobs
        ]
        return sent, self._device.together(chains), fetched

    def __call__(self) -> None:
        sent, launches, fetched = self._bound
        sent.send()
        for launch in launches:
            launch()
        fetched.fetch()
