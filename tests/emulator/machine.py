"""The emulated machine: its GPUs' limits, which of them have started, and which one is current."""

import threading

# As CuPy names a device's attributes.
NAMES = (
    "ComputeCapabilityMajor", "ComputeCapabilityMinor", "MultiProcessorCount",
    "MaxSharedMemoryPerBlockOptin",
)  # fmt: skip
CARDS = {
    "h100": dict(zip(NAMES, (9, 0, 132, 227 << 10), strict=True)),
    "ada": dict(zip(NAMES, (8, 9, 58, 99 << 10), strict=True)),  # an L4
    "turing": dict(zip(NAMES, (7, 5, 40, 64 << 10), strict=True)),  # a T4
}
CLOCKS = {"ClockRate": 1, "MemoryClockRate": 1, "GlobalMemoryBusWidth": 8}


class CudaError(RuntimeError):
    def __init__(self, status, text):
        super().__init__(text)
        self.status = status


class Machine:
    """Tests may change any attribute. `reset` puts them back."""

    def reset(self, card):
        self.card, self.facts, self.count = card, CARDS[card] | CLOCKS, 1
        self.driver_version = 13000
        self.started = set()
        self.refusals = {}  # ordinal -> the error that starting it raises
        self.runs = lambda kernel: True  # by name; a test of memory alone may skip the slow ones
        self.finds_races = True
        self.observer = None  # is given each Kernel that runs, and its counters
        self._thread = threading.local()

    @property
    def current(self):
        return getattr(self._thread, "ordinal", 0)

    def has_context(self):
        return hasattr(self._thread, "ordinal")

    def start(self, ordinal=None):
        """Make a GPU current. As in CUDA, this or any other use gives it a context."""
        ordinal = self.current if ordinal is None else ordinal
        if ordinal in self.refusals:
            raise self.refusals[ordinal]
        self.started.add(ordinal)
        self._thread.ordinal = ordinal
        return ordinal


machine = Machine()
machine.reset("h100")
